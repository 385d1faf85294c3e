"""The builder that prototxt lowerings write to: one net, and the blobs that its layers store."""

import collections
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from opparity.harness.dialects.dialect import Builder, Dialect
from opparity.harness.dialects.trial import Extents, Node, Program, Trial, Unsupported, only_if
from opparity.harness.formats.prototxt.layer import FUSED_BY_NAME
from opparity.harness.formats.prototxt.schema import BLOCKS, blocks_of
from opparity.harness.formats.prototxt.syntax import Quoted, dumps
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.tensor import Array, Shape

STATED = "defaults_stated"
IN_PLACE = "in_place"
OWN_TOP_NAMES = "own_top_names"
PER_AXIS = "per_axis"
H_AND_W = "h_and_w"

TRANSPOSED = ".T"
"""Ends the name of a weight that a layer stores transposed."""

ONLY_FLOAT32 = "Caffe's blobs hold float32 only"
EXACT_INTEGERS = 1 << 24
VIEWS = ("Reshape", "Flatten", "Split", "Concat", "Slice")
"""The layers whose tops may share their bottom's memory."""


@dataclass(frozen=True, eq=False)
class Blob:
    name: str
    shape: Shape
    value: Array | None = None
    """Set if no layer makes the blob: it is fed as a bottom, or stored in a layer."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def viewed(self, *shape: int) -> "Blob":
        """The same values in another shape. A Reshape is added if the net holds them otherwise."""
        if self.value is None:
            return Blob(self.name, np.broadcast_to(0, self.size).reshape(shape).shape)
        value = self.value.reshape(shape)
        return Blob(self.name, value.shape, value)

    def stored(self) -> Array:
        """The values, to be fed or kept among a layer's weights."""
        if self.value is None:
            raise Unsupported("Caffe's layers store their weights, so none can be computed")
        only_if(self.value.dtype == np.float32, ONLY_FLOAT32)
        return self.value


def any_computed(*weights: Blob) -> bool:
    """Then no layer can store them, and the operator must be composed."""
    return any(blob.value is None for blob in weights)


class NetBuilder(Builder):
    extended: ClassVar[bool] = False
    """Whether the runtime knows the SSD fork's Permute."""
    roundings: ClassVar[tuple[str, ...]] = ()
    """The fields that it takes for a Pooling layer's rounding. Caffe 1.0 has none."""
    repeats_for: ClassVar[float] = math.inf
    """The most axes for which it repeats a field of a window that is written once."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._inputs: list[str] = []
        self._layers: list[str] = []
        self._feeds: dict[str, Array] = {}
        self._constants: dict[str, Array] = {}
        self._stored: dict[str, list[str]] = {}
        self._holders: dict[str, list[tuple[str, bool]]] = {}
        self._unused: set[str] = set()
        self._shapes: dict[str, Shape] = {}
        self._readers = collections.Counter[str]()
        """How many steps so far have needed each blob's memory."""
        self._made = 0
        self._step_start = 0
        self._has_long_step = False
        self.own_layers = 1
        """A step of more layers than this is a composition."""

    def inputs(self) -> Sequence[Blob]:
        if any(step.case.has_empty for step in as_graph(self.case).steps):
            raise Unsupported("Caffe has no empty blobs")
        return [Blob(f"x{i}", value.shape, value) for i, value in enumerate(self.trial.values)]

    def turn_to(self, trial: Trial, handles: Sequence[Blob]) -> None:
        super().turn_to(trial, handles)
        self._has_long_step |= len(self._layers) - self._step_start > self.own_layers
        self._step_start, self.own_layers = len(self._layers), 1
        self._readers.update(blob.name for blob in handles)

    @property
    def top(self) -> Shape:
        """The shape of the step's first output. An invalid case has none."""
        return self.case.outputs[0].shape if self.case.outputs else ()

    def compose(self) -> Shape:
        """Begin a composition, and return the shape of its first output."""
        if self.case.invalid:
            raise Unsupported("Caffe has no layer of its own that could refuse this invalid case")
        self.composed = True
        return self.top

    def indices(self, blob: Blob) -> Blob:
        """Caffe takes labels and indices as floats."""
        if blob.value is None:
            raise Unsupported(ONLY_FLOAT32)
        if np.abs(blob.value).max() > EXACT_INTEGERS:
            raise Unsupported(f"{ONLY_FLOAT32}, which rounds indices past 2^24")
        return Blob(blob.name, blob.shape, blob.value.astype(np.float32))

    def constant(self, value: object, shape: Shape | None = None) -> Blob:
        """Values that follow from the attributes and shapes alone, never from the data."""
        array = np.asarray(value, np.float32) if shape is None else np.full(shape, value, "float32")
        self._made += 1
        return Blob(f"c{self._made}", array.shape, array)

    def layer(
        self,
        layer_type: str,
        *bottoms: Blob,
        top: Shape | None = None,
        blobs: Sequence[Blob] = (),
        in_place: bool = False,
        **fields: Any,
    ) -> Blob:
        """A layer with one top, by default shaped like the first bottom."""
        shape = bottoms[0].shape if top is None else top
        blocks = self.blocks(layer_type, **fields)
        return self.add(layer_type, bottoms, [shape], blocks, blobs, in_place)[0]

    def blocks(self, layer_type: str, **fields: Any) -> dict[str, Any]:
        """Each field in its block, without those at their defaults unless the spelling asks."""
        blocks: dict[str, Any] = {}
        for name, value in fields.items():
            block = next(block for block in blocks_of(layer_type) if name in BLOCKS[block])
            if value is not None and (self.spelling == STATED or value != BLOCKS[block][name][1]):
                blocks.setdefault(block, {})[name] = value
        return blocks

    def add(
        self,
        layer_type: str,
        bottoms: Sequence[Blob],
        tops: Sequence[Shape],
        fields: Mapping[str, Any],
        blobs: Sequence[Blob] = (),
        in_place: bool = False,
        own_top: bool = False,
    ) -> list[Blob]:
        """A layer works `in_place` only where nothing else needs its first bottom."""
        bottoms = [self._placed(bottom) for bottom in bottoms]
        name = f"{layer_type.lower()}{len(self._layers)}"
        is_shared = self._readers[bottoms[0].name] > (1 if self.may_overwrite else 0)
        own_top |= self.spelling == OWN_TOP_NAMES and layer_type in FUSED_BY_NAME
        if in_place and not is_shared:
            names = [bottoms[0].name]
        elif len(tops) == 1 and not own_top:
            names = [name]
        else:
            names = [f"{name}_{index}" for index in range(len(tops))]
        self._unused.difference_update(bottom.name for bottom in bottoms)
        for top, shape in zip(names, tops, strict=True):
            self._unused.add(top)
            self._shapes[top] = shape
            self._readers[top] = 2 if is_shared and layer_type in VIEWS else 0
        for blob in blobs:
            key = f"{name}_blob{len(self._stored.setdefault(name, []))}"
            self._stored[name].append(key)
            self._constants[key] = blob.stored()
            source = blob.name.removesuffix(TRANSPOSED)
            self._holders.setdefault(source, []).append((key, source != blob.name))
        self._layers.append(layer_text(name, layer_type, [b.name for b in bottoms], names, fields))
        stated = {
            k: v for block in fields.values() if isinstance(block, dict) for k, v in block.items()
        }
        naming = {"in_place": names[0] == bottoms[0].name, "own_top": own_top}
        self.nodes.append(Node(layer_type, {**stated, **naming}))
        return [Blob(top, shape) for top, shape in zip(names, tops, strict=True)]

    def _placed(self, blob: Blob) -> Blob:
        """The blob as a bottom. An input enters the net in the shape of its first use."""
        if blob.name not in self._shapes:
            self._feeds[blob.name], self._shapes[blob.name] = blob.stored(), blob.shape
            self._inputs.append(input_text(blob.name, blob.shape))
        held = Blob(blob.name, self._shapes[blob.name])
        return blob if held.shape == blob.shape else self.reshaped(held, blob.shape)

    def reshaped(self, blob: Blob, shape: Shape) -> Blob:
        """A Reshape that only joins other layers, and is not the one under test."""
        return self.layer("Reshape", blob, top=shape, shape={"dim": shape})

    def finish(self, outputs: Sequence[Any]) -> Program:
        steps = as_graph(self.case).steps
        if any(tensor.dtype != "float32" for step in steps for tensor in step.case.outputs):
            raise Unsupported(ONLY_FLOAT32)
        names: list[str] = []
        for blob in map(self._placed, outputs):
            # Only a top that nothing consumes is an output of the net.
            if blob.name not in self._unused or blob.name in names:
                self.composed |= len(steps) == 1
                blob = self.reshaped(blob, blob.shape)
            names.append(blob.name)
        source = "".join(self._inputs + self._layers)
        settings = {"outputs": names, "blobs": self._stored}
        composed = self.composed or self._has_long_step
        return Program(
            source, self._constants, self._feeds, settings, composed, holders=self._holders
        )


def layer_text(
    name: str, layer_type: str, bottoms: list[str], tops: list[str], fields: Mapping[str, Any]
) -> str:
    head = {"name": [name], "type": [layer_type], "bottom": bottoms, "top": tops}
    quoted = {key: list(map(Quoted, words)) for key, words in head.items()}
    return dumps({"layer": {**quoted, **fields}}) + "\n"


def input_text(name: str, shape: Shape) -> str:
    return layer_text(name, "Input", [], [name], {"input_param": {"shape": {"dim": shape}}})


class Prototxt(Dialect):
    def opened(self, program: Program, extents: Extents, first: Mapping[str, Shape]) -> Program:
        """A net is loaded at one shape, and reshaped for the next."""
        source = program.source
        for name in extents:
            own = input_text(name, program.feeds[name].shape)
            source = source.replace(own, input_text(name, first[name]))
        return super().opened(replace(program, source=source), extents, first)

    def built_by(self, builder: Callable[[Trial], Builder]) -> Self:
        """The same lowerings for another runtime."""
        twin = copy.copy(self)
        twin._builder = builder
        return twin


DIALECT = Prototxt("prototxt", NetBuilder, graph_spellings=[IN_PLACE, OWN_TOP_NAMES])
