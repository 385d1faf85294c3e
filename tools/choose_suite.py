"""Chooses the quick suite by what it covers, and writes down what that leaves out.

It needs no runtime: it lowers every case for every back end, and runs the mutants on the host.
Each back end then gets the cheapest cases that cover all that `covered` lists.
"""

# ruff: noqa: E402  (NumPy must see the thread count)
import functools
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from opparity.harness.threads import use_one_thread

use_one_thread()

from opparity.harness.backend import DEFAULT_BACKENDS, Backend, backends
from opparity.harness.dialects.dialect import Program, Spelling, Unsupported
from opparity.harness.judging.attempt import Sample, Variant
from opparity.harness.judging.trials import distinct_variants
from opparity.harness.running.mutation import OURS, examine
from opparity.harness.running.selection import CHOICE, builtin_cases
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.probe import opsets
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.mutants import implementations, narrow
from opparity.ops.operator import GRAPH, operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.oracle.precisions import in_precision
from opparity.ops.tensor import OutOfScope

DEEPEST = ("conv", "batch_norm", "concat", "channel_shuffle", "one_hot", "softmax_cross_entropy")
SEEDS = {"float32": 20, "float16": 3, "bfloat16": 3}
"""On so many seeds, a default run kills every mutant that all cases kill."""


@dataclass(frozen=True, eq=False)
class Lowered:
    """A case as one back end gets it; with no programs if it is unsupported there."""

    case: Case
    backend: Backend
    programs: dict[Variant, Program]

    @property
    def is_native(self):
        return not all(program.composed for program in self.programs.values())

    @functools.cached_property
    def cost(self):
        """Seconds, by a fit to a cold run on Relay. Convolutions take longest to compile."""
        nodes = [node.type.lower() for p in self.programs.values() for node in p.nodes]
        builds = 0.1 * len(self.programs) + sum(0.15 if "conv" in n else 0.02 for n in nodes)
        return 0.02 + self.case.size / 1e6 + builds * (1 if self.backend.build_cache else 0.05)


@functools.cache
def all_cases():
    return builtin_cases([*operators(), GRAPH])


@functools.cache
def built_in_backends():
    ours = CHOICE.parents[1] / "backends"
    return [name for name in backends() if (ours / name.replace("-", "_")).is_dir()]


def lowered(name):
    """All that `--all-cases` runs on the back end."""
    runtime, found = Runtime(backends()[name], Settings()), []
    runtime.assume(BackendInfo(version="", opset=opsets()[0] if runtime.reads_onnx else None))
    for case in filter(runtime.backend.is_quick, all_cases()):
        sample = Sample(case, "integers", make_data(case, "integers", 0), [])
        try:
            found.append(Lowered(case, runtime.backend, distinct_variants(sample, runtime)))
        except Unsupported:
            found.append(Lowered(case, runtime.backend, {}))
    return found


@functools.cache
def mutants(op, precision):
    more = implementations(backward=True) if precision == "float32" else narrow.in_dtype(precision)
    return [m for m in (*implementations(), *more) if m.op.name == op and not m.is_honest]


@functools.cache
def form_in(case, precision):
    """The case as `opparity mutate` has it in this precision, if at all."""
    try:
        return [case if precision == "float32" else in_precision(case, precision)]
    except OutOfScope:
        return []


def killed(case, precision, seed, among=None):
    tried = mutants(case.op.name, precision) if among is None else among
    records = examine(tried, form_in(case, precision), [seed], [OURS])
    return {record.implementation for record in records if record.rejections}


@functools.cache
def surely_killed(case, precision):
    """A kill on one seed alone may be luck."""
    return killed(case, precision, 1, killed(case, precision, 0))


def operator_on(each):
    """Its best form: the operator itself, or else a composition, or else the reason for neither."""
    is_ordinary = not (each.case.invalid or each.case.has_empty)
    return is_ordinary and each.is_native, is_ordinary and bool(each.programs), is_ordinary


def spellings(each):
    """A composition spells the same few primitives again, so there each counts once."""
    op = each.case.op.name if each.is_native else "composed"
    for variant, program in each.programs.items():
        spelling = Spelling.of(variant.spelling)
        yield "spelling", op, spelling.title, variant.weights
        yield from (("field", op, key) for key in re.findall(r"(\w+):", spelling.written or ""))
        yield from (("node", node.type) for node in program.nodes)


def layers(case):
    """The documents' kinds of layer: a type, with the attributes that are not at their defaults."""
    kind = case.op.name, case.flaw, *case.op.stated()
    yield from (("layer", origin.document, origin.type, kind) for origin in case.origins)
    yield from (("chain", o.document) for chain in case.chains for o in chain if o)


def killers(each):
    backend = each.backend
    for precision in ("float32", *backend.precisions[:1]):
        for mutant in surely_killed(each.case, precision):
            if backend.lacks_gradient or not mutant.is_backward:
                yield "mutant", precision, mutant


def depth(case):
    """Attributes' values, ranks, dtypes, flaws and emptiness; and a size that fills the vectors."""
    op, first = case.op.name, case.inputs[0]
    if op == GRAPH:
        return [("graph", case.id)]
    if case.invalid:
        return [("invalid", op, case.flaw)]
    forms = [*map(str, case.op.stated().items()), first.rank, f"{len(case.inputs)} inputs"]
    forms += [
        *(t.dtype for t in case.inputs),
        "empty" * case.has_empty,
        "large" * (case.size > 4096),
    ]
    return [("form", op, form) for form in forms]


def covered(each):
    """What the back end's chosen cases must have between them, if any case has it."""
    case, backend = each.case, each.backend
    if case.invalid is None:
        yield from spellings(each)
    if each.is_native:
        yield from layers(case)
        yield from killers(each)
        is_cheap = not (backend.build_cache or backend.name in DEFAULT_BACKENDS)
        if is_cheap or case.op.name in DEEPEST:
            yield from depth(case)


def cover(offers, kept):
    """Adds to `kept` by the most news for the cost, then drops what later picks made needless."""
    missing = set().union(*offers.values()).difference(*(offers.get(each, ()) for each in kept))
    news = {each: offer & missing for each, offer in offers.items()}
    picks, left = [], news
    while left := {each: rest for each, offer in left.items() if (rest := offer & missing)}:
        picks.append(max(left, key=lambda each: len(left[each]) / each.cost))
        missing -= left[picks[-1]]
    times = Counter(feature for each in picks for feature in news[each])
    for each in sorted(picks, key=lambda each: -each.cost):
        if all(times[feature] > 1 for feature in news[each]):
            times.subtract(news[each])
            picks.remove(each)
    kept.update(picks)


def cover_backend(rows, kept):
    best = defaultdict(tuple)
    for each in rows:
        best[each.case.op.name] = max(best[each.case.op.name], operator_on(each))
    offers = {each: set(covered(each)) for each in rows}
    for each in rows:
        if operator_on(each) == best[each.case.op.name]:
            offers[each].add(("operator", each.case.op.name))
    cover(offers, kept)


def cover_default_run(rows, kept):
    """What no default back end has natively, one of them runs as a composition."""
    runnable = [each for each in rows if each.programs]
    cover({each: {*layers(each.case)} for each in runnable}, kept)
    cover_mutants(runnable, kept)


def killers_elsewhere(rows, usual_ids):
    """The ids of the killers that no default back end can run. They are left out nowhere."""
    runnable = {each.case.id for each in rows if each.programs}
    ops = {case.op.name for case in all_cases() if case.id not in runnable and not case.invalid}
    cases = (
        c for c in all_cases() if c.op.name in ops and (c.id in usual_ids or c.id not in runnable)
    )
    stand_ins = [Lowered(case, rows[0].backend, {}) for case in cases]
    kept = {each for each in stand_ins if each.case.id in usual_ids}
    cover_mutants(stand_ins, kept)
    return {each.case.id for each in kept} - usual_ids


def cover_mutants(rows, kept):
    by_op = defaultdict(list)
    for each in sorted(rows, key=lambda each: each.cost):
        by_op[each.case.op.name].append(each)
    for op, some in by_op.items():
        for precision, count in SEEDS.items():
            for seed in range(count):
                kill_survivors(some, kept, set(mutants(op, precision)), precision, seed)


def kill_survivors(rows, kept, alive, precision, seed):
    for case in dict.fromkeys(each.case for each in rows if each in kept):
        alive -= killed(case, precision, seed, alive) if alive else set()
    if alive:
        others = {each.case for each in rows} - {each.case for each in rows if each in kept}
        kills = {case: killed(case, precision, seed, alive) for case in others}
        cover({each: kills[each.case] for each in rows if each.case in kills}, kept)


def choose():
    """By back end, the ids of the cases that it keeps."""
    rows, kept = {name: lowered(name) for name in built_in_backends()}, set()
    for name in DEFAULT_BACKENDS:
        cover_backend(rows[name], kept)
    default_rows = [each for name in DEFAULT_BACKENDS for each in rows[name]]
    cover_default_run(default_rows, kept)
    # Parity needs the same cases on both sides, and where nothing is compiled they cost little.
    usual_ids = {each.case.id for each in kept}
    for name, some in rows.items():
        is_slow = backends()[name].build_cache
        kept.update(e for e in some if e.case.id in usual_ids and not (is_slow and e.programs))
        cover_backend(some, kept)
    more = killers_elsewhere(default_rows, {each.case.id for each in default_rows if each in kept})
    return {name: {e.case.id for e in some if e in kept} | more for name, some in rows.items()}


def write(chosen):
    groups = defaultdict(list)
    for case in all_cases():
        if names := [name for name, ids in chosen.items() if case.id not in ids]:
            groups[" ".join(names)].append(case.id)
    listed = {names: sorted(ids) for names, ids in sorted(groups.items())}
    CHOICE.write_text(json.dumps(listed, indent=1) + "\n")
    for name, ids in chosen.items():
        quick = {case.id for case in all_cases() if backends()[name].is_quick(case)}
        print(f"{name}: {len(ids & quick)} of {len(quick)} cases")


if __name__ == "__main__":
    write(choose())
