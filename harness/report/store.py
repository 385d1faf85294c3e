"""Reading and writing `report.json`."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import read_text
from opparity.harness.judging.results import Report, Result, Run
from opparity.harness.report import layers
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.suite.casefile import FORMAT, CaseRecord, Skipped

REPORT = "report.json"


@dataclass(frozen=True)
class _Versioned:
    format: int


@dataclass(frozen=True)
class _Head:
    run: Run


Decoded = TypeVar("Decoded", Report, _Head)


def assemble(
    run: Run,
    backends: Mapping[str, BackendInfo],
    cases: Iterable[CaseRecord],
    skipped: Iterable[Skipped],
    results: Iterable[Result],
) -> Report:
    """A report in an order that does not depend on which worker or shard finished first."""
    if machines := [info.machine for _, info in sorted(backends.items()) if info.machine]:
        processors, systems = map(str, machines), (machine.system for machine in machines)
        run = replace(run, processor=_listed(processors), platform=_listed(systems))
    report = Report(
        run=run,
        backends=dict(sorted(backends.items())),
        cases=tuple(sorted(cases, key=lambda case: (case.op, case.id))),
        skipped=tuple(skipped),
        results=tuple(sorted(results, key=lambda result: result.key)),
    )
    return replace(report, layers=layers.rows(report)) if run.command != "run" else report


def _listed(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))


def encode(value: object) -> bytes:
    """One line of JSON."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A file's name that is not UTF-8 reaches us with lone surrogates.
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def dumps(report: Report) -> str:
    """One case or result to a line, so that grep works on the file."""
    parts = []
    for key, value in vars(report).items():
        if isinstance(value, tuple):
            text = "[" + ",".join(f"\n  {encode(row).decode()}" for row in value) + "\n]"
        else:
            text = encode(value).decode()
        parts.append(f'"{key}": {text}')
    return "{" + ",\n".join(parts) + "}\n"


def load_report(path: Path) -> Report:
    """Read a `report.json`, or the one in a folder."""
    if path.is_dir():
        if not (path / REPORT).exists() and any(path.glob("journal-*")):
            advice = shlex.join(["opparity", "recover", str(path)])
            raise BadInput(f"{path}: the run has left no {REPORT}; try: {advice}")
        path /= REPORT
    report = _decode(path, Report)
    if problem := _inconsistency(report):
        raise BadInput(f"{path}: damaged report: {problem}")
    return report


def load_run(path: Path) -> Run:
    """The run of a `report.json`, at a fraction of the cost of its results."""
    return _decode(path, _Head).run


def _decode(path: Path, kind: type[Decoded]) -> Decoded:
    text = read_text(path)
    try:
        version = msgspec.json.decode(text, type=_Versioned).format
        if version != FORMAT:
            raise BadInput(f"{path}: format {version} needs a later opparity")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as problem:
        raise BadInput(f"{path}{_line(text)}: not an opparity report: {problem}") from None


def _line(text: str) -> str:
    try:
        json.loads(text)
    except json.JSONDecodeError as problem:
        return f":{problem.lineno}"
    except (RecursionError, ValueError):
        pass
    return ""


def _inconsistency(report: Report) -> str | None:
    cases = {case.id for case in report.cases}
    if any((result.share or 0) < 0 for result in report.results):
        return "a result has a negative share"
    seen = Counter(result.key for result in report.results)
    if unknown := {row.backend for row in report.layers}.difference(report.backends):
        return f'a layer names the back end {min(unknown)}, which "backends" lacks'
    if unknown := {mode for _, _, mode in seen}.difference(report.modes):
        return f'a result names the mode {min(unknown)!r}, which "run" lacks'
    for (case, backend, _), count in seen.items():
        if case not in cases:
            return f'a result names the case {case}, which "cases" lacks'
        if backend not in report.backends:
            return f'a result names the back end {backend}, which "backends" lacks'
        if count > 1:
            return f"{case} has {count} results on {backend}"
    return None
