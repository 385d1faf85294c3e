"""The nightly run: the chosen suite, a share of the full size, modes and places, and hunts.

It leaves one report. Its status is that of the suite and of the comparison with earlier nights.
"""

import argparse
import math
import secrets
import sys
from datetime import UTC, datetime
from pathlib import Path

from opparity.harness.threads import use_one_thread

use_one_thread()

from night import caps, plan, resuming  # noqa: E402  (NumPy must see the thread count)
from night.course import Course  # noqa: E402
from opparity.harness.basics.errors import BadInput  # noqa: E402
from opparity.harness.cli import guarded  # noqa: E402
from opparity.harness.commands import options  # noqa: E402
from opparity.harness.report import history  # noqa: E402

AS_IN_RUN = (
    "--backend",
    "--python",
    "--target",
    "--machine",
    "--device",
    "--op",
    "--no-graphs",
    "--sample",
    "--known",
    "--timeout",
)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument

    def add_shared(name: str, **described: object) -> None:
        if name in AS_IN_RUN:
            add(name, **described | {"help": "as in opparity run"})

    of_run = argparse.ArgumentParser()
    options.add_suite_options(of_run.add_argument)
    parser.set_defaults(**vars(of_run.parse_args([])))
    add("seconds", nargs="?", type=positive, metavar="SECONDS", help="the same as --time")
    add("--budget", type=positive, metavar="MINUTES", help="of the whole night (default: 65)")
    add("--time", type=positive, metavar="SECONDS", help="of each of the two hunts (default: 200)")
    add("--examples", type=positive, metavar="N", help="end each hunt after so many cases")
    add("--seed", type=int, default=secrets.randbelow(2**31), help="default: a fresh one")
    add("--reports", type=Path, default=Path("reports"), metavar="DIR", help="default: reports")
    turns = [*plan.MODES, *map(str, plan.PLACES), "all", "none"]
    add("--mode", action="append", choices=turns, help="default: by turn")
    add("--only-modes", action="store_true", help="leave out both suites and their hunts")
    add("--fail-on-finds", action="store_true", help="a new find makes the status 1")
    add("--max-memory", type=positive, metavar="MB", help="default: 3/4 of what is free")
    add("--max-processes", type=positive, metavar="N", help="default: 64 for each of -n")
    add("--resume", action="store_true", help="finish the last killed night, with its own options")
    options.add_choice_option(add)
    options.add_process_option(add)
    options.add_suite_options(add_shared)
    args = parser.parse_args(words)
    args.time = args.seconds or args.time
    return args


def run(words: list[str]) -> int:
    args = parse(words)
    history.check_folder(reports := args.reports)
    if args.resume and vars(args) | {"seed": 0} != vars(
        parse(["--resume", f"--reports={reports}", "--seed=0"])
    ):
        raise BadInput("--resume takes no other option than --reports")
    with resuming.killed_night(reports, None if args.resume else words) as killed:
        if killed:
            args = parse(list(killed.report.run.night.arguments))
            args.seed = killed.report.run.seed
        limits = caps.Caps.of(args.max_memory, args.max_processes, args.processes)
        tonight = plan.Plan(args)
        if killed:
            print(f"nightly: resuming {killed.folder} after {len(killed.report.results):,} results")
            course = Course(tonight, limits, killed.folder, killed.report)
        else:
            now = datetime.now(UTC)
            blank = tonight.report(now, tuple(words))
            course = Course(tonight, limits, new_folder(reports, now), blank)
    return int(course.follow())


def new_folder(reports: Path, now: datetime) -> Path:
    folder = reports / f"{now:%Y%m%dT%H%M%SZ}"
    return folder.with_name(f"{folder.name}-{now:%f}") if folder.exists() else folder


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(guarded(lambda: run(sys.argv[1:])))
