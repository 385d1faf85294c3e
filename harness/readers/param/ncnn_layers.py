"""ncnn's layers with weights or windows."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from opparity.harness.formats.ncnn import RANK_SUFFIX, SAME_LOWER, SAME_UPPER, UNSET
from opparity.harness.readers.param.ncnn_activations import fused
from opparity.harness.readers.param.ncnn_fields import NcnnLayer, Rule
from opparity.harness.readers.param.ncnn_int8 import in_int8
from opparity.harness.readers.param.operations import padded_conv
from opparity.harness.readers.param.step import Input, Operand, Operation, need, sketched, tensor_of
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Mul
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import InnerProduct, Matmul, swapped
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.operator import Operator
from opparity.ops.reshaping import Permute
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import Interpolate, Mode
from opparity.ops.spatial.pool import AvgPool, MaxPool
from opparity.ops.tensor import Shape
from opparity.ops.unary.prelu import PReLU
from opparity.ops.windows import Window

MODES: tuple[Mode, ...] = ("nearest", "nearest", "linear", "cubic")


def row_length(layer: NcnnLayer, rows: int) -> int:
    """A param file gives the number of weights, from which the input channels follow."""
    size = layer.integer("weight_data_size")
    need(rows > 0 and size % rows == 0, "its weight_data_size does not fit its other fields")
    return size // rows


def quantised(layer: NcnnLayer) -> str:
    return "is quantised" if layer.integer("int8_scale_term") else ""


def inner_product(layer: NcnnLayer) -> Operation:
    x, units = layer.x, layer.integer("num_output")
    features = row_length(layer, units)
    op = InnerProduct(2 if x.rank == 3 and x.shape[2] == features else 1)
    bias = [(units,)] * bool(layer.integer("bias_term"))
    step = Operation(op, [x, (units, features), *bias])
    return in_int8(layer, step) if quantised(layer) else fused(layer, step)


def embed(layer: NcnnLayer) -> Operation:
    x, width = layer.x, layer.integer("num_output")
    need(x.size == x.shape[0] * x.shape[-1], "reads only the first row of its input")
    indices = dataclasses.replace(x.view(x.shape[0], x.shape[-1]), dtype="int32")
    table, bias = (row_length(layer, width), width), [(width,)] * bool(layer.integer("bias_term"))
    need(table[0] == layer.integer("input_dim"), "its weight_data_size does not fit its input_dim")
    return Operation(Embed(), [indices, table, *bias], untested=quantised(layer))


def matmul(layer: NcnnLayer) -> Operation:
    """A vector is a row on the left and a column on the right, and the result loses that axis."""
    need(len(layer.inputs) == 2, "has not two operands")
    a, b = layer.inputs
    transposed, rank = bool(layer.integer("trans_b")) and b.rank > 2, max(a.rank, b.rank, 3)
    left, right = (
        x.view(x.shape[0], *[1] * (rank - x.rank), *x.shape[1:])
        for x in (a, b if b.rank > 2 else b.view(*b.shape, 1))
    )
    *outer, rows = map(max, left.shape[:-1], (*right.shape[:-2], 1))
    kept = [rows] * (a.rank > 2) + [swapped(right.shape, transposed)[-1]] * (b.rank > 2)
    return Operation(Matmul(transpose_b=transposed), [left, right], result=(*outer, *(kept or [1])))


def matrix(x: Operand) -> Operand:
    """To Gemm, a Mat of three axes has a row in each channel."""
    need(x.rank < 4 or (x.rank, x.shape[2]) == (4, 1), "has an operand that is no matrix")
    return x.view(x.shape[0], 1 if x.rank == 2 else x.shape[1], x.shape[-1])


def gemm(layer: NcnnLayer) -> Operation:
    """alpha (A B + beta C), where each operand is either stored or the next input."""
    need(layer.integer("output_elemtype") in (0, 1), "gives a narrower type than float32")
    op = Matmul(bool(layer.integer("trans_a")), bool(layer.integer("trans_b")))
    m, n, k = map(layer.integer, "mnk")
    blobs, operands = layer.inputs, list[Input]()
    for name, shape in (
        ("a", swapped((m, k), op.transpose_a)),
        ("b", swapped((k, n), op.transpose_b)),
    ):
        is_stored = layer.integer(f"constant_{name}")
        need(is_stored or blobs, f"has no operand {name}")
        operands.append(shape if is_stored else matrix(blobs.pop(0)))
    a, b = (tensor_of(x).shape for x in operands)
    rows, columns = swapped(a, op.transpose_a)[-2], swapped(b, op.transpose_b)[-1]
    if not layer.integer("constant_c"):
        # A vector that fits both ways is a row.
        is_column = blobs and blobs[0].rank == 2 and blobs[0].shape[1] != columns
        operands += [c.view(*c.shape, 1) if is_column else matrix(c) for c in blobs[:1]]
    elif layer.integer("broadcast_c") != -1:
        operands.append(layer.choice("broadcast_c", [(1,), (m, 1), (m, 1), (m, n), (n,)]))
    alpha, beta = layer.real("alpha", 1), layer.real("beta", 1)
    is_turned = layer.integer("output_transpose")

    def write(a: Value, b: Value, c: Value | None = None) -> Value:
        y = a.then(op, b)
        y = y if c is None else y + c.scaled(beta)
        y = y.scaled(alpha)
        return y.then(Permute((0, 2, 1))) if is_turned else y

    is_plain = alpha == beta == 1 and not (is_turned or op.transpose_a)
    if is_plain and len(a) == 3 and len(b) == 2 and operands[2:] in ([], [(columns,)]):
        step = Operation(InnerProduct(2, transpose=not op.transpose_b), operands)
    else:
        step = sketched(operands, write)
    rows, columns = swapped((rows, columns), bool(is_turned))
    between = [1] * bool(layer.integer("output_n1m"))
    result = (max(x.shape[0] for x in layer.inputs), rows, *between, columns)
    return dataclasses.replace(step, result=result, untested=quantised(layer))


def window_of(layer: NcnnLayer, rank: int, kernel: Shape = ()) -> Window:
    window = Window(
        kernel or layer.per_axis("kernel", rank, 0),
        layer.per_axis("stride", rank, 1),
        layer.pads(rank),
        layer.per_axis("dilation", rank, 1),
    )
    need(min(*window.strides, *window.kernel) > 0, "has a kernel or stride below 1")
    return window


def groups_of(layer: NcnnLayer) -> int:
    groups = layer.integer("group", 1) if "DepthWise" in layer.line.node.type else 1
    need(groups > 0, "has no groups")
    return groups


def stored_filters(layer: NcnnLayer, rank: int) -> list[Shape]:
    """The filters, each with its channels and its kernel, and any bias."""
    filters, kernel = layer.integer("num_output"), window_of(layer, rank).kernel
    weight = (filters, row_length(layer, filters * math.prod(kernel)), *kernel)
    return [weight, *[(filters,)] * bool(layer.integer("bias_term"))]


def computed_filters(layer: NcnnLayer, rank: int) -> list[Input]:
    _, *given = layer.inputs
    ranks = [rank + 3, *[2] * bool(layer.integer("bias_term"))]
    fit = [x.rank for x in given] == ranks and all(x.shape[0] == 1 for x in given)
    need(fit, "the weights that it takes from other layers are not shaped like filters")
    return [x.view(*x.shape[1:]) for x in given]


def convolution(rank: int, layer: NcnnLayer) -> Operation:
    is_dynamic = layer.integer("dynamic_weight")
    weights = computed_filters(layer, rank) if is_dynamic else stored_filters(layer, rank)
    window = window_of(layer, rank, tensor_of(weights[0]).shape[2:])
    x, pads, result = layer.image(rank), window.pads, None
    if layer.x.rank == 2 and window.kernel == (1, 1) and not any(pads):
        x, result = x.view(*layer.x.shape, 1, 1), (x.shape[0], tensor_of(weights[0]).shape[0])
    if set(pads) in ({SAME_UPPER}, {SAME_LOWER}):
        pads = window.same_pads(x.shape[2:], odd_first=pads[0] == SAME_LOWER)
    op = Conv(window.strides, pads, window.dilations, groups_of(layer))
    step = Operation(op, [x, *weights], result=result, untested=quantised(layer))
    value = layer.real("pad_value", 0)
    if step.untested and rank == 2 and not (value or is_dynamic):
        return in_int8(layer, step)
    if value and not step.untested:
        step = padded_conv(op, step.inputs, "constant", value)
    return fused(layer, dataclasses.replace(step, result=result))


def deconvolution(rank: int, layer: NcnnLayer) -> Operation:
    need(not layer.integer("dynamic_weight"), "takes its weights from another layer")
    x, window, groups = layer.image(rank), window_of(layer, rank), groups_of(layer)
    (filters, channels, *kernel), *bias = stored_filters(layer, rank)
    need(filters % groups == 0, "its groups do not divide its filters")
    extra, pads = layer.per_axis("output_pad", rank, 0), window.pads
    if max(pads) <= 0:
        axes = zip(x.shape[2:], window.strides, window.spans, extra, strict=True)
        pads = cut_to_size(layer, [(n - 1) * s + span + e for n, s, span, e in axes])
    op = ConvTranspose(window.strides, pads, window.dilations, groups, extra)
    return fused(layer, Operation(op, [x, (channels * groups, filters // groups, *kernel), *bias]))


def cut_to_size(layer: NcnnLayer, uncut: Sequence[int]) -> Shape:
    """The pads of a deconvolution that states none. Without a size, SAME cuts nothing."""
    rank = len(uncut)
    sizes, modes = layer.per_axis("out_size", rank, 0), layer.pads(rank)
    if min(sizes) <= 0:
        return (0, 0) * rank
    need({SAME_UPPER, SAME_LOWER} & set(modes), "states its output's size, but not where to cut")
    cuts = [n - size for n, size in zip(uncut, sizes, strict=True)]
    before = [(cut + (SAME_UPPER not in modes)) // 2 for cut in cuts]
    return (*before, *(cut - pad for cut, pad in zip(cuts, before, strict=True)))


def pooling(rank: int, layer: NcnnLayer) -> Operation:
    x, average = layer.image(rank), layer.choice("pooling_type", (False, True))
    adaptive = AdaptiveAvgPool if average else AdaptiveMaxPool
    if layer.integer("global_pooling"):
        return Operation(adaptive((1,) * rank), [x], result=x.shape[:2])
    if layer.integer("adaptive_pooling"):
        sizes = zip(layer.per_axis("out_size", rank, 0), x.shape[2:], strict=True)
        return Operation(adaptive(tuple(n if size == UNSET else size for size, n in sizes)), [x])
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
    return Operation(op, [x])


def per_channel(layer: NcnnLayer, op: Operator, channels: int, count: int) -> Operation:
    """For the layers that take a Mat of one or two axes for a single channel.

    If one has as many channels as that Mat has rows, its author meant the rows.
    """
    x = layer.x if layer.x.rank > 3 or layer.x.shape[1] == channels > 1 else layer.image(2)
    return Operation(op, [x, *[(channels,)] * count], result=layer.x.shape)


def affine(layer: NcnnLayer, shape: Shape) -> tuple[dict[str, Any], list[Input]]:
    given = bool(layer.integer("affine", 1))
    attributes = {"epsilon": layer.real("eps", 1e-3), "scale": given, "bias": given}
    return attributes, [layer.x, *[shape] * 2 * given]


def instance_norm(layer: NcnnLayer) -> Operation:
    attributes, (_, *weights) = affine(layer, ())
    return per_channel(layer, InstanceNorm(**attributes), layer.integer("channels"), len(weights))


def group_norm(layer: NcnnLayer) -> Operation:
    attributes, inputs = affine(layer, (layer.integer("channels"),))
    return Operation(GroupNorm(layer.integer("group", 1), **attributes), inputs)


def normalised_axis(layer: NcnnLayer) -> int:
    shape, size = layer.x.shape, layer.integer("affine_size")
    widest = min(2, len(shape) - 1)
    fitting = (a for a in range(len(shape) - 1, widest, -1) if math.prod(shape[a:]) == size)
    return next(fitting, widest)


def layer_norm(layer: NcnnLayer) -> Operation:
    axis = normalised_axis(layer)
    attributes, inputs = affine(layer, layer.x.shape[axis:])
    return Operation(LayerNorm(axis, **attributes), inputs)


def batch_norm(layer: NcnnLayer) -> Operation:
    epsilon, channels = layer.real("eps", 0), (layer.integer("channels"),)
    assumed = [] if epsilon else ["epsilon 1e-05, which the converter has added to the variance"]
    return Operation(BatchNorm(epsilon or 1e-5), [layer.x, *[channels] * 4], assumed)


def scale(layer: NcnnLayer) -> Operation:
    size = layer.integer("scale_data_size")
    if size == UNSET:
        need(len(layer.inputs) == 2, "has no second input to scale by")
        need(not layer.integer("bias_term"), "has a bias, which ncnn does not load for two inputs")
        x, factors = layer.inputs
        if factors.shape[0] > 1:
            batch, ones = factors.shape[0], [1] * (x.rank - 2)
            return Operation(Mul(), [x, factors.view(batch, factors.size // batch, *ones)])
        return Operation(Scale(stored=False), [x, factors.view(factors.size)])
    return Operation(Scale(), [layer.x, *[(size,)] * (2 if layer.integer("bias_term") else 1)])


def lrn(layer: NcnnLayer) -> Operation:
    op = Lrn(
        layer.integer("local_size", 5),
        layer.real("alpha", 1),
        layer.real("beta", 0.75),
        layer.real("bias", 1),
        "within" if layer.integer("region_type") else "across",
        favours="before",
    )
    return Operation(op, [layer.image(2)], result=layer.x.shape)


def normalize(layer: NcnnLayer) -> Operation:
    x = layer.x if layer.x.rank > 3 else layer.image(2)
    spatial = tuple(range(2, x.rank)) if layer.integer("across_spatial") else ()
    axes = (1,) * bool(layer.integer("across_channel", 1)) + spatial
    need(axes, "normalises over no axis")
    epsilon, mode = layer.real("eps", 1e-4), layer.choice("eps_mode", range(3))
    need(epsilon > 0, "is undefined at zero unless epsilon is positive")
    op = Normalize(axes, 2.0, epsilon**0.5 if mode == 2 else epsilon, "max" if mode else "add")
    size, is_shared = layer.integer("scale_data_size"), layer.integer("channel_shared")
    need(size == (1 if is_shared else x.shape[1]), "its scale_data_size does not fit its channels")
    step = sketched([x, () if is_shared else (size,)], lambda x, by: x.then(op).then(Scale(), by))
    return dataclasses.replace(step, result=layer.x.shape)


def interp(layer: NcnnLayer) -> Operation:
    x, mode = layer.x, layer.choice("resize_type", MODES)
    need(x.rank < 5, "resizes a Mat of four axes")
    x = x.view(*x.shape, 1, 1) if x.rank == 2 else x
    rank = x.rank - 2
    sizes = layer.per_axis("out_size", 2, 0, linked=False)
    scales: tuple[float, ...] = ()
    if layer.has("size_expr"):
        sizes = layer.sizes("size_expr")[::-1]
        need(len(sizes) >= rank, "its size_expr does not give a size for each axis")
    elif layer.integer("dynamic_target_size"):
        sizes = layer.inputs[-1].shape
    elif not all(sizes):
        sizes, scales = (), (layer.real("height_scale", 1), layer.real("width_scale", 1))[-rank:]
    op = Interpolate(mode, sizes[-rank:], scales)
    if mode != "nearest":
        corners = layer.integer("align_corner")
        op = dataclasses.replace(op, coordinates="align_corners" if corners else "half_pixel")
    return Operation(op, [x])


RULES: Mapping[str, Rule] = {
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
    "Gemm": gemm,
    "Embed": embed,
    "Normalize": normalize,
    "BatchNorm": batch_norm,
    "InstanceNorm": instance_norm,
    "GroupNorm": group_norm,
    "LayerNorm": layer_norm,
    "LRN": lrn,
    "Scale": scale,
    "Bias": lambda layer: per_channel(layer, BiasAdd(), layer.integer("bias_data_size"), 1),
    "PReLU": lambda layer: Operation(PReLU(), [layer.x, (layer.integer("num_slope"),)]),
    "Interp": interp,
}
