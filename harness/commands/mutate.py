"""Measure the judge on wrong and honest implementations of operators, graphs and gradients.

They run on small cases, and need no runtime: mutants on the chosen suite, and honest
implementations on all cases. Exits 1 if a mutant survives in float32 on any seed, or an honest
implementation fails in any precision.
"""

import argparse
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.commands import options
from opparity.harness.running import mutation
from opparity.ops.mutants import implementations, narrow
from opparity.ops.operator import GRAPH
from opparity.ops.rounding import PRECISIONS


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_operator_options(add)
    options.add_choice_option(add)
    add(
        "--precision",
        action="append",
        metavar="NAME",
        help=f"{', '.join(PRECISIONS)} or all; repeatable (default: all)",
    )
    add("--seed", type=int, default=0, metavar="N", help="the first seed (default: 0)")
    add("--seeds", type=int, default=1, metavar="N", help="how many seeds (default: 1)")
    add("-v", "--verbose", action="store_true", help="list what each method gets wrong")


def run(args: argparse.Namespace) -> int:
    if args.seed < 0 or args.seeds < 1:
        raise BadInput("--seed takes a number from 0 up, and --seeds one from 1 up")
    names, seeds = options.ops_from(args), range(args.seed, args.seed + args.seeds)
    precisions = options.chosen(args.precision or ["all"], PRECISIONS, "precision")
    every = mutation.mutation_cases(names)
    cases = every if options.all_cases_from(args) else mutation.chosen_cases(every)
    records: list[mutation.MutantRecord] = []
    with StatusLine() as status:
        for precision in precisions:
            is_narrow = precision != "float32"
            suites = [
                mutation.narrowed(some, precision) if is_narrow else some for some in (cases, every)
            ]
            more = narrow.in_dtype(precision) if is_narrow else implementations(backward=True)
            written = [*implementations(), *more]
            for done, name in enumerate(names):
                status.show(f"{name} in {precision}, operator {done + 1} of {len(names)}")
                for is_honest, suite in zip((False, True), suites, strict=True):
                    own = [e for e in written if (e.op.name, e.is_honest) == (name, is_honest)]
                    if (some := [case for case in suite if case.op.name == name]) or not is_narrow:
                        records += mutation.examine(own, some, seeds)
    graphs = sum(case.op.name == GRAPH for case in cases)
    print(
        f"Operators: {len(set(names) - {GRAPH})}.",
        f"Valid cases: {sum(not case.invalid for case in cases) - graphs}. Graphs: {graphs}.",
        f"Seeds: {seeds[0]} to {seeds[-1]}.",
    )
    for is_backward, heading in ((False, "Forward passes:"), (True, "Gradients:")):
        if part := [each for each in records if each.implementation.is_backward == is_backward]:
            Console(width=120, highlight=False, markup=False).print(heading, scores(part), sep="\n")
    honest = [record for record in records if record.implementation.is_honest]
    if closest := max(honest, key=lambda record: record.share, default=None):
        print(f"Largest honest error: {closest.share:.2f} of its bound, by {title(closest)}")
    for method in mutation.METHODS[1:] if args.verbose else ():
        for record in records:
            if record.misjudged(method):
                verb = "rejects" if record.implementation.is_honest else "misses"
                print(f"{method.name} {verb} {title(record)}")
    excused = [record for record in records if record.misjudged(mutation.OURS) and not record.fault]
    if excused:
        print(f"{len(excused)} faults are within a narrow type's rounding; --verbose lists them")
    for record in excused if args.verbose else ():
        print(f"{title(record)} survives, at up to {record.share:.2f} of the bound")
    faulty = [record for record in records if record.fault]
    for record in faulty:
        print(f"FAILED {title(record)} {record.fault}")
    return Exit.DIVERGENCE if faulty else Exit.OK


def title(record: mutation.MutantRecord) -> str:
    where = "" if record.precision == "float32" else f" in {record.precision}"
    return f"{record.implementation.op.name}/{record.implementation.name}{where}"


def scores(records: Sequence[mutation.MutantRecord]) -> Table:
    """A kill must hold on every seed; a false alarm counts if any seed raises it."""
    heads = ("precision", "method", "", "mutants killed", "false alarms")
    table = Table(*heads, box=box.MARKDOWN, show_edge=False)
    for precision in dict.fromkeys(
        record.row for record in sorted(records, key=lambda r: r.row == mutation.INT8)
    ):
        own = [record for record in records if record.row == precision]
        honest = [record for record in own if record.implementation.is_honest]
        mutants = [record for record in own if not record.implementation.is_honest]
        for method in mutation.METHODS:
            killed = sum(not record.misjudged(method) for record in mutants)
            alarms = sum(bool(record.misjudged(method)) for record in honest)
            score = f"{killed} of {len(mutants)} ({killed / max(len(mutants), 1):.1%})"
            summary = method.summary.format(rtol=mutation.CUSTOMARY_RTOL[precision])
            if precision == mutation.INT8 and method != mutation.OURS:
                summary += ", or one step"
            table.add_row(precision, method.name, summary, score, f"{alarms} of {len(honest)}")
    return table
