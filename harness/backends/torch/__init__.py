"""PyTorch's CPU build, run eagerly."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend
from opparity.harness.environments.environment import Environment

BACKEND = Backend(
    name="torch",
    summary="PyTorch functions, run eagerly",
    dialect="torch",
    driver=WORKER / "torch_driver.py",
    environment=Environment.builtin("torch"),
    known=Path(__file__).parent,
    weights=("fed",),
    target="cpu",
)
