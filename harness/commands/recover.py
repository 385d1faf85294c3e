"""Rebuild the report of a run that was killed."""

import argparse
import contextlib
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.commands.options import gate
from opparity.harness.judging.results import Report
from opparity.harness.report import history, journal, store
from opparity.harness.report.files import write_report
from opparity.harness.report.layer_text import conclusion
from opparity.harness.report.wording import counted, moment


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, metavar="DIR", help="the run's --report folder, or a journal in it")
    add("--report", type=Path, metavar="OTHER", help="write the report here, and keep the journal")
    add("--history", type=Path, metavar="FOLDER", help="earlier reports, for the trend")
    gate.add_verbose_option(add)


def run(args: argparse.Namespace) -> int:
    history.check_folder(args.history)
    path, *others = _journals(args.path)
    report, damaged = _replay(path)
    folder = args.report or path.parent
    _spare_later_report(folder, report)
    write_report(folder, report, args.history)
    if args.report is None:
        with contextlib.suppress(OSError):
            path.unlink()
    print(conclusion(report, folder, args.verbose))
    if damaged:
        print(f"Left out {counted(damaged, 'line')} of {path.name}: cut off or damaged.")
    for other in others:
        print(f"An earlier run left {other}; name it to recover that one.")
    print(f"Report: {folder / 'index.html'}")
    return Exit.OK


def _journals(path: Path) -> list[Path]:
    """The latest first."""
    if not path.is_dir():
        return [path]
    if found := sorted(path.glob(journal.PATTERN), reverse=True):
        return found
    raise BadInput(f"{path}: no journal to recover; a run that writes its report leaves none")


def _replay(path: Path) -> tuple[Report, int]:
    try:
        with path.open("rb") as file:
            if not journal.claim(file):
                raise BadInput(f"{path}: its run is still going")
            report, damaged = journal.replay(file)
    except OSError as failure:
        raise BadInput(f"{path}: {failure.strerror}") from None
    if not report.results:
        raise BadInput(f"{path}: the run ended before its first result")
    return report, damaged


def _spare_later_report(folder: Path, report: Report) -> None:
    try:
        held = store.load_run(folder / store.REPORT)
    except BadInput:
        return
    if held.started > report.run.started:
        raise BadInput(
            f"{folder} holds the report of a later run ({moment(held.started)}); "
            "give --report another folder"
        )
