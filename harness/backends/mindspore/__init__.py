"""MindSpore on the CPU, eagerly and as a compiled graph."""

from functools import partial
from pathlib import Path

from opparity.harness.backend import WORKER, Allowance, Backend, Modes
from opparity.harness.backends._caps import ONEDNN, by_variables
from opparity.harness.backends.mindspore.approximations import applies, extra_bound
from opparity.harness.backends.mindspore.ceilings import CEILINGS
from opparity.harness.backends.mindspore.models import MODELS
from opparity.harness.environments.environment import Environment
from opparity.ops.tensor import NARROW

APPROXIMATIONS = {
    "fast-exp": "exp is a polynomial of degree 5, off by 3.5e-6 of its result and by 2.7e-7 more "
    "for each unit of its argument",
    "fast-log": "log is a short series that takes ln 2 to six digits",
    "fast-tanh": "tanh is a rational function, off by up to 1e-4 near 5",
    "cubic-table": "bicubic weights come from a table, which rounds each place to 1/1024 pixel",
}

BACKEND = Backend(
    name="mindspore",
    summary="MindSpore's CPU primitives, eager and compiled",
    dialect="mindspore",
    driver=WORKER / "mindspore_driver.py",
    environment=Environment.builtin("mindspore"),
    known=Path(__file__).parent,
    precisions=NARROW,
    modes=Modes(
        isa=by_variables(ONEDNN),
        dynamic="its programs here are compiled for the shapes that they get",
        threads=True,
    ),
    lacks_dtype="Unsupported data type|does not support this kernel data type"
    r"|but got (Tensor\[|dtype:)?B?Float(16|64)|Init Failed: (GroupNorm|Round)"
    r"|but got (Ref\[)?Tensor\[UInt(16|32|64)|\[ReLU6\].* but got Tensor\[U?Int"
    r"|op \[(Dense|SiLU|MatMulExt)\]",
    lacks_gradient="bprop not defined|Kernel select failed",
    ceilings=CEILINGS,
    models=MODELS,
    # Weights are parameters, which the compiler never folds.
    weights=("fed",),
    allowances=tuple(
        Allowance(name, reason, partial(applies, name), partial(extra_bound, name))
        for name, reason in APPROXIMATIONS.items()
    ),
    target="native",
    environ={"GLOG_v": "3", "GLOG_logtostderr": "1"},
)
