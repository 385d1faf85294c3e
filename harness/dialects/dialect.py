"""What all dialects share: the table of lowerings, and the program that comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from opparity.ops.case import Case
from opparity.ops.operator import Operator
from opparity.ops.tensor import Array

PLAIN = "plain"
NEGATIVE_AXIS = "negative_axis"
WRITTEN = "written: "

Weights = Literal["constant", "fed"]
Lowering = TypeVar("Lowering", bound=Callable[..., Any])


class Unsupported(Exception):
    """The model language cannot express the case, or not in the spelling asked for."""


class Unimplemented(Exception):
    """Nobody has written this lowering."""


@dataclass(frozen=True)
class Program:
    """What a driver gets. Programs that differ only in `feeds` share one build."""

    source: str
    """The model as text. Known divergences match on it, so it holds none of the user's names."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    feeds: Mapping[str, Array] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else the driver needs, as JSON values."""
    composed: bool = False


@dataclass(frozen=True)
class Trial:
    """One way to put a case to a runtime, with one data set's values."""

    case: Case
    spelling: str
    values: Sequence[Array]
    constant_weights: bool

    @property
    def constant_inputs(self) -> set[int]:
        return set(self.case.op.weights(self.case.inputs)) if self.constant_weights else set()

    @property
    def written(self) -> str | None:
        """The node as a document wrote it, if that is the spelling."""
        return self.spelling.removeprefix(WRITTEN) if self.spelling.startswith(WRITTEN) else None


class Builder(ABC):
    """Collects one program. A lowering gets it, the operator, and what `inputs` returns."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.case = trial.case
        self.spelling = trial.spelling
        self.composed = False
        """Set by a lowering that builds the operator from several of the runtime's own."""

    @abstractmethod
    def inputs(self) -> Sequence[Any]:
        """A handle for each input of the case."""

    @abstractmethod
    def finish(self, outputs: Sequence[Any]) -> Program:
        """The program that returns these handles."""

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis of the first input, or of `rank` axes, as the spelling writes it."""
        rank = self.case.inputs[0].rank if rank is None else rank
        return axis - rank if self.spelling == NEGATIVE_AXIS and 0 <= axis < rank else axis


class Dialect:
    """A model language, and how it says each operator."""

    def __init__(self, name: str, builder: Callable[[Trial], Builder]) -> None:
        self.name = name
        self._builder = builder
        self._lowerings: dict[type[Operator], Callable[..., Any]] = {}
        self._spellings: dict[type[Operator], Sequence[str]] = {}
        self._as_written: Callable[..., Any] | None = None

    def lowers(
        self, *ops: type[Operator], spellings: Sequence[str] = ()
    ) -> Callable[[Lowering], Lowering]:
        """Register `lowering(builder, op, *inputs)`, which returns a handle or a list of them.

        It is called for the plain spelling, the negative-axis one, and each of `spellings`.
        A spelling that changes nothing, or raises `Unsupported`, is not run.
        """

        def register(lowering: Lowering) -> Lowering:
            self._lowerings.update(dict.fromkeys(ops, lowering))
            self._spellings.update(dict.fromkeys(ops, spellings))
            return lowering

        return register

    def lowers_written(self, lowering: Lowering) -> Lowering:
        """Register the lowering that replays `builder.trial.written`, for any operator."""
        self._as_written = lowering
        return lowering

    def cannot_express(self, *ops: type[Operator], reason: str) -> None:
        @self.lowers(*ops)
        def refuse(*_: object) -> None:
            raise Unsupported(reason)

    def spellings(self, case: Case) -> list[str]:
        return [PLAIN, NEGATIVE_AXIS, *self._spellings.get(type(case.op), ()), *self.written(case)]

    def written(self, case: Case) -> list[str]:
        """The spellings in which the case's documents wrote it in this language."""
        texts = (o.written for o in case.origins if o.dialect == self.name and o.written)
        return [WRITTEN + text for text in dict.fromkeys(texts)] if self._as_written else []

    def lower(self, trial: Trial) -> Program:
        op = trial.case.op
        lowering = self._as_written if trial.written else self._lowerings.get(type(op))
        if lowering is None:
            raise Unimplemented(f"the {self.name} dialect has no lowering for {op.name}")
        builder = self._builder(trial)
        outputs = lowering(builder, op, *builder.inputs())
        return builder.finish(outputs if isinstance(outputs, list) else [outputs])
