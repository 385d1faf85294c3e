"""Convolutions in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.conv import Conv


@DIALECT.lowers(Conv)
def conv(b: RelayBuilder, op: Conv, x: Symbol, weight: Symbol, *bias: Symbol) -> Symbol:
    filters, _, *kernel = b.case.inputs[1].shape
    y: Symbol = getattr(b.relay.nn, f"conv{len(kernel)}d")(
        x,
        weight,
        strides=op.strides,
        padding=op.pads,
        dilation=op.dilations,
        groups=op.groups,
        # Optional in the API, but the layout pass of opt_level=3 needs both.
        channels=filters,
        kernel_size=kernel,
    )
    return b.relay.nn.bias_add(y, *bias) if bias else y
