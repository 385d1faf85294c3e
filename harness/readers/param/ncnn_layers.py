"""ncnn's layers with weights or windows."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from opparity.harness.formats.ncnn import RANK_SUFFIX, SAME_LOWER, SAME_UPPER, UNSET
from opparity.harness.readers.param.ncnn_fields import NcnnLayer, words
from opparity.harness.readers.param.step import Input, Step, need
from opparity.ops.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.conv import Conv
from opparity.ops.conv_transpose import ConvTranspose
from opparity.ops.interpolate import Interpolate, Mode
from opparity.ops.lrn import Lrn
from opparity.ops.matmul import InnerProduct, Matmul
from opparity.ops.norms import GroupNorm, InstanceNorm, LayerNorm
from opparity.ops.pool import AvgPool, MaxPool
from opparity.ops.prelu import PReLU
from opparity.ops.scale import BiasAdd, Scale
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window

ACTIVATION_KEY = 9
FUSED = {"1": "ReLU", "2": "leaky ReLU", "3": "Clip", "4": "Sigmoid", "5": "Mish", "6": "HardSwish"}
MODES: tuple[Mode, ...] = ("nearest", "nearest", "linear", "cubic")


def fused(layer: NcnnLayer) -> list[str]:
    """Not read as a field, so that it stays out of the layer as written."""
    numbers = (word for word in words(layer.line, ACTIVATION_KEY) if word != "0")
    return [f"without the layer's fused {FUSED.get(n, 'activation')}" for n in numbers]


def row_length(layer: NcnnLayer, rows: int) -> int:
    """A param file gives the number of weights, from which the input channels follow."""
    need(not layer.integer("int8_scale_term"), "is quantised")
    size = layer.integer("weight_data_size")
    need(rows > 0 and size % rows == 0, "its weight_data_size does not fit its other fields")
    return size // rows


def filtering(layer: NcnnLayer, rank: int) -> tuple[Window, int, Shape, list[Shape]]:
    """The window, the groups, the filters with the channels of each, and any bias."""
    need(not layer.integer("dynamic_weight"), "takes its weights from another layer")
    window = Window(
        layer.per_axis("kernel", rank, 0),
        layer.per_axis("stride", rank, 1),
        layer.pads(rank),
        layer.per_axis("dilation", rank, 1),
    )
    groups = layer.integer("group", 1) if "DepthWise" in layer.line.node.type else 1
    need(min(groups, *window.strides, *window.kernel) > 0, "has a kernel, stride or group below 1")
    filters = layer.integer("num_output")
    channels = row_length(layer, filters * math.prod(window.kernel))
    return window, groups, (filters, channels), [(filters,)] * bool(layer.integer("bias_term"))


def convolution(rank: int, layer: NcnnLayer) -> Step:
    window, groups, mixing, bias = filtering(layer, rank)
    x, pads = layer.x.shape, window.pads
    if len(x) == 2 and window.kernel == (1, 1) and not any(pads):
        inputs: list[Input] = [layer.x.view(*x, 1, 1), (*mixing, 1, 1), *bias]
        return Step(Conv(groups=groups), inputs, fused(layer), result=(x[0], mixing[0]))
    need(len(x) == rank + 2, f"has an input of {len(x) - 1} axes, not {rank + 1}")
    if set(pads) in ({SAME_UPPER}, {SAME_LOWER}):
        pads = window.same_pads(x[2:], odd_first=pads[0] == SAME_LOWER)
    need(not (layer.real("pad_value", 0) and any(pads)), "pads with a value other than zero")
    op = Conv(window.strides, pads, window.dilations, groups)
    return Step(op, [layer.x, mixing + window.kernel, *bias], fused(layer), layer.written())


def deconvolution(rank: int, layer: NcnnLayer) -> Step:
    window, groups, (filters, channels), bias = filtering(layer, rank)
    need(not any(layer.per_axis("out_size", rank, 0)), "states its output's size, not its pads")
    need(filters % groups == 0, "its groups do not divide its filters")
    extra = layer.per_axis("output_pad", rank, 0)
    op = ConvTranspose(window.strides, window.pads, window.dilations, groups, extra)
    weight = (channels * groups, filters // groups, *window.kernel)
    return Step(op, [layer.x, weight, *bias], fused(layer), layer.written())


def inner_product(layer: NcnnLayer) -> Step:
    x, units = layer.x, layer.integer("num_output")
    features = row_length(layer, units)
    by_rows = x.rank == 3 and x.shape[2] == features
    bias = [(units,)] * bool(layer.integer("bias_term"))
    return Step(InnerProduct(2 if by_rows else 1), [x, (units, features), *bias], fused(layer))


def pooling(rank: int, layer: NcnnLayer) -> Step:
    x, average = layer.x, layer.choice("pooling_type", (False, True))
    need(x.rank == rank + 2, f"has an input of {x.rank - 1} axes, not {rank + 1}")
    adaptive = AdaptiveAvgPool if average else AdaptiveMaxPool
    if layer.integer("global_pooling"):
        return Step(adaptive((1,) * rank), [x], result=x.shape[:2])
    if layer.integer("adaptive_pooling"):
        sizes = zip(layer.per_axis("out_size", rank, 0), x.shape[2:], strict=True)
        return Step(adaptive(tuple(n if size == UNSET else size for size, n in sizes)), [x])
    kernel, strides = layer.per_axis("kernel", rank, 0), layer.per_axis("stride", rank, 1)
    need(min(strides) > 0, "has a stride below 1")
    mode = layer.choice("pad_mode", ("ceil", "floor", "upper", "lower"))
    if mode in ("ceil", "floor"):
        pads = layer.pads(rank)
    else:
        unpadded = Window(kernel, strides, (0, 0) * rank, (1,) * rank)
        pads = unpadded.same_pads(x.shape[2:], odd_first=mode == "lower")
    window = kernel, strides, pads, mode == "ceil"
    counts_pads = layer.integer("count_include_pad")
    op = AvgPool(*window, "kernel" if counts_pads else "input") if average else MaxPool(*window)
    return Step(op, [x], written=layer.written())


def affine(layer: NcnnLayer, shape: Shape) -> tuple[dict[str, Any], list[Input]]:
    given = bool(layer.integer("affine", 1))
    attributes = {"epsilon": layer.real("eps", 1e-3), "scale": given, "bias": given}
    return attributes, [layer.x, *[shape] * 2 * given]


def instance_norm(layer: NcnnLayer) -> Step:
    attributes, inputs = affine(layer, (layer.integer("channels"),))
    return Step(InstanceNorm(**attributes), inputs)


def group_norm(layer: NcnnLayer) -> Step:
    attributes, inputs = affine(layer, (layer.integer("channels"),))
    return Step(GroupNorm(layer.integer("group", 1), **attributes), inputs)


def layer_norm(layer: NcnnLayer) -> Step:
    shape, size = layer.x.shape, layer.integer("affine_size")
    widest = min(2, len(shape) - 1)
    fitting = (a for a in range(len(shape) - 1, widest, -1) if math.prod(shape[a:]) == size)
    axis = next(fitting, widest)
    attributes, inputs = affine(layer, shape[axis:])
    return Step(LayerNorm(axis, **attributes), inputs)


def batch_norm(layer: NcnnLayer) -> Step:
    epsilon, channels = layer.real("eps", 0), (layer.integer("channels"),)
    assumed = [] if epsilon else ["epsilon 1e-05, which the converter has added to the variance"]
    return Step(BatchNorm(epsilon or 1e-5), [layer.x, *[channels] * 4], assumed)


def scale(layer: NcnnLayer) -> Step:
    size = layer.integer("scale_data_size")
    if size == UNSET:
        need(len(layer.inputs) == 2, "has no second input to scale by")
        factors = layer.inputs[1]
        return Step(Scale(stored=False), [layer.x, factors.view(factors.size // factors.shape[0])])
    return Step(Scale(), [layer.x, *[(size,)] * (2 if layer.integer("bias_term") else 1)])


def lrn(layer: NcnnLayer) -> Step:
    op = Lrn(
        layer.integer("local_size", 5),
        layer.real("alpha", 1),
        layer.real("beta", 0.75),
        layer.real("bias", 1),
        "within" if layer.integer("region_type") else "across",
        favours="before",
    )
    return Step(op, [layer.x])


def interp(layer: NcnnLayer) -> Step:
    x, mode = layer.x, layer.choice("resize_type", MODES)
    need(x.rank in (3, 4), "resizes a Mat of neither two nor three axes")
    need(not layer.has("size_expr"), "takes its size from an expression")
    rank = x.rank - 2
    sizes = layer.per_axis("out_size", 2, 0, linked=False)
    scales: tuple[float, ...] = ()
    if layer.integer("dynamic_target_size"):
        sizes = layer.inputs[-1].shape
    elif not all(sizes):
        sizes, scales = (), (layer.real("height_scale", 1), layer.real("width_scale", 1))[-rank:]
    op = Interpolate(mode, sizes[-rank:], scales)
    if mode != "nearest":
        corners = layer.integer("align_corner")
        op = dataclasses.replace(op, coordinates="align_corners" if corners else "half_pixel")
    return Step(op, [x])


def matmul(layer: NcnnLayer) -> Step:
    mats = [tensor.shape[1:] for tensor in layer.inputs]
    need(len(mats) == 2 and min(map(len, mats)) > 1, "is not a product of two matrices")
    rank = max(map(len, mats))
    operands = [x.view(x.shape[0], *[1] * (rank + 1 - x.rank), *x.shape[1:]) for x in layer.inputs]
    return Step(Matmul(transpose_b=bool(layer.integer("trans_b"))), operands)


RULES: Mapping[str, Callable[[NcnnLayer], Step]] = {
    **{
        f"{kind}{suffix}": functools.partial(rule, rank)
        for rank, suffix in RANK_SUFFIX.items()
        for kind, rule in (
            ("Convolution", convolution),
            ("ConvolutionDepthWise", convolution),
            ("Deconvolution", deconvolution),
            ("DeconvolutionDepthWise", deconvolution),
            ("Pooling", pooling),
        )
    },
    "InnerProduct": inner_product,
    "MatMul": matmul,
    "BatchNorm": batch_norm,
    "InstanceNorm": instance_norm,
    "GroupNorm": group_norm,
    "LayerNorm": layer_norm,
    "LRN": lrn,
    "Scale": scale,
    "Bias": lambda layer: Step(BiasAdd(), [layer.x, (layer.integer("bias_data_size"),)]),
    "PReLU": lambda layer: Step(PReLU(), [layer.x, (layer.integer("num_slope"),)]),
    "Interp": interp,
}
