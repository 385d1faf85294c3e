"""Convolutions in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.conv import Conv
from opparity.ops.spatial.conv_transpose import ConvTranspose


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
