"""Where a model is cut into windows, and what the oracle expects of each."""

import copy
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from opparity.harness.readers.chains import LONGEST, has_weights, stored_values
from opparity.harness.verifying.large_weights import blocks, embeddings, joined, rows_that_are_read
from opparity.harness.verifying.model import ModelFile, Single, Unknown, Values
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.walk import (
    SMALL_INTEGER,
    Carried,
    Rerun,
    Widen,
    precise,
    undefined_where,
)
from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.typical import Batch, Typical
from opparity.ops.quantised.quantize import Dequantize, DynamicQuantize
from opparity.ops.rounding import PRECISIONS
from opparity.ops.sequence.recurrent import Recurrent
from opparity.ops.tensor import NARROW, Array, Tensor, held

T = TypeVar("T", bound=Array | Carried)

Given = Mapping[int, Array | Carried]
"""The values from which a walk begins, by their numbers."""


class Windows:
    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self.writer = {v: at for at, layer in enumerate(model.layers) for v in layer.writes}
        self.unknown: dict[int, str] = {}
        """Why the oracle could not compute a layer."""
        self.void: set[int] = set()
        """The layers that were read with other settings than the runtime has."""
        self.overflowed = False
        """Whether `singles` has met a result that is too large for its type."""

    def boundaries(self) -> list[int]:
        """The values to expose: inputs of weight matrices, and what unknown layers read or give.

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
            elif has_weights(layer, stored) or isinstance(layer.case.op, Recurrent):
                shown.update(self._unconverted(v) for v in layer.reads if v and v not in stored)
        for layer in (layer for layer in model.layers if not shown.isdisjoint(layer.writes)):
            # A node with one exposed value stays as it is anyway, as does a skip layer norm's sum.
            shown.update(value for value in layer.writes if value in readers)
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
        """The value before its dequantising layer, which an integer kernel takes in."""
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

    def cone_of(self, value: int, shown: Container[int] = ()) -> list[int]:
        return self.cone([self.writer[value]] if value in self.writer else [], shown)

    def stretches_over(self, hidden: Iterable[int], seen: Values) -> Iterator[list[int]]:
        """The windows that give the values, and those that read one, joined with its window."""
        still_seen = seen.keys() - {*hidden}
        for value in filter(seen.__contains__, self.writer):
            cone = self.cone_of(value, seen)
            reads = {v for index in cone for v in self.model.layers[index].reads if v}
            joints = (reads & seen.keys() & self.writer.keys()) - still_seen
            if value not in still_seen and len(cone) > 1:
                yield cone
            if joints:
                yield self.cone([*cone, *(self.writer[joint] for joint in joints)], seen)

    def beside_unknown(self, shown: Iterable[int]) -> list[int]:
        """The values that unknown nodes read or give, which their neighbours need to be judged."""
        read = self.model.document.wiring.read_elsewhere
        return [value for value in shown if value in read or value not in self.writer]

    def tensor(self, value: int) -> Tensor:
        layer = self.model.layers[self.writer[value]]
        return layer.case.outputs[layer.writes.index(value)]

    def in_place(self, indices: Sequence[int], seen: Values) -> Iterator[tuple[int, Carried]]:
        """The right value of all that was `seen`, each from the runtime's own values before it."""
        is_misshapen = False
        for value, right in self._walk(indices, seen, seen, step, self.unknown):
            # One wrong shape spoils later ones, also by way of the arithmetic on shapes.
            fits = self.as_output(seen[value], self.tensor(value)).shape == right.value.shape
            if fits or not is_misshapen:
                yield value, right
            is_misshapen |= not fits

    def computed(
        self,
        values: Sequence[int],
        given: Given,
        widen: Widen | None = None,
        rerun: Rerun | None = None,
    ) -> dict[int, Carried]:
        """The oracle's values, as far as they follow from the nearest that are given."""
        cone = self.cone([self.writer[value] for value in values], given)
        take = partial(step, widen=widen, bounds=rerun is None, rerun=rerun)
        return dict(self._walk(cone, given, values, take, {}))

    def typical(self, values: Sequence[int], given: Given, widen: Widen | None) -> Typical:
        def walked(rerun: Rerun) -> list[Carried]:
            found = self.computed(values, given, widen, rerun)
            return [found[value] for value in values]

        return Typical(walked)

    def end_to_end(self) -> dict[int, Expected]:
        """The outputs that follow from the inputs alone. A bound marks only what is left open."""

        def take(case: Case, given: Sequence[Array | Carried], goes_on: bool) -> list[Carried]:
            # An integer's own bound tells where it overflows.
            results = step(case, given, bounds=not case.outputs[0].is_float)
            return [undefined_where(Carried(y.value), np.isinf(y.tolerance)) for y in results]

        outputs = {value for _, value in self.model.outputs}
        found = self._walk(range(len(self.model.layers)), self.model.fed, outputs, take, {})
        return {value: expected_of(y) for value, y in found}

    def with_copies(
        self, cone: Sequence[int], seen: Values, blamed: Container[int], widen: Widen
    ) -> Given:
        """A window's inputs, for a runtime that keeps a rewrite and exposes a value beside it.

        The window then reads a copy, which may lack the exposed value's own error, or its last
        rounding. It has the same loss by design, and the same fault.
        """
        reads = {value for index in cone for value in self.model.layers[index].reads if value}
        given: dict[int, Array | Carried] = dict(seen)
        for value in filter(seen.__contains__, reads & self.writer.keys()):
            own = _carried(seen[value], tensor := self.tensor(value))
            is_wrong = any(index in blamed for index in self.cone_of(value, seen))
            right = own if is_wrong else self.computed([value], seen, widen, Batch(0)).get(value)
            if right and (tensor.dtype in NARROW or not is_wrong):
                stored = PRECISIONS[tensor.dtype].roundoff if tensor.dtype in NARROW else 0.0
                with np.errstate(all="ignore"):
                    gap = np.fmax(np.abs(own.value - 1.0 * right.value), stored * np.abs(own.value))
                gap = np.nan_to_num(gap, posinf=0)
                given[value] = Carried(own.value, gap, right.size if right.defined else None)
        return given

    def _walk(
        self,
        indices: Sequence[int],
        given: Given,
        wanted: Container[int],
        take: Callable[..., list[Carried]],
        unknown: dict[int, str],
    ) -> Iterator[tuple[int, Carried]]:
        """One pass, which begins anew from each value that is given."""
        layers, carried = self.model.layers, dict[int, Carried]()
        last_reader = {value: index for index in indices for value in layers[index].reads}
        for index in indices:
            layer, results = layers[index], []
            reads = {value: given.get(value, carried.get(value)) for value in layer.reads if value}
            for value in (value for value in reads if last_reader[value] == index):
                carried.pop(value, None)
            try:
                goes_on = any(value not in given for value in layer.writes)
                results = take(layer.case, self.operands(index, reads), goes_on=goes_on)
            except Unknown as reason:
                unknown.setdefault(index, str(reason))
            for value, y in zip(layer.writes, results, strict=False):
                if value in last_reader and value not in given:
                    carried[value] = y
                if value in wanted:
                    yield value, y

    def as_output(self, array: Array, tensor: Tensor) -> Array:
        """A runtime's array as the case has it. Narrowing by an option hands back float32."""
        if array.dtype == "float32" and (self.model.narrowed or not self.model.keeps_shapes):
            array = held(array, tensor.dtype)
        is_alike = array.size == tensor.size and not self.model.keeps_shapes
        return array.reshape(tensor.shape) if is_alike else array

    def operands(self, index: int, given: Mapping[int, T | None]) -> list[T | Array]:
        layer = self.model.layers[index]
        if index in self.void:
            raise Unknown("the runtime has other settings for it")
        for value, tensor in zip(layer.reads, layer.case.inputs, strict=True):
            x = given[value] if value else None
            if value and (x is None or _array(x).size != tensor.size):
                how = "" if x is None else " in that shape"
                raise Unknown(f"its input {self.model.title(value)} is not known{how}")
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

    def singles(self, seen: Values, bounds: bool = True) -> Iterator[tuple[Single, list[Expected]]]:
        """The whole model as a perfect runtime would run it, rounding each layer's result once.

        What unknown layers give is taken from `seen`.
        """
        ideal = dict[int, Array]()
        for index, layer, given in self.model.in_turn(ideal, seen):
            case = layer.case
            try:
                operands = self.operands(index, given)
            except Unknown as reason:
                self.unknown.setdefault(index, str(reason))
                continue
            values = list(map(as_input, operands, case.inputs))
            self.overflowed |= bool(self.model.narrowed and sum(map(too_large, operands, values)))
            results = step(case, values, bounds=bounds)
            outputs = [y.value for y in results]
            if not all(y.defined for y in results):
                is_safe = case.is_safe_on(values, [None] * len(values))
                with np.errstate(all="ignore"):
                    outputs = case.reference(list(map(precise, values))) if is_safe else []
            made = zip(layer.writes, outputs, case.outputs, strict=False)
            stored = {value: as_input(y, tensor) for value, y, tensor in made}
            self.overflowed |= any(map(too_large, outputs, stored.values()))
            ideal |= stored
            yield Single(index, values), list(map(expected_of, results))


def expected_of(y: Carried) -> Expected:
    return Expected(y.value, y.error)


def as_input(array: Array, tensor: Tensor) -> Array:
    with np.errstate(all="ignore"):
        return held(array, tensor.dtype).reshape(tensor.shape)


def too_large(exact: Array, stored: Array) -> int:
    """How many finite values became infinite when they were stored."""
    return int(np.count_nonzero(np.isfinite(np.reshape(exact, stored.shape)[np.isinf(stored)])))


def step(
    case: Case,
    given: Sequence[Array | Carried],
    widen: Widen | None = None,
    goes_on: bool = False,
    bounds: bool = True,
    rerun: Rerun | None = None,
) -> list[Carried]:
    """Computes one layer, on a runtime's values or on those that the walk carries."""
    if all(isinstance(w, np.ndarray) for w in given[1:]) and (parts := list(blocks(case))):
        x = _carried(given[0], case.inputs[0])
        weights = [_array(w).reshape(t.shape) for w, t in zip(given, case.inputs, strict=True)][1:]
        results = []
        for part, (_, *places) in parts:
            # With the same random state, all blocks share the sign of a rerun's offset and gain.
            own = rerun if part is parts[-1][0] else copy.deepcopy(rerun)
            taken = (w[place] for w, place in zip(weights, places, strict=True))
            results += step(part, [x, *taken], widen, goes_on, bounds, own)
        return [joined(results)]
    graph, tensors = as_graph(case), list(case.inputs)
    is_exact = not any(isinstance(x, Carried) and (x.error is not None or x.runs) for x in given)
    given = list(given)
    for ids, table in embeddings(case) if is_exact else ():
        if few := rows_that_are_read(_array(given[ids]), _array(given[table])):
            given[ids], given[table] = few
            tensors[table] = Tensor(few[1].shape, tensors[table].dtype)
    operands = list(map(_carried, given, tensors))
    options = {"bounds": bounds, "widen": widen, "goes_on": goes_on, "rerun": rerun}
    return graph.walked(operands, exact_up_to=SMALL_INTEGER, **options)


def _array(x: Array | Carried) -> Array:
    return x.value if isinstance(x, Carried) else x


def _carried(x: Array | Carried, tensor: Tensor) -> Carried:
    """A value in the shape and type that the case takes. Caffe holds indices as floats."""
    if isinstance(x, Carried):
        value, *runs = (
            (a if tensor.is_float else a.astype(tensor.storage, copy=False)).reshape(tensor.shape)
            for a in (x.value, *x.runs)
        )
        error, size = (None if a is None else a.reshape(tensor.shape) for a in (x.error, x.size))
        return replace(x, value=value, error=error, size=size, runs=tuple(runs))
    if not tensor.is_float:
        return Carried(as_input(x, tensor))
    x = x.reshape(tensor.shape)
    value, error = precise(x), None
    if tensor.dtype in NARROW and x.dtype == "float32":
        # A runtime that narrows a model may round this value, either way, or not at all.
        is_held = (held(x, tensor.dtype) == x) | np.isnan(x)
        model = PRECISIONS[tensor.dtype]
        error = (
            None
            if is_held.all()
            else np.where(is_held, 0, 2 * model.roundoff * np.abs(value) + model.tiny)
        )
    return Carried(value, error)
