"""The builder that prototxt lowerings write to: one net, and the blobs that its layers store."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from opparity.harness.dialects.dialect import Builder, Dialect, Node, Program, Trial, Unsupported
from opparity.harness.formats.prototxt.schema import BLOCKS, blocks_of
from opparity.harness.formats.prototxt.syntax import Quoted, dumps
from opparity.ops.operator import Operator
from opparity.ops.tensor import Array, Shape

STATED = "defaults_stated"
IN_PLACE = "in_place"
OWN_TOP_NAMES = "own_top_names"
PER_AXIS = "per_axis"
H_AND_W = "h_and_w"

ONLY_FLOAT32 = "Caffe's blobs hold float32 only"
EXACT_INTEGERS = 1 << 24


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
        """The same stored values, in the shape that a layer wants of its weights."""
        assert self.value is not None
        value = self.value.reshape(shape)
        return Blob(self.name, value.shape, value)


class NetBuilder(Builder):
    extended: ClassVar[bool] = False
    """Whether the runtime knows the SSD fork's Permute and a later Caffe's `round_mode`."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._inputs: list[str] = []
        self._layers: list[str] = []
        self._feeds: dict[str, Array] = {}
        self._constants: dict[str, Array] = {}
        self._stored: dict[str, list[str]] = {}
        self._unused: set[str] = set()
        self._made = 0
        self.own_layers = 1
        """A net of more layers than this is a composition."""

    def inputs(self) -> Sequence[Blob]:
        return [Blob(f"x{i}", value.shape, value) for i, value in enumerate(self.trial.values)]

    def compose(self) -> Shape:
        """Begin a composition, and return the shape of its first output."""
        if self.case.invalid:
            raise Unsupported("Caffe has no layer of its own that could refuse this invalid case")
        self.composed = True
        return self.case.outputs[0].shape

    def indices(self, blob: Blob) -> Blob:
        """Caffe takes labels and indices as floats."""
        assert blob.value is not None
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
        **fields: Any,
    ) -> Blob:
        """A layer with one top, by default shaped like the first bottom."""
        shape = bottoms[0].shape if top is None else top
        return self.add(layer_type, bottoms, [shape], self.blocks(layer_type, **fields), blobs)[0]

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
    ) -> list[Blob]:
        name = f"{layer_type.lower()}{len(self._layers)}"
        if in_place or (self.spelling == IN_PLACE and not self.composed):
            names = [bottoms[0].name]
        elif len(tops) == 1 and self.spelling != OWN_TOP_NAMES:
            names = [name]
        else:
            names = [f"{name}_{index}" for index in range(len(tops))]
        for bottom in bottoms:
            self._feed(bottom)
            self._unused.discard(bottom.name)
        self._unused.update(names)
        for blob in blobs:
            key = f"{name}_blob{len(self._stored.setdefault(name, []))}"
            self._stored[name].append(key)
            self._constants[key] = float32_value(blob)
        self._layers.append(layer_text(name, layer_type, [b.name for b in bottoms], names, fields))
        stated = {
            k: v for block in fields.values() if isinstance(block, dict) for k, v in block.items()
        }
        self.nodes.append(Node(layer_type, {**stated, "in_place": names[0] == bottoms[0].name}))
        return [Blob(top, shape) for top, shape in zip(names, tops, strict=True)]

    def _feed(self, blob: Blob) -> None:
        if blob.value is not None and blob.name not in self._feeds:
            self._feeds[blob.name] = float32_value(blob)
            fields = {"input_param": {"shape": {"dim": blob.shape}}}
            self._inputs.append(layer_text(blob.name, "Input", [], [blob.name], fields))

    def finish(self, outputs: Sequence[Any]) -> Program:
        if any(tensor.dtype != "float32" for tensor in self.case.outputs):
            raise Unsupported(ONLY_FLOAT32)
        names: list[str] = []
        for blob in outputs:
            # Only a top that nothing consumes is an output of the net.
            if blob.name not in self._unused or blob.name in names:
                self.composed = True
                blob = self.layer("Reshape", blob, shape={"dim": blob.shape})
            names.append(blob.name)
        source = "".join(self._inputs + self._layers)
        settings = {"outputs": names, "blobs": self._stored}
        composed = self.composed or len(self._layers) > self.own_layers
        return Program(source, self._constants, self._feeds, settings, composed)


def float32_value(blob: Blob) -> Array:
    if blob.value is None or blob.value.dtype != np.float32:
        raise Unsupported(ONLY_FLOAT32)
    return blob.value


def layer_text(
    name: str, layer_type: str, bottoms: list[str], tops: list[str], fields: Mapping[str, Any]
) -> str:
    head = {"name": [name], "type": [layer_type], "bottom": bottoms, "top": tops}
    quoted = {key: list(map(Quoted, words)) for key, words in head.items()}
    return dumps({"layer": {**quoted, **fields}}) + "\n"


class Prototxt(Dialect):
    def built_by(self, builder: Callable[[Trial], Builder]) -> Self:
        """The same lowerings for another runtime."""
        twin = copy.copy(self)
        twin._builder = builder
        return twin

    def lowering(self, op: Operator) -> Callable[..., Any]:
        return self._lowerings[type(op)]


DIALECT = Prototxt("prototxt", NetBuilder)
