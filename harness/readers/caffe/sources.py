"""Where a net's blobs begin: its inputs, and the layers that read data."""

from collections.abc import Callable

from opparity.harness.formats.prototxt.schema import count, dims, flag, integer
from opparity.harness.formats.prototxt.syntax import Field, Malformed, Message
from opparity.ops.tensor import Shape

Stated = list[Shape | None]
"""A shape for each of the first tops, as far as the file states them."""


def merged(layer: Message, *blocks: str) -> Message:
    return Message([f for block in blocks for item in layer.all(block) for f in item.block.fields])


def number(block: Message, name: str) -> int:
    return [0, *map(count, block.all(name))][-1]


def shapes(fields: list[Field]) -> Stated:
    return [dims(field)["dim"] for field in fields]


def net_inputs(net: Message) -> list[tuple[Field, Shape | None]]:
    names, extents = net.all("input"), net.all("input_dim")
    if extents and len(extents) != 4 * len(names):
        problem = f"found {len(extents)} input_dim for {len(names)} input; each needs four"
        raise Malformed(extents[-1].line, problem)
    stated = shapes(net.all("input_shape"))
    stated += [tuple(map(integer, extents[at : at + 4])) for at in range(0, len(extents), 4)]
    return list(zip(names, stated + [None] * len(names), strict=False))


def for_each_top(stated: Stated, layer: Message) -> Stated:
    """A single shape serves every top."""
    return stated * len(layer.all("top")) if len(stated) == 1 else stated


def input_layer(layer: Message) -> Stated:
    return for_each_top(shapes(merged(layer, "input_param").all("shape")), layer)


def dummy_data(layer: Message) -> Stated:
    block, tops = merged(layer, "dummy_data_param"), len(layer.all("top"))
    columns = [list(map(count, block.all(name))) for name in ("num", "channels", "height", "width")]
    legacy: Stated = list(zip(*(c * tops if len(c) == 1 else c for c in columns), strict=False))
    return for_each_top(shapes(block.all("shape")), layer) or legacy


def memory_data(layer: Message) -> Stated:
    block = merged(layer, "memory_data_param")
    return [tuple(number(block, name) for name in ("batch_size", "channels", "height", "width"))]


def image_data(layer: Message) -> Stated:
    block = merged(layer, "image_data_param", "transform_param")
    channels = 3 if all(map(flag, block.all("is_color"))) else 1
    sides = (number(block, "crop_size") or number(block, f"new_{s}") for s in ("height", "width"))
    return [(number(block, "batch_size") or 1, channels, *sides)]


SOURCES: dict[str, Callable[[Message], Stated]] = {
    "Input": input_layer,
    "DummyData": dummy_data,
    "MemoryData": memory_data,
    "ImageData": image_data,
    "Parameter": lambda layer: shapes(merged(layer, "parameter_param").all("shape")),
}

LABELLED = ("Data", "ImageData", "MemoryData", "WindowData")
"""Layers whose second top is one label for each sample of the first."""
