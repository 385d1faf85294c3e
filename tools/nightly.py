"""The nightly run: the full suite, two hunts and the comparison with the previous report, and then
the same at the quick size in the modes whose turn it is.

Every step runs whatever an earlier one found. The exit status is the gravest of theirs.
"""

import argparse
import secrets
import shlex
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.report import history, store, wording

OPPARITY = (str(Path(sysconfig.get_path("scripts")) / "opparity"),)
STOPS = (signal.SIGINT, signal.SIGTERM)

ALL = ("--backend", "all")
MODES = {
    "avx2": (*ALL, "--isa", "avx2"),
    "float16": (*ALL, "--precision", "float16"),
    "dynamic": (*ALL, "--dynamic"),
    "grad": (*ALL, "--grad"),
    "sse4": (*ALL, "--isa", "sse4"),
    "bfloat16": (*ALL, "--precision", "bfloat16"),
    "threads": (*ALL, "--threads", "2"),
    "torch-compile": ("--backend", "torch-compile", "--grad"),
}
MODES_A_NIGHT = 2
MODE_HUNT_SHARE = 0.25


def rotation(day: date) -> list[str]:
    first = day.toordinal() * MODES_A_NIGHT
    return [list(MODES)[(first + turn) % len(MODES)] for turn in range(MODES_A_NIGHT)]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("seconds", nargs="?", type=float, metavar="SECONDS", help="the same as --time")
    add("--time", type=float, default=600, metavar="SECONDS", help="of each hunt (default: 600)")
    add("--seed", type=int, default=secrets.randbelow(2**31), help="default: a fresh one")
    add("--reports", type=Path, default=Path("reports"), metavar="DIR", help="default: reports")
    add("-n", "--processes", metavar="N", help="default: one for each core")
    add("--target", action="append", default=[], metavar="NAME=TEXT", help="as in opparity run")
    add("--mode", action="append", choices=[*MODES, "all", "none"], help="default: tonight's two")
    add("--only-modes", action="store_true", help="leave out the full suite and its hunts")
    args = parser.parse_args(argv)
    given = args.mode or rotation(date.today())
    args.mode = [name for name in MODES if name in given or "all" in given]
    args.time = args.time if args.seconds is None else args.seconds
    # Checked now, not after hours of the suite.
    if not 0 < args.time < float("inf"):
        parser.error("the hunt's time is a positive number of seconds")
    return args


def steps(args: argparse.Namespace, mode: str, folder: Path) -> Iterator[list[str]]:
    """Lazy, because the last step depends on the report that the first leaves."""
    common = [*MODES.get(mode, ALL), "--seed", str(args.seed)]
    common += [] if mode else ["--data", "special"]
    common += ["-n", args.processes] if args.processes else []
    # A back end with a target of its own would have no cap.
    common += [f"--target={target}" for target in args.target if "--isa" not in common]
    size, seconds = ("quick", args.time * MODE_HUNT_SHARE) if mode else ("full", args.time)
    reporting = ["--report", str(folder), "--history", str(folder.parent)]
    yield ["run", *common, "--size", size, "--no-cache", *reporting]
    hunt = ["hunt", *common, "--time", f"{seconds:g}", "--out", str(folder / "finds")]
    yield from (hunt, [*hunt, "--graphs"])
    try:
        previous = history.previous(folder.parent, store.load_run(folder / store.REPORT))
    except BadInput as problem:
        print(f"nightly: nothing to compare: {problem}")
        return
    if previous:
        yield ["diff", str(previous), str(folder)]
    else:
        print(f"nightly: {folder.parent} holds no earlier complete report to compare with")


def perform(step: list[str]) -> tuple[int, int]:
    """The step's status, and the signal that asked us to stop, if any did."""
    print(f"nightly: {shlex.join(['opparity', *step])}", flush=True)
    received = []
    with subprocess.Popen([*OPPARITY, *step]) as process:

        def pass_on(number: int, _: object) -> None:
            # The step must live to write its report. Ctrl-C reaches it from the terminal.
            received.append(number)
            if number != signal.SIGINT:
                process.send_signal(number)

        handlers = {number: signal.signal(number, pass_on) for number in STOPS}
        status = process.wait()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return status, next(iter(received), 0)


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    night = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    folders = {} if args.only_modes else {"": args.reports / night}
    folders |= {mode: args.reports / "modes" / mode / night for mode in args.mode}
    gravest = int(Exit.OK)
    lines = [f"seed {args.seed}, report in {folder}" for folder in folders.values()]
    for mode, step in ((m, s) for m, folder in folders.items() for s in steps(args, m, folder)):
        started = time.monotonic()
        status, stop = perform(step)
        if stop:
            return 128 + stop
        name = "hunt --graphs" if "--graphs" in step else step[0]
        took = wording.duration(time.monotonic() - started)
        lines.append(f"{mode} {name}: status {status} after {took}".lstrip())
        gravest = max(
            gravest, status if 0 <= status <= Exit.HARNESS_FAILED else Exit.HARNESS_FAILED
        )
    print(*(f"nightly: {line}" for line in lines), sep="\n")
    return int(gravest)


if __name__ == "__main__":
    sys.exit(main())
