"""Where a model is cut into windows, and what the oracle expects of each."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.harness.readers.chains import LONGEST, has_weights
from opparity.harness.verifying.model import Model, Single, Unknown, Values
from opparity.ops.binary import Add, Mul, Sub
from opparity.ops.case import Case
from opparity.ops.cast import Cast
from opparity.ops.graphs.domains import indices_fit
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.walk import Carried, Widen, precise, walk
from opparity.ops.oracle import Expected
from opparity.ops.tensor import Array, Tensor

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
        for layer in model.layers:
            if not model.runs_apart:
                shown.update(layer.writes)
            elif has_weights(layer):
                shown.update(filter(None, layer.reads))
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
            operands = {
                v: _exact(seen[v]) if v in seen else carried.get(v) for v in layer.reads if v
            }
            for value in (value for value in operands if last_reader[value] == index):
                carried.pop(value, None)
            is_misshapen |= any(value in seen and not self._fits(seen, value) for value in operands)
            try:
                goes_on = any(value not in seen for value in layer.writes)
                results = step(layer.case, self._operands(index, operands), widen, goes_on)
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
        is_alike = array.size == tensor.size and not self.model.keeps_shapes
        return array.reshape(tensor.shape) if is_alike else array

    def _operands(self, index: int, given: Mapping[int, Carried | None]) -> list[Carried]:
        layer, operands = self.model.layers[index], []
        for value, tensor in zip(layer.reads, layer.case.inputs, strict=True):
            x = given[value] if value else None
            if value and (x is None or x.value.size != tensor.size):
                raise Unknown(f"its input {self.model.title(value)} is not known in that shape")
            operands.append(x and _shaped(x, tensor))
        stored = self.model.stored(index)
        return [x or Carried(precise(stored[at])) for at, x in enumerate(operands)]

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
            arrays = {value: ideal.get(value, seen.get(value)) for value in reads}
            for value in reads - kept:
                if last_reader[value] == index:
                    ideal.pop(value, None)
            try:
                given = {v: None if x is None else _exact(x) for v, x in arrays.items()}
                operands = self._operands(index, given)
            except Unknown as reason:
                self.unknown.setdefault(index, str(reason))
                continue
            exact, results = [x.value for x in operands], step(case, operands, bounds=bounds)
            outputs = [y.value for y in results]
            with np.errstate(all="ignore"):
                if not all(y.defined for y in results):
                    is_safe = indices_fit(case, exact, [None] * len(exact))
                    outputs = case.reference(exact) if is_safe else []
                made = zip(layer.writes, outputs, case.outputs, strict=False)
                ideal |= {value: np.asarray(y, tensor.dtype) for value, y, tensor in made}
                values = [np.asarray(x, t.dtype) for x, t in zip(exact, case.inputs, strict=True)]
            yield Single(index, values), [Expected(y.value, y.error) for y in results]


def step(
    case: Case,
    operands: Sequence[Carried],
    widen: Widen | None = None,
    goes_on: bool = False,
    bounds: bool = True,
) -> list[Carried]:
    graph = as_graph(case)
    inputs = dict(zip(graph.inputs, operands, strict=True))
    carried = walk(graph.leaves, inputs, graph.outputs, bounds, widen, masks=True, goes_on=goes_on)
    results = [carried[name] for name in graph.outputs]
    # Any error in 1 - mask, times the mask's -3e38, would swamp all that follows.
    if isinstance(case.op, Add | Sub | Mul | Cast) and all(x.error is None for x in operands):
        is_small = all(_is_small_integer(x.value) for x in (*operands, *results))
        return [Carried(y.value) for y in results] if is_small else results
    return results


def _is_small_integer(array: Array) -> bool:
    parts = (array.flat[:16], array)
    return all(np.all((np.abs(x * 1.0) <= SMALL_INTEGER) & (x % 1 == 0)) for x in parts)


def _exact(array: Array) -> Carried:
    """Runtimes differ in what they make of a NaN, so nothing is demanded where one goes."""
    value = precise(array)
    if value.dtype.kind == "f" and (strays := np.isnan(value)).any():
        return Carried(value, np.where(strays, np.inf, 0), None, False)
    return Carried(value)


def _shaped(x: Carried, tensor: Tensor) -> Carried:
    """As the case takes it. Caffe holds indices as floats."""
    value = x.value if tensor.is_float else x.value.astype(tensor.dtype, copy=False)
    error, size = (None if a is None else a.reshape(tensor.shape) for a in (x.error, x.size))
    return Carried(value.reshape(tensor.shape), error, size, x.defined)
