"""A model's chains: the runs of layers that an optimiser or an importer may rewrite together."""

import dataclasses
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from opparity.harness.readers.wiring import WiredLayer, Wiring
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary.scale import Aligned
from opparity.ops.case import Case, Origin, merge
from opparity.ops.graphs.graph import GraphInput
from opparity.ops.graphs.sketch import Sketch, Value, as_graph, constant, operands_of
from opparity.ops.graphs.walk import LARGEST
from opparity.ops.quantised.integer_products import IntegerProduct
from opparity.ops.quantised.packed import MatmulNBits
from opparity.ops.quantised.quantize import Dequantize, Quantize
from opparity.ops.tensor import Array, Tensor
from opparity.ops.traits import SumOfProducts
from opparity.ops.unary.piecewise import HardTanh, ReLU, ReLU6

CLAMPS = (ReLU, ReLU6, HardTanh)
"""The activations that an integer kernel takes in."""

WHOLE_MODEL = 16
"""A model of up to this many layers also runs whole."""

LONGEST = 32
"""Over many more layers than this, the bound outgrows the values."""

MOST_STORED = 1 << 25
"""The weights of a chain besides those of its two largest layers, between which a stretch may lie.
A decoder's residual stream would otherwise hold gigabytes."""

LARGEST_CHAIN = 1 << 25
"""A chain whose layers give more elements than this runs at the quick size."""


def chains(wiring: Wiring, longest: int = LONGEST, join: bool = True) -> list[Case]:
    """Chains that cover every edge, and each stretch between two layers with weights."""
    model = WiredModel(wiring)
    fused = map(model.with_conversions, model.groups(longest, join))
    groups = dict.fromkeys(frozenset(g) for g in fused if len(g) > 1)
    found = merge(model.chain(model.in_file_order(group)) for group in groups)
    return [case.shrunk() if _computed(case) > LARGEST_CHAIN else case for case in found]


def _computed(case: Case) -> int:
    return sum(tensor.size for step in as_graph(case).steps for tensor in step.case.outputs)


def _joined(pieces: Iterable[set[int]], fits: Callable[[set[int]], bool]) -> list[set[int]]:
    """Pieces that are mostly the same layers run as one, or their weights would run many times."""
    joined: list[set[int]] = []
    for piece in pieces:
        near = (g for g in joined if fits(g | piece) and 2 * len(g & piece) >= len(piece))
        if group := next(near, None):
            group |= piece
        else:
            joined.append(piece)
    return joined


def has_weights(layer: WiredLayer, stored: Collection[int | None] = (None,)) -> bool:
    """A weight matrix, at which most rewrites begin or end."""
    ops = (step.case.op for step in as_graph(layer.case).steps)
    is_product = any(isinstance(op, (SumOfProducts, IntegerProduct, MatmulNBits)) for op in ops)
    return is_product and any(value in stored for value in layer.reads)


def stored_values(layers: Iterable[WiredLayer]) -> set[int | None]:
    """None, and what layers compute from stored values alone, such as dequantised weights."""
    stored: set[int | None] = {None}
    for layer in layers:
        if stored.issuperset(layer.reads):
            stored.update(layer.writes)
    return stored


class WiredModel:
    """Layers are known by their index, which is their order in the file."""

    def __init__(self, wiring: Wiring) -> None:
        self._shown = set(wiring.read_elsewhere)
        self._layers: list[WiredLayer] = []
        for layer in wiring.layers:
            if layer.case.invalid or any(origin.unspecified for origin in layer.case.origins):
                self._shown.update(value for value in layer.reads if value)
            else:
                self._layers.append(layer)
        stored = stored_values(self._layers)
        self._weighted = [has_weights(layer, stored) for layer in self._layers]
        self._stored = [
            sum(t.size for t, value in zip(x.case.inputs, x.reads, strict=True) if value in stored)
            for x in self._layers
        ]
        self._writer: dict[int, int] = {}
        self._readers = defaultdict[int, list[int]](list)
        for index, layer in enumerate(self._layers):
            self._writer.update(dict.fromkeys(layer.writes, index))
            for value in filter(None, layer.reads):
                self._readers[value].append(index)

    def groups(self, longest: int, join: bool) -> Iterator[set[int]]:
        def fits(group: set[int]) -> bool:
            sizes = sorted(self._stored[at] for at in group)
            return len(group) <= longest and sum(sizes[:-2]) <= MOST_STORED

        if len(self._layers) <= WHOLE_MODEL:
            yield from (self._touching(values) for values in self._regions(through_weights=True))
        apart = {at for at in range(1, len(self._layers)) if self._may_merge(at - 1, at)}
        for values in self._regions(through_weights=False):
            whole = self._touching(values)
            pieces = [whole] if fits(whole) else self._pieces(values, fits)
            for group in _joined(pieces, fits) if join else pieces:
                apart -= {at for at in group if at - 1 in group}
                yield group
        yield from ({at - 1, at} for at in sorted(apart))

    def with_conversions(self, group: set[int]) -> set[int]:
        """The group and the layers that quantise around it, which an integer kernel needs."""

        def having(kinds: type | tuple[type, ...], indices: Iterable[int | None]) -> set[int]:
            known = (at for at in indices if at is not None)
            return {at for at in known if isinstance(self._layers[at].case.op, kinds)}

        def before(some: set[int]) -> Iterator[int | None]:
            return (self._writer.get(v or 0) for at in some for v in self._layers[at].reads)

        def after(some: set[int]) -> Iterator[int]:
            writes = (value for at in some for value in self._layers[at].writes)
            return (reader for value in writes for reader in self._readers.get(value, ()))

        sources = having(Dequantize, [*group, *before(group)])
        clamps = {at for at in having(CLAMPS, after(group)) if having(Quantize, after({at}))}
        ends = having(Quantize, [*before(sources), *after(group | clamps)])
        return group | sources | clamps | ends

    def _may_merge(self, *indices: int) -> bool:
        """An importer may merge a scaling layer into the one before it in the file, unasked."""
        layers = [self._layers[at] for at in indices]
        return all(isinstance(x.case.op, BatchNorm | Aligned) and any(x.reads) for x in layers)

    def in_file_order(self, group: Collection[int]) -> list[int]:
        """The group, with a layer between any two that could merge here but not in the file."""
        pairs = itertools.pairwise(sorted(group))
        return sorted({*group, *(one + 1 for one, other in pairs if self._may_merge(one, other))})

    def _regions(self, through_weights: bool) -> Iterator[set[int]]:
        """The sets of values that layers join to each other."""
        left = dict.fromkeys(self._readers)
        while left:
            region, waiting = set[int](), [next(iter(left))]
            while waiting:
                if (value := waiting.pop()) not in region:
                    region.add(value)
                    left.pop(value, None)
                    for index in self._touching([value]):
                        if through_weights or not self._weighted[index]:
                            layer = self._layers[index]
                            waiting += filter(None, (*layer.reads, *layer.writes))
            yield region

    def _touching(self, values: Iterable[int]) -> set[int]:
        touching: set[int] = set()
        for value in values:
            touching.update(self._readers.get(value, ()))
            if value in self._writer:
                touching.add(self._writer[value])
        return touching

    def _pieces(self, values: set[int], fits: Callable[[set[int]], bool]) -> Iterator[set[int]]:
        """A long region, such as a residual stream: a piece from each layer with weights on, and
        from each value that no piece holds with all its readers."""
        covered: set[int] = set()
        for value in sorted(values):
            writer = self._writer.get(value)
            if value in covered and not (writer is not None and self._weighted[writer]):
                continue
            piece, waiting = self._touching([value]), deque([value])
            reached = {value}
            while waiting:
                current = waiting.popleft()
                readers = self._readers.get(current, [])
                if not fits(piece.union(readers)) and current != value:
                    continue
                piece.update(readers)
                covered.add(current)
                onward = (self._layers[at].writes for at in readers if not self._weighted[at])
                waiting += (new := [v for some in onward for v in some if v not in reached])
                reached.update(new)
            yield piece

    def chain(self, indices: list[int]) -> Case:
        return self.chain_and_sources(indices)[0]

    def chain_and_sources(self, indices: list[int]) -> tuple[Case, list[tuple[int, int]]]:
        """A value that something outside the chain reads is one of its outputs.

        Each of its inputs has a source: the first layer that reads it, and its position there.
        """
        sources: list[tuple[int, int]] = []
        sketch, inside = Sketch(), set(indices)
        made: dict[int, Value] = {}
        fed: dict[tuple[int, Tensor], Value] = {}
        origins: list[Origin | None] = []

        def operand(index: int, position: int) -> Value:
            layer = self._layers[index]
            value, tensor = layer.reads[position], layer.case.inputs[position]
            if value is None:
                sources.append((index, position))
                return sketch.operand(_stored(layer, position))
            own = made.get(value)
            if own and (own.tensor.size, own.tensor.dtype) == (tensor.size, tensor.dtype):
                # A case may leave out a layer's axes of extent 1.
                origins.extend([None] * (own.shape != tensor.shape))
                return own.reshaped(*tensor.shape)
            if (value, tensor) not in fed:
                sources.append((index, position))
                fed[value, tensor] = sketch.operand(GraphInput(tensor))
            return fed[value, tensor]

        for index in indices:
            layer = self._layers[index]
            inputs = [operand(index, position) for position in range(len(layer.reads))]
            bare = Case(layer.case.op, layer.case.inputs, layer.case.outputs)
            made.update(zip(layer.writes, sketch.place(bare, inputs), strict=False))
            origins.append(layer.case.origins[0])
        outputs = [
            result
            for value, result in made.items()
            if value in self._shown or not inside.issuperset(self._readers.get(value, ()))
        ]
        return dataclasses.replace(sketch.case(*outputs), chains=(tuple(origins),)), sources


def _stored(layer: WiredLayer, position: int) -> GraphInput:
    own, values = operands_of(layer.case)[position], layer.constants.get(position)
    if values is None or values.size != own.tensor.size or not _largest(values) < LARGEST:
        return dataclasses.replace(own, stored=True)
    return constant(values.reshape(own.tensor.shape), own.tensor.dtype)


def _largest(values: Array) -> float:
    return float(np.abs(1.0 * values).max(initial=0))
