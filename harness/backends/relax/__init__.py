"""TVM Relax."""

import json
from pathlib import Path

from opparity.harness.backend import WORKER, Backend, Cap, Modes
from opparity.harness.backends._caps import LLVM_PROCESSORS
from opparity.harness.backends._ceilings import next_to_zero, overflowing_exp, variance_of_squares
from opparity.harness.backends._narrowing import NARROW_SUMS
from opparity.harness.backends._special import SPECIAL
from opparity.harness.backends.relax.models import MODELS
from opparity.harness.environments.environment import Environment
from opparity.ops.tensor import NARROW

CAPS = {
    isa: Cap(target=json.dumps({"kind": "llvm", "mcpu": name}))
    for isa, name in LLVM_PROCESSORS.items()
}

BACKEND = Backend(
    name="relax",
    summary="TVM Relax, through its ONNX importer",
    dialect="onnx",
    driver=WORKER / "relax_driver.py",
    environment=Environment.builtin("relax"),
    known=Path(__file__).parent,
    precisions=NARROW,
    modes=Modes(isa=CAPS, dynamic=True, threads=True),
    lacks_dtype="only applies to float|Cannot decide m.._value for type|unknown intrinsic"
    "|only support float32 and float16|bfloat16 not supported for|to have float dtype"
    "|Unsupported input dtype",
    ceilings={
        **NARROW_SUMS,
        **SPECIAL,
        "next-to-zero": next_to_zero,
        "overflowing-exp": overflowing_exp,
        "variance-of-squares": variance_of_squares,
    },
    models=MODELS,
    # It compiles the weights in, which takes a minute and 3.4 GB for each GB of them.
    most_external_mb=2048,
    # Stored weights reach the same kernels. What is computed from them is folded only in graphs.
    weights=("fed",),
    lacks_gradient="FPrimalGradient|without registering corresponding gradient"
    # TOPI has no gradient for a dilated pool.
    r"|cannot emit this Relax operator[\s\S]*_pool2d_backward",
    target="llvm",
    unoptimised={"optimise": False},
)
