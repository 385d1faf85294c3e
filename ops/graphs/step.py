"""One step of a graph."""

from collections.abc import Sequence
from dataclasses import dataclass

from opparity.ops.case import Case


@dataclass(frozen=True)
class Step:
    case: Case
    """It may be a graph itself, as is a layer with a fused activation."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{', '.join(self.outputs)} = {self.case.op.call(self.inputs)}"


Steps = Sequence[Step]
