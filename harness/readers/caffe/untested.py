"""The tops' shapes of layers that make no case, so that the layers after them still do."""

import math
from collections.abc import Callable, Sequence

from opparity.harness.formats.prototxt.schema import flag, integer, real
from opparity.harness.formats.prototxt.syntax import Message
from opparity.harness.readers.caffe.sources import merged, number
from opparity.harness.readers.document import SourceNode
from opparity.ops.tensor import Shape, with_extent

RESHAPING = ("Convolution", "Deconvolution", "Pooling", "InnerProduct", "Reshape", "Flatten")
BOOKKEEPING = ("Split", "Silence", "HDF5Output")
KEEP_SHAPE = {
    *("Split", "Exp", "Log", "Threshold", "Swish", "Clip", "BatchNorm", "BN", "LRN", "Normalize"),
    *("Dropout", "ReLU", "PReLU", "Power", "Softmax", "Scale", "Bias", "Eltwise"),
    *("AbsVal", "BNLL", "ELU", "Sigmoid", "TanH", "ShuffleChannel"),
    *("ReLU6", "LeakyReLU", "Mish", "HardSwish", "HardSigmoid", "L2Normalization"),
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
    block = merged(layer, "roi_pooling_param", "roi_align_param")
    return (*bottoms[-1][:1], *bottoms[0][1:2], *(number(block, f"pooled_{s}") for s in "hw"))


def position_sensitive_pooling(layer: Message, bottoms: Sequence[Shape]) -> Shape:
    block = merged(layer, "psroi_pooling_param")
    return (*bottoms[-1][:1], number(block, "output_dim"), *(number(block, "group_size"),) * 2)


def upsample(layer: Message, bottoms: Sequence[Shape]) -> Shape | None:
    """SegNet's unpooling, and the nearest-neighbour layer of the YOLO forks."""
    block, x = merged(layer, "upsample_param"), bottoms[0]
    sides = []
    for side, extent in zip("hw", x[2:], strict=False):
        scale = [2.0, *map(real, block.all("scale") + block.all(f"scale_{side}"))][-1]
        if not scale.is_integer():
            return None
        scaled = extent * int(scale) - any(map(flag, block.all(f"pad_out_{side}")))
        sides.append(number(block, f"upsample_{side}") or scaled)
    return (*x[:2], *sides) if len(x) == 4 else None


def interp(layer: Message, bottoms: Sequence[Shape]) -> Shape | None:
    """As in the DeepLab and PSPNet forks, which align the corners."""
    block, x = merged(layer, "interp_param"), bottoms[0]
    zoom, shrink = number(block, "zoom_factor"), number(block, "shrink_factor")
    if len(bottoms) > 1:
        return (*x[:2], *bottoms[1][2:])
    if not (zoom or shrink):
        return (*x[:2], number(block, "height"), number(block, "width"))
    pads = sum(map(integer, block.all("pad_beg") + block.all("pad_end")))
    return (*x[:2], *((n + pads - 1) // (shrink or 1) * (zoom or 1) + 1 for n in x[2:]))


def reorg(layer: Message, bottoms: Sequence[Shape]) -> Shape | None:
    block, x = merged(layer, "reorg_param"), bottoms[0]
    stride = number(block, "stride")
    if len(x) != 4 or not stride or any(map(flag, block.all("reverse"))):
        return None
    return (x[0], x[1] * stride**2, x[2] // stride, x[3] // stride)


def spatial_pyramid(layer: Message, bottoms: Sequence[Shape]) -> Shape | None:
    height, x = number(merged(layer, "spp_param"), "pyramid_height"), bottoms[0]
    if len(x) != 4 or not 0 < height < 16:
        return None
    return (*x[:2], 1, 1) if height == 1 else (x[0], x[1] * (4**height - 1) // 3)


def recurrent(layer: Message, bottoms: Sequence[Shape]) -> Shape:
    return (*bottoms[0][:2], number(merged(layer, "recurrent_param"), "num_output"))


RULES: dict[str, Callable[[Message, Sequence[Shape]], Shape | None]] = {
    "ArgMax": argmax,
    "Axpy": lambda layer, bottoms: bottoms[-1],
    "BatchReindex": lambda layer, bottoms: (*bottoms[-1][:1], *bottoms[0][1:]),
    "Interp": interp,
    "LSTM": recurrent,
    "MVN": lambda layer, bottoms: (*bottoms[0], 1, 1, 1, 1)[:4],
    "PriorBox": prior_box,
    "PSROIPooling": position_sensitive_pooling,
    "Reorg": reorg,
    "RNN": recurrent,
    "ROIAlign": roi_pooling,
    "ROIPooling": roi_pooling,
    "SPP": spatial_pyramid,
    "Upsample": upsample,
}


def bottom_shapes(
    layer_type: str, layer: Message, bottoms: Sequence[Shape | None]
) -> list[Shape | None]:
    """The bottoms' shapes, with those filled in that the layer would refuse in any other size."""
    known = next((shape for shape in bottoms if shape is not None), None)
    if layer_type in ("Eltwise", "EuclideanLoss", "SigmoidCrossEntropyLoss"):
        return [known if shape is None else shape for shape in bottoms]
    match layer_type, bottoms:
        case "SoftmaxWithLoss", [tuple(logits), None] if logits:
            axis = [1, *map(integer, merged(layer, "softmax_param").all("axis"))][-1] % len(logits)
            return [logits, logits[:axis] + logits[axis + 1 :]]
    return list(bottoms)


def top_shapes(node: SourceNode, layer: Message, bottoms: Sequence[Shape | None]) -> list[Shape]:
    """The shapes of the first tops, as far as they are certain."""
    if node.type == "Accuracy" or node.type.endswith("Loss"):
        return [()]
    first = bottoms[0] if bottoms else None
    if first is None:
        return []
    if node.type in KEEP_SHAPE:
        return [first] * len(node.writes)
    if node.type in RULES:
        known = [shape for shape in bottoms if shape is not None]
        shape = RULES[node.type](layer, known) if len(known) == len(bottoms) else None
        return [] if shape is None or min(shape, default=1) <= 0 else [shape]
    # A layer that works in place keeps the shape, unless its type says otherwise.
    return [first] if node.writes[:1] == node.reads[:1] and node.type not in RESHAPING else []
