"""PyTorch's CPU build, run eagerly."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend
from opparity.harness.backends._ceilings import variance_of_squares
from opparity.harness.environments.environment import Environment

BACKEND = Backend(
    name="torch",
    summary="PyTorch functions, run eagerly",
    dialect="torch",
    driver=WORKER / "torch_driver.py",
    environment=Environment.builtin("torch"),
    known=Path(__file__).parent,
    ceilings={"variance-of-squares": variance_of_squares},
    lacks_dtype=r"not implemented for '\w+'|floating point or complex",
    weights=("fed",),
    target="cpu",
)
