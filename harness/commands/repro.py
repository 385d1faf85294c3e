"""Write a standalone script that shows one result of a report, and the text of a bug report."""

import argparse
import contextlib
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput, Exit, Unavailable
from opparity.harness.basics.paths import write_text
from opparity.harness.basics.places import LOCAL, Place, bare
from opparity.harness.basics.text import printable
from opparity.harness.commands import options
from opparity.harness.commands.options.documents import add_limit_options, given_input, limits_from
from opparity.harness.dialects.dialect import PLAIN, Unimplemented, Unsupported
from opparity.harness.judging.minimal_repro import (
    MinimalRepro,
    as_reported,
    on_own_values,
    simplest,
)
from opparity.harness.judging.results import DIVERGENT, OWN_DATA, Finding, Report, Result
from opparity.harness.report import repeat
from opparity.harness.report.blame import LayerId
from opparity.harness.report.bug_report import bug_report
from opparity.harness.report.files import values_file
from opparity.harness.report.privacy import Redaction
from opparity.harness.report.reproducer import PRIVATE, Reproducer
from opparity.harness.report.store import load_report
from opparity.harness.runtimes import ssh
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying.input_files import load
from opparity.harness.verifying.originals import Originals
from opparity.ops.case import Case, Origin
from opparity.ops.data import ALL_DATA_SETS
from opparity.ops.graphs.graph import Graph
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import Array, OutOfScope


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="REPORT", help="a report.json, or its folder")
    add("case", metavar="CASE", help="a case's id or its beginning, or a layer's name")
    add("--backend", action="append", metavar="NAME", help="default: each one that diverges")
    add("--mode", metavar="NAME", help="in a night's report (default: the first that diverges)")
    options.add_build_options(add)
    add("-o", "--out", type=Path, default=Path(), metavar="PATH", help="a folder, or a .py file")
    add = parser.add_argument_group("the run's files, if they have moved").add_argument
    add("--model", action="append", default=[], type=Path, metavar="FILE", help="repeatable")
    add("--weights", type=Path, metavar="FILE", help="a caffemodel or a bin")
    add("--inputs", type=Path, metavar="PATH", help="the file or folder with the sample")
    add("--input", action="append", default=[], metavar="NAME=FILE.npy", help="repeatable")
    add_limit_options(parser)


def run(args: argparse.Namespace) -> int:
    report = load_report(args.report)
    if report.conversion:
        raise BadInput(f"{args.report}: compare runs no runtime, so there is nothing to reproduce")
    record = find_case(report, args.case, args.report, args.backend)
    report = in_one_mode(report, record, args)
    case = bounded(record, args)
    results = find_results(report, record, args.backend)
    is_file = args.out.suffix == ".py"
    if is_file and len(results) > 1:
        names = ", ".join(result.backend for result in results)
        raise BadInput(f"one file holds one result; choose with --backend among {names}")
    for result in results:
        with contextlib.closing(runtime_of(report, result.backend, args)) as runtime:
            subject = Subject(report, record, result, runtime, args)
            stem = re.sub(r"\W", "_", f"repro-{subject.case.id}-{result.backend}")
            found = findings(case, result, runtime)
            for number, finding in enumerate(found[:1] if is_file else found, 1):
                name = f"{stem}_{number}.py" if number > 1 else f"{stem}.py"
                write(subject, finding, args.out if is_file else args.out / name)
    return Exit.OK


def in_one_mode(report: Report, record: CaseRecord, args: argparse.Namespace) -> Report:
    """A night's report as that of a run in one of the modes that the case had."""
    if not (report.run.night or args.mode):
        return report
    own = [result for result in report.results if result.case == record.id]
    own = [r for r in own if {r.backend, "all"} & set(args.backend or ["all"])] or own
    own.sort(key=lambda r: (r.status == Exit.OK, not r.diverges, r.verdict != "pass"))
    modes = dict.fromkeys(result.mode for result in own)
    if (name := args.mode or next(iter(modes), "")) not in modes:
        raise BadInput(f"--mode: {record.id} has no result in the mode {name!r}")
    mode = report.modes[name]
    return replace(
        report,
        run=replace(report.run, size=mode.size, options=mode.options),
        backends={backend: report.build(backend, name) for backend in report.backends},
        results=tuple(result for result in report.results if result.mode == name),
    )


def bounded(record: CaseRecord, args: argparse.Namespace) -> Case:
    try:
        case = record.outline()
    except OutOfScope as problem:
        raise BadInput(f"{args.report}: {record.id}: {problem}") from None
    tensors = case.op.tensors.values() if isinstance(case.op, Graph) else case.inputs + case.outputs
    largest = max(tensor.size for tensor in tensors)
    limits_from(args).check("elements", largest, f"{args.report}: {record.id}")
    return case


@dataclass
class Subject:
    """One result, with what its report withholds. The user's files are read only if need be."""

    report: Report
    record: CaseRecord
    result: Result
    runtime: Runtime
    args: argparse.Namespace

    @cached_property
    def unnamed(self) -> list[str]:
        name, told = self.result.backend, self.runtime.settings
        place = self.report.run.options.of(name).place
        is_named = told.machine or self.args.machine
        host = Place(place.machine).words if place.is_remote and not is_named else []
        return [*host, *unnamed_build(self.report.backends[name], self.runtime, self.args)]

    @cached_property
    def case(self) -> Case:
        return (self._original[0] if self.record.has_withheld else self.record).case()

    @cached_property
    def redaction(self) -> Redaction:
        return Redaction(CaseRecord.of(self.case))

    def restored(self, finding: Finding) -> Finding:
        """The finding with its spelling as the model has it."""
        if not self.record.has_withheld:
            return finding
        redaction, dialect = self.redaction, self.runtime.dialect
        texts = {redaction.spelling(text): text for text in dialect.written(self.case)}
        return replace(finding, spelling=texts.get(finding.spelling, finding.spelling))

    @property
    def is_on_own_data(self) -> bool:
        return bool(self.result.findings) and self.result.dataset == OWN_DATA

    @cached_property
    def values(self) -> Sequence[Array]:
        """The weights and activations on which `verify` saw the fault."""
        report, record = self.args.report, self.record
        folder = report if report.is_dir() else report.parent
        path = values_file(folder, record.id, self.result.backend)
        if not self.is_on_own_data:
            return ()
        if not path.is_file() or path.is_symlink():
            # An earlier release names no files, and a hang is not waited for again.
            can_run = self.report.run.sources and self.result.verdict != "timeout"
            return self._original[1] if can_run else ()
        arrays = [array for each in load(path) for array in each.values()]
        stated = [(tensor.shape, tensor.storage) for tensor in record.inputs]
        if [(x.shape, x.dtype.name) for x in arrays] != stated:
            raise BadInput(f"{path}: these are not the values of {record.id}")
        return arrays

    @cached_property
    def _original(self) -> tuple[CaseRecord, Sequence[Array]]:
        args, run = self.args, self.report.run
        named = {
            name: file for name, file in map(given_input, args.input) if isinstance(file, Path)
        }
        moved = dict[str | None, Path](named.items()) | ({None: args.inputs} if args.inputs else {})
        weights = [args.weights] if args.weights else []
        originals = Originals(run, limits_from(args), args.model, weights, moved)
        if run.command != "verify":
            return originals.checked(self.record.id), ()
        if self.unnamed:
            raise BadInput(
                "the model must run again for the values that the report withholds; "
                f"to let it, add {shlex.join(self.unnamed)}"
            )
        return originals.verified(self.result, self.runtime.settings, self.is_on_own_data)

    def is_private(self, minimal: MinimalRepro) -> bool:
        """Whether it holds the user's values: a fault's own, or those stored in its steps."""
        shown, spelling = CaseRecord.of(minimal.sample.case), minimal.finding.spelling
        return minimal.on_own_values or self.redaction.touches(shown, spelling)


def runtime_of(report: Report, name: str, args: argparse.Namespace) -> Runtime:
    info, given = report.backends[name], options.builds_from(args)
    if given.places:
        raise BadInput("repro takes one --machine and one --device")
    # A report may be someone else's, so a host is contacted only on the user's own word.
    place = report.run.options.of(name).place
    is_given = args.machine or place.is_remote
    machine = given.machine if is_given else options.machine_named(place.machine or LOCAL)
    (name,) = options.chosen([bare(name)], backends(), "back end")
    settings = Settings(
        seed=report.run.seed,
        precisions=report.run.options.precisions,
        grad=report.run.options.grad,
        machine=machine,
        device=given.device if args.device else place.device,
        isa=report.run.options.isa,
        dynamic=report.run.options.dynamic,
        as_written=report.run.command != "run",
        threads=report.run.options.threads,
        pythons=given.pythons if info.python or args.python or given.hosts else {},
        targets={name: info.target} if info.target and not args.target else given.targets,
    )
    runtime = Runtime(backends()[name], settings)
    runtime.assume(info)
    return runtime


def unnamed_build(info: BackendInfo, runtime: Runtime, args: argparse.Namespace) -> list[str]:
    """The options by which the user must name a report's own build before it may run.

    A report may be someone else's, and an interpreter or a target can be any program.
    """
    name, given = runtime.backend.name, options.builds_from(args)
    python = None if name in given.pythons or info.python == str(runtime.own_build) else info.python
    target = None if given.targets.get(name) == runtime.target else runtime.target
    return repeat.build_options(name, replace(info, python=python, target=target))


def findings(case: Case, result: Result, runtime: Runtime) -> list[Finding]:
    """The first finding of each part and direction, or else the plain spelling's hardest trial."""
    firsts: dict[object, Finding] = {}
    passed = Finding(
        verdict=result.verdict,
        detail=result.detail,
        spelling=PLAIN,
        dataset=result.dataset or ALL_DATA_SETS[0],
        weights="constant" if isinstance(case.op, Graph) else runtime.backend.weights[0],
    )
    steps = range(len(case.op.steps) if isinstance(case.op, Graph) else 0)
    for finding in result.findings or [passed]:
        if finding.dataset == OWN_DATA:
            finding = replace(finding, dataset="normal")
        if finding.dataset not in ALL_DATA_SETS:
            raise BadInput(f"the report names an unknown data set: {finding.dataset}")
        if finding.steps != tuple(step for step in steps if step in finding.steps):
            raise BadInput(f"the report names steps that {case.id} does not have")
        firsts.setdefault((finding.steps, bool(finding.gradient)), finding)
    return list(firsts.values())


def write(subject: Subject, finding: Finding, path: Path) -> None:
    report, runtime, finding = subject.report, subject.runtime, subject.restored(finding)
    name = subject.result.backend
    info = report.backends[name]
    try:
        as_reported(subject.case, finding, runtime)
    except (Unsupported, Unimplemented) as reason:
        raise BadInput(f"{subject.case.id} has no program on {name}: {reason}") from None
    if seen := shown_again(subject, finding):
        info = runtime.info
    minimal = seen or as_reported(subject.case, finding, runtime, subject.values)
    is_private = subject.is_private(minimal)
    path.parent.mkdir(parents=True, exist_ok=True)
    Reproducer(minimal, info, runtime, is_private).write(path)
    if is_of_the_runtime(finding):
        text = bug_report(minimal, runtime, info, report.run, path.name)
        text = text.replace("\n", f"\n\n**{PRIVATE}**\n", is_private)
        write_text(path.with_suffix(".md"), text, is_private)
        print(f"Wrote {path.with_suffix('.md')}, the text of a bug report. Nothing was sent.")
    if finding.kind == "overflow":
        print("The model's precision is at fault, and not the runtime, so there is no bug report.")
    if is_private:
        print(PRIVATE)
    print(f"Wrote {path} ({finding.verdict} on {name}). Run it with:")
    print(printable(f"  {command_of(subject, path.absolute())}"))


def command_of(subject: Subject, script: Path) -> str:
    """What runs the script where the fault was seen, unless the user has named another place."""
    runtime, name, report = subject.runtime, subject.result.backend, subject.report
    python = runtime.settings.pythons.get(bare(name)) or report.backends[name].python
    recorded = None if subject.args.machine else report.run.options.of(name).machine
    if (place := Place(runtime.settings.machine or recorded)).is_remote:
        return ssh.script_command(str(place.machine), python or "python3", script)
    variables = "".join(f"{key}={shlex.quote(text)} " for key, text in runtime.mode.vulkan.items())
    words = [*runtime.mode.launcher, str(python or runtime.python), str(script)]
    return variables + shlex.join(words)


def is_of_the_runtime(finding: Finding) -> bool:
    """False for an overflow, which is the fault of the model and its own values."""
    return finding.verdict in DIVERGENT and finding.kind != "overflow"


def shown_again(subject: Subject, finding: Finding) -> MinimalRepro | None:
    """Looks for simpler data, but does not wait for a hang again."""
    runtime, name = subject.runtime, subject.result.backend
    if not is_of_the_runtime(finding) or finding.verdict == "timeout":
        return None
    if subject.unnamed:
        why = f"to let {name} try simpler data, add {shlex.join(subject.unnamed)}"
    else:
        try:
            minimal = simplest(subject.case, finding, runtime, subject.redaction.case.has_withheld)
            if not minimal and subject.values:
                minimal = on_own_values(subject.case, finding, runtime, subject.values)
            if minimal:
                return minimal
            why = f"{name} {runtime.info.version} does not show this here"
            why += ", and the fault may need the model's own file" * (not finding.located)
        except Unavailable as failure:
            why = f"{name} is unavailable: {failure}"
    data = "generated" if subject.is_on_own_data and not subject.values else "the run's own"
    print(printable(f"opparity: the script has {data} data: {why}"), file=sys.stderr)
    return None


def find_case(report: Report, wanted: str, path: Path, names: list[str] | None) -> CaseRecord:
    """The case with this id, or its beginning. A pytest id begins with the case's."""
    found = [c for c in report.cases if c.id.startswith(wanted) or wanted.startswith(f"{c.id}-")]
    found = [c for c in found if c.id == wanted] or found or cases_of_layer(report, wanted, names)
    if len(found) != 1:
        some = ", ".join(case.id for case in found[:5])
        problem = f"{len(found)} cases match {wanted!r}: {some}" if found else f"no case {wanted!r}"
        raise BadInput(f"{path}: {problem}")
    return found[0]


def cases_of_layer(report: Report, layer: str, names: list[str] | None) -> list[CaseRecord]:
    """A layer's own cases; if it is right alone, the shortest chain in which it is a culprit."""
    failed: dict[str, list[Finding]] = {}
    for result in report.results:
        if not names or {result.backend, "all"} & set(names):
            failed.setdefault(result.case, []).extend(result.findings)

    def culprits(case: CaseRecord) -> Iterator[Origin]:
        steps = {step for finding in failed.get(case.id, ()) for step in finding.steps}
        for chain in case.chains:
            yield from (origin for at, origin in enumerate(chain) if origin and at in steps)

    def is_among(origins: Iterable[Origin]) -> bool:
        return any(layer in (origin.name, LayerId.of(origin).title) for origin in origins)

    own = [case for case in report.cases if is_among(case.origins)]
    chains = [case for case in report.cases if is_among(culprits(case))]
    faulty = [case for case in own if failed.get(case.id)]
    if faulty or not chains:
        return faulty or own
    return [min(chains, key=lambda case: len(case.chains[0]))]


def find_results(report: Report, record: CaseRecord, names: list[str] | None) -> list[Result]:
    results = {result.backend: result for result in report.results if result.case == record.id}
    if names:
        return [results[name] for name in options.chosen(names, results, "back end of this case")]
    for verdicts in (DIVERGENT, ("pass",)):
        if found := [result for result in results.values() if result.verdict in verdicts]:
            return found
    raise BadInput(f"{record.id} ran on no back end")
