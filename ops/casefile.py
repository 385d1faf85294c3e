"""Case files: what `derive` prints, `hunt` saves and `ops/corpus` holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from opparity.ops.case import Case, Origin, attributes, make_operator
from opparity.ops.operator import operators
from opparity.ops.tensor import Tensor

FORMAT = 1
CORPUS = Path(__file__).parent / "corpus"


@dataclass(frozen=True)
class Skipped:
    """A node of a document that did not become a case."""

    document: str
    line: int
    type: str
    reason: str
    name: str = ""
    computes: bool = True
    """False for inputs, outputs and bookkeeping, which leave no layer untested."""
    follows: int | None = None
    """The line of the node or input that is the cause, where it is not this node itself."""


@dataclass(frozen=True, kw_only=True)
class CaseRecord:
    """A case as plain data. Only `op` and `inputs` are needed to read one back."""

    id: str = ""
    op: str
    attrs: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...] = ()
    invalid: str | None = None
    origins: tuple[Origin, ...] = ()
    assumed: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case) -> "CaseRecord":
        return cls(
            id=case.id,
            op=case.op.name,
            attrs=attributes(case.op),
            inputs=case.inputs,
            outputs=case.outputs,
            invalid=case.invalid,
            origins=case.origins,
            assumed=case.assumed,
        )

    def case(self) -> Case:
        """Raises `OutOfScope` if the record names no operator or attribute that exists."""
        return Case.of(make_operator(self.op, self.attrs), self.inputs, self.origins, self.assumed)


@dataclass(frozen=True)
class CaseFile:
    format: int
    cases: tuple[CaseRecord, ...]
    skipped: tuple[Skipped, ...] = ()

    def dumps(self) -> str:
        """JSON with one case to a line, which keeps files small and their diffs readable."""

        def rows(items: tuple[object, ...]) -> str:
            lines = (msgspec.json.format(msgspec.json.encode(row), indent=0) for row in items)
            return "[" + ",".join(f"\n  {line.decode()}" for line in lines) + "\n]"

        cases, skipped = rows(self.cases), rows(self.skipped)
        return f'{{"format": {self.format}, "cases": {cases}, "skipped": {skipped}}}\n'


def corpus() -> list[CaseFile]:
    paths = sorted(CORPUS.glob("*.json"))
    return [msgspec.json.decode(path.read_bytes(), type=CaseFile) for path in paths]


def designed_cases(name: str) -> list[Case]:
    return [Case.of(op, inputs) for op, inputs in operators()[name].edge_cases()]
