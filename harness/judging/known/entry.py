"""A known divergence as its file holds it. docs/backends.md says what each key means."""

from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from opparity.harness.judging.results import Kind
from opparity.ops.case import Case, Origin
from opparity.ops.graphs.records import read_case
from opparity.ops.operator import GRAPH
from opparity.ops.tensor import Tensor

Failure = Literal["mismatch", "refused", "crash", "timeout"]
Comparison = Literal["exact", "flat", "sorted", "overlap"]
Word = TypeVar("Word", bound="str | Witness")


class Witness(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    op: str
    inputs: tuple[tuple[int, ...] | str, ...]
    """Each a float32 shape, or text like "int32[2,3]"."""
    attrs: dict[str, Any] = {}
    written: str = ""
    """A layer in the back end's own language, for a fault that no spelling reaches."""

    def case(self, dialect: str | None = None) -> Case:
        case = read_case(self.op, self.attrs, [*map(Tensor.of, self.inputs)])
        origin = Origin("", 0, case.id, dialect, self.written)
        return replace(case, origins=(origin,)) if self.written else case


class FaultModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the runtime computes instead. The keys apply in this order."""

    step: int | None = None
    op: str = ""
    attrs: dict[str, Any] = {}
    inputs: tuple[str, ...] = ()
    name: str = ""
    output: str = ""
    where: str = ""
    partly: bool = False
    compare: Comparison = "exact"

    @property
    def is_another_operator(self) -> bool:
        return bool(self.op or self.attrs or self.inputs)

    @property
    def operands(self) -> str:
        """The `inputs` as one formula, so that one of them may be starred."""
        return f"[{', '.join(self.inputs)}]"

    @property
    def formulas(self) -> list[str]:
        return [*filter(None, (self.operands, self.output, self.where)), *_formulas(self.attrs)]


def _formulas(attrs: object) -> list[str]:
    if isinstance(attrs, dict | list):
        values = attrs.values() if isinstance(attrs, dict) else attrs
        return [text for value in values for text in _formulas(value)]
    return [attrs[1:]] if isinstance(attrs, str) and attrs.startswith("=") else []


class KnownEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    id: str
    backend: str | None = None
    ops: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    node: str | tuple[str, ...] = ()
    when: str = "True"
    versions: str = ""
    verdict: Failure | tuple[Failure, ...]
    finding: Kind | tuple[Kind, ...] = ()
    gradient: bool = False
    optimiser: bool | None = None
    overruns: bool = False
    intermittent: bool = False
    symptom: str = ""
    ceiling: str | Annotated[float, msgspec.Meta(gt=1)] | None = None
    model: str | FaultModel | tuple[FaultModel, ...] = ()
    unbounded: str = ""
    nonfinite: bool = False
    kind: Literal["bug", "convention"]
    cause: str
    spec: str | tuple[str, ...] = ()
    report: str | tuple[str, ...] = ()
    witness: Witness | Annotated[tuple[Witness, ...], msgspec.Meta(min_length=1)]

    @property
    def operators(self) -> tuple[str, ...]:
        """The entry's operators; none if it is about a node, whichever operator uses it."""
        return self.ops or ((GRAPH,) if self.steps else ())

    @property
    def is_about_any_program(self) -> bool:
        """True if only the runtime's message tells the fault."""
        return not (self.operators or self.node)

    @property
    def is_silent(self) -> bool:
        return "mismatch" in listed(self.verdict)

    @property
    def models(self) -> tuple[FaultModel, ...]:
        """The entry's models. The runtime's answer is that of any one of them."""
        if isinstance(self.model, tuple):
            return self.model
        return (FaultModel(name=self.model) if isinstance(self.model, str) else self.model,)

    @property
    def choices(self) -> list[list[str]]:
        """For each of `steps`, the operators that it may be."""
        return [[name.strip() for name in step.split("|")] for step in self.steps]


class KnownFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    divergence: tuple[KnownEntry, ...] = ()


def listed(given: Word | tuple[Word, ...]) -> tuple[Word, ...]:
    """The values of a key that takes one or several."""
    return given if isinstance(given, tuple) else (given,)
