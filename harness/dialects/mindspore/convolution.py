"""Convolutions and products in MindSpore."""

import math

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.mindspore.builder import (
    CELL,
    DIALECT,
    FUNCTION,
    MindSporeBuilder,
    paired,
    widened,
)
from opparity.harness.dialects.trial import only_if
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.quantised.integer_products import PRODUCTS
from opparity.ops.quantised.quantize import CONVERSIONS
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window

SAME, VALID = "same", "valid"


def pads_same(window: Window, spatial: Shape) -> bool:
    """Whether `pad_mode="same"` stands for these pads."""
    return window.pads == window.same_pads(spatial, odd_first=False)


def geometry(b: MindSporeBuilder, window: Window, padded: Shape, rank: int) -> dict[str, object]:
    """The arguments that every convolution takes. `padded` holds the extents that get padding."""
    arguments: dict[str, object] = {
        "kernel_size": widened(window.kernel, rank),
        "stride": widened(window.strides, rank),
        "dilation": widened(window.dilations, rank),
    }
    if b.spelling in (SAME, VALID):
        only_if(pads_same(window, padded) if b.spelling == SAME else not any(window.pads))
        return {**arguments, "pad_mode": b.spelling}
    return {**arguments, "pad_mode": "pad", "pad": paired(window.pads, rank)}


def with_bias(b: MindSporeBuilder, y: Symbol, *bias: Symbol) -> Symbol:
    return b.ops.BiasAdd()(y, *bias) if bias else y


@DIALECT.lowers(Conv, spellings=[SAME, VALID])
def conv(b: MindSporeBuilder, op: Conv, x: Symbol, weight: Symbol, *bias: Symbol) -> Symbol:
    weight_shape = b.case.inputs[1].shape
    rank = max(len(b.shape) - 2, 2)
    arguments = geometry(b, op.window(weight_shape), b.shape[2:], rank)
    primitive = getattr(b.ops, f"Conv{rank}D")(weight_shape[0], group=op.groups, **arguments)
    y = primitive(b.raised(x, b.shape, rank), b.raised(weight, weight_shape, rank))
    return b.lowered(with_bias(b, y, *bias), rank)


@DIALECT.lowers(ConvTranspose, spellings=[SAME, VALID, CELL])
def conv_transpose(
    b: MindSporeBuilder, op: ConvTranspose, x: Symbol, weight: Symbol, *bias: Symbol
) -> Symbol:
    weight_shape = b.case.inputs[1].shape
    rank = max(len(b.shape) - 2, 2)
    channels, filters = weight_shape[0], weight_shape[1] * op.groups
    extents = op.extents(b.shape, weight_shape)
    arguments = geometry(b, op.window(weight_shape), extents, rank) | {"group": op.groups}
    extra = widened(op.output_padding, rank, 0)
    x, weight = b.raised(x, b.shape, rank), b.raised(weight, weight_shape, rank)
    if b.spelling == CELL:
        only_if(rank == 2 and not b.case.invalid)
        arguments["padding"] = arguments.pop("pad")
        if b.case.is_narrow:
            arguments["dtype"] = b.dtype(b.case.precision)
        cell = b.nn.Conv2dTranspose(
            channels, filters, output_padding=extra, has_bias=bool(bias), **arguments
        )
        for name, value in zip(("weight", "bias"), (weight, *bias), strict=False):
            getattr(cell, name).set_data(value)
        return b.lowered(cell(x), rank)
    if rank == 2:
        sizes = (b.shape[0], filters, *widened(extents, rank))
        y = b.ops.Conv2DTranspose(channels, **arguments)(x, weight, sizes)
    else:
        only_if(b.spelling not in (SAME, VALID))
        y = b.ops.Conv3DTranspose(channels, filters, output_padding=extra, **arguments)(x, weight)
    return b.lowered(with_bias(b, y, *bias), rank)


@DIALECT.lowers(Matmul, spellings=[FUNCTION])
def matmul(b: MindSporeBuilder, op: Matmul, left: Symbol, right: Symbol) -> Symbol:
    ranks = {tensor.rank for tensor in b.case.inputs}
    # The primitives do not broadcast.
    batches = {tensor.shape[:-2] for tensor in b.case.inputs}
    if b.spelling != FUNCTION and len(batches) == 1 and 1 not in ranks:
        primitive = b.ops.MatMul if ranks == {2} else b.ops.BatchMatMul
        return primitive(op.transpose_a, op.transpose_b)(left, right)
    b.composed = op.transpose_a or op.transpose_b
    return b.ops.matmul(
        b.ops.swapaxes(left, -1, -2) if op.transpose_a else left,
        b.ops.swapaxes(right, -1, -2) if op.transpose_b else right,
    )


@DIALECT.lowers(InnerProduct, spellings=["matmul"])
def inner_product(
    b: MindSporeBuilder, op: InnerProduct, x: Symbol, weight: Symbol, *bias: Symbol
) -> Symbol:
    if not 0 <= op.axis < len(b.shape):
        b.require_valid()
    leading, features = b.shape[: op.axis], math.prod(b.shape[op.axis :])
    if op.transpose or b.spelling == "matmul":
        # What nn.Dense runs.
        rows = b.reshape(x, (math.prod(leading), features))
        y = b.ops.MatMul(transpose_b=not op.transpose)(rows, weight)
        return b.reshape(with_bias(b, y, *bias), (*leading, -1))
    if op.axis < len(b.shape) - 1:
        x = b.reshape(x, (*leading, features))
    return b.ops.Dense()(x, weight, bias[0] if bias else None)


DIALECT.cannot_express(
    *CONVERSIONS, *PRODUCTS, reason="MindSpore leaves quantised models to MindSpore Lite"
)
