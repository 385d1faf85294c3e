"""Run a model's layers at their own sizes, and say which will come out wrong."""

import argparse
import contextlib
import dataclasses
from pathlib import Path

from opparity.harness.basics.errors import BadInput, OpparityError
from opparity.harness.commands import options
from opparity.harness.commands.options.documents import add_document_options, derive_from
from opparity.harness.judging.results import DIVERGENT, Report
from opparity.harness.report import outcomes
from opparity.harness.report.files import write_report
from opparity.harness.report.layers import LayerReport
from opparity.harness.report.terminal import matrix
from opparity.harness.running import selection
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Job
from opparity.harness.running.suite import run_jobs, start_recorder
from opparity.harness.runtimes import cache


def configure(parser: argparse.ArgumentParser) -> None:
    add_document_options(parser)
    options.add_suite_options(parser.add_argument, size="full")
    options.add_process_option(parser.add_argument)


def run(args: argparse.Namespace) -> int:
    chosen, processes = options.selection_from(args), options.processes_from(args)
    runner = Runner(dataclasses.replace(options.settings_from(args), as_written=True))
    for name in chosen.backends:
        runner.divergences(name)  # a bad file of them is refused before the run
    derived = derive_from(args)
    if derived.lacking_inputs:
        raise BadInput("\n".join(derived.lacking_inputs))
    cases = selection.at_size(derived.cases, chosen.size)
    whole = selection.narrow([Job(case, chosen.backends) for case in cases], chosen)
    if not whole:
        reasons = [f"  {n.document}:{n.line}: {n.type}: {n.reason}" for n in derived.skipped]
        cause = "no layer is among the chosen operators" if cases else "no layer can be tested"
        raise BadInput("\n".join([f"{', '.join(map(str, args.files))}: {cause}", *reasons[:20]]))
    jobs = selection.shard_of(whole, chosen.shard)
    planned = len(jobs) * len(chosen.backends)
    digest = selection.digest(whole)
    recorder = start_recorder(args, chosen, digest, planned, derived.skipped, "check")
    report = run_jobs(jobs, runner, recorder, processes)

    diverges = any(result.verdict in DIVERGENT for result in report.results)
    folder = Path(args.report) if args.report else keep_for_repro(report) if diverges else None
    layers = LayerReport(report, cases, folder)
    print(*layers.problems(), matrix(report), layers.summary(), sep="\n\n")
    return outcomes.status(report)


def keep_for_repro(report: Report) -> Path | None:
    """`opparity repro` needs a report, whether or not the user asked for one."""
    folder = cache.checks_folder() / f"{report.run.selection[:8]}-{report.run.seed}"
    with contextlib.suppress(OpparityError):
        write_report(folder, report)
        return folder
    return None
