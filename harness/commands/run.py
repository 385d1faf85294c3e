"""Run the built-in suite."""

import argparse

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.commands import options
from opparity.harness.report import explain, outcomes, repeat
from opparity.harness.report.terminal import matrix
from opparity.harness.running import selection
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import matching
from opparity.harness.running.suite import describe_run, run_jobs, start_recorder


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_suite_options(parser.add_argument)
    options.add_choice_option(parser.add_argument)
    options.add_process_option(parser.add_argument)
    parser.add_argument(
        "-k", dest="keyword", default="", metavar="TEXT", help="only tests whose id holds this text"
    )


def run(args: argparse.Namespace) -> int:
    chosen, processes = options.selection_from(args), options.processes_from(args)
    runner = Runner(options.settings_from(args))
    whole, left_out = selection.split_suite(chosen, runner)
    left_out = matching(left_out, args.keyword)
    if not matching(whole, args.keyword):
        advice = " in the chosen suite; add --all-cases" if left_out else ""
        raise BadInput(f"-k: no test's id holds {args.keyword!r}{advice}")
    jobs = matching(selection.shard_of(whole, chosen.shard), args.keyword)
    planned = sum(len(job.backends) for job in jobs)
    digest = selection.digest(whole, args.keyword)
    described = describe_run(runner.settings, chosen, digest, planned, left_out)
    recorder = start_recorder(args, described, selection.builtin_skipped())
    report = run_jobs(jobs, runner, recorder, processes)

    cases = {job.case.id: job.case for job in jobs}
    unavailable = {r.backend: r.detail for r in report.results if r.verdict == "unavailable"}
    for result in report.results:
        if result.status != Exit.OK and result.verdict != "unavailable":
            info = report.backends[result.backend]
            again = repeat.rerun(result.backend, info, chosen.size, args.seed, report.run.options)
            print(explain.failure(cases[result.case], result, again.of(result.case)), end="\n\n")
    for name, reason in unavailable.items():
        print(explain.block(f"{name} is unavailable", [reason]), end="\n\n")
    print(matrix(report))
    return outcomes.status(report)
