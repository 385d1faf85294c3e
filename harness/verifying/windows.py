"""Where a model is cut into windows, and what the oracle expects of each."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from opparity.harness.readers.chains import LONGEST, has_weights, stored_values
from opparity.harness.verifying.model import Model, Single, Unknown, Values
from opparity.ops.binary import Add, Mul, Sub
from opparity.ops.case import Case
from opparity.ops.cast import Cast
from opparity.ops.embed import Embed
from opparity.ops.graphs.domains import indices_fit
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.walk import Carried, Widen, precise, walk
from opparity.ops.oracle import Expected
from opparity.ops.quantize import Dequantize, DynamicQuantize
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import NARROW, Array, Tensor, held

T = TypeVar("T", bound=Array | Carried)

SMALL_INTEGER = 128
"""Up to here, a sum or product of integers is exact in every dtype."""


@dataclass(frozen=True)
class Window:
    """The right value of one output of a layer, given what the runtime fed the window."""

    index: int
    position: int
    expected: Expected


class Windows:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.writer = {v: at for at, layer in enumerate(model.layers) for v in layer.writes}
        self.unknown: dict[int, str] = {}
        """Why the oracle could not compute a layer."""

    def boundaries(self) -> list[int]:
        """What enters a layer with a weight matrix, and what unknown layers read or give.

        Rewrites seldom reach across these. A long stretch without weights is cut too.
        """
        model, given = self.model, {*self.model.fed, *(value for _, value in self.model.outputs)}
        readers = Counter(value for layer in model.layers for value in layer.reads if value)
        shown = {value for value in readers if value not in self.writer}
        shown |= model.document.wiring.read_elsewhere & self.writer.keys()
        stored = stored_values(model.layers)
        for layer in model.layers:
            if not model.runs_apart:
                shown.update(layer.writes)
            elif has_weights(layer, stored):
                shown.update(self._unconverted(v) for v in layer.reads if v and v not in stored)
        shown = {value for value in shown if model.can_expose(value)} | given
        cones: dict[int | None, frozenset[int]] = {}
        for index, layer in enumerate(model.layers):
            cone = frozenset([index]).union(*(cones.get(value, ()) for value in layer.reads))
            for value in (value for value in layer.writes if value not in shown):
                if len(cone) > LONGEST * (1 if readers[value] > 1 else 2) and model.can_expose(
                    value
                ):
                    shown.add(value)
                elif len(cone) <= 4 * LONGEST:
                    cones[value] = cone
        return sorted(shown - given)

    def _unconverted(self, value: int) -> int:
        """An integer kernel takes in the layer that converts its input."""
        layer = self.model.layers[self.writer[value]] if value in self.writer else None
        is_conversion = layer and isinstance(layer.case.op, Dequantize | DynamicQuantize)
        return (layer and is_conversion and layer.reads[0]) or value

    def cone(self, indices: Iterable[int], shown: Container[int]) -> list[int]:
        """The layers, and all from which they are computed since the values that are shown."""
        found, waiting = set[int](), list(indices)
        while waiting:
            if (index := waiting.pop()) not in found:
                found.add(index)
                reads = (v for v in self.model.layers[index].reads if v and v not in shown)
                waiting += (self.writer[value] for value in reads if value in self.writer)
        return sorted(found)

    def writers(self, indices: Iterable[int]) -> set[int]:
        reads = (value for index in indices for value in self.model.layers[index].reads)
        return {self.writer[value] for value in reads if value in self.writer}

    def in_place(
        self, indices: Sequence[int], seen: Values, widen: Widen | None = None
    ) -> Iterator[Window]:
        """One walk, which begins anew from the runtime's own value wherever that was `seen`."""
        layers, carried = self.model.layers, dict[int, Carried]()
        last_reader = {value: index for index in indices for value in layers[index].reads}
        is_misshapen = False
        for index in indices:
            layer, results = layers[index], []
            given = {value: seen.get(value, carried.get(value)) for value in layer.reads if value}
            for value in (value for value in given if last_reader[value] == index):
                carried.pop(value, None)
            is_misshapen |= any(value in seen and not self._fits(seen, value) for value in given)
            try:
                goes_on = any(value not in seen for value in layer.writes)
                results = step(layer.case, self._operands(index, given), widen, goes_on)
            except Unknown as reason:
                self.unknown.setdefault(index, str(reason))
            for position, (value, y) in enumerate(zip(layer.writes, results, strict=False)):
                if value not in seen:
                    carried |= {value: y} if value in last_reader else {}
                # One wrong shape spoils later ones, also by way of the arithmetic on shapes.
                elif not is_misshapen or self._fits(seen, value):
                    yield Window(index, position, Expected(y.value, y.error))

    def _fits(self, seen: Values, value: int) -> bool:
        if value not in self.writer:
            return True
        layer = self.model.layers[self.writer[value]]
        tensor = layer.case.outputs[layer.writes.index(value)]
        return self.as_output(seen[value], tensor).shape == tensor.shape

    def as_output(self, array: Array, tensor: Tensor) -> Array:
        """A runtime that narrows by an option hands back float32, as ncnn does for int8."""
        if array.dtype == "float32" and (self.model.narrowed or not self.model.keeps_shapes):
            array = held(array, tensor.dtype)
        is_alike = array.size == tensor.size and not self.model.keeps_shapes
        return array.reshape(tensor.shape) if is_alike else array

    def _operands(self, index: int, given: Mapping[int, T | None]) -> list[T | Array]:
        layer = self.model.layers[index]
        for value, tensor in zip(layer.reads, layer.case.inputs, strict=True):
            x = given[value] if value else None
            if value and (x is None or _array(x).size != tensor.size):
                raise Unknown(f"its input {self.model.title(value)} is not known in that shape")
            is_guessed = isinstance(x, np.ndarray) and x.dtype != tensor.storage
            if is_guessed and self.model.keeps_shapes and not self.model.narrowed:
                raise Unknown(f"its input {self.model.title(value or 0)} is no {tensor.dtype}")
            is_counted = layer.case.origins[0].type == "NonZero"
            count = layer.case.outputs[0].shape[-1:]
            if is_counted and x is not None and (int(np.count_nonzero(_array(x))),) != count:
                raise Unknown("it finds another count of elements than in the first run")
        stored = self.model.stored(index)
        found = (given[value] if value else stored[at] for at, value in enumerate(layer.reads))
        return [x for x in found if x is not None]

    def singles(
        self, seen: Values, ideal: dict[int, Array], bounds: bool = True
    ) -> Iterator[tuple[Single, list[Expected]]]:
        """The whole model as a perfect runtime would run it, rounding each layer's result once.

        What unknown layers give is taken from `seen`. The outputs are left in `ideal`.
        """
        model = self.model
        last_reader = {value: at for at, layer in enumerate(model.layers) for value in layer.reads}
        kept = {value for _, value in model.outputs}
        for index, layer in enumerate(model.layers):
            case, reads = layer.case, set(filter(None, layer.reads))
            given = {value: ideal.get(value, seen.get(value)) for value in reads}
            for value in reads - kept:
                if last_reader[value] == index:
                    ideal.pop(value, None)
            try:
                values = list(map(as_input, self._operands(index, given), case.inputs))
            except Unknown as reason:
                self.unknown.setdefault(index, str(reason))
                continue
            results = step(case, values, bounds=bounds)
            outputs = [y.value for y in results]
            if not all(y.defined for y in results):
                is_safe = indices_fit(case, values, [None] * len(values))
                with np.errstate(all="ignore"):
                    outputs = case.reference(list(map(precise, values))) if is_safe else []
            made = zip(layer.writes, outputs, case.outputs, strict=False)
            ideal |= {value: as_input(y, tensor) for value, y, tensor in made}
            yield Single(index, values), [Expected(y.value, y.error) for y in results]


def as_input(array: Array, tensor: Tensor) -> Array:
    with np.errstate(all="ignore"):
        return held(array, tensor.dtype).reshape(tensor.shape)


def step(
    case: Case,
    given: Sequence[Array | Carried],
    widen: Widen | None = None,
    goes_on: bool = False,
    bounds: bool = True,
) -> list[Carried]:
    """One layer, on a runtime's values or on those that the walk carries."""
    graph, tensors = as_graph(case), list(case.inputs)
    if isinstance(case.op, Embed) and (few := _rows_that_are_read(*given)):
        given, tensors[1] = few, Tensor(few[1].shape, tensors[1].dtype)
    operands = list(map(_carried, given, tensors))
    inputs = dict(zip(graph.inputs, operands, strict=True))
    carried = walk(graph.leaves, inputs, graph.outputs, bounds, widen, masks=True, goes_on=goes_on)
    results = [carried[name] for name in graph.outputs]
    # Any error in 1 - mask, times the mask's -3e38, would swamp all that follows.
    if isinstance(case.op, Add | Sub | Mul | Cast) and all(x.error is None for x in operands):
        is_small = all(_is_small_integer(x.value) for x in (*operands, *results))
        return [Carried(y.value) for y in results] if is_small else results
    return results


def _rows_that_are_read(*given: Array | Carried) -> list[Array] | None:
    """A table of embeddings is often half of a model, and too large to copy in float64."""
    if any(isinstance(x, Carried) and x.error is not None for x in given):
        return None
    indices, table, *bias = map(_array, given)
    rows, places = np.unique(indices.astype(np.int64), return_inverse=True)
    return [places, table[rows], *bias] if 0 <= rows[0] <= rows[-1] < len(table) else None


def _array(x: Array | Carried) -> Array:
    return x.value if isinstance(x, Carried) else x


def _is_small_integer(array: Array) -> bool:
    parts = (array.flat[:16], array)
    with np.errstate(all="ignore"):
        return all(np.all((np.abs(x * 1.0) <= SMALL_INTEGER) & (x % 1 == 0)) for x in parts)


def _carried(x: Array | Carried, tensor: Tensor) -> Carried:
    """As the case takes it. Caffe holds indices as floats."""
    if isinstance(x, Carried):
        value, error, size = x.value, x.error, x.size
        if not tensor.is_float:
            value = value.astype(tensor.dtype, copy=False)
        error, size = (None if a is None else a.reshape(tensor.shape) for a in (error, size))
        return Carried(value.reshape(tensor.shape), error, size, x.defined)
    if not tensor.is_float:
        return Carried(as_input(x, tensor))
    x = x.reshape(tensor.shape)
    value, error = precise(x), None
    if tensor.dtype in NARROW and x.dtype == "float32":
        # A runtime that narrows a model may round this value, either way, or not at all.
        is_held = held(x, tensor.dtype) == x
        model = PRECISIONS[tensor.dtype]
        error = (
            None if is_held.all() else (2 * model.roundoff * np.abs(value) + model.tiny) * ~is_held
        )
    if np.isnan(x.min(initial=0)):
        # Runtimes differ in what they make of a NaN, so nothing is demanded where one goes.
        error = np.where(np.isnan(x), np.inf, 0 if error is None else error)
        return Carried(value, error, None, False)
    return Carried(value, error)
