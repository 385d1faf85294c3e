"""Convolutions and matrix products."""

import math
from typing import Any

from opparity.harness.dialects.dialect import Unsupported, only_if
from opparity.harness.dialects.ncnn.axes import transposed
from opparity.harness.dialects.ncnn.builder import HINTED, RAW_FLOAT32, Mat, Net, any_computed
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.formats.ncnn import RANK_SUFFIX, SAME_LOWER, SAME_UPPER
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct, Matmul, swapped
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window


def same_side(window: Window, spatial: Shape) -> bool:
    """Whether the pads are SAME_UPPER's, as opposed to SAME_LOWER's."""
    for upper in (True, False):
        if window.pads == window.same_pads(spatial, odd_first=not upper):
            return upper
    raise Unsupported("the pads are not those of SAME")


def filter_fields(
    kind: str, op: Conv | ConvTranspose, weight: Mat, biases: int, shape: Shape
) -> tuple[str, dict[str, Any]]:
    """The layer's whole type, and its fields."""
    rank = weight.rank - 2
    return kind + "DepthWise" * (op.groups > 1) + RANK_SUFFIX[rank], {
        "num_output": shape[1],
        "kernel": weight.shape[2:],
        "dilation": op.dilations,
        "stride": op.strides,
        "pad_before": op.pads[:rank],
        "pad_after": op.pads[rank:],
        "bias_term": biases,
        "weight_data_size": weight.size,
        **({"group": op.groups} if op.groups > 1 else {}),
    }


def filter_layer(
    kind: str,
    op: Conv | ConvTranspose,
    inputs: tuple[Mat, ...],
    shape: Shape,
    **fields: Any,
) -> Mat:
    x, weight, *bias = inputs
    kind, usual = filter_fields(kind, op, weight, len(bias), shape)
    fields = usual | fields
    if (weight.constant and not any_computed(*bias)) or x.rank == 5:
        filters = weight.stored()
        if isinstance(op, ConvTranspose):
            # A file holds each group's filters before its channels.
            filters = filters.reshape(op.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weights = [RAW_FLOAT32, filters, *(blob.stored() for blob in bias)]
        return x.net.layer(kind, [x], shape, weights=weights, **fields)
    blobs = [x, weight.view(1, *weight.shape), *bias]
    return x.net.layer(kind, blobs, shape, dynamic_weight=1, **fields)


@DIALECT.lowers(Conv, spellings=["same", HINTED, "matrix"])
def conv(net: Net, op: Conv, *inputs: Mat) -> Mat:
    x, weight, *_ = inputs
    window, fields = op.window(weight.shape), {}
    if net.spelling == "same":
        pad = SAME_UPPER if same_side(window, x.shape[2:]) else SAME_LOWER
        fields = dict.fromkeys(("pad_before", "pad_after"), (pad,) * (x.rank - 2))
    shape = (x.shape[0], weight.shape[0], *window.positions(x.shape[2:]))
    if net.spelling == "matrix":
        only_if(x.rank == 4 and x.shape[1] == 1 and weight.constant)
        # It misreads a Mat whose rows it has packed, and out of bounds unless it finds no window.
        finds_none = (x.shape[2], window.spans[0], op.strides[0], max(op.pads)) == (4, 2, 1, 0)
        only_if(x.shape[2] % 4 or finds_none)
        inputs = (x.view(x.shape[0], *x.shape[2:]), *inputs[1:])
    return filter_layer("Convolution", op, inputs, shape, **fields)


@DIALECT.lowers(ConvTranspose)
def conv_transpose(net: Net, op: ConvTranspose, *inputs: Mat) -> Mat:
    shape = net.case.outputs[0].shape
    return filter_layer("Deconvolution", op, inputs, shape, output_pad=op.output_padding)


@DIALECT.lowers(InnerProduct, spellings=["gemm"])
def inner_product(net: Net, op: InnerProduct, x: Mat, weight: Mat, *bias: Mat) -> Mat:
    shape = net.case.outputs[0].shape
    units, features = shape[-1], math.prod(x.shape[op.axis :])
    rows = x.view(1, x.size // features, features)
    product = (*rows.shape[:2], units)
    if not weight.constant or any_computed(*bias):
        blobs = [rows, weight.lifted(3), *(blob.lifted(3) for blob in bias)]
        return net.layer("Gemm", blobs, product, trans_b=not op.transpose).view(*shape)
    if net.spelling == "gemm":
        return net.layer(
            "Gemm",
            [rows],
            product,
            trans_b=not op.transpose,
            constant_b=1,
            constant_c=1,
            n=units,
            k=features,
            broadcast_c=4 if bias else -1,
            weights=[array for blob in (weight, *bias) for array in (RAW_FLOAT32, blob.stored())],
        ).view(*shape)
    # The layer flattens a Mat, unless it has two axes and its rows are as long as the features.
    flattens = op.axis == 1 and x.rank <= 5 and not (x.rank == 3 and x.shape[1] == 1)
    matrix = weight.stored().T if op.transpose else weight.stored()
    return net.layer(
        "InnerProduct",
        [x if flattens else rows],
        shape if flattens else product,
        num_output=units,
        bias_term=len(bias),
        weight_data_size=weight.size,
        weights=[RAW_FLOAT32, matrix, *(blob.stored() for blob in bias)],
    ).view(*shape)


@DIALECT.lowers(Matmul, spellings=["gemm", "batched"])
def matmul(net: Net, op: Matmul, a: Mat, b: Mat) -> Mat:
    shape = net.case.outputs[0].shape
    if net.spelling == "gemm" and a.rank == b.rank == 2:
        flags = {"trans_a": op.transpose_a, "trans_b": op.transpose_b}
        return net.layer("Gemm", [a.lifted(3), b.lifted(3)], (1, *shape), **flags).view(*shape)
    if op.transpose_a:
        a = transposed(a, swapped(tuple(range(a.rank)), True))
    rank = max(a.rank, b.rank)
    if rank <= 4 and not (net.spelling == "batched" and rank > 2):
        operands, product = [x.view(1, *x.shape) for x in (a, b)], (1, *shape)
    else:
        operands = [a.lifted(rank), (b if b.rank > 1 else b.view(b.size, 1)).lifted(rank)]
        left, right = operands[0].shape, swapped(operands[1].shape, op.transpose_b)
        product = (*map(max, left[:-2], right[:-2]), left[-2], right[-1])
    return net.layer("MatMul", operands, product, trans_b=op.transpose_b).view(*shape)
