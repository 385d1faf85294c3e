"""The oracle's walk back through a graph, from its outputs' cotangents to its inputs' gradients."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opparity.ops.adjoints import joined, places_of, scattered, unbroadcast
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import Sketch, operands_of
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import LARGEST, MASKING, Carried, Widen, precise, walk
from opparity.ops.inexact import Inexact
from opparity.ops.logic import Where
from opparity.ops.movement import Movement
from opparity.ops.narrow import retyped
from opparity.ops.operator import Operator
from opparity.ops.oracle.precisions import in_precision_or_itself
from opparity.ops.rounding import PRECISIONS, rounding_in
from opparity.ops.sequence.attention import Attention
from opparity.ops.tensor import NARROW, Array, DType, Tensor, precision_of
from opparity.ops.unary.cast import Cast

Gradients = list[Inexact | None]
"""One for each tensor; None stands for zeros, and for a tensor of integers."""


def through_graph(
    graph: Graph,
    inputs: Sequence[Inexact],
    cotangents: Gradients,
    widen: Widen | None,
    detached: Collection[str] = (),
) -> Gradients:
    given = dict(zip(graph.inputs, map(_carried, inputs), strict=True))
    carried = walk(graph.leaves, given, graph.names, widen=widen)
    known = {name: Inexact.of(x.value, x.error) for name, x in carried.items()}

    def back(step: Step, arriving: Gradients) -> Gradients:
        operands, outputs = ([known[name] for name in side] for side in (step.inputs, step.outputs))
        with rounding_in(PRECISIONS[step.case.precision]):
            return through_step(step.case, operands, outputs, arriving, widen)

    return walk_back(graph, cotangents, back, detached)


def walk_back(
    graph: Graph,
    cotangents: Gradients,
    back: Callable[[Step, Gradients], Gradients],
    detached: Collection[str],
) -> Gradients:
    """A value that several steps read gets the sum of their gradients, unless it is detached."""
    found: dict[str, Inexact] = {}

    def add(tensors: Sequence[str], gradients: Gradients, precision: DType) -> None:
        for name, gradient in zip(tensors, gradients, strict=True):
            if gradient is not None and name not in detached:
                with rounding_in(PRECISIONS[precision]):
                    found[name] = found[name] + gradient if name in found else gradient

    add(graph.outputs, cotangents, "float32")
    for step in reversed(graph.leaves):
        arriving = [found.pop(name, None) for name in step.outputs]
        add(step.inputs, back(step, arriving), precision_of(step.case.inputs))
    return [found.get(name) for name in graph.inputs]


def through_step(
    case: Case,
    inputs: Sequence[Inexact],
    outputs: Sequence[Inexact],
    cotangents: Gradients,
    widen: Widen | None,
) -> Gradients:
    takes = [tensor.is_float and tensor.size > 0 for tensor in case.inputs]
    # Where an output is undefined, so is all that it passes back.
    arriving = [
        dy.undefined_where(~np.isfinite(y.error)) if dy and dy.value.size else None
        for dy, y in zip(cotangents, outputs, strict=True)
    ]
    if not (any(takes) and any(arriving)):
        return [None] * len(inputs)
    gradients: Sequence[Inexact | None] | None
    if all(np.isinf(dy.error).all() for dy in arriving if dy):
        gradients = [Inexact.of(np.nan, np.inf)] * len(inputs)
    elif isinstance(case.op, (Movement, Where)):
        gradients = _moved_back(case, inputs, arriving)
    else:
        gradients = case.op.backward(arriving[0], outputs[0], *inputs) if arriving[0] else None
    if gradients is None:
        parts = parts_of(case.op, case.inputs)
        constants = [Inexact.of(precise(x.array())) for x in parts.operands[len(inputs) :]]
        gradients = through_graph(parts, [*inputs, *constants], arriving, widen)
    found = zip(gradients, case.inputs, takes, strict=False)
    return [
        _stored(case, unbroadcast(g, tensor.shape), tensor.dtype) if g and is_taken else None
        for g, tensor, is_taken in found
    ]


@functools.lru_cache(maxsize=256)
def parts_of(op: Operator, inputs: tuple[Tensor, ...]) -> Graph:
    """The steps from which an operator without a formula takes its gradient."""
    if (narrow := op.precision(inputs)) in NARROW:
        usual = parts_of(op, tuple(retyped(inputs, narrow, "float32")))
        kept = MASKING if isinstance(op, Attention) else ()  # a hidden score is past their range
        steps = (
            s
            if isinstance(s.case.op, kept)
            else replace(s, case=in_precision_or_itself(s.case, narrow))
            for s in usual.leaves
        )
        return replace(usual, steps=tuple(steps))
    sketch = Sketch()
    outputs: Any = op.differentiable(*map(sketch.operand, operands_of(Case(op, inputs, ()))))
    if outputs is None:
        raise NotImplementedError(f"{op.name} has neither `backward` nor a decomposition")
    return sketch.graph(*(outputs if isinstance(outputs, Sequence) else [outputs]))


def _moved_back(case: Case, inputs: Sequence[Inexact], cotangents: Gradients) -> Gradients:
    """Moving the elements' numbers shows where each output comes from. Constants cancel."""
    sizes = [tensor.size * tensor.is_float for tensor in case.inputs]
    numbers = np.split(1.0 * places_of((sum(sizes),)), np.cumsum(sizes)[:-1])

    def moved(factor: int) -> list[Array]:
        pairs = zip(inputs, numbers, case.inputs, strict=True)
        return case.reference(
            [factor * n.reshape(t.shape) if t.is_float else x.value for x, n, t in pairs]
        )

    found = [(dy, a - b) for dy, a, b in zip(cotangents, moved(1), moved(0), strict=True) if dy]
    terms = joined([dy for dy, _ in found])
    whole = scattered(terms, np.concatenate([at.ravel() for _, at in found]), (sum(sizes),))
    ends = zip(np.cumsum(sizes), sizes, case.inputs, strict=True)
    return [whole[end - n : end].reshape(*t.shape) if n else None for end, n, t in ends]


def _carried(x: Inexact) -> Carried:
    is_bounded = bool(np.isfinite(x.error).all())
    return Carried(x.value, x.error if x.error.any() else None, None, is_bounded)


def _stored(case: Case, gradient: Inexact, dtype: DType) -> Inexact:
    """The gradient in its input's dtype. What was only moved does not round again."""
    if dtype not in NARROW:
        return gradient.undefined_where(~(gradient.reach <= LARGEST))
    model, rounds = PRECISIONS[dtype], isinstance(case.op, Cast) or gradient.error > 0
    lost = rounds * (model.roundoff * np.abs(gradient.value) + model.tiny)
    gradient = Inexact(gradient.value, gradient.error + lost)
    return gradient.undefined_where(~(gradient.reach <= min(LARGEST, model.largest)))
