"""Convolutions and matrix products."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import only_if
from opparity.harness.dialects.torch.builder import CHANNELS_LAST, DIALECT, TorchBuilder
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.spatial.conv_transpose import ConvTranspose

SAME = "same"


@DIALECT.lowers(Conv, spellings=[CHANNELS_LAST, SAME])
def conv(b: TorchBuilder, op: Conv, x: Symbol, *parameters: Symbol) -> Symbol:
    window = op.window(b.case.inputs[1].shape)
    padding: object = window.symmetric_pads
    if b.spelling == SAME:
        is_same = window.pad_pairs == [((n - 1) // 2, n // 2) for n in window.spans]
        only_if({*op.strides} == {1} and is_same, "the padding does not keep the extents")
        padding = SAME
    elif padding is None:
        b.compose()
        x, padding = b.padded(x, window.pad_pairs), 0
    return b.spatial("conv")(
        x, *parameters, stride=op.strides, padding=padding, dilation=op.dilations, groups=op.groups
    )


@DIALECT.lowers(ConvTranspose, spellings=[CHANNELS_LAST])
def conv_transpose(b: TorchBuilder, op: ConvTranspose, *inputs: Symbol) -> Symbol:
    window = op.window(b.case.inputs[1].shape)
    y = b.spatial("conv_transpose")(
        *inputs,
        stride=op.strides,
        padding=window.symmetric_pads or 0,
        output_padding=op.output_padding,
        groups=op.groups,
        dilation=op.dilations,
    )
    if window.symmetric_pads:
        return y
    b.compose()
    return b.padded(y, [(-before, -after) for before, after in window.pad_pairs])


@DIALECT.lowers(InnerProduct)
def inner_product(
    b: TorchBuilder, op: InnerProduct, x: Symbol, weight: Symbol, *bias: Symbol
) -> Symbol:
    if op.axis != len(b.shape) - 1:
        x = x.flatten(b.axis(op.axis))
    return b.F.linear(x, weight.mT if op.transpose else weight, *bias)


@DIALECT.lowers(Matmul)
def matmul(b: TorchBuilder, op: Matmul, left: Symbol, right: Symbol) -> Symbol:
    return b.torch.matmul(
        left.mT if op.transpose_a else left, right.mT if op.transpose_b else right
    )
