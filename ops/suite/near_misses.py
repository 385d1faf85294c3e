"""Changing one thing in a pattern, so that its rewrite must not fire, or must fire otherwise."""

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from opparity.ops.binary import Binary, Mul, Pow
from opparity.ops.graphs.sketch import Sketch, Value
from opparity.ops.operator import Operator
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.suite.blocks import ACTIVATIONS, ARITHMETIC, REDUCTIONS, orders
from opparity.ops.tensor import Shape, require_scope
from opparity.ops.unary import Neg, Unary

Call = tuple[Operator, Sequence[Value]]
Change = Callable[[], Call]
"""Lazy, since it may add an operand to the sketch."""


class VariedSketch(Sketch):
    """Makes its changes as the pattern is written, so that later steps fit the new shapes."""

    def __init__(self, changes: Mapping[int, tuple[str, Callable[[int], int]]]) -> None:
        """For a step's index: the kind of change, and how to pick one of so many."""
        super().__init__()
        self._changes = dict(changes)
        self.shown: list[Value] = []
        self.calls: list[Call] = []

    def step(self, op: Operator, *inputs: Value) -> list[Value]:
        kind, pick = self._changes.pop(len(self.calls), ("", int))
        self.calls.append((op, inputs))
        operands: Sequence[Value] = inputs
        if kind in CHANGES:
            options = list(CHANGES[kind](op, inputs))
            require_scope(options, "has nothing to change")
            op, operands = options[pick(len(options))]()
        outputs = super().step(op, *operands)
        if kind == "output":
            self.shown.append(outputs[0])
        elif kind == "consumer":
            self.shown += super().step((Neg(), Mul(3.0))[pick(2)], outputs[0])
        return outputs


def _just(op: Operator, inputs: Sequence[Value]) -> Change:
    return lambda: (op, inputs)


def _replaced(op: Operator, inputs: Sequence[Value], at: int, make: Callable[[], Value]) -> Change:
    return lambda: (op, [*inputs[:at], make(), *inputs[at + 1 :]])


def attribute(op: Operator, inputs: Sequence[Value]) -> Iterator[Change]:
    for name, value in op.attributes().items():
        if name not in ("scalar", "scalar_first", "coeff", "indices", "stored"):
            for new in _other_values(type(op), name, value, inputs[0].rank):
                if new != value:
                    yield _just(dataclasses.replace(op, **{name: new}), inputs)


def _other_values(kind: type[Operator], name: str, value: object, rank: int) -> Sequence[object]:
    match value:
        case bool():
            return [not value] * 3
        case int() if name == "axis":
            return range(rank)
        case int():
            return value + 1, value - 1
        case float() if name == "epsilon":
            return [0.5]
        case float():
            return value + 1, -value, 0.0
        case str():
            return _choices(kind, name)
        case tuple() if name == "order":
            return [*orders(rank)[:24], tuple(range(rank))]
        case tuple() if name == "axes" and issubclass(kind, Reduction):
            return [
                *((axis,) for axis in range(rank)),
                *(tuple(range(n, rank)) for n in range(rank)),
            ]
        case tuple() if name == "shape":
            return [tuple(value[axis] for axis in order) for order in orders(len(value))[:6]]
        case tuple():
            places = [(at, step) for step in (1, -1) for at in reversed(range(len(value)))]
            return [(*value[:at], value[at] + step, *value[at + 1 :]) for at, step in places]
    return ()


@functools.cache
def _choices(kind: type[Operator], name: str) -> Sequence[object]:
    return typing.get_args(typing.get_type_hints(kind)[name])


def operator(op: Operator, inputs: Sequence[Value]) -> Iterator[Change]:
    """Another of its family."""
    others: Sequence[Operator] = ()
    if isinstance(op, Binary):
        kinds: list[type[Binary]] = [*ARITHMETIC, Pow]
        others = [kind(op.scalar, op.scalar_first) for kind in kinds]
    elif isinstance(op, Reduction):
        others = [kind(op.axes, op.keepdims) for kind in REDUCTIONS]
    elif isinstance(op, Unary):
        others = ACTIVATIONS
    return (_just(other, inputs) for other in others if other != op)


def swap(op: Operator, inputs: Sequence[Value]) -> Iterator[Change]:
    if isinstance(op, Binary) and op.scalar is not None:
        yield _just(dataclasses.replace(op, scalar_first=not op.scalar_first), inputs)
    elif len(inputs) > 1 and inputs[0] is not inputs[1]:
        yield _just(op, [inputs[1], inputs[0], *inputs[2:]])


def constant(op: Operator, inputs: Sequence[Value]) -> Iterator[Change]:
    """Another value, such as those of a fresh model."""
    if isinstance(op, Binary) and op.scalar is not None:
        own = op.scalar
        for value in dict.fromkeys(
            (-own, own * 1.05, own * 1.0005, own + 1, 0.0, 1.0, -1.0, 2.0, 1e-6)
        ):
            if value != own:
                yield _just(dataclasses.replace(op, scalar=value), inputs)
    fresh = op.weights([x.tensor for x in inputs])
    if len(fresh) > 1 and all(inputs[at].tensor.size <= 64 for at in fresh):
        sketch = inputs[0].sketch
        yield lambda: (
            op,
            [
                sketch.constant(np.full(x.shape, fresh[at])) if at in fresh else x
                for at, x in enumerate(inputs)
            ],
        )
    for at, x in enumerate(inputs):
        if x.sketch.is_stored(x) and x.rank < 2 + 3 * isinstance(op, Binary):
            for value in (1.0, 0.0, -2.0):
                yield _replaced(
                    op, inputs, at, functools.partial(x.sketch.constant, np.full(x.shape, value))
                )


def rank(op: Operator, inputs: Sequence[Value]) -> Iterator[Change]:
    """The same constant or input in another shape, which broadcasts otherwise."""
    if not isinstance(op, Binary):
        return
    x, sketch = inputs[0], inputs[0].sketch
    if op.scalar is None:
        given = sketch.weight if sketch.is_stored(inputs[1]) else sketch.input
        for shape in _broadcasting(x.shape) if sketch.is_input(inputs[1]) else ():
            if shape != inputs[1].shape:
                yield _replaced(op, inputs, 1, functools.partial(given, *shape))
        return
    number, first, plain = op.scalar, op.scalar_first, type(op)()

    def spread(shape: Shape, slope: float) -> Call:
        """With a slope, only the first element is the number."""
        steps = np.arange(math.prod(shape)).reshape(shape)
        c = sketch.constant(number + slope * steps)
        return plain, (c, x) if first else (x, c)

    for shape in _broadcasting(x.shape)[:-1]:
        for slope in (0, 0.25) if max(shape) > 1 else (0,):
            yield functools.partial(spread, shape, slope)


def _broadcasting(shape: Shape) -> list[Shape]:
    along = [(n, *[1] * (len(shape) - 1 - axis)) for axis, n in enumerate(shape)][::-1]
    ones = [(1,) * (len(shape) + 1), (1,) * max(len(shape), 1), (1,)]
    whole = [shape] if shape and math.prod(shape) <= 64 else []
    return [
        *ones,
        *along,
        *((1,) * (len(shape) - len(s)) + s for s in along),
        (2, *[1] * len(shape)),
        *whole,
        (),
    ]


def operand(op: Operator, inputs: Sequence[Value]) -> Iterator[Change]:
    """Another input in place of a value that the pattern reads twice, computes or stores."""
    for at, x in reversed(list(enumerate(inputs))):
        if len(inputs) > 1 and x.tensor.is_float:
            yield _replaced(op, inputs, at, functools.partial(x.sketch.input, *x.shape))
            for earlier in x.sketch.computed(x.tensor):
                if earlier.name != x.name:
                    yield _replaced(op, inputs, at, functools.partial(_itself, earlier))


def _itself(value: Value) -> Value:
    return value


CHANGES = {f.__name__: f for f in (attribute, swap, constant, rank, operator, operand)}
KINDS = (*CHANGES, "consumer", "output")
