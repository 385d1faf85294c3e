"""One operator in float64, with or without the rounding to its integers or its narrow type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opparity.ops.case import Case
from opparity.ops.integers import ends
from opparity.ops.quantised.grid import Grid
from opparity.ops.quantised.integer_products import IntegerProduct, Requantising
from opparity.ops.quantised.packed import GatherQuantised, MatmulNBits
from opparity.ops.quantised.quantize import Dequantize, DynamicQuantize, Quantize
from opparity.ops.tensor import NARROW, Array, DType, held
from opparity.ops.unary.cast import Cast

MASKED = -9e3
"""Below this, an attention score is hidden by a mask, and its size says nothing."""
LOWEST_SNR, HIGHEST_SNR = -100.0, 300.0
"""What stands for values that are not finite, and for equal ones: JSON has no infinity."""


@dataclass(frozen=True)
class Real:
    """A tensor by the numbers that it stands for. Quantised integers have a scale and a grid."""

    array: Array
    scale: Array | None = None
    grid: Grid | None = None

    def holding(self, array: Array) -> "Real":
        return replace(self, array=array)

    def steps(self, zero: Array | float = 0.0) -> Array:
        """Its integers less a zero point. Adding its own first would swamp small fractions."""
        if self.grid is None:
            return np.asarray(self.array - zero)
        return np.asarray(self.array / self.scale + (self.grid.zero - zero))

    @property
    def range(self) -> tuple[Array, Array]:
        assert self.grid and self.scale is not None
        low, high = ((end - self.grid.zero) * self.scale for end in ends(self.grid.dtype))
        return low, high

    def rounded(self) -> "Real":
        assert self.grid and self.scale is not None
        nearest = self.grid.nearest(self.array / self.scale)
        return self.holding((nearest - self.grid.zero) * self.scale)


def computed(
    case: Case, given: Sequence[Real], rounds: bool, rng: np.random.Generator | None
) -> list[Real]:
    """With `rng`, stored integers move as far as their quantising may have moved them."""
    op, arrays = case.op, [x.array for x in given]

    def steps(at: int, zero: Array) -> Array:
        x, dtype = given[at], case.inputs[at].dtype
        if not rng or x.grid:
            return x.steps(zero)
        # The name of a float gives its mantissa's bits, as in float8_e4m3fn.
        step = np.abs(x.array) / 2 ** int(dtype.partition("m")[2][0]) if "float" in dtype else 1
        return np.asarray(x.steps(zero) + step * _blur(rng, x.array))

    def coded(x: Array, scale: Array, grid: Grid) -> Real:
        y = Real(x, np.where(scale == 0, 1, scale), grid)
        return y.rounded() if rounds else y

    if isinstance(op, Quantize):
        scale, zero = op.spread(arrays[0].shape, arrays[1:])
        return [coded(arrays[0], scale, op.grid(zero))]
    if isinstance(op, DynamicQuantize):
        _, scale, zero = op.reference(arrays[0])
        return [coded(arrays[0], scale, Quantize().grid(1.0 * zero)), Real(scale), Real(zero)]
    if isinstance(op, Dequantize):
        scale, zero = op.spread(arrays[0].shape, arrays[1:])
        return [Real(steps(0, zero) * scale)]
    if isinstance(op, IntegerProduct):
        v = op.laid_out(arrays)
        sums = op.real.reference(*(steps(op.roles.index(side), v[f"{side}_zero"]) for side in "xw"))
        if not isinstance(op, Requantising):
            return [Real(sums)]
        y = (sums + op.per_output(v["bias"], v["x"].ndim)) * op.gain(v) * v["y_scale"]
        return [coded(y, v["y_scale"], op.grid(arrays))]
    if isinstance(op, MatmulNBits) and rng:
        spread = np.sqrt(op.by_block(np.square(arrays[0]), arrays[1], np.square(arrays[2])) / 5)
        return [Real(op.reference(*arrays) + spread * rng.standard_normal(spread.shape))]
    if isinstance(op, GatherQuantised) and rng and not case.inputs[0].is_float:
        lowest_bits = 255 // (2**op.bits - 1) if op.bits else 1
        y, beside = op.reference(*arrays), op.reference(arrays[0] ^ lowest_bits, *arrays[1:])
        return [Real(y + (beside - y) * _blur(rng, y))]
    arrays = [x.steps() if x.grid else x.array for x in given]
    if isinstance(op, Cast) and case.outputs[0].is_float:
        results = [arrays[0].astype(np.float64)]
    else:
        results = case.reference(arrays)
    pairs = zip(results, case.outputs, strict=True)
    return [Real(narrowed(y, t.dtype) if rounds else y) for y, t in pairs]


def _blur(rng: np.random.Generator, x: Array) -> Array:
    """In steps of a grid: somewhat more than rounding to it moves a value."""
    return np.asarray(1.5 * (rng.random(x.shape, np.float32) - 0.5))


def narrowed(x: Array, dtype: DType) -> Array:
    return held(x, dtype).astype(np.float64) if dtype in NARROW else x


def noise(got: Array, right: Array) -> float:
    """The power of the difference, as a share of that of the right values."""
    got, right = np.asarray(got, np.float64).ravel(), np.asarray(right, np.float64).ravel()
    if got.size != right.size:
        return np.inf
    if not (np.isfinite(right.sum()) and right.min(initial=0) > MASKED):
        is_hidden = (right <= MASKED) & ((got <= MASKED) & (right == right.min()) | (got == right))
        is_hidden |= ~np.isfinite(right) & ((got == right) | np.isnan(got) & np.isnan(right))
        is_hidden |= (right < -1e30) & (got < -1e30)
        got, right = got[~is_hidden], right[~is_hidden]
    gap = got - right
    power = gap @ gap
    return float(np.nan_to_num(power / (right @ right), nan=np.inf, posinf=np.inf)) if power else 0


def decibels(share: float) -> float:
    """The signal-to-noise ratio of that share of noise."""
    return round(float(np.clip(-10 * np.log10(share + 1e-99), LOWEST_SNR, HIGHEST_SNR)), 1) + 0.0
