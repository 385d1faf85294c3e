"""Join the shards of one run into one report."""

import argparse
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.report import history, outcomes, shards, store
from opparity.harness.report.files import write_report
from opparity.harness.report.layer_text import conclusion


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shards", nargs="+", type=Path, metavar="SHARD", help="each shard's folder or report.json"
    )
    parser.add_argument(
        "--report", type=Path, required=True, metavar="DIR", help="where to write the joined report"
    )
    parser.add_argument(
        "--history", type=Path, metavar="FOLDER", help="earlier reports, for the trend"
    )


def run(args: argparse.Namespace) -> int:
    history.check_folder(args.history)
    for path in args.shards:
        if (args.report / store.REPORT).resolve() in (
            path.resolve(),
            path.resolve() / store.REPORT,
        ):
            raise BadInput(f"{args.report} is one of the shards; give --report another folder")
    report = shards.merge([(path, store.load_report(path)) for path in args.shards])
    write_report(args.report, report, args.history)
    print(conclusion(report, args.report))
    print(f"Report: {args.report / 'index.html'}")
    # An interrupted shard must not let a CI job pass.
    return outcomes.status(report) if report.run.complete else Exit.HARNESS_FAILED
