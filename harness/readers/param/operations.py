"""What both formats say alike."""

import itertools
import math
from collections.abc import Mapping, Sequence

from opparity.harness.readers.param.step import Step, need
from opparity.ops import binary, smooth, unary
from opparity.ops.operator import Operator
from opparity.ops.power import Power
from opparity.ops.reshaping import Reshape
from opparity.ops.slicing import Split
from opparity.ops.tensor import Tensor

FUNCTIONS: Mapping[str, Operator] = {
    "abs": unary.Abs(),
    "neg": unary.Neg(),
    "exp": unary.Exp(),
    "log": unary.Log(),
    "sqrt": unary.Sqrt(),
    "tanh": smooth.Tanh(),
    "square": Power(2.0),
    "rsqrt": Power(-0.5),
    "reciprocal": Power(-1.0),
}
ARITHMETIC: Mapping[str, type[binary.Binary]] = {
    "add": binary.Add,
    "sub": binary.Sub,
    "mul": binary.Mul,
    "div": binary.Div,
    "pow": binary.Pow,
    "max": binary.Maximum,
    "min": binary.Minimum,
    "maximum": binary.Maximum,
    "minimum": binary.Minimum,
}


def function(name: str, x: Tensor) -> Step:
    need(name in FUNCTIONS, f"no operator computes {name}")
    return Step(FUNCTIONS[name], [x])


def arithmetic(name: str, a: Tensor | float, b: Tensor | float) -> Step:
    """A leading r, as in rsub, swaps the operands."""
    if name not in ARITHMETIC and name.removeprefix("r") in ARITHMETIC:
        return arithmetic(name[1:], b, a)
    need(name in ARITHMETIC, f"no operator computes {name}")
    scalars = [float(x) for x in (a, b) if not isinstance(x, Tensor)]
    op = ARITHMETIC[name](scalars[0] if scalars else None, not isinstance(a, Tensor))
    return Step(op, [x for x in (a, b) if isinstance(x, Tensor)])


def reshape(x: Tensor, extents: Sequence[int]) -> Step:
    """An extent of -1 takes up the elements that remain."""
    known = math.prod(n for n in extents if n != -1)
    need(known > 0 and list(extents).count(-1) <= 1, "its target shape is not determined")
    return Step(Reshape(tuple(x.size // known if n == -1 else n for n in extents)), [x])


def split_at(x: Tensor, axis: int, points: Sequence[int]) -> Step:
    extent = x.shape[axis]
    ends = [0, *(point + extent if point < 0 else point for point in points), extent]
    return Step(Split(axis, tuple(b - a for a, b in itertools.pairwise(ends))), [x])
