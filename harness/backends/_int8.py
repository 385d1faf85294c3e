"""How far the shortcuts of integer kernels can move each element."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opparity.harness.backend import Extra
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.walk import walk
from opparity.ops.integers import is_whole
from opparity.ops.operator import Operator
from opparity.ops.oracle.expected import Expected, expect_of_graph
from opparity.ops.quantised.grid import REDUCED
from opparity.ops.quantised.integer_products import IntegerProduct, Requantising
from opparity.ops.quantised.quantize import Dequantize, Quantize
from opparity.ops.tensor import Array
from opparity.ops.traits import SumOfProducts


@dataclass(frozen=True)
class Factor:
    """One side of a product. The scale and the zero point broadcast to the integers."""

    integers: Array
    scale: Array | float
    zero: Array

    def unsigned(self, values: Array) -> Array:
        return np.asarray(values + 128.0 * (self.integers.dtype == np.int8))


Loss = Callable[..., Array]
"""Takes the float product and its factors: x, w, and a bias that is quantised too."""


def summed(
    op: Operator, x: Factor, w: Factor, of_x: Callable[[Array], Array], of_w: Array
) -> Array:
    """The product of what is made of x's integers and of w's. Padding holds the zero point."""
    terms, padding = of_x(x.integers * 1.0) * x.scale, (of_x(x.zero) * x.scale).max()
    if isinstance(op, Conv):
        pairs = [(0, 0), (0, 0), *op.window(of_w.shape).pad_pairs]
        terms = np.pad(terms, pairs, constant_values=padding)
        op = replace(op, pads=(0,) * len(op.pads))
    return np.asarray(np.abs(op.reference(terms, of_w * w.scale)))


def saturation(op: Operator, x: Factor, w: Factor, *_: Factor) -> Array:
    """Two products pass 2^15 by no more than each passes 2^14, which is 2 (x - 128) (|w| - 64)."""
    large = np.maximum(np.abs(w.unsigned(w.integers) - 128) - REDUCED, 0)
    return 2 * summed(op, x, w, lambda q: np.maximum(x.unsigned(q) - 128, 0), large)


def wrapping(op: Operator, x: Factor, w: Factor, *_: Factor) -> Array:
    """Two products of -128 and -128 add up to 2^15, which wraps to -2^15."""
    lowest = lambda q: 1.0 * (x.unsigned(q) == 0), 1.0 * (w.integers == -128)
    count = summed(op, replace(x, scale=1.0), replace(w, scale=1.0), *lowest)
    return np.where(count > 1, 2**15 * summed(op, x, w, *lowest), 0)


def lowest_bit(op: Operator, x: Factor, w: Factor, *_: Factor) -> Array:
    """Each odd weight is off by one."""
    return summed(op, x, w, lambda q: np.abs(q) + np.abs(x.zero), w.integers % 2)


def rounding_and_saturation(op: Operator, x: Factor, w: Factor, *_: Factor) -> Array:
    """Each weight and the bias are off by half a step, besides."""
    halves = np.full(w.integers.shape, 0.5)
    rounding = summed(op, x, w, lambda q: np.abs(q - x.zero), halves)
    return np.asarray(saturation(op, x, w) + rounding + np.max(x.scale) * np.max(w.scale) / 2)


def scale_of_bias(op: Operator, x: Factor, w: Factor, bias: Factor | None = None) -> Array:
    """The bias is taken to have the product of the other two scales."""
    if bias is None or np.size(x.scale) > 1 or np.size(w.scale) not in (1, bias.integers.size):
        return np.zeros(())
    taken = bias.integers * np.ravel(x.scale) * np.ravel(w.scale)
    off = np.abs(taken - (bias.integers - bias.zero) * bias.scale)
    return np.asarray(off.reshape(-1, *[1] * (w.integers.ndim - 2)))


def of_layer(loss: Loss, op: IntegerProduct, values: Sequence[Array]) -> Array:
    given, v = op.named(values), op.laid_out(values)
    lost = loss(op.real, *(Factor(given[side], 1.0, v[f"{side}_zero"]) for side in "xw"))
    return np.asarray(np.ceil(lost * op.gain(v) if isinstance(op, Requantising) else lost))


def as_int8(weights: Array) -> Factor:
    """The values on one grid from their least to their largest, with 0 on it."""
    low, high = float(weights.min(initial=0)), float(weights.max(initial=0))
    scale = (high - low) / 255 or 1.0
    zero = np.rint(-128 - low / scale)
    return Factor(np.clip(np.rint(weights / scale) + zero, -128, 127).astype(np.int8), scale, zero)


def of_graph(loss: Loss, graph: Graph, values: Sequence[Array], floats: bool) -> list[Expected]:
    """A product of two dequantised tensors may be fused into an integer one.

    With `floats`, so may a product of one by float weights, which the runtime quantises.
    """
    inputs = dict(zip(graph.inputs, values, strict=True))
    carried = walk(graph.leaves, inputs, graph.tensors, bounds=False)
    factors, lost = {}, {}
    for step in graph.leaves:
        op = step.case.op
        given = [carried[n].value if n in carried else np.zeros(0) for n in step.inputs]
        if isinstance(op, Dequantize):
            factors[step.outputs[0]] = Factor(given[0], *op.spread(given[0].shape, given[1:]))
        elif isinstance(op, IntegerProduct):
            lost[id(step.case)] = of_layer(loss, op, given)
        elif isinstance(op, SumOfProducts) and factors.keys() >= set(step.inputs[:2]):
            lost[id(step.case)] = loss(
                op, *(factors[name] for name in step.inputs if name in factors)
            )
        elif isinstance(op, SumOfProducts) and floats and step.inputs[0] in factors:
            lost[id(step.case)] = loss(op, factors[step.inputs[0]], as_int8(given[1]))

    def widen(step: Case, _: Sequence[Array], y: Array, bound: Array | None) -> Array | None:
        return Expected(y, bound).widened(lost[id(step)]).bound if id(step) in lost else bound

    return expect_of_graph(graph, values, widen)


def in_products(loss: Loss, floats: bool = False) -> Extra:
    def extra(case: Case, values: Sequence[Array], y: Expected) -> Array | float:
        if isinstance(case.op, IntegerProduct):
            return of_layer(loss, case.op, values)
        if isinstance(case.op, Graph):
            return _of_output(y, of_graph(loss, case.op, values, floats))
        return 0

    return extra


def in_steps(*extras: tuple[type[Operator] | tuple[type[Operator], ...], Extra]) -> Extra:
    """A graph's ceiling, from how far each kind of step is off."""

    def widen(step: Case, values: Sequence[Array], y: Array, bound: Array | None) -> Array | None:
        own = (extra for kinds, extra in extras if isinstance(step.op, kinds))
        right, extra = Expected(y, bound), next(own, None)
        return right.widened(extra(step, values, right)).bound if extra else bound

    def of_whole(case: Case, values: Sequence[Array], y: Expected) -> Array | float:
        assert isinstance(case.op, Graph)
        return _of_output(y, expect_of_graph(case.op, values, widen))

    return of_whole


def rounded_to_int8(position: int) -> Extra:
    """One factor of a product is off by half a step, of 127 up to its largest value."""

    def extra(case: Case, values: Sequence[Array], y: Expected) -> Array:
        sizes = [np.abs(value) for value in values[:2]]
        sizes[position] = np.full_like(sizes[position], sizes[position].max() / 254)
        return np.asarray(case.op.reference(*sizes))

    return extra


def _of_output(y: Expected, widened: Sequence[Expected]) -> Array | float:
    alike = (e.bound for e in widened if np.array_equal(e.value, y.value, equal_nan=True))
    return next((bound for bound in alike if bound is not None), 0.0)


def rough_scale(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The reciprocal of SSE is off by up to 1.5 * 2^-12, and so are the sums that it scales."""
    share = 1.5 * 2.0**-12
    if not isinstance(case.op, IntegerProduct):
        return np.asarray(share * np.abs(case.op.reference(*values[:2])))
    sums = case.op.sums(case.op.laid_out(values))
    return of_layer(lambda *_: share * np.abs(sums), case.op, values)


def below_the_least_scale(case: Case, values: Sequence[Array], y: Expected) -> Array | float:
    """The scale rises to the least one, and the integers move towards the same zero point."""
    x, least = values[0].astype(float), 6.1e-5
    scale = (np.max(x, initial=0) - np.min(x, initial=0)) / 255
    if not 0 < scale < least:
        return 0.0
    if not is_whole(y.value):
        return least
    return np.asarray(np.abs(x / scale - x / least) + 1) if y.value.shape == x.shape else 0.0


def _steps(case: Case, values: Sequence[Array]) -> Array:
    assert isinstance(case.op, Quantize)
    return np.asarray(values[0] / case.op.spread(values[0].shape, values[1:])[0])


ONE_STEP: tuple[type[Operator], Extra] = (Quantize, lambda case, values, y: 1.0)

INT8: dict[str, Extra] = {
    "one-step": in_steps(ONE_STEP),
    "int8-inputs": in_steps((SumOfProducts, rounded_to_int8(0))),
    "int8-weights": in_steps((SumOfProducts, rounded_to_int8(1)), ONE_STEP),
    "int8-weights-in-16-bits": in_products(rounding_and_saturation, floats=True),
    "pairs-in-16-bits": in_products(saturation),
    "lowest-pairs-wrap": in_products(wrapping),
    "lowest-bit-of-weights": in_products(lowest_bit),
    "scale-of-bias": in_products(scale_of_bias),
    "below-the-least-scale": below_the_least_scale,
    "rough-scale": rough_scale,
    "ties": lambda case, values, y: 1.0 * (_steps(case, values) % 1 == 0.5),
    "past-int32": lambda case, values, y: 255.0 * (np.abs(_steps(case, values)) >= 2.0**31),
}
