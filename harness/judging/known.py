"""Known divergences: reading their files, and matching them to what a trial showed."""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion
from simpleeval import EvalWithCompoundTypes

from opparity.harness.backend import Backend, backends
from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import read_text
from opparity.harness.judging.attempt import Attempt
from opparity.harness.judging.results import Cause
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case, attributes
from opparity.ops.graphs.records import read_case
from opparity.ops.operator import GRAPH, operators
from opparity.ops.tensor import OutOfScope, Tensor

FUNCTIONS = {f.__name__: f for f in (abs, all, any, len, max, min, sum, zip, math.prod)}
TENSOR = re.compile(r"(\w+)\[([\d, ]*)\]")


class Witness(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    op: str
    inputs: tuple[tuple[int, ...] | str, ...]
    """Each a float32 shape, or text like "int32[2,3]"."""
    attrs: dict[str, Any] = {}


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    id: str
    backend: str | None = None
    ops: tuple[str, ...]
    when: str
    versions: str = ""
    verdict: Literal["mismatch", "refused", "crash", "timeout"]
    symptom: str
    kind: Literal["bug", "convention"]
    cause: str
    witness: Witness


class KnownFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    divergence: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class Divergence:
    entry: Entry
    backend: str
    witness: Case
    place: str
    """The file and line of the entry."""

    @property
    def cause(self) -> Cause:
        return Cause(self.entry.id, self.entry.kind, self.entry.cause)

    @cached_property
    def predicate(self) -> ast.expr:
        return ast.parse(f"({self.entry.when}\n)", mode="eval").body

    def covers_version(self, version: str) -> bool:
        try:
            return SpecifierSet(self.entry.versions).contains(version, prereleases=True)
        except InvalidVersion:
            return not self.entry.versions

    def explains(self, attempt: Attempt) -> bool:
        entry, case, finding = self.entry, attempt.sample.case, attempt.finding()
        if case.op.name not in entry.ops or finding.verdict != entry.verdict:
            return False
        if not re.search(entry.symptom, finding.detail):
            return False
        trial = {key: getattr(finding, key) for key in ("spelling", "dataset", "weights")}
        names = {**case_names(case), **trial, "source": attempt.program.source}
        try:
            return bool(EvalWithCompoundTypes(None, FUNCTIONS, names).eval("", self.predicate))
        except Exception as failure:
            raise BadInput(f"{self.place}: `when` fails on {case}: {failure}") from None


def case_names(case: Case) -> Mapping[str, object]:
    return {
        **case.op.facts(case.inputs),
        **attributes(case.op),
        "op": case.op.name,
        "inputs": [tensor.shape for tensor in case.inputs],
        "outputs": [tensor.shape for tensor in case.outputs],
        "dtypes": [tensor.dtype for tensor in case.inputs],
        "rank": case.inputs[0].rank,
        "invalid": case.invalid or "",
    }


def witness_case(witness: Witness) -> Case:
    def tensor(given: tuple[int, ...] | str) -> Tensor:
        if not isinstance(given, str):
            return Tensor(given)
        if not (match := TENSOR.fullmatch(given)):
            raise OutOfScope(f'the input {given!r} is not like "int32[2,3]"')
        shape = [int(extent) for extent in re.findall(r"\d+", match[2])]
        return msgspec.convert({"shape": shape, "dtype": match[1]}, Tensor)

    return read_case(witness.op, witness.attrs, [*map(tensor, witness.inputs)])


def load(path: Path, backend: str | None = None) -> list[Divergence]:
    """`backend` is the one that the file belongs to; in a user's file each entry names its own."""
    text = read_text(path)
    try:
        entries = msgspec.toml.decode(text, type=KnownFile).divergence
    except msgspec.DecodeError as problem:
        index = re.search(r"\$\.divergence\[(\d+)\]", str(problem))
        place = _place(path, text, int(index[1])) if index else path
        raise BadInput(f"{place}: {problem}") from None
    return [_checked(entry, backend, _place(path, text, i)) for i, entry in enumerate(entries)]


def _place(path: Path, text: str, index: int) -> str:
    headers = list(re.finditer(r"^[ \t]*\[\[\s*divergence\s*\]\]", text, re.MULTILINE))
    line = text.count("\n", 0, headers[index].start()) + 1 if index < len(headers) else 1
    return f"{path}:{line}"


def _checked(entry: Entry, backend: str | None, place: str) -> Divergence:
    backend = entry.backend or backend
    if backend is None:
        raise BadInput(f"{place}: {entry.id} names no `backend`")
    if unknown := set(entry.ops) - {GRAPH, *operators()}:
        raise BadInput(f"{place}: no operator is named {', '.join(sorted(unknown))}")
    if entry.witness.op not in entry.ops:
        raise BadInput(f"{place}: the witness of {entry.id} is not one of its `ops`")
    try:
        divergence = Divergence(entry, backend, witness_case(entry.witness), place)
        _ = divergence.predicate, re.compile(entry.symptom), SpecifierSet(entry.versions)
    except (
        OutOfScope,
        msgspec.ValidationError,
        SyntaxError,
        re.error,
        InvalidSpecifier,
    ) as problem:
        raise BadInput(f"{place}: {entry.id}: {problem}") from None
    return divergence


def builtin(backend: Backend) -> list[Divergence]:
    """A back end's `known` is a file, or a folder of them."""
    if backend.known is None:
        return []
    paths = sorted(backend.known.glob("*.toml")) if backend.known.is_dir() else [backend.known]
    return [entry for path in paths for entry in load(path, backend.name)]


def divergences_of(backend: Backend, settings: Settings) -> list[Divergence]:
    """The built-in entries of a back end, and the user's."""
    found = builtin(backend) if settings.builtin_known else []
    found += [entry for path in settings.known_files for entry in load(path)]
    for entry in found:
        if entry.backend not in backends():
            raise BadInput(f"{entry.place}: no back end is named {entry.backend}")
    return [entry for entry in found if entry.backend == backend.name]
