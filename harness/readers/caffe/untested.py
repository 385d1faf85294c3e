"""The tops' shapes of layers that make no case, so that the layers after them still do."""

import math
from collections.abc import Callable, Sequence

from opparity.harness.formats.prototxt.schema import flag, integer, real
from opparity.harness.formats.prototxt.syntax import Message
from opparity.harness.readers.caffe.sources import merged, number
from opparity.ops.tensor import Shape, with_extent

BOOKKEEPING = ("Split", "Silence", "HDF5Output")
KEEP_SHAPE = {
    *("Split", "Exp", "Log", "Threshold", "Swish", "Clip", "BatchNorm", "BN", "LRN", "Normalize"),
    *("Dropout", "ReLU", "PReLU", "Power", "Softmax", "Scale", "Bias", "Eltwise"),
}


def argmax(layer: Message, bottoms: Sequence[Shape]) -> Shape | None:
    block, x = merged(layer, "argmax_param"), bottoms[0]
    top_k = number(block, "top_k") or 1
    if axes := [integer(field) for field in block.all("axis")]:
        return with_extent(x, axes[-1] % len(x), top_k) if -len(x) <= axes[-1] < len(x) else None
    with_values = any(map(flag, block.all("out_max_val")))
    return (*x[:1], 1 + with_values, top_k, *(1,) * (len(x) - 3))


def prior_box(layer: Message, bottoms: Sequence[Shape]) -> Shape:
    block = merged(layer, "prior_box_param")
    ratios = {1.0, *(ratio for ratio in map(real, block.all("aspect_ratio")) if ratio > 0)}
    if all(map(flag, block.all("flip"))):
        ratios |= {1 / ratio for ratio in ratios}
    distinct = len({round(ratio, 5) for ratio in ratios})
    priors = distinct * len(block.all("min_size")) + len(block.all("max_size"))
    return (1, 2, math.prod(bottoms[0][2:]) * priors * 4)


def roi_pooling(layer: Message, bottoms: Sequence[Shape]) -> Shape:
    block = merged(layer, "roi_pooling_param")
    return (*bottoms[-1][:1], *bottoms[0][1:2], *(number(block, f"pooled_{s}") for s in "hw"))


def spatial_pyramid(layer: Message, bottoms: Sequence[Shape]) -> Shape | None:
    height, x = number(merged(layer, "spp_param"), "pyramid_height"), bottoms[0]
    if len(x) != 4 or not 0 < height < 16:
        return None
    return (*x[:2], 1, 1) if height == 1 else (x[0], x[1] * (4**height - 1) // 3)


def recurrent(layer: Message, bottoms: Sequence[Shape]) -> Shape:
    return (*bottoms[0][:2], number(merged(layer, "recurrent_param"), "num_output"))


RULES: dict[str, Callable[[Message, Sequence[Shape]], Shape | None]] = {
    "ArgMax": argmax,
    "BatchReindex": lambda layer, bottoms: (*bottoms[-1][:1], *bottoms[0][1:]),
    "LSTM": recurrent,
    "MVN": lambda layer, bottoms: (*bottoms[0], 1, 1, 1, 1)[:4],
    "PriorBox": prior_box,
    "RNN": recurrent,
    "ROIPooling": roi_pooling,
    "SPP": spatial_pyramid,
}


def top_shapes(layer_type: str, layer: Message, bottoms: Sequence[Shape]) -> list[Shape]:
    """Those of the first tops, as far as they are certain."""
    tops = layer.texts("top")
    if layer_type in KEEP_SHAPE:
        return [bottoms[0]] * len(tops)
    if layer_type == "Accuracy" or layer_type.endswith("Loss"):
        return [()]
    if layer_type in RULES:
        shape = RULES[layer_type](layer, bottoms)
        return [] if shape is None else [shape]
    return [bottoms[0]] if tops[:1] == layer.texts("bottom")[:1] else []
