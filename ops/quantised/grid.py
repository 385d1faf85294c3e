"""What the quantised operators share: the grid of integers, and data that suits one."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opparity.ops.data import DataSet, Random, activation, sprinkle
from opparity.ops.integers import ends
from opparity.ops.operator import Operator
from opparity.ops.rounding import U
from opparity.ops.tensor import Array, DType, DTypes, Shape, Tensor, Tensors, held
from opparity.ops.unary.cast import Cast

BYTES: DTypes = ("uint8", "int8")
Known = Mapping[int, Array]

REDUCED = 64
"""Two products of such int8 weights and uint8 values always fit in 16 bits."""

USUAL_SCALE = 2.0**-5


class Quantised(Operator):
    """An integer q stands for the number (q - zero) * scale.

    `inherited` covers the operator's own bound too, or one choice of rounding would count twice.
    """

    has_gradient = False
    has_narrow_bound = False  # the bounds hard-code float32's roundoff

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return self.data_around(dataset, inputs, rng, {})

    @abstractmethod
    def data_around(
        self, dataset: DataSet, inputs: Tensors, rng: Random, known: Known
    ) -> list[Array]:
        """Values that suit the scales and zero points that a graph has settled, by position."""


@dataclass(frozen=True)
class Grid:
    """The integers, or the few floats, to which a number of steps is rounded."""

    dtype: DType
    zero: Array | float = 0.0
    narrow: bool = False
    away: bool = False
    saturate: bool = True

    def nearest(self, steps: Array) -> Array:
        if "float" in self.dtype:
            return Cast(self.dtype, self.saturate).reference(steps + self.zero)
        low, high = ends(self.dtype)
        whole = np.trunc(steps + np.copysign(0.5, steps)) if self.away else np.rint(steps)
        return np.asarray(np.clip(whole + self.zero, low + self.narrow, high))

    def choice(self, steps: Array, doubt: Array | float = 0.0) -> Array:
        """How far from the nearest integer an honest one may be, if the steps are off by `doubt`.

        A runtime may add the zero point before it rounds, and may count from the dtype's low end.
        """
        origin = 0 if "float" in self.dtype else ends(self.dtype)[0]
        slack = doubt + 5 * U * (np.abs(steps) + np.abs(self.zero) - origin)
        y = self.nearest(steps)
        far = np.maximum(self.nearest(steps + slack) - y, y - self.nearest(steps - slack))
        return np.where(np.isnan(far), np.inf, far)


def middle(dtype: DType) -> int:
    return (sum(ends(dtype)) + 1) // 2


def scales(dataset: DataSet, shape: Shape, rng: Random, usual: float = USUAL_SCALE) -> Array:
    """Neighbours differ. Powers of two leave nothing to round but the result."""
    if dataset in ("integers", "edges"):
        exponents = (np.indices(shape).sum(0) + rng.integers(3)) % 3 - 1.0
    else:
        exponents = rng.uniform(-1, 1, shape) * (3 if dataset == "wide" else 1)
    return np.asarray(usual * 2**exponents, np.float32)


def zero_points(dataset: DataSet, tensor: Tensor, rng: Random) -> Array:
    """Odd zero points, which show one that is added before a tie is rounded."""
    low, high = ends(tensor.dtype)
    if dataset == "fresh" or tensor.dtype == "int32" or tensor.is_float:
        return np.full(tensor.shape, middle(tensor.dtype), tensor.storage)
    if dataset == "wide":
        return np.asarray(rng.choice((low, high), tensor.shape), tensor.storage)
    pairs = min(12, (high - low + 1) // 4)
    odd = 2 * rng.integers(-pairs, pairs, tensor.shape) + 1
    return np.asarray(middle(tensor.dtype) + odd, tensor.storage)


def codes(
    dataset: DataSet, tensor: Tensor, zero: Array | None, rng: Random, reduced: bool = False
) -> Array:
    """Integers around the zero point. Without one, int8 is symmetric, and so lacks -128."""
    low, high = (-REDUCED, REDUCED) if reduced else ends(tensor.dtype)
    if tensor.is_float:
        values = activation(dataset, Tensor(tensor.shape), rng)
        return held(np.clip(values, low, high), tensor.dtype)
    low = max(low, -high) if zero is None and low < -8 else low
    centre = 0.0 if zero is None else zero.astype(np.float32)
    if dataset == "integers":
        values = centre + rng.integers(-3, 4, tensor.shape, np.int8)
        return np.asarray(np.clip(values, low, high), tensor.storage)
    anywhere = np.asarray(rng.integers(low, high, tensor.shape, tensor.storage, endpoint=True))
    if dataset == "wide":
        return anywhere
    if dataset == "edges":
        return sprinkle(anywhere, (high, low, high), rng)
    spread = min(high - low, 1 << 14) / 8
    values = np.clip(centre + spread * rng.standard_normal(tensor.shape, np.float32), low, high)
    # A calibrated range is one that some values fill. An int32 is a sum, and has room to spare.
    outliers = (rng.integers(8, size=tensor.shape, dtype=np.int8) == 0) & (tensor.dtype != "int32")
    return np.where(outliers, anywhere, np.rint(values).astype(tensor.storage))
