"""A layer apart from its net, and the case that it means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opparity.harness.formats.prototxt.schema import PHASE, Fields, dims, require_valid
from opparity.harness.formats.prototxt.syntax import Message, Parser, Quoted, dumps
from opparity.ops.case import Case
from opparity.ops.operator import Operator
from opparity.ops.tensor import Shape, Tensor

FUSED_BY_NAME = ("BatchNorm", "Scale")
"""Relay's importer fuses these, and then looks for their tops under the layers' names."""


@dataclass(frozen=True)
class Layer:
    type: str
    fields: Fields
    bottoms: tuple[Shape, ...]
    tops: int
    in_place: bool
    training: bool
    own_top: bool = False
    """Whether its top is named neither like its bottom nor like itself, where that matters."""

    @classmethod
    def of(
        cls, layer_type: str, message: Message, bottoms: Sequence[Shape], phase: str = "TEST"
    ) -> "Layer":
        """`phase` is the net's, which a layer's own overrides."""
        tops = message.texts("top")
        in_place = len(tops) == 1 and tops == message.texts("bottom")[:1]
        training = [phase, *map(PHASE, message.all("phase"))][-1] == "TRAIN"
        fields = Fields.of(layer_type, message)
        count = len(tops) or int(layer_type.endswith("Loss"))  # Caffe gives a loss its top
        is_apart = not in_place and message.texts("name") not in ([], tops)
        own_top = is_apart and layer_type in FUSED_BY_NAME
        return cls(layer_type, fields, tuple(bottoms), count, in_place, training, own_top)

    @classmethod
    def from_written(cls, text: str, inputs: Sequence[Shape]) -> "Layer":
        """The inverse of `written`, on a case's input shapes."""
        message = Parser(text).message()
        shapes = [dims(field)["dim"] for field in message.all("bottom_shape")]
        bottoms = shapes or inputs[: len(message.all("bottom"))]
        return cls.of(message.text("type"), message, bottoms)

    def written(self, inputs: Sequence[Shape]) -> str:
        """The layer without its names. Bottoms that are not shaped as `inputs` say how they are."""
        reshaped = list(self.bottoms) != list(inputs[: len(self.bottoms)])
        tops = ["x0"] if self.in_place else [f"y{index}" for index in range(self.tops)]
        return dumps(
            {
                "name": [Quoted("layer")] * self.own_top,
                "type": Quoted(self.type),
                "bottom": [Quoted(f"x{index}") for index in range(len(self.bottoms))],
                "top": list(map(Quoted, tops)),
                "bottom_shape": [{"dim": shape} for shape in self.bottoms if reshaped],
                **self.blocks,
            }
        )

    @property
    def blocks(self) -> dict[str, Any]:
        """All that bears on the result: the stated fields, and the phase where that matters."""
        phase = {"phase": "TRAIN"} if self.training and self.type == "BatchNorm" else {}
        return phase | {block: values for block, values in self.fields.stated.items() if values}

    @property
    def x(self) -> Shape:
        """The only bottom."""
        return self.exactly(1)[0]

    def exactly(self, count: int) -> tuple[Shape, ...]:
        given = len(self.bottoms)
        require_valid(given == count, f"{self.type} takes {count} bottoms, not {given}")
        return self.bottoms

    def axis(self, name: str = "axis") -> int:
        """An axis field that must lie within the first bottom, counted from the front."""
        axis, rank = self.fields[name], len(self.bottoms[0])
        require_valid(-rank <= axis < rank, f"Caffe refuses {name}: {axis} on {rank} axes")
        return int(axis % rank)


@dataclass(frozen=True)
class Meaning:
    """The case's inputs are the bottoms, then the layer's blobs."""

    op: Operator
    inputs: Sequence[Tensor | Shape]
    tops: Sequence[Shape] = ()
    """Caffe's shapes for the tops, where those are not the case's outputs."""
    assumed: tuple[str, ...] = ()
    as_written: bool = True
    """False if the layer itself cannot stand for the case on a stock runtime."""
    shared: bool = False
    """Whether every bottom goes through the same weights to a top of its own."""

    def restated(self, note: str) -> "Meaning":
        """The case will run in the dialect's own words, for the reason that the note gives."""
        return replace(self, assumed=(*self.assumed, note), as_written=False)

    def positions(self, layer: Layer) -> list[int]:
        """The input that each bottom carries."""
        return [0 if self.shared else index for index in range(len(layer.bottoms))]

    def top_shapes(self, layer: Layer, case: Case) -> list[Shape]:
        """Empty for an invalid case."""
        if case.invalid:
            return []
        shapes = list(self.tops) or [tensor.shape for tensor in case.outputs]
        return (shapes + shapes[-1:] * layer.tops)[: layer.tops]
