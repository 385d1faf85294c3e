"""Write a standalone script that shows one result of a report."""

import argparse
import shlex
from pathlib import Path

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.commands import options
from opparity.harness.commands.options.documents import add_limit_options
from opparity.harness.dialects.dialect import Unimplemented, Unsupported
from opparity.harness.judging.results import DIVERGENT, Report, Result
from opparity.harness.readers.limits import Limits
from opparity.harness.report.reproducer import Reproducer
from opparity.harness.report.store import load_report
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.casefile import CaseRecord
from opparity.ops.data import DATA_SETS
from opparity.ops.tensor import OutOfScope


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="REPORT", help="a report.json, or its folder")
    add("case", metavar="CASE", help="a case's id or its beginning, or a layer's name")
    add("--backend", action="append", metavar="NAME", help="default: each one that diverges")
    add("-o", "--out", type=Path, default=Path(), metavar="PATH", help="a folder, or a .py file")
    add_limit_options(parser, "elements")


def run(args: argparse.Namespace) -> int:
    report = load_report(args.report)
    record = find_case(report, args.case, args.report)
    try:
        case = record.case()
    except OutOfScope as problem:
        raise BadInput(f"{args.report}: {record.id}: {problem}") from None
    largest = max(tensor.size for tensor in case.inputs + case.outputs)
    Limits(elements=args.elements).check("elements", largest, f"{args.report}: {record.id}")
    results = find_results(report, record, args.backend)
    is_file = args.out.suffix == ".py"
    if is_file and len(results) > 1:
        names = ", ".join(result.backend for result in results)
        raise BadInput(f"one file holds one result; choose with --backend among {names}")
    for result in results:
        stem = f"repro-{case.id}-{result.backend}".replace("-", "_")
        write(report, case, result, args.out if is_file else args.out / f"{stem}.py")
    return Exit.OK


def write(report: Report, case: Case, result: Result, path: Path) -> None:
    name, info = result.backend, report.backends[result.backend]
    (name,) = options.chosen([name], backends(), "back end")
    settings = Settings(
        seed=report.run.seed,
        pythons={name: Path(info.python)} if info.python else {},
        targets={name: info.target} if info.target else {},
    )
    reproducer = Reproducer(case, result, info, Runtime(backends()[name], settings))
    if reproducer.finding.dataset not in DATA_SETS:
        raise BadInput(f"the report names an unknown data set: {reproducer.finding.dataset}")
    python = reproducer.runtime.python
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        reproducer.write(path)
    except (Unsupported, Unimplemented) as reason:
        raise BadInput(f"{case.id} has no program on {name}: {reason}") from None
    print(f"Wrote {path} ({result.verdict} on {name}). Run it with:")
    print(f"  {shlex.join([str(python), str(path.absolute())])}")


def find_case(report: Report, wanted: str, path: Path) -> CaseRecord:
    """A pytest id will do too: it begins with the case's."""
    found = [c for c in report.cases if c.id.startswith(wanted) or wanted.startswith(f"{c.id}-")]
    found = found or [c for c in report.cases if any(o.name == wanted for o in c.origins)]
    if len(found) != 1:
        some = ", ".join(case.id for case in found[:5])
        problem = f"{len(found)} cases match {wanted!r}: {some}" if found else f"no case {wanted!r}"
        raise BadInput(f"{path}: {problem}")
    return found[0]


def find_results(report: Report, record: CaseRecord, names: list[str] | None) -> list[Result]:
    results = {result.backend: result for result in report.results if result.case == record.id}
    if names:
        return [results[name] for name in options.chosen(names, results, "back end of this case")]
    for verdicts in (DIVERGENT, ("pass",)):
        if found := [result for result in results.values() if result.verdict in verdicts]:
            return found
    raise BadInput(f"{record.id} ran on no back end")
