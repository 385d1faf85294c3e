"""Run a model's layers and chains at their own sizes, and say which will come out wrong."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from opparity.harness.backend import NATIVE, with_native
from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import as_utf8
from opparity.harness.commands import options
from opparity.harness.commands.options import documents, gate
from opparity.harness.commands.options.project import load_project
from opparity.harness.judging.results import DIVERGENT, Report
from opparity.harness.judging.sources import Sources
from opparity.harness.readers.document import Document
from opparity.harness.readers.pytorch import PT2
from opparity.harness.report.files import keep_for_repro
from opparity.harness.running import selection
from opparity.harness.running.plan import plan
from opparity.harness.running.runner import Runner, as_deployed
from opparity.harness.running.suite import describe_run, install, run_jobs, start_recorder
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.modes import present
from opparity.harness.verifying import loading, originals
from opparity.ops.operator import GRAPH
from opparity.ops.oracle.precisions import in_each
from opparity.ops.suite.casefile import CaseRecord, Skipped

SHOWN_REASONS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"--backend {NATIVE} stands for the back ends that read the file's own format."
    documents.add_document_options(parser)
    options.add_suite_options(parser.add_argument, size="full")
    options.add_process_option(parser.add_argument)
    options.add_values_option(parser.add_argument)
    gate.add_gate_options(parser.add_argument)


def run(args: argparse.Namespace) -> int:
    report = report_of(args)
    folder = Path(args.report) if args.report else None
    if not folder and any(result.verdict in DIVERGENT for result in report.results):
        kept = cache.kept_report(report.run.selection, report.run.seed)
        folder = kept if keep_for_repro(kept, report) else None
    return gate.answer(args, report, folder)


def report_of(args: argparse.Namespace) -> Report:
    settings = options.settings_from(args)
    args.files, shapes = originals.in_place_of_reports(args.files)
    args.input = [*(f"{name}={'x'.join(map(str, s))}" for name, s in shapes.items()), *args.input]
    shapes, limits = dict(map(documents.input_shape, args.input)), documents.limits_from(args)
    derived = documents.derive_from(args, with_chains=GRAPH in options.ops_from(args))
    if derived.lacking_inputs:
        raise BadInput("\n".join(derived.lacking_inputs))
    named = args.backend or load_project().backends
    # Whoever checks a PyTorch program has no use for the suite's default back ends.
    if not named and all(PT2.recognises(Document(path)) for path in args.files):
        named = [NATIVE]
    args.backend = with_native(named, derived.dialects, present(settings))
    chosen, processes = options.selection_from(args), options.processes_from(args)
    runner = Runner(as_deployed(settings, chosen.backends))
    for name in chosen.backends:
        runner.divergences(name)  # a bad file of them is refused before the run
    sized, precisions = selection.at_size(derived.cases, chosen.size), runner.settings.precisions
    whole = plan(in_each(sized, precisions) if precisions else sized, chosen, limits)
    skipped = (*derived.skipped, *whole.left_out)
    if not whole.jobs and not any(node.invalid for node in skipped):
        _require_layers(args.files, whole.left_out, derived.skipped)

    jobs = selection.shard_of(whole.jobs, chosen.shard)
    planned = len(jobs) * len(chosen.backends)
    described = dataclasses.replace(
        describe_run(runner.settings, chosen, selection.digest(whole.jobs), planned),
        command="check",
        documents=tuple(as_utf8(path.name) for path in args.files),
        chains_left_out=whole.chains_left_out,
        sources=Sources.of(args.files, shapes),
    )
    described = gate.gated(args, described)
    install(runner, chosen.backends)
    with Runner(runner.settings) as loader:
        unloaded = loading.refusals(args.files, limits, loader, chosen.backends, shapes)
    described = dataclasses.replace(described, unloaded=unloaded)
    cases = [CaseRecord.of(job.case) for job in whole.jobs]
    recorder = start_recorder(args, described, skipped, cases, chosen.backends)
    return run_jobs(jobs, runner, recorder, processes)


def _require_layers(
    paths: Sequence[Path], left_out: Sequence[Skipped], skipped: Sequence[Skipped]
) -> None:
    """Raises `BadInput` if a limit or an option left nothing to run, or the files have no layer."""
    nodes = sorted((*left_out, *skipped), key=lambda n: ("--max-" not in n.reason, not n.computes))
    if (nodes and "--max-" in nodes[0].reason) or not any(node.computes for node in nodes):
        cause = "no layer can be tested"
    elif left_out:
        cause = "no layer is among the chosen operators"
    else:
        return
    given = {as_utf8(path.name): path for path in paths}
    lines = [f"  {given.get(n.document, n.document)}:{n.line}: {n.type}: {n.reason}" for n in nodes]
    raise BadInput("\n".join([f"{', '.join(map(str, paths))}: {cause}", *lines[:SHOWN_REASONS]]))
