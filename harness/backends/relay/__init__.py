"""TVM Relay, with each case built from Relay's own operators."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend
from opparity.harness.backends._caps import RELAY_MODES
from opparity.harness.backends._special import SPECIAL
from opparity.harness.environments.environment import Environment
from opparity.ops.operator import operators
from opparity.ops.tensor import NARROW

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
    ceilings={**SPECIAL, "at-halves": lambda case, values, y: 1.0 * (values[0] % 1 == 0.5)},
    lacks_dtype="only applies to float",
    lacks_gradient="does not have a registered gradient",
    environ={"TOPHUB_LOCATION": "NONE"},
    target="llvm",
    build_cache=WORKER / "relay_cache.py",
    wrappers=(WORKER / "relay_rewrites.py",),
)
