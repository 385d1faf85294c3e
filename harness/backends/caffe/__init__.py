"""BVLC Caffe 1.0 on the CPU."""

from pathlib import Path

from opparity.harness.backend import WORKER, Allowance, Backend, Modes
from opparity.harness.backends._caps import BLAS, by_variables
from opparity.harness.backends._ceilings import running_sum
from opparity.harness.backends.caffe.ceilings import CEILINGS
from opparity.harness.backends.caffe.classic import CLASSIC
from opparity.harness.backends.caffe.models import MODELS
from opparity.harness.environments.environment import Environment
from opparity.ops.norms.lrn import Lrn

RUNNING_SUM = Allowance(
    "lrn-running-sum",
    "LRN slides one sum along the channels, so a large square leaves its rounding error behind",
    lambda case: isinstance(case.op, Lrn) and case.op.region == "across" and case.op.size % 2 == 1,
    running_sum,
)

BACKEND = Backend(
    name="caffe",
    summary="Caffe 1.0 on the CPU, through pycaffe",
    dialect="prototxt",
    driver=WORKER / "caffe_driver.py",
    environment=Environment.builtin("caffe"),
    known=Path(__file__).parent,
    precisions=(),
    modes=Modes(isa=by_variables(BLAS), dynamic=True, threads=True),
    ceilings=CEILINGS,
    models=MODELS,
    weights=("constant",),
    quick_compositions=CLASSIC,
    allowances=(RUNNING_SUM,),
    lacks_gradient=r"Not Implemented Yet|Can.t backpropagate|cannot backpropagate",
    refusal=r"Check failed|Cannot copy param",
)
