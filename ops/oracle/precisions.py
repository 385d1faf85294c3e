"""The same case in another precision, and the cases and data that only a narrow one needs."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from opparity.ops.case import Case, merge
from opparity.ops.graphs.graph import Graph, GraphInput
from opparity.ops.graphs.sketch import as_case, as_graph, constant
from opparity.ops.narrow import retyped
from opparity.ops.operator import Operator, as_list, operators
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import Array, DType, DTypes, OutOfScope, require_scope
from opparity.ops.traits import Local, Summing, SumOfProducts
from opparity.ops.unary.cast import Cast


def in_precision(case: Case, dtype: DType) -> Case:
    """The case with its floats in the dtype. Raises `OutOfScope` if it has no such form."""
    old = case.precision
    if old == dtype:
        return case
    require_scope(not case.invalid, "is invalid in any precision")
    other = _retyped(case, old, dtype)
    require_scope(other.id != case.id, f"has no {old} tensor")
    return replace(other, origins=case.origins, assumed=case.assumed, chains=case.chains)


def in_each(cases: Iterable[Case], dtypes: DTypes) -> list[Case]:
    """A model's cases in each precision. One that has no such form stays as it is."""
    groups = (
        dict.fromkeys(in_precision_or_itself(case, dtype) for dtype in dtypes) for case in cases
    )
    return merge(case for group in groups for case in group)


def suite_in(cases: Iterable[Case], dtype: DType) -> Iterator[Case]:
    """The narrow forms of the suite's cases, and the cases that only a narrow dtype needs."""
    yield Case.of(Cast(dtype), [(2, 3, 19)])
    long_sums = (Case.of(*example) for kind in operators().values() for example in kind.long_sums())
    for case in (*cases, *long_sums):
        with contextlib.suppress(OutOfScope):
            yield in_precision(case, dtype)


def in_float32(case: Case) -> Case:
    """The float32 case of which it is the narrow form, or else itself."""
    return in_precision_or_itself(case, "float32")


def in_precision_or_itself(case: Case, dtype: DType) -> Case:
    try:
        return in_precision(case, dtype)
    except OutOfScope:
        return case


def _retyped(case: Case, old: DType, new: DType) -> Case:
    op, inputs = case.op, retyped(case.inputs, old, new)
    if isinstance(op, Graph):
        return as_case(retyped_graph(op, old, new))
    other = Case.of(Cast(new) if op == Cast(old) else op, inputs)
    require_scope(list(other.outputs) == retyped(case.outputs, old, new), f"gives no {new}")
    return other


def retyped_graph(graph: Graph, old: DType, new: DType) -> Graph:
    def operand(x: GraphInput) -> GraphInput:
        if x.tensor.dtype != old or x.values is None:
            return replace(x, tensor=retyped([x.tensor], old, new)[0])
        return constant(x.array(), new)

    steps = (replace(s, case=_retyped(s.case, old, new)) for s in graph.steps)
    return Graph(tuple(map(operand, graph.operands)), tuple(steps), graph.outputs)


def needs_one_sign(case: Case) -> bool:
    """Whether it needs positive data: with mixed signs, a narrow accumulator's errors cancel."""
    steps = as_graph(case).leaves if case.is_narrow else ()
    return any(not isinstance(step.case.op, Local) for step in steps)


def with_large_terms(case: Case, values: list[Array]) -> list[Array]:
    """A float16 sum's data: terms of 40,000 that cancel in pairs, so that only parts overflow."""
    if case.precision != "float16" or not isinstance(case.op, (SumOfProducts, Summing)):
        return values
    x, *others = values
    signs = np.where(sum(np.indices(x.shape, sparse=True)) % 4 < 2, 1, -1)
    factors = [np.full_like(weight, 200) for weight in others[:1]]
    return [np.asarray(signs * (200 if factors else 40_000), x.dtype), *factors, *others[1:]]


def term_sizes(op: Operator, values: list[Array]) -> list[Array]:
    """The outputs as they would be if no terms cancelled."""
    if op.is_linear:
        return as_list(op.magnitudes(values, values))
    return [np.abs(y) for y in as_list(op.reference(*map(np.abs, values)))]


def past_exact_integers(
    case: Case, values: list[Array], outputs: list[Array]
) -> list[Array] | None:
    """The bounds on integer data: 0 until a sum passes 1 / u, where a narrow type rounds it."""
    if (bounds := case.bounds(values, outputs)) is None:
        return None
    limit, sizes = 1 / PRECISIONS[case.precision].roundoff, term_sizes(case.op, values)
    return [np.where(size > limit, bound, 0) for size, bound in zip(sizes, bounds, strict=True)]
