"""The programs of the `torch` back end, through `torch.compile`."""

from dataclasses import replace
from pathlib import Path

from opparity.harness.backend import WORKER, Cap
from opparity.harness.backends._caps import LLVM_PROCESSORS
from opparity.harness.backends._ceilings import rounded_near_one
from opparity.harness.backends.torch import BACKEND as EAGER
from opparity.harness.backends.torch import CAPS
from opparity.harness.backends.torch_compile.models import MODELS

MARCH = "TORCHINDUCTOR_CPP_MARCH"

BACKEND = replace(
    EAGER,
    name="torch-compile",
    summary="the same PyTorch functions through torch.compile; needs a C++ compiler",
    dialect="torch.compiled",
    known=Path(__file__).parent,
    ceilings={**EAGER.ceilings, "rounded-near-one": rounded_near_one},
    models={**EAGER.models, **MODELS},
    in_all=False,
    settings={"compile": True},
    unoptimised={"compile": False},
    unoptimised_is="torch",
    # A scalar index is read as a number. That ends the graph, unless one graph is demanded.
    declines=r"^(Unsupported|UserError|NotCompiled): |GuardOnDataDependentSymNode",
    build_cache=WORKER / "torch_compile_cache.py",
    environ={
        **EAGER.environ,
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # It would try each vector unit in a new process that imports PyTorch, at every start.
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
        "TORCH_INDUCTOR_INSTALL_GXX": "",
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
    },
    modes=replace(
        EAGER.modes,
        isa={isa: Cap({**cap.environ, MARCH: LLVM_PROCESSORS[isa]}) for isa, cap in CAPS.items()},
        dynamic=True,
    ),
)
