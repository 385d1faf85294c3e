"""Case files: what `derive` prints, `hunt` saves and `ops/corpus` holds."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from opparity.ops.case import Case, Chain, Origin
from opparity.ops.graphs.records import read_case
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.operator import GRAPH, operators
from opparity.ops.suite.drawing import suite_graphs
from opparity.ops.tensor import OutOfScope, Tensor, require_scope

FORMAT = 1
CORPUS = Path(__file__).parents[1] / "corpus"

WITHHELD = "withheld"
"""In a report, it stands where a value of the user's model was."""
STAND_INS = {"scalar": 2.0, "min_value": -1e38, "max_value": 1e38}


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
    invalid: bool = False
    """Whether the node breaks its format's rules, so that a runtime is right to refuse it."""
    module: str | msgspec.UnsetType = msgspec.UNSET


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
    chains: tuple[Chain, ...] = ()

    @classmethod
    def of(cls, case: Case) -> "CaseRecord":
        return cls(
            id=case.id,
            op=case.op.name,
            attrs=case.op.attributes(),
            inputs=case.inputs,
            outputs=case.outputs,
            invalid=case.invalid,
            origins=case.origins,
            assumed=case.assumed,
            chains=case.chains,
        )

    @property
    def has_withheld(self) -> bool:
        layers = filter(None, (*self.origins, *(o for chain in self.chains for o in chain)))
        texts = [msgspec.json.encode(self.attrs).decode(), *(o.written or "" for o in layers)]
        return any(f'"{WITHHELD}' in text for text in texts)

    def case(self) -> Case:
        """Raises `OutOfScope` if the record names no operator or attribute that exists."""
        require_scope(
            not self.has_withheld,
            "the report withholds the model's values in this case; give the model itself, "
            "or a report that was made with --keep-values",
        )
        return self.outline()

    def outline(self) -> Case:
        """The case with stand-ins for any withheld values: to look at, and never to run."""
        try:
            attrs = _with_stand_ins(self.attrs) if self.has_withheld else self.attrs
        except (TypeError, AttributeError):
            raise OutOfScope("its steps are damaged") from None
        case = read_case(self.op, attrs, self.inputs)
        steps = len(as_graph(case).steps) if self.chains else 0
        require_scope(
            all(len(c) == steps for c in self.chains), "a chain needs a layer for each step"
        )
        return replace(case, origins=self.origins, assumed=self.assumed, chains=self.chains)


def _with_stand_ins(attrs: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {
        key: STAND_INS.get(key, 0.5) if v == WITHHELD else v for key, v in attrs.items()
    }
    if "outputs" in found and "steps" in found:  # a graph
        constants = found.get("constants", {})
        gone = [name for name, values in constants.items() if values == WITHHELD]
        found["stored"] = [*found.get("stored", ()), *gone]
        found["constants"] = {x: values for x, values in constants.items() if x not in gone}
        found["steps"] = [
            {**s, "attrs": _with_stand_ins(s.get("attrs", {}))} for s in attrs["steps"]
        ]
    return found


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


def corpus_chains() -> list[Case]:
    """The documents' chains. They are stored at the quick size, and run at no other."""
    paths = sorted((CORPUS / "chains").glob("*.json"))
    files = (msgspec.json.decode(path.read_bytes(), type=CaseFile) for path in paths)
    return [record.case() for file in files for record in file.cases]


def designed_cases(name: str, quick: bool = True) -> list[Case]:
    if name == GRAPH:
        return list(suite_graphs(quick))
    return [Case.of(op, inputs) for op, inputs in operators()[name].edge_cases()]
