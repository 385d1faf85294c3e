"""How far a step's outputs can move when its operands are off by their errors."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from opparity.ops.batch_norm import BatchNorm, batch_axes
from opparity.ops.binary import Add, Binary, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import Aligned
from opparity.ops.graphs.domains import MOVES, PRODUCTS
from opparity.ops.indexing.embed import Embed
from opparity.ops.inexact import sigmoid
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.pointwise import PointwiseLoss
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GROUP, Normalize, SampleNorm
from opparity.ops.operator import Arrays, Errors, Operator, as_list, filled
from opparity.ops.reductions.reduce import ReduceAsum, ReduceSumsq, Reduction
from opparity.ops.reductions.softmax import LogSoftmax, SoftmaxFamily, Softmin
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy, surprise
from opparity.ops.spatial.adaptive_pool import AdaptivePool
from opparity.ops.spatial.interpolate import Interpolate, resample
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.tensor import Array, Shape
from opparity.ops.unary import Unary, around
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.prelu import PReLU


def inherited(
    op: Operator, values: Sequence[Array], errors: Errors, outputs: list[Array]
) -> Arrays:
    """An operator of no family here gets an infinite bound: it is untested, and never blamed."""
    if (own := op.inherited(values, errors, outputs)) is not None:
        return own
    x, y = values[0], outputs[0]
    e = _filled(x, errors[0])
    match op:
        case Add() | Sub():
            return np.broadcast_to(sum(each for each in errors if each is not None), y.shape)
        case Unary():
            turns = [point for kink in op.kinks for point in around(kink)]
            return corners(op.reference, values, errors, y, (0, *turns, *op.turns))
        case Cast():
            return corners(lambda v: op.reference(v).astype(float), values, errors, y, (0,))
        case Eltwise() if op.operation == "sum":
            return np.asarray(sum(map(np.abs, op.terms(filled(values, errors)))))
        case Eltwise() if op.operation == "prod":
            return growth(op.reference, values, errors)
        case BatchNorm() if op.training:
            scale, off = op.per_channel(values)["scale"], op.per_channel(filled(values, errors))
            spread = [off["scale"] * op.scale, off["bias"]]
            return _standardised(x, e, batch_axes(x.ndim), op.epsilon, scale, *spread)
        case SampleNorm():
            grouped, scale, _ = op.operands(values)
            e, *spread = op.operands(filled(values, errors))
            spread[0] = spread[0] * op.scale
            return _standardised(grouped, e, GROUP, op.epsilon, scale, *spread).reshape(y.shape)
        case Binary() | PReLU() | Aligned() | BatchNorm():
            return corners(op.reference, values, errors, y, (0,))
        case GLU():
            halves = [np.split(each, 2, op.axis) for each in (x, e)]
            return corners(lambda a, b: a * sigmoid(b), halves[0], halves[1], y)
        case _ if isinstance(op, PRODUCTS):
            return _products(op, values, errors)
        case ReduceAsum() | ReduceSumsq() | LpPool():
            return corners(lambda v: op.reference(np.maximum(v, 0)), [np.abs(x)], errors, y)
        case Lrn():
            return _scaled(x, e, lambda v: op.base(v) ** -op.beta)
        case Normalize():
            return _scaled(x, e, lambda v: 1 / op.divisor(v))
        case SoftmaxFamily():
            logs = _logs(op.log_softmax, -x if isinstance(op, Softmin) else x, e)
            if isinstance(op, LogSoftmax):
                return logs[1]
            return np.asarray(np.minimum(np.exp(sum(logs)) - np.exp(logs[0]), 1))
        case SoftmaxCrossEntropy():
            log, moved = _logs(lambda v: -surprise(v), x, e)
            spread_of_labels = _filled(values[1], errors[1]) if op.labels == "dense" else 0
            terms = op.targets(x, values[1]) * moved + spread_of_labels * (moved - log)
            return op.reduce(terms.sum(1), values[1])
        case NllLoss() if not any(each is not None for each in errors[2:]):
            return np.asarray(np.abs(op.reference(e, *values[1:])))
        case PointwiseLoss():
            return op.reduce(corners(op.losses, values, errors, op.losses(*values)))
        case Interpolate() if op.mode == "cubic":
            axes = [op.taps(op.places(x.shape[2:], a)[0]) for a in range(x.ndim - 2)]
            return resample(e, [[(index, np.abs(w)) for index, w in taps] for taps in axes])
        case MaxPool() if op.indices:
            moved = monotone(op, values, errors, outputs)[0]
            taps = op.floor_window(x.shape[2:]).taps(x + e, -np.inf)
            # No specification says which of two equal maxima an index points to.
            rivals = sum(tap >= y - moved for tap in taps)
            return [moved, np.where(rivals > 1, np.inf, 0)]
        case Embed():
            return monotone(op, values, [None, *errors[1:]], outputs)
        case _ if isinstance(
            op, (*MOVES, MaxPool, AvgPool, AdaptivePool, Reduction, Interpolate, Eltwise)
        ):
            return monotone(op, values, errors, outputs)
    return [np.full(output.shape, np.inf) for output in outputs]


def corners(
    function: Callable[..., Arrays],
    values: Sequence[Array],
    errors: Errors,
    y: Array,
    turns: Sequence[float] = (),
) -> Array:
    """The largest change over each operand's two ends, and the `turns` that lie between them."""
    choices = []
    for value, error in zip(values, errors, strict=True):
        if error is None:
            choices.append([value])
            continue
        low, high = value - error, value + error
        inside = [turn for turn in turns if ((low < turn) & (turn < high)).any()]
        choices.append([low, high, *(np.clip(turn, low, high) for turn in inside)])
    changes = (np.abs(function(*corner) - y) for corner in itertools.product(*choices))
    return np.asarray(functools.reduce(np.maximum, changes))


def monotone(
    op: Operator, values: Sequence[Array], errors: Errors, outputs: list[Array]
) -> list[Array]:
    """For an operator whose outputs all move one way when all its operands rise."""
    low, high = (
        as_list(
            op.reference(
                *(v if e is None else v + sign * e for v, e in zip(values, errors, strict=True))
            )
        )
        for sign in (-1, 1)
    )
    ends = zip(low, high, outputs, strict=True)
    return [
        np.maximum(np.abs(below - 1.0 * y), np.abs(above - 1.0 * y)) for below, above, y in ends
    ]


def growth(function: Callable[..., Array], values: Sequence[Array], errors: Errors) -> Array:
    """For a product: the most that its magnitude can grow."""
    sizes = [np.abs(value) for value in values]
    grown = [size + _filled(size, error) for size, error in zip(sizes, errors, strict=True)]
    return np.asarray(function(*grown) - function(*sizes))


def _filled(value: Array, error: Array | None) -> Array:
    return np.zeros(value.shape) if error is None else error


def _products(op: Operator, values: Sequence[Array], errors: Errors) -> Array:
    """(|a| + ea) (|b| + eb) - |a| |b|, as ea (|b| + eb) + |a| eb, which float32 can hold."""

    def of(*operands: Array) -> Array:
        return np.asarray(op.reference(*(np.abs(x, dtype=np.float32) for x in operands)))

    (a, b, *_), (ea, eb, *of_bias) = values, errors
    of_a = of(
        _filled(a, ea), b if eb is None else np.abs(b) + eb, *(e for e in of_bias if e is not None)
    )
    return of_a if eb is None else of_a + of(a, eb)


def _scaled(x: Array, e: Array, gain: Callable[[Array], Array]) -> Array:
    """For x times a gain that moves one way as the magnitudes of x rise."""
    size = np.abs(x)
    own, ends = gain(size), (gain(np.maximum(size - e, 0)), gain(size + e))
    return np.asarray(size * np.maximum(*(np.abs(g - own) for g in ends)) + e * np.maximum(*ends))


def _logs(log_softmax: Callable[[Array], Array], x: Array, e: Array) -> tuple[Array, Array]:
    """The log of softmax, and its error: its own logit's, and that of the log of the sum."""
    log = log_softmax(x)
    return log, np.abs(e + (x + e - log_softmax(x + e)) - (x - log))


def _standardised(
    x: Array, e: Array, axes: Shape, epsilon: float, scale: Array, of_scale: Array, of_bias: Array
) -> Array:
    """The mean moves by at most the errors' mean, and the deviation by their root mean square."""
    centred = np.abs(x - x.mean(axes, keepdims=True))
    deviation, drift = x.std(axes, keepdims=True), np.sqrt(np.square(e).mean(axes, keepdims=True))
    own, highest, lowest = (
        1 / np.sqrt(np.maximum(deviation + change, 0) ** 2 + epsilon)
        for change in (0, -drift, drift)
    )
    moved = centred * np.maximum(highest - own, own - lowest)
    moved += (e + e.mean(axes, keepdims=True)) * highest
    return np.asarray(moved * np.abs(scale) + (centred * own + moved) * of_scale + of_bias)
