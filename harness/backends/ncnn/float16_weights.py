"""What ncnn's default options do on x86 and ARMv8.0: InnerProduct has float16 weights."""

from collections.abc import Sequence

import numpy as np

from opparity.ops.case import Case
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.oracle.expected import Expected
from opparity.ops.tensor import Array

HALF = np.finfo(np.float16)
KEPT_BITS = np.uint32(0xFFFFE000)
MOST_UNDERFLOW = 2.0**-7
"""Of the layer's largest sum of magnitudes. A layer that loses more has left float16's range."""


def applies(case: Case) -> bool:
    return isinstance(case.op, InnerProduct) and not case.invalid and not case.is_narrow


def extra_bound(case: Case, values: Sequence[Array], expected: Expected) -> Array:
    """Vector code truncates a weight, and scalar code may round it or flush a subnormal one.

    A weight that float16 holds adds nothing, and neither does one that overflows.
    """
    x, weight = np.abs(values[0], dtype=np.float64), np.abs(values[1], dtype=np.float32)
    is_small, fits = weight < HALF.smallest_normal, weight <= HALF.max
    cut = weight - (weight.view(np.uint32) & KEPT_BITS).view(np.float32)

    def summed(terms: Array, where: Array) -> Array:
        return case.reference([x, np.where(where, terms, 0).astype(np.float64)])[0]

    sizes = summed(weight, fits)
    most = MOST_UNDERFLOW * sizes[np.isfinite(sizes)].max(initial=0)
    lost = summed(cut, fits & ~is_small) + np.minimum(summed(weight, is_small), most)
    return np.where(np.isfinite(lost), lost, 0)
