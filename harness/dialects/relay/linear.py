"""Matrix products and convolutions in Relay."""

import math

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Shape


def spare_short_rows(b: RelayBuilder, features: int) -> None:
    b.spare_bad_read(reads=b.case.inputs[1].shape[1] < features, what="the length of dense's rows")


@DIALECT.lowers(InnerProduct)
def inner_product(
    b: RelayBuilder, op: InnerProduct, x: Symbol, weight: Symbol, *bias: Symbol
) -> Symbol:
    if not 0 <= op.axis < len(b.shape):
        b.cannot_state_invalid("dense has no axis")
    leading, features = b.shape[: op.axis], math.prod(b.shape[op.axis :])
    if not op.transpose:
        spare_short_rows(b, features)
    if (len(b.shape), op.axis) != (2, 1):
        b.composed = b.case.has_empty
        x = b.relay.reshape(x, (math.prod(leading), -1))
    y = b.nn.matmul(x, weight) if op.transpose else b.nn.dense(x, weight)
    if bias:
        y = b.nn.bias_add(y, *bias)
    return y if op.axis == 1 else b.relay.reshape(y, (*leading, -1))


@DIALECT.lowers(Matmul)
def matmul(b: RelayBuilder, op: Matmul, left: Symbol, right: Symbol) -> Symbol:
    flags = {"transpose_a": op.transpose_a, "transpose_b": op.transpose_b}
    first, second = (tensor.shape for tensor in b.case.inputs)
    if len(first) == len(second) == 2:
        if op.transpose_b and not op.transpose_a:  # which Relay turns into dense
            spare_short_rows(b, first[1])
        return b.nn.matmul(left, right, **flags)
    if len(first) == len(second) == 3:
        return b.nn.batch_matmul(left, right, **flags)
    b.composed = True
    b.cannot_state_invalid("Relay multiplies only operands of rank 2 or 3")
    output = b.case.outputs[0].shape
    batch = output[: max(len(first), len(second), 2) - 2]

    def stacked(operand: Symbol, shape: Shape) -> Symbol:
        spread = b.relay.broadcast_to(b.relay.reshape(operand, shape), batch + shape[-2:])
        return b.relay.reshape(spread, (-1, *shape[-2:]))

    rows = stacked(left, first if len(first) > 1 else (1, *first))
    columns = stacked(right, second if len(second) > 1 else (*second, 1))
    return b.relay.reshape(b.nn.batch_matmul(rows, columns, **flags), output)


@DIALECT.lowers(Conv, ConvTranspose)
def conv(
    b: RelayBuilder, op: Conv | ConvTranspose, x: Symbol, weight: Symbol, *bias: Symbol
) -> Symbol:
    filters, per_group, *kernel = b.case.inputs[1].shape
    name, extra = f"conv{len(kernel)}d", {}
    if isinstance(op, ConvTranspose):
        name, extra = f"{name}_transpose", {"output_padding": op.output_padding}
        filters = per_group * op.groups
    b.spare_bad_read(reads=filters % op.groups != 0, what="that the groups divide the filters")
    y: Symbol = getattr(b.nn, name)(
        x,
        weight,
        strides=op.strides,
        padding=op.pads,
        dilation=op.dilations,
        groups=op.groups,
        # Optional in the API, but the layout pass of opt_level=3 needs both.
        channels=filters,
        kernel_size=kernel,
        **extra,
    )
    return b.nn.bias_add(y, *bias) if bias else y
