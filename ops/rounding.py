"""The float32 rounding model behind every bound; docs/judging.md gives the reasoning."""

import math

U = 2.0**-24
"""Unit roundoff: one correctly rounded operation is off by at most this share of its result."""

TINY = 2.0**-126
"""The smallest normal number. A runtime may flush anything below it to zero."""

FUNCTION = 8 * U
"""The relative error of a function such as exp, log or pow: four units in the last place."""


def sum_error(terms: int) -> float:
    """K u: the error of K terms summed in any order, as a share of their magnitudes' sum."""
    return terms * U


def signed_sum_error(terms: int) -> float:
    """min(K, 4 sqrt K) u of the magnitudes' sum: with random signs, errors partly cancel."""
    return min(terms, 4 * math.sqrt(terms)) * U


def is_small_integer(value: float) -> bool:
    """Whether an attribute keeps arithmetic on the small-integer data set exact."""
    return value == round(value) and abs(value) <= 1024
