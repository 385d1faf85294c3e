"""The nightly run: the full suite, two hunts, and the comparison with the previous report.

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
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.report import history, store, wording

OPPARITY = (str(Path(sysconfig.get_path("scripts")) / "opparity"),)
STOPS = (signal.SIGINT, signal.SIGTERM)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("seconds", nargs="?", type=float, metavar="SECONDS", help="the same as --time")
    add("--time", type=float, default=600, metavar="SECONDS", help="of each hunt (default: 600)")
    add("--seed", type=int, default=secrets.randbelow(2**31), help="default: a fresh one")
    add("--reports", type=Path, default=Path("reports"), metavar="DIR", help="default: reports")
    add("-n", "--processes", metavar="N", help="default: one for each core")
    add("--target", action="append", default=[], metavar="NAME=TEXT", help="as in opparity run")
    args = parser.parse_args(argv)
    args.time = args.time if args.seconds is None else args.seconds
    # Checked now, not after hours of the suite.
    if not 0 < args.time < float("inf"):
        parser.error("the hunt's time is a positive number of seconds")
    return args


def steps(args: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    """Lazy, because the last step depends on the report that the first leaves."""
    common = ["--backend", "all", "--seed", str(args.seed), "--data", "special"]
    common += ["-n", args.processes] if args.processes else []
    common += [f"--target={target}" for target in args.target]
    reporting = ["--report", str(folder), "--history", str(args.reports)]
    yield ["run", *common, "--size", "full", "--no-cache", *reporting]
    hunt = ["hunt", *common, "--time", f"{args.time:g}", "--out", str(folder / "finds")]
    yield from (hunt, [*hunt, "--graphs"])
    try:
        previous = history.previous(args.reports, store.load_run(folder / store.REPORT))
    except BadInput as problem:
        print(f"nightly: nothing to compare: {problem}")
        return
    if previous:
        yield ["diff", str(previous), str(folder)]
    else:
        print(f"nightly: {args.reports} holds no earlier complete report to compare with")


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
    folder = args.reports / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    gravest, lines = int(Exit.OK), [f"seed {args.seed}, report in {folder}"]
    for step in steps(args, folder):
        started = time.monotonic()
        status, stop = perform(step)
        if stop:
            return 128 + stop
        name = "hunt --graphs" if "--graphs" in step else step[0]
        took = wording.duration(time.monotonic() - started)
        lines.append(f"{name}: status {status} after {took}")
        gravest = max(gravest, status if 0 <= status <= max(Exit) else Exit.HARNESS_FAILED)
    print(*(f"nightly: {line}" for line in lines), sep="\n")
    return int(gravest)


if __name__ == "__main__":
    sys.exit(main())
