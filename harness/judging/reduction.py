"""Reducing a graph that fails to the fewest of its steps that still do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import PLAIN, Spelling, Unsupported
from opparity.harness.dialects.trial import LAYOUTS
from opparity.harness.judging.attempt import Attempt, Sample, Variant
from opparity.harness.judging.shapes import attempt_shapes
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph, cut
from opparity.ops.graphs.walk import LARGEST, walk
from opparity.ops.oracle.expected import expect
from opparity.ops.tensor import held


class Parts:
    """Cuts steps out of a graph. They are fed what the oracle computes for their inputs."""

    def __init__(self, sample: Sample, variant: Variant) -> None:
        assert isinstance(sample.case.op, Graph)
        self.graph = sample.case.op
        self._sample, self._variant = sample, variant
        inputs = dict(zip(self.graph.inputs, sample.values, strict=True))
        self._carried = walk(self.graph.leaves, inputs, self.graph.tensors, bounds=False)

    def feeds_weights_of(self, index: int) -> bool:
        """Whether the graph holds none of the operands that the step alone has as its weights."""
        step, tensors = self.graph.steps[index], self._sample.case.inputs
        stored = {self.graph.inputs[at] for at in self.graph.weights(tensors)}
        weights = {step.inputs[at] for at in step.case.op.weights(step.case.inputs)}
        return bool(weights) and weights.isdisjoint(stored)

    def of(self, steps: Sequence[int]) -> tuple[Sample, Variant]:
        if len(steps) == len(self.graph.steps):
            return self._sample, self._variant
        case, sources = cut(self.graph, steps, self.graph.outputs)
        if not all(self._carried[name].defined for name in sources):
            raise Unsupported("an input of these steps is undefined on this data")
        named = zip(sources, case.inputs, strict=True)
        values = [held(self._carried[name].value, tensor.dtype) for name, tensor in named]
        whole = Spelling.of(self._variant.spelling)
        if case is self.graph.steps[steps[0]].case:
            spelling = whole.of_step(steps[0])
        else:
            spelling = Spelling(whole.name, steps=tuple(whole.of_step(s).written for s in steps))
        # Computed values are no small integers, whatever the data set is called.
        sample = self._sample.like(Sample(case, self._sample.dataset, values, expect(case, values)))
        return sample, Variant(str(spelling), self._variant.weights)


def failing_parts(failed: Attempt, runtime: Runtime) -> Iterator[tuple[tuple[int, ...], Attempt]]:
    """The fewest steps of each fault, and their attempt.

    Wrong values hide each other, so the other steps run again without those that are found.
    """
    parts = Parts(failed.sample.resized_from or failed.sample, failed.variant)
    left = tuple(range(len(parts.graph.steps)))
    while True:
        steps, part = _reduced(parts, left, failed, runtime)
        yield steps, part
        left = tuple(step for step in left if step not in steps)
        if not left or failed.verdict != "mismatch":
            return
        try:
            sample, variant = parts.of(left)
            failed = attempt_shapes(sample, variant, variant.lower(sample, runtime), runtime)
        except Unsupported:
            return
        if failed.verdict != "mismatch":
            return


def _reduced(
    parts: Parts, kept: tuple[int, ...], failed: Attempt, runtime: Runtime
) -> tuple[tuple[int, ...], Attempt]:
    """The fewest steps that still fail. One that fails alone is preferred to all others."""
    if failed.verdict == "timeout" or len(kept) == 1:
        return kept, failed

    def try_only(steps: tuple[int, ...], **otherwise: Any) -> Attempt | None:
        try:
            sample, variant = parts.of(steps)
            variant = replace(variant, **otherwise)
            tried = attempt_shapes(sample, variant, variant.lower(sample, runtime), runtime)
        except Unsupported:
            return None
        return tried if _accounts_for(tried, failed) else None

    # A layout is that of the graph's inputs, and a later step may have got contiguous ones.
    is_layout = failed.variant.spelling in LAYOUTS
    for step in kept:
        is_fed = "fed" in runtime.backend.weights and parts.feeds_weights_of(step)
        if (
            alone := try_only((step,))
            or (is_layout and try_only((step,), spelling=PLAIN))
            or (is_fed and try_only((step,), weights="fed"))
        ):
            is_nested = isinstance(alone.sample.case.op, Graph)
            return (step,), next(failing_parts(alone, runtime))[1] if is_nested else alone
    smallest, needed = failed, set[int]()
    while len(kept) > 2 and (doubtful := [step for step in kept if step not in needed]):
        rest = tuple(step for step in kept if step != doubtful[-1])
        if smaller := try_only(rest):
            kept, smallest, needed = rest, smaller, set()
        else:
            needed.add(doubtful[-1])
    return kept, smallest


def _accounts_for(part: Attempt, whole: Attempt) -> bool:
    """Whether a part explains the whole's failure. Wrong values explain no refusal or crash.

    Nor can ordinary numbers turn into a NaN, unless they leave a later step's domain.
    """
    if part.judgement.kind == "values" and _has_stray_nan(whole):
        is_wild = not all((np.abs(y, dtype=float) < LARGEST).all() for y in part.outputs)
        return is_wild or any(s.case.is_restricted for s in as_graph(whole.sample.case).leaves)
    return part.verdict == whole.verdict or part.judgement.kind in ("count", "dtype", "shape")


def _has_stray_nan(failed: Attempt) -> bool:
    pairs = zip(failed.outputs, failed.sample.expected, strict=False)
    return failed.judgement.kind == "values" and any(
        y.shape == right.value.shape
        and ((y != y) & np.isfinite(right.value + right.tolerance)).any()
        for y, right in pairs
    )
