"""Install or repair runtimes ahead of time, and see that each starts."""

import argparse
import sys

from opparity.harness.basics.errors import Exit, Unavailable
from opparity.harness.commands import options
from opparity.harness.running.runner import Runner


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="the same as --backend NAME")
    options.add_backend_options(parser.add_argument)


def run(args: argparse.Namespace) -> int:
    args.backend = [*args.names, *(args.backend or ())]
    status = Exit.OK
    for name in options.backends_from(args):
        with Runner(options.builds_from(args)) as runner:
            try:
                versions = runner.runtime(name).start().versions
            except Unavailable as failure:
                print(f"opparity: {name}: {failure}", file=sys.stderr)
                status = Exit.HARNESS_FAILED
            else:
                print(f"{name}: {', '.join(map(' '.join, versions.items()))}", flush=True)
    return status
