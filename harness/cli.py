"""The `opparity` command. Each module of `commands` is one of its subcommands."""

import argparse
import importlib
import io
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.metadata import version

import opparity.harness.commands
from opparity.harness.basics import interrupts
from opparity.harness.basics.errors import Exit, OpparityError
from opparity.harness.basics.text import printable
from opparity.harness.threads import use_one_thread


def build_parser(wanted: str | None) -> argparse.ArgumentParser:
    """Imports only the wanted command, if there is one of that name."""
    parser = argparse.ArgumentParser(
        prog="opparity",
        description="Judge deep-learning runtimes' operators against a float64 oracle.",
        epilog="Exit status: 0 all well; 1 a divergence; 2 bad input; 3 the harness failed; "
        "4 nothing was seen to be wrong, but too little was judged.",
    )
    parser.add_argument("--version", action="version", version=f"opparity {version('opparity')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    package = opparity.harness.commands
    names = [module.name for module in pkgutil.iter_modules(package.__path__) if not module.ispkg]
    for name in [wanted] if wanted in names else names:
        command = importlib.import_module(f"{package.__name__}.{name}")
        summary = (command.__doc__ or "").split("\n\n")[0]
        subparser = subparsers.add_parser(
            name, help=summary, description=command.__doc__, allow_abbrev=False
        )
        command.configure(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else list(argv)
    use_one_thread()

    def command() -> int:
        args = build_parser(next(iter(arguments), None)).parse_args(arguments)
        return int(args.run(args))

    return guarded(command)


def guarded(command: Callable[[], int]) -> int:
    """Runs a command, and turns whatever ends it into a message and an exit status."""
    interrupts.interrupt_on_sigterm()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = command()
        sys.stdout.flush()
    except OpparityError as failure:
        return _fail(str(failure), failure.status)
    except KeyboardInterrupt as interrupt:
        return _fail("interrupted", interrupts.exit_status(interrupt))
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python would complain again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as failure:
        return _fail(": ".join(map(str, filter(None, [failure.filename, failure.strerror]))))
    except MemoryError:
        return _fail("out of memory")
    except Exception:
        # Left to Python, this would exit 1, which means a divergence.
        return _fail(f"this is a fault of opparity\n{traceback.format_exc()}")
    return status


def _fail(message: str, status: int = Exit.HARNESS_FAILED) -> int:
    print(f"opparity: {printable(message)}", file=sys.stderr)
    return int(status)
