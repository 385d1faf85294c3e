"""Join the shards of one run, or the runs of several machines, into one report."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.commands.options import gate
from opparity.harness.report import history, shards, store
from opparity.harness.report.files import VIEWS, write_report


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", type=Path, metavar="SHARD", help="each one's folder or report.json")
    add(
        "--report", type=Path, required=True, metavar="DIR", help="where to write the joined report"
    )
    add("--history", type=Path, metavar="FOLDER", help="earlier reports, for the trend")
    gate.add_verbose_option(add)


def run(args: argparse.Namespace) -> int:
    history.check_folder(args.history)
    paths = _shards_among(args.shards)
    for path in paths:
        if (args.report / store.REPORT).resolve() in (
            path.resolve(),
            path.resolve() / store.REPORT,
        ):
            raise BadInput(f"{args.report} is one of the shards; give --report another folder")
    report = shards.merge([(path, store.load_report(path)) for path in paths])
    write_report(args.report, report, args.history)
    status = gate.answer(args, report, args.report)
    # An interrupted shard must not let a CI job pass.
    is_cut_short = report.run.command == "run" and not report.run.complete
    return Exit.HARNESS_FAILED if is_cut_short else status


def _shards_among(paths: Sequence[Path]) -> list[Path]:
    """A CI service may unpack a lone shard without its folder, so that `shards/*` is its files."""
    loose = [p for p in paths if p.is_file() and (p.name in VIEWS or p.match("journal-*.jsonl"))]
    folders = dict.fromkeys(p.parent for p in loose if p.with_name(store.REPORT) not in paths)
    return [*(path for path in paths if path not in loose), *folders]
