"""List the operators, or show the meaning, attributes and cases of some."""

import argparse
import inspect

from opparity.harness.basics.errors import Exit
from opparity.harness.commands.options import chosen
from opparity.harness.report.explain import block
from opparity.ops.operator import operators
from opparity.ops.suite.casefile import designed_cases


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME")


def run(args: argparse.Namespace) -> int:
    for name in chosen(args.names or ["all"], operators(), "operator"):
        meaning = inspect.getdoc(operators()[name]) or ""
        if args.names:
            valid = [str(case) for case in designed_cases(name) if not case.invalid]
            print(block(name, [meaning, "", *valid]))
        else:
            print(f"{name:32}{meaning.splitlines()[0]}")
    return Exit.OK
