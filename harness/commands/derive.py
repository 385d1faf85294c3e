"""Print the cases in documents or models as JSON."""

import argparse
import sys

from opparity.harness.basics.errors import Exit
from opparity.harness.basics.text import printable
from opparity.harness.commands.options.documents import add_document_options, derive_from


def configure(parser: argparse.ArgumentParser) -> None:
    add_document_options(parser)


def run(args: argparse.Namespace) -> int:
    derived = derive_from(args)
    for message in derived.lacking_inputs:
        print(f"opparity: {printable(message)}", file=sys.stderr)
    sys.stdout.buffer.write(derived.case_file().dumps().encode())
    return Exit.BAD_INPUT if derived.lacking_inputs and not derived.cases else Exit.OK
