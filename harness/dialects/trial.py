"""What a dialect is given, and the program that it returns."""

import contextlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from opparity.ops.case import Case
from opparity.ops.tensor import Array, Shape

PLAIN = "plain"
NEGATIVE_AXIS = "negative_axis"
CONTRIB = "contrib"
"""How the name of a spelling begins if it writes ONNX Runtime's own operators."""
LAYOUTS = ("channels_last", "strided", "transposed")
"""The spellings that change only how the inputs lie in memory."""
WRITTEN = "written: "
WRITTEN_STEPS = "written steps: "

Weights = Literal["constant", "fed"]

Extents = Mapping[str, Sequence[int | str]]
"""The shapes of the feeds that have open extents, with a name in the place of each."""


class Unsupported(Exception):
    """The model language cannot express the case, or not in the spelling asked for."""


class Unimplemented(Exception):
    """Nobody has written this lowering."""


def only_if(condition: object, reason: str = "the spelling does not apply") -> None:
    """A lowering's guard: without the condition, the trial is `Unsupported`."""
    if not condition:
        raise Unsupported(reason)


@dataclass(frozen=True)
class Spelling:
    """One way to write a case. Reports and trials hold it as text, which `of` reads back."""

    name: str = PLAIN
    written: str | None = None
    """The layer as a document wrote it."""
    steps: tuple[str | None, ...] = ()
    """The same for each step of a chain; None for one that is lowered plainly."""

    @classmethod
    def of(cls, text: str) -> Self:
        if text.startswith(WRITTEN):
            return cls(written=text.removeprefix(WRITTEN))
        if text.startswith(WRITTEN_STEPS):
            return cls(steps=tuple(json.loads(text.removeprefix(WRITTEN_STEPS))))
        return cls(text)

    def __str__(self) -> str:
        if any(self.steps):
            return WRITTEN_STEPS + json.dumps(self.steps)
        return WRITTEN + self.written if self.written else self.name

    @property
    def is_written(self) -> bool:
        return bool(self.written) or any(self.steps)

    @property
    def title(self) -> str:
        return "as written" if self.is_written else self.name

    def of_step(self, index: int) -> "Spelling":
        return Spelling(self.name, self.steps[index] if self.steps else None)


@dataclass(frozen=True)
class Node:
    """One layer or call of a program, in the runtime's own words."""

    type: str
    fields: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class OutputSlice:
    """A stretch of a flat output."""

    output: int
    start: int
    shape: Shape

    def of(self, outputs: Sequence[Array]) -> Array:
        flat = outputs[self.output].ravel()
        return np.resize(flat[self.start : self.start + math.prod(self.shape)], self.shape)


@dataclass(frozen=True)
class Program:
    """What a driver gets. Programs that differ only in `feeds` share one build."""

    source: str
    """The model as text, with none of the user's names."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    feeds: Mapping[str, Array] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else the driver needs, as JSON values."""
    composed: bool = False
    nodes: Sequence[Node] = ()
    """What known divergences match on."""
    fed_inputs: Mapping[str, int] | None = None
    """Which input of the case each feed is, if nothing else here depends on their values."""
    in_float32: bool = False
    """Whether it takes and gives float32 for the case's narrow tensors."""
    holders: Mapping[str, Sequence[tuple[str, bool]]] | None = None
    """For an input that goes by other names: each array that holds it, and whether transposed."""
    second: Case | None = None
    """The case at another shape, which the same build can run."""
    earlier: Mapping[str, Array] | None = None
    """Feeds of another shape, which the build runs first."""
    filled: Mapping[int, Shape] = field(default_factory=dict)
    """The outputs whose number of rows depends on the data, each with its largest shape."""
    parts: Sequence[int | OutputSlice] = ()
    """If some outputs hold several values: for each value, its output or its place in one."""

    def arranged(self, outputs: Sequence[Array]) -> list[Array]:
        """A run's outputs, with those rows filled up by -1 as the oracle's are."""
        arranged = list(outputs)
        with contextlib.suppress(IndexError):  # too few outputs are a finding of their own
            cut = (outputs[x] if isinstance(x, int) else x.of(outputs) for x in self.parts)
            arranged = list(cut) or arranged
        for at, y in enumerate(arranged):
            shape = self.filled.get(at)
            if shape and y.dtype.kind == "i" and y.shape[1:] == shape[1:] and len(y) < shape[0]:
                arranged[at] = np.concatenate([y, np.full(shape, -1, y.dtype)[len(y) :]])
        return arranged

    def refed(self, old: Sequence[Array], new: Sequence[Array]) -> "Program | None":
        """This program, made from the `old` values, for the `new` ones; None if it must change."""
        if self.fed_inputs is None:
            return None
        held = set(range(len(new))).difference(self.fed_inputs.values())
        if any(old[at].tobytes() != new[at].tobytes() for at in held):
            return None
        fed = self.fed_inputs.items()
        return replace(self, feeds={n: np.asarray(new[at], self.feeds[n].dtype) for n, at in fed})


@dataclass(frozen=True)
class Trial:
    """One way to put a case to a runtime, with one data set's values."""

    case: Case
    spelling: str
    values: Sequence[Array]
    constant_weights: bool
    opset: int | None = None
    """The newest ONNX opset to write."""

    @property
    def constant_inputs(self) -> set[int]:
        op = self.case.op
        return {*(op.weights(self.case.inputs) if self.constant_weights else ()), *op.literals()}

    @property
    def written(self) -> str | None:
        """The node as a document wrote it, if that is the spelling."""
        return Spelling.of(self.spelling).written


Lower = Callable[[Trial], Program]
