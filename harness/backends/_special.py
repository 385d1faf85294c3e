"""Which elements a runtime's own way with special values can spoil. All others must be right."""

import functools
from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.tensor import Array
from opparity.ops.traits import Elementwise


def lost_nan(case: Case, values: Sequence[Array], y: Expected) -> Array:
    return np.where(np.isnan(y.value), np.inf, 0)


def special_elements(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The elements that are not finite, or are computed from just such a value or from -0."""
    inputs = values if isinstance(case.op, Elementwise) else ()
    marks = (~np.isfinite(x) | (x == 0) & np.signbit(x) for x in inputs)
    return np.where(functools.reduce(np.logical_or, marks, ~np.isfinite(y.value)), np.inf, 0)


def below_the_lowest(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The elements that are NaN or -inf, or in a minimum, NaN or inf."""
    signed = -y.value if case.op.name == "reduce_min" else y.value
    return np.where(signed > -np.inf, 0, np.inf)


def ranked_rows(own: str, *beside: str) -> Extra:
    """All that a ranking gives for the rows of one kind: with a "nan", wholly "masked", or so
    "short" of other values that a masked one is taken.

    Where there are such rows, those that another entry is about may be wrong beside them.
    """

    def extra(case: Case, values: Sequence[Array], y: Expected) -> Array:
        (x,), attrs = values, case.op.attributes()
        along = {"axis": attrs["axis"], "keepdims": y.value.ndim == x.ndim}
        is_reversed = attrs.get("smallest") or not attrs.get("largest", True)
        left = (x != (np.inf if is_reversed else -np.inf)).sum(**along)
        is_short = left < attrs.get("k", 1)
        rows = {"nan": np.isnan(x).any(**along), "masked": left == 0, "short": is_short}
        spoilt = np.any([rows[kind] for kind in (own, *beside)], 0)
        return np.where(spoilt & rows[own].any(), np.inf, 0)

    return extra


def from_a_masked_row_on(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The rows from the first that a softmax finds wholly -inf, and the NaNs before it."""
    masked = (values[0] == (np.inf if case.op.name == "softmin" else -np.inf)).all(-1)
    later = np.logical_or.accumulate(masked.ravel()).reshape(*masked.shape, 1)
    return np.where(later, np.inf, lost_nan(case, values, y) if masked.any() else 0)


def samples_with_special_values(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The losses of those with a NaN or an infinity in any class."""
    samples = ~np.isfinite(values[0]).all(1)
    return np.where(samples if y.value.ndim else samples.any(), np.inf, 0)


SPECIAL: dict[str, Extra] = {
    "from-a-masked-row-on": from_a_masked_row_on,
    "masked-rows-beside-nan": ranked_rows("masked", "nan"),
    "rows-with-nan": ranked_rows("nan"),
    "rows-with-nan-beside-masked": ranked_rows("nan", "masked"),
    "samples-with-special-values": samples_with_special_values,
    "short-rows-beside-nan": ranked_rows("short", "nan"),
    "below-the-lowest": below_the_lowest,
    "lost-nan": lost_nan,
    "special-elements": special_elements,
}
