"""Run a model's layers and chains at their own sizes, and say which will come out wrong."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import as_utf8, printable
from opparity.harness.commands import options
from opparity.harness.commands.options.documents import (
    add_document_options,
    derive_from,
    limits_from,
)
from opparity.harness.commands.options.project import load_project
from opparity.harness.judging.results import DIVERGENT, Report
from opparity.harness.readers.derive import Derived
from opparity.harness.report import outcomes
from opparity.harness.report.files import PAGE, keep_for_repro
from opparity.harness.report.layer_text import conclusion
from opparity.harness.running import selection
from opparity.harness.running.plan import plan
from opparity.harness.running.runner import Runner
from opparity.harness.running.suite import describe_run, run_jobs, start_recorder
from opparity.harness.runtimes import cache
from opparity.ops.casefile import CaseRecord, Skipped
from opparity.ops.graphs.precisions import in_each
from opparity.ops.operator import GRAPH

NATIVE = "native"
SHOWN_REASONS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"--backend {NATIVE} stands for the back ends that read the file's own format."
    add_document_options(parser)
    options.add_suite_options(parser.add_argument, size="full")
    options.add_process_option(parser.add_argument)
    options.add_coverage_option(parser.add_argument)


def run(args: argparse.Namespace) -> int:
    report = report_of(args)
    folder = Path(args.report) if args.report else None
    if not folder and any(result.verdict in DIVERGENT for result in report.results):
        kept = cache.kept_report(report.run.selection, report.run.seed)
        folder = kept if keep_for_repro(kept, report) else None
    print(conclusion(report, folder))
    if args.report:
        print(printable(f"Report: {Path(args.report) / PAGE}"))
    return outcomes.status(report)


def report_of(args: argparse.Namespace) -> Report:
    if not 0 <= (args.min_coverage or 0) <= 100:
        raise BadInput("--min-coverage takes a percentage from 0 to 100")
    processes = options.processes_from(args)
    runner = Runner(dataclasses.replace(options.settings_from(args), as_written=True))
    derived = derive_from(args, with_chains=GRAPH in options.ops_from(args))
    if derived.lacking_inputs:
        raise BadInput("\n".join(derived.lacking_inputs))
    args.backend = with_native(args.backend or load_project().backends, derived)
    chosen = options.selection_from(args)
    for name in chosen.backends:
        runner.divergences(name)  # a bad file of them is refused before the run
    sized, precisions = selection.at_size(derived.cases, chosen.size), runner.settings.precisions
    whole = plan(in_each(sized, precisions) if precisions else sized, chosen, limits_from(args))
    skipped = (*derived.skipped, *whole.left_out)
    if not whole.jobs and not any(node.invalid for node in skipped):
        raise nothing_to_test(args.files, whole.left_out, derived.skipped)

    jobs = selection.shard_of(whole.jobs, chosen.shard)
    planned = len(jobs) * len(chosen.backends)
    described = dataclasses.replace(
        describe_run(runner.settings, chosen, selection.digest(whole.jobs), planned),
        command="check",
        documents=tuple(as_utf8(path.name) for path in args.files),
        min_coverage=args.min_coverage,
        chains_left_out=whole.chains_left_out,
    )
    cases = [CaseRecord.of(job.case) for job in whole.jobs]
    recorder = start_recorder(args, described, skipped, cases, chosen.backends)
    return run_jobs(jobs, runner, recorder, processes)


def with_native(names: Sequence[str], derived: Derived) -> list[str]:
    if NATIVE not in names:
        return list(names)
    usual = (backend for backend in backends().values() if backend.in_all)
    native = [backend.name for backend in usual if backend.language().name in derived.dialects]
    if not native:
        raise BadInput(f"--backend {NATIVE}: no back end reads this format; name one")
    return [*native, *(name for name in names if name != NATIVE)]


def nothing_to_test(
    paths: Sequence[Path], left_out: Sequence[Skipped], skipped: Sequence[Skipped]
) -> BadInput:
    """Limits come first, then the causes from which other reasons follow."""
    given = {as_utf8(path.name): path for path in paths}
    nodes = sorted(left_out, key=lambda node: "--max-" not in node.reason)
    nodes += sorted(skipped, key=lambda node: (not node.computes, node.follows is not None))
    lines = [f"  {given.get(n.document, n.document)}:{n.line}: {n.type}: {n.reason}" for n in nodes]
    by_choice = left_out and not any("--max-" in node.reason for node in left_out)
    cause = "no layer is among the chosen operators" if by_choice else "no layer can be tested"
    return BadInput("\n".join([f"{', '.join(map(str, paths))}: {cause}", *lines[:SHOWN_REASONS]]))
