"""Which elements a runtime's own way with special values can spoil. All others must be right."""

import functools
from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.ops.case import Case
from opparity.ops.graphs.domains import ELEMENTWISE
from opparity.ops.logic import Pointwise
from opparity.ops.oracle import Expected
from opparity.ops.tensor import Array


def lost_nan(case: Case, values: Sequence[Array], y: Expected) -> Array:
    return np.where(np.isnan(y.value), np.inf, 0)


def special_elements(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Those that are not finite, or that are computed from just such a value or from -0."""
    inputs = values if isinstance(case.op, (*ELEMENTWISE, Pointwise)) else ()
    marks = (~np.isfinite(x) | (x == 0) & np.signbit(x) for x in inputs)
    return np.where(functools.reduce(np.logical_or, marks, ~np.isfinite(y.value)), np.inf, 0)


def below_the_lowest(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Those that are NaN or -inf, or in a minimum, NaN or inf."""
    signed = -y.value if case.op.name == "reduce_min" else y.value
    return np.where(signed > -np.inf, 0, np.inf)


SPECIAL: dict[str, Extra] = {
    "below-the-lowest": below_the_lowest,
    "lost-nan": lost_nan,
    "special-elements": special_elements,
}
