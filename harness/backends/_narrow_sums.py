"""How far each element moves in a runtime whose accumulator is float16 or bfloat16 too."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from opparity.ops.case import Case
from opparity.ops.graphs.walk import precise
from opparity.ops.norms.per_sample import GROUP, SampleNorm
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.precisions import term_sizes
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.rounding import PRECISIONS, rounding_in
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.tensor import Array
from opparity.ops.traits import Summing

LONG_PRODUCTS = ("cumprod", "reduce_prod")


def _finite(x: Array) -> Array:
    """What a NaN or an infinity gives does not depend on the accumulator."""
    return np.nan_to_num(precise(x), posinf=0, neginf=0)


def narrow_sums(case: Case, values: Sequence[Array], y: Expected) -> Array | float:
    """The operator's own bound, where each addition rounds to the narrow type."""
    model, exact = PRECISIONS[case.precision], list(map(_finite, values))
    with rounding_in(dataclasses.replace(model, summing=model.roundoff)):
        outputs = case.reference(exact)
        bounds = case.op.bound(exact, outputs)
    pairs = zip(outputs, as_list(bounds), strict=True) if bounds is not None else ()
    alike = (bound for output, bound in pairs if output.shape == y.value.shape)
    total = sum(alike, np.zeros(()))
    if case.op.name in LONG_PRODUCTS:
        # What a partial product loses to underflow grows with each later factor above 1.
        growth = case.reference([np.maximum(np.abs(exact[0]), 1)])[0]
        total = total + model.tiny * growth * exact[0].size
    return np.nan_to_num(total, nan=np.inf, posinf=np.inf)


def overflowing_sums(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything, where the terms' magnitudes add up past the type. Norms add squares."""
    op, exact = case.op, list(map(_finite, values))
    x = exact[0]
    if isinstance(op, MaxPool):
        return np.zeros(())
    if op.is_linear:
        count = op.terms(x.shape) if isinstance(op, Reduction) else x[:1, :1].size
        total = term_sizes(op, exact)[0] * (count if isinstance(op, Summing) else 1)
    elif isinstance(op, SampleNorm):
        groups = op.operands(exact)[0]
        squares = np.square(groups).sum(GROUP, keepdims=True)
        total = np.broadcast_to(squares, groups.shape).reshape(y.value.shape)
    else:
        total = np.asarray(sum(np.square(each * 1.0).sum() for each in exact))
    return np.where(
        total > PRECISIONS[case.precision].largest, np.inf, narrow_sums(case, values, y)
    )


def upper_half(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything, where twice the result is past the type."""
    return np.where(2 * np.abs(y.value) > PRECISIONS[case.precision].largest, np.inf, 0)


NARROW_SUMS = {
    "narrow-sums": narrow_sums,
    "overflowing-sums": overflowing_sums,
    "upper-half": upper_half,
}
