"""Where a net's blobs begin: its inputs, and the layers that read data."""

from collections.abc import Callable

from opparity.harness.formats.prototxt.schema import count, dims, flag, integer
from opparity.harness.formats.prototxt.syntax import Field, Malformed, Message
from opparity.ops.tensor import Shape

Stated = list[Shape | None]
"""A shape for each of the first tops, as far as the file states them. An open extent is 0."""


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


def images(layer: Message, block: Message, channels: int) -> Stated:
    """`block` has the layer's own fields, among which old files keep the transformation's."""
    block = Message(block.fields + merged(layer, "transform_param").fields)
    resized = merged(block, "resize_param")  # the SSD fork's
    sides = [
        number(block, "crop_size") or number(block, f"new_{side}") or number(resized, side)
        for side in ("height", "width")
    ]
    if any(map(flag, block.all("force_gray"))):
        channels = 1
    elif any(map(flag, block.all("force_color"))):
        channels = 3
    elif len(means := block.all("mean_value")) > 1:  # a single one serves every channel
        channels = len(means)
    return [(number(block, "batch_size") or 1, channels, *sides) if all(sides) else None]


def image_data(layer: Message) -> Stated:
    block = merged(layer, "image_data_param")
    return images(layer, block, 3 if all(map(flag, block.all("is_color"))) else 1)


def database(layer: Message) -> Stated:
    return images(layer, merged(layer, "data_param"), channels=0)


SOURCES: dict[str, Callable[[Message], Stated]] = {
    "Input": input_layer,
    "DummyData": dummy_data,
    "MemoryData": memory_data,
    "ImageData": image_data,
    "WindowData": lambda layer: images(layer, merged(layer, "window_data_param"), channels=3),
    "Data": database,
    "AnnotatedData": database,
    "Parameter": lambda layer: shapes(merged(layer, "parameter_param").all("shape")),
}

LABELLED = ("Data", "ImageData", "MemoryData", "WindowData")
"""Layers whose second top is one label for each sample of the first."""
