"""What all dialects share: the table of lowerings, and the loop that lowers a graph with it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from opparity.harness.dialects.expansion import expanded, steps_of
from opparity.harness.dialects.trial import (
    NEGATIVE_AXIS,
    PLAIN,
    WRITTEN,
    Extents,
    Node,
    Program,
    Spelling,
    Trial,
    Unimplemented,
    Unsupported,
    Weights,
    only_if,
)
from opparity.ops.case import Case, Origin
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.operator import Operator
from opparity.ops.tensor import TINY_TYPES, Shape

__all__ = [
    "NEGATIVE_AXIS",
    "PLAIN",
    "WRITTEN",
    "Builder",
    "Decompose",
    "Dialect",
    "Lowering",
    "Node",
    "Program",
    "Spelling",
    "Trial",
    "Unimplemented",
    "Unsupported",
    "Weights",
    "only_if",
]

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
Op = TypeVar("Op", bound=Operator)


class Decompose(Exception):
    """Raised by a lowering: the runtime's own operator does not cover this case."""

    step = 0


class Builder(ABC):
    """Collects one program. A lowering gets it, the operator, and a handle for each operand.

    During a lowering, `trial`, `case` and `spelling` are those of the step. The step of a graph
    has no `values`, since its operands may be computed.
    """

    def __init__(self, trial: Trial) -> None:
        self.whole = self.trial = trial
        self.case = trial.case
        self.spelling = trial.spelling
        self.composed = False
        """Set by a lowering that builds the operator from several of the runtime's own."""
        self.may_overwrite = True
        """Whether nothing else needs the step's first operand afterwards."""
        self.nodes: list[Node] = []

    @abstractmethod
    def inputs(self) -> Sequence[Any]:
        """A handle for each input of the case."""

    @abstractmethod
    def finish(self, outputs: Sequence[Any]) -> Program:
        """The program that returns these handles."""

    def turn_to(self, trial: Trial, handles: Sequence[Any]) -> None:
        """Called before each step with its operands, and before `finish` with none."""
        self.trial, self.case, self.spelling = trial, trial.case, trial.spelling

    def lower_step(self, index: int, lowering: Callable[..., Any], handles: Sequence[Any]) -> Any:
        """The handle of the step's output, or a list of them."""
        return lowering(self, self.case.op, *handles)

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis of the first input, or of `rank` axes, as the spelling writes it."""
        rank = self.case.inputs[0].rank if rank is None else rank
        return axis - rank if self.spelling == NEGATIVE_AXIS and 0 <= axis < rank else axis


class Dialect:
    """A model language, and how it says each operator."""

    for_every_case: Sequence[str] = (NEGATIVE_AXIS,)
    """The spellings that no lowering need list."""
    has_tiny_types = False

    def __init__(
        self, name: str, builder: Callable[[Trial], Builder], graph_spellings: Sequence[str] = ()
    ) -> None:
        """`graph_spellings` are those that make sense for all steps of a graph at once."""
        self.name = name
        self._builder = builder
        self._lowerings: dict[type, Callable[..., Any]] = {}
        """Under `Operator` itself stands the one that replays any layer as it was written."""
        self._spellings: dict[type[Operator], Sequence[str]] = {Graph: graph_spellings}
        self._takes_rare: dict[type[Operator], bool] = {}
        self._by_spelling: dict[type[Operator], dict[str, Callable[..., Any]]] = {}

    def lowers(
        self, *ops: type[Operator], spellings: Sequence[str] = (), rare: bool = False
    ) -> Callable[[Lowering], Lowering]:
        """Register `lowering(builder, op, *inputs)`, which returns a handle or a list of them.

        It is called for the plain spelling, the negative-axis one, and each of `spellings`.
        A spelling that changes nothing, or raises `Unsupported`, is not run. Without `rare`, a case
        that `has_rare_options` is decomposed instead, so that no option is dropped unseen.
        """

        def register(lowering: Lowering) -> Lowering:
            self._lowerings.update(dict.fromkeys(ops, lowering))
            self._spellings.update(dict.fromkeys(ops, spellings))
            self._takes_rare.update(dict.fromkeys(ops, rare))
            return lowering

        return register

    def spells(self, op: type[Operator], *spellings: str) -> Callable[[Lowering], Lowering]:
        """Register a lowering for these spellings alone. It gets only valid cases."""

        def register(lowering: Lowering) -> Lowering:
            self._by_spelling.setdefault(op, {}).update(dict.fromkeys(spellings, lowering))
            return lowering

        return register

    @overload
    def says(self, op: type[Op], lowering: Callable[[Any, Op, Any], Any]) -> None: ...
    @overload
    def says(self, op: type[Op], lowering: Callable[[Any, Op, Any, Any], Any]) -> None: ...
    def says(self, op: type[Op], lowering: Callable[..., Any]) -> None:
        """Register a lowering that is one expression, and has no spellings of its own."""
        self.lowers(op)(lowering)

    def lowers_written(self, lowering: Lowering) -> Lowering:
        """Register the lowering that replays `builder.trial.written`, for any operator."""
        self._lowerings[Operator] = lowering
        return lowering

    def cannot_express(self, *ops: type[Operator], reason: str) -> None:
        @self.lowers(*ops)
        def refuse(*_: object) -> None:
            raise Unsupported(reason)

    def has_lowering(self, op: Operator) -> bool:
        return type(op) in self._lowerings

    def lowering(self, op: Operator) -> Callable[..., Any]:
        return self._lowerings[type(op)]

    def spellings(self, case: Case) -> list[str]:
        named = [PLAIN, *self.for_every_case, *self._spellings.get(type(case.op), ())]
        named += () if case.invalid else self._by_spelling.get(type(case.op), ())
        return [*dict.fromkeys(named), *self.written(case)]

    def written(self, case: Case) -> list[str]:
        """The spellings in which the case's documents wrote it in this language."""
        found = [self.spelling_of(case, origin) for origin in case.origins]
        found += [self.spelling_of_chain(case, chain) for chain in case.chains]
        return [str(spelling) for spelling in dict.fromkeys(found) if spelling.is_written]

    def replays(self, case: Case, written: str) -> bool:
        """Whether this text can stand for the case."""
        return Operator in self._lowerings

    def is_worth_constants(self, spelling: str) -> bool:
        """Whether a spelling that runs with fed weights is to run with constant ones too."""
        return True

    def copies_weights(self, case: Case, spelling: str) -> bool:
        """Whether no gradient can reach the weights in this spelling."""
        return False

    def spelling_of(self, case: Case, origin: Origin | None) -> Spelling:
        """The spelling that answers for this layer: its own if in this language, or else plain."""
        if origin is None or origin.dialect != self.name:
            return Spelling()
        if origin.spelling:
            return Spelling.of(origin.spelling)
        replayed = origin.written and self.replays(case, origin.written)
        return Spelling(written=origin.written if replayed else None)

    def spelling_of_chain(self, case: Case, chain: Sequence[Origin | None]) -> Spelling:
        pairs = zip(as_graph(case).steps, chain, strict=True)
        texts = tuple(self.spelling_of(step.case, origin).written for step, origin in pairs)
        return Spelling(steps=texts if any(texts) else ())

    def opened(self, program: Program, extents: Extents, first: Mapping[str, Shape]) -> Program:
        """The program with these extents open. A language that needs shapes states `first`."""
        return dataclasses.replace(program, settings={**program.settings, "open": extents})

    def keeps_meaning(self, program: Program, case: Case, other: Case) -> bool:
        """Whether layers as written for `case` compute `other`, at whose shapes `program` is."""
        pairs = zip(case.inputs + case.outputs, other.inputs + other.outputs, strict=True)
        passes_batch = all(a != b for a, b in zip(case.outputs, other.outputs, strict=True))
        return passes_batch and all(a.shape[1:] == b.shape[1:] for a, b in pairs)

    def lower(self, trial: Trial) -> Program:
        return self.lower_in_steps(trial)[0]

    def lower_in_steps(self, trial: Trial) -> tuple[Program, Trial]:
        """The program, and the trial in the steps that were lowered, after all decompositions."""
        composed = False
        while True:
            graph, spellings = steps_of(trial)
            for dtype in () if self.has_tiny_types else {t.dtype for t in graph.tensors.values()}:
                only_if(dtype not in TINY_TYPES, f"opparity gives the runtime no {dtype}")
            lowerings = [
                self._lowering(s.case, spelling)
                for s, spelling in zip(graph.steps, spellings, strict=True)
            ]
            lacking = {index for index, lowering in enumerate(lowerings) if lowering is None}
            if not lacking:
                try:
                    program = self._build(trial, graph, spellings, lowerings)
                    composed |= program.composed
                    return dataclasses.replace(program, composed=composed), trial
                except Decompose as declined:
                    lacking = {declined.step}
            composed |= any(not isinstance(graph.steps[at].case.op, Graph) for at in lacking)
            trial = expanded(trial, lacking)

    def _lowering(self, case: Case, spelling: Spelling) -> Callable[..., Any] | None:
        """The operator's lowering, or None if it is to be decomposed."""
        op, replay = case.op, spelling.written and self._lowerings.get(Operator)
        if not replay and op.has_rare_options(case.inputs) and not self._takes_rare.get(type(op)):
            return None
        own = self._by_spelling.get(type(op), {}).get(spelling.name)
        lowering = replay or own or self._lowerings.get(type(op))
        if lowering or isinstance(op, Graph) or type(op).decomposed is not Operator.decomposed:
            return lowering
        raise Unimplemented(f"the {self.name} dialect has no lowering for {op.name}")

    def _build(
        self, trial: Trial, graph: Graph, spellings: Sequence[Spelling], lowerings: Sequence[Any]
    ) -> Program:
        builder, composed = self._builder(trial), False
        handles = dict(zip(graph.inputs, builder.inputs(), strict=True))
        is_alone = not isinstance(trial.case.op, Graph) or trial.written
        last_read = {name: at for at, step in enumerate(graph.steps) for name in step.inputs}
        for index, step in enumerate(graph.steps):
            operands, first = [handles[name] for name in step.inputs], step.inputs[0]
            own = Trial(step.case, str(spellings[index]), (), trial.constant_weights)
            builder.turn_to(trial if is_alone else own, operands)
            builder.may_overwrite = last_read[first] == index and first not in graph.outputs
            builder.composed = False
            try:
                made = builder.lower_step(index, lowerings[index], operands)
            except Decompose as declined:
                declined.step = index
                raise
            outputs = made if isinstance(made, list) else [made]
            handles.update(zip(step.outputs, outputs, strict=False))
            composed |= builder.composed
        builder.turn_to(trial, ())
        builder.composed = composed
        # An invalid case has no outputs of its own, but its program does.
        program = builder.finish(outputs if is_alone else [handles[name] for name in graph.outputs])
        return dataclasses.replace(program, nodes=program.nodes or builder.nodes)
