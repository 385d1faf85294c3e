"""Measure the judge on wrong and honest implementations of the operators, and of graphs.

They run on small cases, and need no runtime. Exits 1 if a mutant survives on any seed, or an
honest implementation fails.
"""

import argparse
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.commands.options import add_operator_options, ops_from
from opparity.harness.running.mutation import METHODS, Record, examine, mutation_cases
from opparity.ops.mutants import implementations
from opparity.ops.operator import GRAPH


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_operator_options(add)
    add("--seed", type=int, default=0, metavar="N", help="the first seed (default: 0)")
    add("--seeds", type=int, default=1, metavar="N", help="how many seeds (default: 1)")
    add("-v", "--verbose", action="store_true", help="list what the other methods get wrong")


def run(args: argparse.Namespace) -> int:
    if args.seed < 0 or args.seeds < 1:
        raise BadInput("--seed takes a number from 0 up, and --seeds one from 1 up")
    names, seeds = ops_from(args), range(args.seed, args.seed + args.seeds)
    cases = mutation_cases(names)
    records: list[Record] = []
    with StatusLine() as status:
        for done, name in enumerate(names):
            status.show(f"{name}, operator {done + 1} of {len(names)}")
            own = [each for each in implementations() if each.op.name == name]
            records += examine(own, [case for case in cases if case.op.name == name], seeds)
    graphs = sum(case.op.name == GRAPH for case in cases)
    print(
        f"Operators: {len(set(names) - {GRAPH})}.",
        f"Valid cases: {sum(not case.invalid for case in cases) - graphs}. Graphs: {graphs}.",
        f"Seeds: {seeds[0]} to {seeds[-1]}.",
    )
    Console(width=120, highlight=False, markup=False).print(scores(records))
    honest = [record for record in records if record.implementation.is_honest]
    if closest := max(honest, key=lambda record: record.share, default=None):
        print(f"Largest honest error: {closest.share:.2f} of its bound, by {title(closest)}")
    for method in METHODS[1:] if args.verbose else ():
        for record in records:
            if record.misjudged(method):
                verb = "rejects" if record.implementation.is_honest else "misses"
                print(f"{method.name} {verb} {title(record)}")
    faulty = [record for record in records if record.fault]
    for record in faulty:
        print(f"FAILED {title(record)} {record.fault}")
    return Exit.DIVERGENCE if faulty else Exit.OK


def title(record: Record) -> str:
    return f"{record.implementation.op.name}/{record.implementation.name}"


def scores(records: Sequence[Record]) -> Table:
    """A kill must hold on every seed; a false alarm counts if any seed raises it."""
    honest = [record for record in records if record.implementation.is_honest]
    mutants = [record for record in records if not record.implementation.is_honest]
    table = Table("method", "", "mutants killed", "false alarms", box=box.MARKDOWN, show_edge=False)
    for method in METHODS:
        killed = sum(not record.misjudged(method) for record in mutants)
        alarms = sum(bool(record.misjudged(method)) for record in honest)
        score = f"{killed} of {len(mutants)} ({killed / max(len(mutants), 1):.1%})"
        table.add_row(method.name, method.summary, score, f"{alarms} of {len(honest)}")
    return table
