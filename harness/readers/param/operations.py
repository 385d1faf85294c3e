"""What both formats say alike."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from opparity.harness.readers.param.step import Input, Operation, need, sketched
from opparity.ops.binary import Add, Binary, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Value
from opparity.ops.logic import Mod
from opparity.ops.operator import Operator
from opparity.ops.reshaping import Reshape
from opparity.ops.reshaping.pad_repeat import Pad, PadMode
from opparity.ops.slicing import Slice, Split
from opparity.ops.tensor import Shape, Tensor
from opparity.ops.unary import Abs, Exp, Log, Neg, Sqrt, piecewise, smooth
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import Erf
from opparity.ops.unary.power import Power

LARGEST = float(np.finfo(np.float32).max)
FUNCTIONS: Mapping[str, Operator] = {
    **{op.name: op() for op in (Abs, Neg, Exp, Log, Sqrt, smooth.Tanh, *ELEMENTARY, Erf)},
    "square": Power(2.0),
    "rsqrt": Power(-0.5),
    "reciprocal": Power(-1.0),
}
REMAINDERS = ("fmod", "remainder")
ARITHMETIC: Mapping[str, type[Binary]] = {
    **{op.name: op for op in (Add, Sub, Mul, Div, Pow, Maximum, Minimum)},
    "max": Maximum,
    "min": Minimum,
}


def function(name: str, x: Tensor) -> Operation:
    need(name in FUNCTIONS, f"no operator computes {name}")
    return Operation(FUNCTIONS[name], [x])


def arithmetic(name: str, a: Tensor | float, b: Tensor | float) -> Operation:
    """A leading r, as in rsub, swaps the operands."""
    if name.startswith("r") and name[1:] in (*ARITHMETIC, *REMAINDERS):
        return arithmetic(name[1:], b, a)
    if name in REMAINDERS and isinstance(a, Tensor) and isinstance(b, Tensor):
        return Operation(Mod(truncated=name == "fmod"), [a, b])
    need(name in ARITHMETIC, f"no operator computes {name}")
    dtypes = {x.dtype for x in (a, b) if isinstance(x, Tensor)}
    need(len(dtypes) == 1, "promotes a dtype, which no operator does")
    is_whole = not any(dtype.startswith("float") for dtype in dtypes)
    need(not (is_whole and name == "div"), "divides integers into floats, which no operator does")
    scalars = [float(x) for x in (a, b) if not isinstance(x, Tensor)]
    op = ARITHMETIC[name](scalars[0] if scalars else None, not isinstance(a, Tensor))
    return Operation(op, [x for x in (a, b) if isinstance(x, Tensor)])


def reshape(x: Tensor, extents: Sequence[int]) -> Operation:
    """An extent of -1 takes up the elements that remain."""
    known = math.prod(n for n in extents if n != -1)
    need(known > 0 and list(extents).count(-1) <= 1, "its target shape is not determined")
    return Operation(Reshape(tuple(x.size // known if n == -1 else n for n in extents)), [x])


def split_at(x: Tensor, axis: int, points: Sequence[int]) -> Operation:
    extent = x.shape[axis]
    ends = [0, *(point + extent if point < 0 else point for point in points), extent]
    return Operation(Split(axis, tuple(b - a for a, b in itertools.pairwise(ends))), [x])


def clip(low: float, high: float) -> Operator:
    return piecewise.HardTanh(max(low, -LARGEST), min(high, LARGEST))


def mish(x: Value) -> Value:
    return x * x.then(smooth.Softplus()).then(smooth.Tanh())


def flip(x: Tensor, axes: Shape) -> Operator:
    ends = tuple(-x.shape[axis] - 1 for axis in axes)
    return Slice(axes, (-1,) * len(axes), ends, (-1,) * len(axes))


def broadcast_shape(operands: Sequence[Tensor]) -> Shape:
    columns = itertools.zip_longest(*(x.shape[::-1] for x in operands), fillvalue=1)
    extents = [set(column) - {1} or {1} for column in columns]
    need(all(len(found) == 1 for found in extents), "its operands do not broadcast")
    return tuple(min(found) for found in reversed(extents))


def einsum_shape(equation: str, shapes: Sequence[Shape]) -> Shape:
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    fits = [len(term) for term in terms] == [len(shape) for shape in shapes]
    need(arrow and fits and set(result) <= set("".join(terms)), "its equation is not understood")
    pairs = list(zip("".join(terms), itertools.chain(*shapes), strict=True))
    return tuple(max(n for letter, n in pairs if letter == wanted) for wanted in result)


def padded_conv(op: Conv, inputs: Sequence[Input], mode: PadMode, value: float = 0.0) -> Operation:
    """A convolution that pads with something other than zeros."""
    if not any(op.pads):
        return Operation(op, inputs)
    rank = len(op.pads) // 2
    pad = Pad((0, 0, *op.pads[:rank], 0, 0, *op.pads[rank:]), mode, value)
    unpadded = dataclasses.replace(op, pads=())
    return sketched(inputs, lambda x, *weights: x.then(pad).then(unpadded, *weights))
