"""The builder that MindSpore lowerings write to."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from opparity.harness.dialects.calls import CallBuilder, Symbol, literal
from opparity.harness.dialects.dialect import PLAIN, Dialect, Program, Trial, Unsupported, only_if
from opparity.ops.case import Case
from opparity.ops.tensor import Array, DType, Shape

GRAPH = " graph"
"""Ends a spelling that runs as a compiled graph, not eagerly."""

FUNCTION = "function"
"""The function of `ops` where the plain spelling is a primitive."""

CELL = "cell"
"""The layer of `nn`."""


class MindSporeBuilder(CallBuilder):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.ms, self.ops, self.nn = map(self.name, ("ms", "ops", "nn"))
        self._compiled = False
        self._parameters = [f"x{i}" for i in self.case.op.weights(self.case.inputs)]

    def turn_to(self, trial: Trial, handles: Sequence[Any]) -> None:
        super().turn_to(trial, handles)
        spelling = trial.written or trial.spelling
        self._compiled |= spelling.endswith(GRAPH)
        self.spelling = spelling.removesuffix(GRAPH)

    def finish(self, outputs: Sequence[Any]) -> Program:
        program = super().finish(outputs)
        inputs = [f"x{position}" for position in range(len(self.case.inputs))]
        settings = {
            "arguments": [*inputs, *(name for name in program.constants if name not in inputs)],
            "parameters": self._parameters,
            "graph": self._compiled,
        }
        return dataclasses.replace(program, settings=settings)

    def dtype(self, name: DType) -> Symbol:
        return self.name("ms.bool_" if name == "bool" else f"ms.{name}")

    def scalar(self, value: float) -> Symbol:
        return self.ms.Tensor(value, self.dtype(self.case.precision))

    def floats(self, values: Array) -> Symbol:
        only_if(self.case.precision != "bfloat16", "NumPy cannot hand it a bfloat16 constant")
        return self.constant(values.astype(self.case.precision))

    def filled(self, shape: Shape, value: float) -> Symbol:
        """A parameter that the case leaves out."""
        parameter = self.floats(np.full(shape, value))
        self._parameters.append(literal(parameter))
        return parameter

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        return self.ops.Reshape()(x, tuple(shape))

    def raised(self, x: Symbol, shape: Shape, spatial_rank: int) -> Symbol:
        """`x` with leading spatial axes of extent 1, as MindSpore's own 1-D layers add them."""
        missing = spatial_rank + 2 - len(shape)
        return self.reshape(x, (*shape[:2], *[1] * missing, *shape[2:])) if missing else x

    def lowered(self, y: Symbol, spatial_rank: int) -> Symbol:
        """The inverse of `raised`, which keeps the extents that the runtime chose."""
        missing = spatial_rank + 2 - len(self.shape)
        return self.ops.Squeeze(tuple(range(2, 2 + missing)))(y) if missing else y

    def require_valid(self) -> None:
        """Refuses an invalid case, whose fault a lowering would broadcast or reshape away."""
        if self.case.invalid:
            raise Unsupported(
                f"MindSpore has no operator that could refuse it: {self.case.invalid}"
            )


def widened(values: Shape, rank: int, fill: int = 1) -> Shape:
    """An attribute of the spatial axes, to go with `raised`."""
    return (fill,) * (rank - len(values)) + values


def paired(pads: Shape, rank: int) -> Shape:
    """Every leading pad and then every trailing one, as a pair for each of `rank` axes."""
    half = len(pads) // 2
    sides = zip(widened(pads[:half], rank, 0), widened(pads[half:], rank, 0), strict=True)
    return tuple(pad for pair in sides for pad in pair)


class MindSporeDialect(Dialect):
    """Every case also runs as a graph. A dump's node is written as the name of a spelling."""

    def spellings(self, case: Case) -> list[str]:
        return [*super().spellings(case), PLAIN + GRAPH]

    def copies_weights(self, case: Case, spelling: str) -> bool:
        return spelling.startswith(CELL) and bool(case.op.weights(case.inputs))

    def replays(self, case: Case, written: str) -> bool:
        return True


DIALECT = MindSporeDialect("mindspore", MindSporeBuilder)
