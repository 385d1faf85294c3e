"""TVM Relay, with each case built from Relay's own operators."""

import functools
from pathlib import Path

from opparity.harness.backend import WORKER, Backend
from opparity.harness.backends._caps import RELAY_MODES
from opparity.harness.backends._int8 import INT8
from opparity.harness.backends._narrowing import NARROW_SUMS, through_float32
from opparity.harness.backends._special import SPECIAL
from opparity.harness.backends.relay.models import MODELS
from opparity.harness.environments.environment import Environment
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import is_quantised
from opparity.ops.operator import operators
from opparity.ops.quantised.integer_products import PRODUCTS
from opparity.ops.quantised.quantize import CONVERSIONS
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.suite.drawing import usual
from opparity.ops.suite.patterns import PATTERNS
from opparity.ops.tensor import NARROW

QUICK_PATTERNS = ("qdq_conv", "qdq_add", "dynamic_quantisation")


@functools.cache
def _quick_int8() -> set[str]:
    designed = (case for op in (*CONVERSIONS, *PRODUCTS) for case in designed_cases(op.name)[:2])
    patterns = (usual(pattern) for pattern in PATTERNS if pattern.name in QUICK_PATTERNS)
    return {case.id for case in (*designed, *patterns)}


def is_costly(case: Case) -> bool:
    """A quantised case takes a second for each build, so only a sample is quick."""
    return is_quantised(case) and case.id not in _quick_int8()


BACKEND = Backend(
    name="relay",
    summary="TVM Relay operators at opt_level=3",
    dialect="relay",
    driver=WORKER / "relay_driver.py",
    environment=Environment.builtin("relay"),
    known=Path(__file__).parent,
    precisions=NARROW,
    modes=RELAY_MODES,
    # Written out step by step, a recurrent layer takes seconds for each build.
    quick_compositions=operators().keys() - {"rnn", "gru", "lstm"},
    is_costly=is_costly,
    ceilings={
        **NARROW_SUMS,
        **INT8,
        **SPECIAL,
        "through-float32": through_float32,
        "at-halves": lambda case, values, y: 1.0 * (values[0] % 1 == 0.5),
    },
    models=MODELS,
    lacks_dtype="only applies to float|Data type bfloat16 not supported"
    "|datatype should be float|should be either int or float|Unsupported input dtype",
    lacks_gradient="does not have a registered gradient|only support|not yet supported"
    r"|take_grad|Var\(while_loop\)",
    environ={"TOPHUB_LOCATION": "NONE"},
    target="llvm",
    build_cache=WORKER / "relay_cache.py",
    wrappers=(WORKER / "relay_rewrites.py",),
)
