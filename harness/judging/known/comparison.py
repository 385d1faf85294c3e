"""Whether a runtime's outputs are those that a known divergence predicts."""

import numpy as np

from opparity.harness.judging.judge import error_shares
from opparity.harness.judging.known.entry import Comparison
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import Array, Tensor


def agrees(predicted: Expected, got: Array, compare: Comparison, nonfinite: bool) -> bool:
    """Whether outputs match a prediction. Only `nonfinite` lets an infinite bound admit NaN."""
    value = predicted.value
    bound = np.broadcast_to(0.0 if predicted.bound is None else predicted.bound, value.shape)
    if compare == "flat" and got.size == value.size:
        got = got.reshape(value.shape)
    elif compare == "flat" and _stretches(got.shape, value.shape):
        got = np.broadcast_to(got, value.shape)
    elif compare == "sorted" and got.size == value.size:
        # Sorting moves no value further from its partner than the largest error.
        got, value = np.sort(got, axis=None), np.sort(value, axis=None)
        bound = np.full(value.shape, bound.max(initial=0))
    elif compare == "overlap" and got.ndim == value.ndim:
        if not (nonfinite or is_finite(got, predicted)):
            return False
        block = tuple(map(slice, np.minimum(got.shape, value.shape)))
        got, value, bound = got[block], value[block], bound[block]
    if got.shape != value.shape:
        return False
    limit = None if predicted.bound is None else bound
    if not (error_shares(Expected(value, limit, predicted.signed), got) <= 1).all():
        return False
    with np.errstate(all="ignore"):
        is_foreseen = np.isfinite(got) | ~np.isfinite(value.astype(got.dtype))
    return nonfinite or bool(is_foreseen.all())


def or_right(predicted: Expected, right: Expected, got: Array, everywhere: bool) -> Expected:
    """Widens a prediction to the right answer: `everywhere`, or where any answer is right."""
    if not got.shape == predicted.value.shape == right.value.shape:
        return predicted
    is_right = error_shares(right, got).reshape(got.shape) <= 1
    is_right &= everywhere or (right.bound is not None and np.isinf(right.bound))
    return chosen(is_right, Expected(got, None), predicted) if is_right.any() else predicted


def chosen(condition: Array, one: Expected, other: Expected) -> Expected:
    value = np.where(condition, one.value, other.value)
    bound = np.where(condition, *(0.0 if y.bound is None else y.bound for y in (one, other)))
    return Expected(value, np.broadcast_to(bound, value.shape))


def is_finite(got: Array, right: Expected) -> bool:
    """Whether an output is NaN or infinite only where the right one is, or may be."""
    with np.errstate(all="ignore"):
        is_open = ~np.isfinite(right.value.astype(got.dtype))
    is_open = is_open | (right.bound is not None and np.isinf(right.bound))
    return bool(
        (np.isfinite(got) | (is_open if is_open.shape == got.shape else is_open.any())).all()
    )


def in_dtype_of(y: Expected, got: Array, declared: Tensor) -> Expected:
    """The prediction for an output of the wrong dtype, which may be rounded or cut to that."""
    if got.dtype == declared.storage or y.value.dtype.kind != "f":
        return y
    if got.dtype.kind != "f":
        return y.widened(1.0)
    precision = PRECISIONS["float16" if got.dtype == "float16" else "float32"]
    return y.widened(precision.roundoff * np.abs(y.value) + precision.tiny)


def _stretches(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(extent in (1, other) for extent, other in pairs)
