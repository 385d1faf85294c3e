"""Near misses that some mutant needs, and that the automatic ones of the quick suite lack."""

from collections.abc import Callable

from opparity.ops.binary import Maximum, Pow
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Sketch, Value
from opparity.ops.linear.matmul import Matmul
from opparity.ops.reductions.reduce import ReduceMean, ReduceSum
from opparity.ops.reshaping import Permute
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.unary import Exp, Sqrt
from opparity.ops.unary.piecewise import ReLU


def layer_norm_upside_down(x: Value) -> Value:
    mean = ReduceMean((3,), keepdims=True)
    centred = x - x.then(mean)
    return (centred.then(Pow(2.0)).then(mean) + 1e-3).then(Sqrt()) / centred


def softmax_without_keepdims(x: Value) -> Value:
    powers = x.then(Exp())
    return powers / powers.then(ReduceSum((3,)))


def convolved(x: Value) -> Value:
    return x.then(Conv(), x.sketch.weight(4, 4, 3, 3))


TRAPS: tuple[Callable[[Value], Value], ...] = (
    layer_norm_upside_down,
    softmax_without_keepdims,
    lambda x: 2 / x.then(Matmul(), x.sketch.weight(4, 4)),
    lambda x: x.then(Maximum(), x * 2.5),
    lambda x: convolved(x.then(Pad((0, 0, 1, 1) * 2, value=1.0))),
    lambda x: convolved(x).then(MaxPool((2, 2))).then(ReLU(-0.5)),
    lambda x: x.then(Permute((0, 1, 3, 2))).then(Permute((0, 2, 1, 3))),
)


def traps() -> list[Case]:
    outputs = (trap(Sketch().input(1, 4, 4, 4)) for trap in TRAPS)
    return [y.sketch.case(y) for y in outputs]
