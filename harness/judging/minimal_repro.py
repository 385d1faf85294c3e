"""The simplest trial that shows a finding again, for a reproducer."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opparity.harness.dialects.dialect import PLAIN, Program, Spelling, Unsupported
from opparity.harness.judging import known
from opparity.harness.judging.attempt import Attempt, Sample, Variant, blame_optimiser
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.reduction import Parts
from opparity.harness.judging.results import Finding
from opparity.harness.judging.shapes import attempt_shapes, second_shape
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.case import Case
from opparity.ops.data import ALL_DATA_SETS, small_integers
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph, is_quantised
from opparity.ops.oracle.expected import expect, expect_of_graph, make_data
from opparity.ops.tensor import Array

COUNTED_ELEMENTS = 256
"""Past this, 1, 2, 3, ... are no small numbers."""


@dataclass(frozen=True)
class MinimalRepro:
    sample: Sample
    program: Program
    finding: Finding
    """On this very data."""
    outputs: Sequence[Array] = ()
    """What the runtime gave, if it showed the finding again."""
    rewrites: Sequence[str] = ()
    on_own_values: bool = False
    """Whether its data is a user's model's, and not generated."""


def as_reported(
    case: Case, finding: Finding, runtime: Runtime, own: Sequence[Array] = ()
) -> MinimalRepro:
    """The trial on the run's data, which `own` has if it was not generated. Nothing runs."""
    sample, variant = _reported(case, finding, runtime.settings.seed, own)
    program = variant.lower(sample, runtime)
    if finding.second_shape:
        sample, program = second_shape(sample, variant, program, runtime) or (sample, program)
    return MinimalRepro(sample, program, finding, on_own_values=bool(own))


def simplest(
    case: Case, finding: Finding, runtime: Runtime, is_private: bool = False
) -> MinimalRepro | None:
    """The simplest generated trial that shows the finding, first without private weights."""
    seed = runtime.settings.seed
    reported, variant = _reported(case, finding, seed, ())
    trials = _candidates(reported, variant, runtime)
    if is_private and (bare := _without_weights(reported.case)).id != reported.case.id:
        start = Sample.generated(bare, reported.dataset, seed)
        trials = itertools.chain(_candidates(start, variant, runtime), trials)
    return _first(trials, reported, finding, runtime)


def _without_weights(case: Case) -> Case:
    """The case without its small weights. Scales, indices and compositions' constants stay."""
    graph = case.op
    if not isinstance(graph, Graph) or not graph.literals() or is_quantised(case):
        return case
    fixed = {name for s in graph.steps if isinstance(s.case.op, Graph) for name in s.inputs}
    operands = (
        replace(x, values=None) if x.tensor.is_float and name not in fixed else x
        for name, x in zip(graph.inputs, graph.operands, strict=True)
    )
    return replace(case, op=replace(graph, operands=tuple(operands)))


def on_own_values(
    case: Case, finding: Finding, runtime: Runtime, own: Sequence[Array]
) -> MinimalRepro | None:
    reported, variant = _reported(case, finding, runtime.settings.seed, own)
    shown = _first([(reported, variant)], reported, finding, runtime)
    return shown and replace(shown, on_own_values=True)


def _first(
    trials: Iterable[tuple[Sample, Variant]], reported: Sample, finding: Finding, runtime: Runtime
) -> MinimalRepro | None:
    for candidate, variant in trials:
        try:
            sample = candidate if candidate is reported else reported.like(candidate)
            tried = attempt_shapes(sample, variant, variant.lower(sample, runtime), runtime)
            tried = blame_optimiser(tried, runtime)
        except Unsupported:
            continue
        if _is_alike(tried, finding, runtime):
            again = replace(tried.finding(), known=finding.known, steps=finding.steps)
            rewrites = runtime.run(tried.program, rewrites=True).rewrites if tried.outputs else ()
            return MinimalRepro(tried.sample, tried.program, again, tried.outputs, rewrites)
    return None


def _reported(
    case: Case, finding: Finding, seed: int, own: Sequence[Array]
) -> tuple[Sample, Variant]:
    dataset = next(name for name in ALL_DATA_SETS if name == finding.dataset)
    sample = Sample.of(case, dataset, own) if own else Sample.generated(case, dataset, seed)
    sample = replace(sample, is_part=finding.yardstick == "typical")
    sample = Backward.after(sample, seed) if finding.gradient else sample
    whole = sample, Variant(finding.spelling, finding.weights)
    return Parts(*whole).of(finding.steps) if finding.steps else whole


def _candidates(
    reported: Sample, variant: Variant, runtime: Runtime
) -> Iterator[tuple[Sample, Variant]]:
    """The trials to try: smaller shapes before simpler values, and last the run's own."""
    case, seed = reported.case, runtime.settings.seed
    small = case.shrunk()
    # A layer's own text may state extents, and then holds at its own size only.
    respelt = Variant(PLAIN, variant.weights) if Spelling.of(variant.spelling).is_written else None
    if not case.invalid and small.id != case.id:
        for values in _literal_values(small, seed):
            yield Sample(small, reported.dataset, values, expect(small, values)), respelt or variant
        yield Sample.generated(small, reported.dataset, seed), respelt or variant
    for values in () if case.invalid else _literal_values(case, seed):
        yield Sample(case, reported.dataset, values, expect(case, values)), variant
    yield reported, variant


def _literal_values(case: Case, seed: int) -> Iterator[list[Array]]:
    """Simple inputs: 1, 2, 3, ...; those around zero; small integers. Indices stay valid."""
    own, rng = make_data(case, "integers", seed), np.random.default_rng(seed)
    free = {
        at: t for at, t in enumerate(case.inputs) if t.is_float and at not in case.op.literals()
    }
    choices = [{at: small_integers(tensor, rng) for at, tensor in free.items()}]
    if all(tensor.size <= COUNTED_ELEMENTS for tensor in case.inputs):
        counted = {
            at: np.arange(1, t.size + 1, dtype=t.storage).reshape(t.shape) for at, t in free.items()
        }
        centred = {at: np.asarray(v - v.size // 2, v.dtype) for at, v in counted.items()}
        choices = [counted, centred, *choices]
    for choice in choices:
        values = [choice.get(at, value) for at, value in enumerate(own)]
        # Only a graph's bound tells where values leave an operator's domain.
        bounds = (right.bound for right in expect_of_graph(as_graph(case), values))
        if all(bound is None or np.isfinite(bound).all() for bound in bounds):
            yield values
    yield own


def _is_alike(tried: Attempt, finding: Finding, runtime: Runtime) -> bool:
    """Whether a trial shows the same fault. A finding in an old report may have no `kind`."""
    if tried.verdict != finding.verdict or finding.kind not in (None, tried.judgement.kind):
        return False
    entries = known.divergences_of(runtime.mode)
    is_explained = all(entry.explains(tried) for entry in entries if entry.cause == finding.known)
    return is_explained and finding.optimiser in (None, tried.optimiser)
