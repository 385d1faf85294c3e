"""Pooling in Relay."""

import math

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.windows import Window


def pool(b: RelayBuilder, kind: str, x: Symbol, window: Window, **flags: bool) -> Symbol:
    function = b.name(f"relay.nn.{kind}_pool{len(window.kernel)}d")
    return function(x, window.kernel, window.strides, window.dilations, window.pads, **flags)


def kernel_means(b: RelayBuilder, x: Symbol, window: Window) -> Symbol:
    """Each window's sum over the whole kernel's size."""
    return pool(b, "avg", x, window, count_include_pad=True)


@DIALECT.lowers(MaxPool)
def max_pool(b: RelayBuilder, op: MaxPool, x: Symbol) -> list[Symbol]:
    if not op.indices or b.case.invalid:
        return [pool(b, "max", x, op.window, ceil_mode=op.ceil)]
    b.composed = True
    spatial = b.shape[2:]
    window = op.floor_window(spatial)
    y = pool(b, "max", x, window)
    places = b.relay.arange(*(b.number(n, "int64") for n in (0, math.prod(spatial), 1)), "int64")
    places = b.nn.pad(b.relay.reshape(places, spatial), window.pad_pairs)
    padded = b.nn.pad(x, [(0, 0), (0, 0), *window.pad_pairs], -math.inf)
    found = b.number(0, "int64")
    for cuts in window.cuts(window.positions(spatial)):
        bounds = list(zip(*((cut.start, cut.stop, cut.step) for cut in cuts), strict=True))
        tap = b.relay.strided_slice(padded, *bounds, list(range(2, len(b.shape))))
        found = b.relay.where(b.relay.equal(tap, y), b.relay.strided_slice(places, *bounds), found)
    return [y, found]


@DIALECT.lowers(AvgPool)
def avg_pool(b: RelayBuilder, op: AvgPool, x: Symbol) -> Symbol:
    if op.divisor == "kernel":
        return kernel_means(b, x, op.floor_window(b.shape[2:]))
    return pool(b, "avg", x, op.window, ceil_mode=op.ceil, count_include_pad=op.divisor == "padded")


@DIALECT.lowers(LpPool)
def lp_pool(b: RelayBuilder, op: LpPool, x: Symbol) -> Symbol:
    b.composed = True
    powers = b.relay.power(b.relay.abs(x), b.number(op.p))
    sums = kernel_means(b, powers, op.floor_window(b.shape[2:])) * b.number(math.prod(op.kernel))
    return b.relay.power(sums, b.number(1 / op.p))


@DIALECT.lowers(AdaptiveMaxPool, AdaptiveAvgPool)
def adaptive_pool(b: RelayBuilder, op: AdaptivePool, x: Symbol) -> Symbol:
    kind = "max" if isinstance(op, AdaptiveMaxPool) else "avg"
    if op.sizes == (1, 1):
        return b.name(f"relay.nn.global_{kind}_pool2d")(x)
    return b.name(f"relay.nn.adaptive_{kind}_pool{len(op.sizes)}d")(x, op.sizes)
