"""The shapes that ncnn's untested layers give, so that the layers after them are not lost."""

from collections.abc import Callable, Mapping, Sequence

from opparity.harness.formats.ncnn import UNSET
from opparity.harness.readers.param.ncnn_fields import NcnnLayer
from opparity.harness.readers.param.ncnn_layers import window_of
from opparity.harness.readers.param.ncnn_tensors import aligned
from opparity.harness.readers.param.operations import broadcast_shape, einsum_shape
from opparity.harness.readers.param.step import Operand, need
from opparity.ops.tensor import Shape

KEEP_THE_SHAPE = """
    BatchNorm Bias Cast CELU Clip CopyTo CumulativeSum Dequantize Dropout ELU Eltwise Erf Exp GELU
    GroupNorm HardSigmoid HardSwish InstanceNorm LayerNorm Log LRN MVN Normalize Packing Power PReLU
    Quantize ReLU Requantize RMSNorm RotaryEmbed Scale SELU Shrink ShuffleChannel Softmax Threshold
    UnaryOp rife.Warp
"""


def ranked(layer: NcnnLayer, *ranks: int) -> list[Operand]:
    """The first inputs, which must be Mats of so many axes."""
    inputs = [layer.graph.tensor(name) for name in layer.line.inputs[: len(ranks)]]
    need([x.rank - 1 for x in inputs] == list(ranks), "has inputs of other ranks")
    return inputs


def recurrent(layer: NcnnLayer) -> Sequence[Shape]:
    need(layer.x.rank == 3, "has no sequence")
    (batch, steps, _), units = layer.x.shape, layer.integer("num_output")
    directions = 2 if layer.integer("direction") == 2 else 1
    cells = layer.integer("hidden_size", units) if layer.line.node.type == "LSTM" else units
    return [
        (batch, steps, units * directions),
        (batch, directions, units),
        (batch, directions, cells),
    ]


def attention(layer: NcnnLayer) -> Sequence[Shape]:
    query, _, value = ranked(layer, 3, 3, 3)
    return [(*query.shape[:-1], value.shape[-1])]


def einsum(layer: NcnnLayer) -> Sequence[Shape]:
    equation = "".join(chr(code % 128) for code in layer.integers("equation"))
    mat = einsum_shape(equation, [x.shape[1:] for x in layer.inputs])
    return [(layer.x.shape[0], *(mat or [1]))]


def prior_box(layer: NcnnLayer) -> Sequence[Shape]:
    batch, _, height, width = layer.image(2).shape
    small, large, ratios = (
        len(layer.reals(name)) for name in ("min_sizes", "max_sizes", "aspect_ratios")
    )
    unsized = layer.per_axis("image_size", 2, 0, linked=False) == (UNSET, UNSET)
    if len(layer.line.inputs) == 1 and unsized and not large:
        return [(batch, 4 * height * width * (small - 1 + ratios))]
    priors = small * (1 + ratios * (2 if layer.integer("flip", 1) else 1)) + large
    return [(batch, 2, 4 * height * width * priors)]


def grid_sample(layer: NcnnLayer) -> Sequence[Shape]:
    x, grid = ranked(layer, *[layer.x.rank - 1] * 2)
    return [
        (*x.shape[:2], *(grid.shape[2:] if layer.integer("permute_fusion") else grid.shape[1:-1]))
    ]


def deformable(layer: NcnnLayer) -> Sequence[Shape]:
    x = layer.image(2).shape
    return [(x[0], layer.integer("num_output"), *window_of(layer, 2).positions(x[2:]))]


def region(layer: NcnnLayer) -> Sequence[Shape]:
    sizes = layer.integer("pooled_height"), layer.integer("pooled_width")
    return [(*layer.image(2).shape[:2], *sizes)]


def focus(layer: NcnnLayer) -> Sequence[Shape]:
    """The custom layer of ncnn's own examples, which many YOLO files have first."""
    batch, channels, height, width = layer.image(2).shape
    return [(batch, 4 * channels, height // 2, width // 2)]


SHAPES: Mapping[str, Callable[[NcnnLayer], Sequence[Shape]]] = {
    **dict.fromkeys((*KEEP_THE_SHAPE.split(), "MultiHeadAttention"), lambda layer: [layer.x.shape]),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), recurrent),
    **dict.fromkeys(("ROIAlign", "ROIPooling"), region),
    "BinaryOp": lambda layer: [broadcast_shape(aligned(layer.inputs))],
    "SDPA": attention,
    "YoloV5Focus": focus,
    "Einsum": einsum,
    "PriorBox": prior_box,
    "GridSample": grid_sample,
    "DeformableConv2D": deformable,
}
