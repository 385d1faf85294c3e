"""Which gradients a case has, their cotangents, their right values, and the bounds of those."""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from opparity.ops.case import Case
from opparity.ops.data import SMALL
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.walk import Widen, precise
from opparity.ops.inexact import Inexact
from opparity.ops.oracle.backward import through_graph, through_step
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import sum_error
from opparity.ops.tensor import FLOATS, Array, Shape, held
from opparity.ops.traits import SumOfProducts

LARGEST_COTANGENT = 4

Cotangents = Sequence[Array | None]
"""One for each output; None for one that is not of floats."""


def differentiable(case: Case) -> dict[int, bool]:
    """The inputs that have a gradient, and for each, whether a runtime may leave it out.

    An input that reaches an auxiliary operand by way of other steps, or that others read too, has
    none: a runtime that leaves that path out would give a part of it.
    """
    if case.invalid or not any(t.is_float and t.size for t in case.outputs):
        return {}
    graph = as_graph(case)
    if not all(step.case.op.has_gradient for step in graph.leaves):
        return {}
    reads = Counter(name for step in graph.leaves for name in step.inputs)
    flowing, auxiliary, mixed = set(graph.outputs), set[str](), set[str]()
    for step in reversed(graph.leaves):
        made = [name for name, t in zip(step.outputs, step.case.outputs, strict=True) if t.is_float]
        floats = [name for name, t in zip(step.inputs, step.case.inputs, strict=True) if t.is_float]
        if not flowing.isdisjoint(made):
            flowing.update(floats)
            auxiliary.update(step.inputs[at] for at in step.case.op.auxiliary(step.case.inputs))
        if not (auxiliary | mixed).isdisjoint(made):
            mixed.update(floats)
    mixed.update(name for name in auxiliary if reads[name] > 1)
    literals = case.op.literals()
    return {
        at: name in auxiliary
        for at, (name, tensor) in enumerate(zip(graph.inputs, case.inputs, strict=True))
        if name in flowing - mixed and tensor.size and tensor.is_float and at not in literals
    }


def has_bound(case: Case) -> bool:
    """Whether the gradients have a bound, which they lack in float16 and bfloat16."""
    tensors = (t for step in as_graph(case).leaves for t in (*step.case.inputs, *step.case.outputs))
    return all(tensor.dtype in FLOATS for tensor in tensors if tensor.is_float)


def make_cotangents(case: Case, values: Sequence[Array], seed: int) -> Cotangents:
    """Nonzero cotangents: small integers beside whole inputs, and otherwise normal."""
    rng = np.random.default_rng([seed, zlib.crc32(f"cotangent of {case.id}".encode())])
    is_whole = all((x == np.rint(x)).all() for x in values if x.dtype.kind == "f")

    def normal(shape: Shape) -> Array:
        return np.asarray(np.clip(rng.normal(size=shape), -LARGEST_COTANGENT, LARGEST_COTANGENT))

    whole = [n for n in range(-SMALL, SMALL + 1) if n]
    return [
        held(rng.choice(whole, t.shape) if is_whole else normal(t.shape), t.dtype)
        if t.is_float
        else None
        for t in case.outputs
    ]


def expect_gradients(
    case: Case,
    values: Sequence[Array],
    outputs: Sequence[Expected],
    cotangents: Cotangents,
    widen: Widen | None = None,
    detached: Collection[str] = (),
) -> list[Expected]:
    """Each input's right gradient. At a kink or a tie, the bound spans every subgradient."""
    inputs = [Inexact.of(precise(x)) for x in values]
    arriving = [None if dy is None else Inexact.of(precise(dy)) for dy in cotangents]
    with np.errstate(all="ignore"):
        if isinstance(case.op, Graph):
            found = through_graph(case.op, inputs, arriving, widen, detached)
        else:
            known = [Inexact.of(y.value, y.bound) for y in outputs]
            found = through_step(case, inputs, known, arriving, widen)
    # Sums of products of small integers are exact, which shows one lost term among millions.
    is_exact = isinstance(case.op, SumOfProducts) and outputs[0].bound is None

    def expected(gradient: Inexact | None, x: Inexact) -> Expected:
        if gradient is None or is_exact:
            return Expected(np.zeros(x.shape) if gradient is None else gradient.value, None)
        gradient = gradient.undefined_where(np.isnan(gradient.error))  # a sum of undefined ones
        return Expected(np.where(np.isinf(gradient.error), np.nan, gradient.value), gradient.error)

    return list(map(expected, found, inputs))


def expect_total(
    case: Case, gradients: Sequence[Expected], cotangents: Cotangents
) -> tuple[float, float] | None:
    """What all gradients must add up to, and the bound: tied values may only share a cotangent."""
    bounds = (right.bound for right in gradients if right.bound is not None)
    if (
        not case.op.chooses
        or (dy := cotangents[0]) is None
        or any(np.isinf(b).any() for b in bounds)
    ):
        return None
    size = np.abs(dy, dtype=np.float64).sum() * abs(getattr(case.op, "coeff", 1))
    total = sum(right.value.sum() for right in gradients)
    return float(total), float(sum_error(dy.size + 16) * size)
