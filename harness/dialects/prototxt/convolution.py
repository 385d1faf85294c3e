"""Convolution, Deconvolution and InnerProduct."""

import math
from typing import Any

from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Unsupported
from opparity.harness.dialects.prototxt import maths, moves
from opparity.harness.dialects.prototxt.builder import (
    DIALECT,
    H_AND_W,
    PER_AXIS,
    STATED,
    TRANSPOSED,
    Blob,
    NetBuilder,
    any_computed,
)
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Shape

ND_IM2COL = "force_nd_im2col"
MOST_PRODUCTS = 1 << 27


def geometry(b: NetBuilder, op: Conv | ConvTranspose, kernel: Shape, pads: Shape) -> dict[str, Any]:
    """The window's fields: once if all axes agree, for each axis, or as _h and _w."""
    fields: dict[str, Any] = {"group": op.groups, "force_nd_im2col": b.spelling == ND_IM2COL}
    rows = [
        ("kernel_size", kernel, None),
        ("stride", op.strides, 1),
        ("pad", pads, 0),
        ("dilation", op.dilations, 1),
    ]
    per_axis = b.spelling == PER_AXIS or len(kernel) > b.repeats_for
    for name, values, default in rows:
        if b.spelling == H_AND_W and len(kernel) == 2 and name != "dilation":
            stem = name.removesuffix("_size")
            fields |= {f"{stem}_h": values[0], f"{stem}_w": values[1]}
        elif per_axis or len(set(values)) > 1:
            fields[name] = values
        elif values[0] != default:
            fields[name] = values[0]
    if b.spelling == NEGATIVE_AXIS and not b.composed:
        fields["axis"] = b.axis(1)
    return fields


@DIALECT.lowers(Conv, spellings=(PER_AXIS, H_AND_W, ND_IM2COL))
def conv(b: NetBuilder, op: Conv, x: Blob, weight: Blob, *bias: Blob) -> Blob:
    pairs = op.window(weight.shape).pad_pairs
    pads = tuple(map(min, pairs))
    if any(before != after for before, after in pairs):
        b.compose()
        x = moves.pad(b, x, [(pair[0] - min(pair), pair[1] - min(pair)) for pair in pairs])
    return b.layer(
        "Convolution",
        x,
        top=b.top,
        blobs=[weight, *bias],
        num_output=weight.shape[0],
        bias_term=bool(bias),
        **geometry(b, op, weight.shape[2:], pads),
    )


@DIALECT.lowers(ConvTranspose, spellings=(PER_AXIS, H_AND_W, ND_IM2COL))
def conv_transpose(b: NetBuilder, op: ConvTranspose, x: Blob, weight: Blob, *bias: Blob) -> Blob:
    def deconvolve(pads: Shape, bias: tuple[Blob, ...], top: Shape) -> Blob:
        return b.layer(
            "Deconvolution",
            x,
            top=top,
            blobs=[weight, *bias],
            num_output=weight.shape[1] * op.groups,
            bias_term=bool(bias),
            **geometry(b, op, weight.shape[2:], pads),
        )

    axes = zip(op.window(weight.shape).pad_pairs, op.output_padding, strict=True)
    cuts = [(before, after - extra) for (before, after), extra in axes]
    if all(before == after for before, after in cuts):
        return deconvolve(op.pads[: len(cuts)], bias, b.top)
    batch, filters, *extents = b.compose()
    uncut = (extent + sum(cut) for extent, cut in zip(extents, cuts, strict=True))
    y = deconvolve((0,) * len(cuts), (), (batch, filters, *uncut))
    y = moves.pad(b, y, [(-before, -after) for before, after in cuts])
    return maths.affine(b, y, 1, None, bias[0] if bias else None)


@DIALECT.lowers(InnerProduct, spellings=(STATED,))
def inner_product(b: NetBuilder, op: InnerProduct, x: Blob, weight: Blob, *bias: Blob) -> Blob:
    if any_computed(weight, *bias):
        rows = x.viewed(math.prod(x.shape[: op.axis]), -1)
        y = matmul(b, Matmul(transpose_b=not op.transpose), rows, weight)
        return maths.add(b, y, *bias) if bias else y
    return b.layer(
        "InnerProduct",
        x,
        top=b.top,
        blobs=[weight, *bias],
        num_output=weight.shape[op.transpose],
        bias_term=bool(bias),
        axis=b.axis(op.axis),
        transpose=op.transpose,
    )


def transposed(b: NetBuilder, x: Blob) -> Blob:
    return moves.permute(b, x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


@DIALECT.lowers(Matmul)
def matmul(b: NetBuilder, op: Matmul, left: Blob, right: Blob) -> Blob:
    shape = b.compose()
    left = transposed(b, left) if op.transpose_a else left
    terms = left.shape[-1]
    if right.rank <= 2 and right.value is not None:
        # A weight is stored in the layer's own layout, one row for each output.
        rows = right.value if op.transpose_b else right.value.T
        weight = Blob(right.name + TRANSPOSED * (not op.transpose_b), rows.shape, rows).viewed(
            -1, terms
        )
        count, units = left.size // terms, weight.shape[0]
        x = moves.reshape(b, left, (count, terms))
        y = b.layer(
            "InnerProduct", x, top=(count, units), blobs=[weight], num_output=units, bias_term=False
        )
        return moves.reshape(b, y, shape)
    if math.prod(shape) * terms > MOST_PRODUCTS:
        raise Unsupported("Caffe has no layer for this product, and it is too large to write out")
    right = right if op.transpose_b or right.rank == 1 else transposed(b, right)
    products = maths.multiply(
        b,
        moves.reshape(b, left, (*left.shape[:-1], 1, terms)),
        moves.reshape(b, right, (*right.shape[:-2], 1, *right.shape[-2:])),
    )
    return moves.reshape(b, maths.total(b, products, [products.rank - 1]), shape)
