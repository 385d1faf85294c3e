"""Pools and reductions."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import Unsupported, only_if
from opparity.harness.dialects.ncnn import axes
from opparity.harness.dialects.ncnn.builder import Mat, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.dialects.ncnn.linear import same_side
from opparity.harness.formats.ncnn import RANK_SUFFIX, REDUCERS
from opparity.ops.reductions import reduce
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.windows import Window

MAXIMUM, AVERAGE = 0, 1
CEIL, FLOOR, SAME_UPPER_MODE, SAME_LOWER_MODE = range(4)
SPELLINGS = ["same", "explicit_pads"]


def pooled(x: Mat, op: Pool, **fields: Any) -> Mat:
    rank, spatial = x.rank - 2, x.shape[2:]
    explicit = op.floor_window(spatial)
    pads, mode = op.pads, CEIL if op.ceil else FLOOR
    if x.net.spelling == "same":
        mode = SAME_UPPER_MODE if same_side(explicit, spatial) else SAME_LOWER_MODE
        pads = (0, 0) * rank
    elif x.net.spelling == "explicit_pads":
        pads, mode = explicit.pads, FLOOR
    return x.net.layer(
        f"Pooling{RANK_SUFFIX[rank]}",
        [x],
        (*x.shape[:2], *explicit.positions(spatial)),
        kernel=op.kernel,
        stride=op.strides,
        pad_before=pads[:rank],
        pad_after=pads[rank:],
        pad_mode=mode,
        **fields,
    )


def dilated_maximum(x: Mat, window: Window) -> Mat:
    """Pooling has no dilation: take the maximum of shifted copies, one axis at a time."""
    slack = window.slack(x.shape[2:])
    x = axes.padded(x, [(0, 0), (0, 0), *window.pad_pairs], value=float(np.finfo(np.float32).min))
    for axis, (span, dilation, stride, room) in enumerate(
        zip(window.spans, window.dilations, window.strides, slack, strict=True), 2
    ):
        taps = (axes.cut(x, {axis: (at, at + room + 1)}) for at in range(0, span, dilation))
        x = axes.thinned(functools.reduce(lambda a, b: a.binary("max", b), taps), axis, stride)
    return x


@DIALECT.lowers(MaxPool, spellings=SPELLINGS)
def max_pool(net: Net, op: MaxPool, x: Mat) -> Mat:
    only_if(not op.indices, "ncnn has no int64 blobs for the indices")
    if op.window.spans != op.kernel:
        return dilated_maximum(x, op.floor_window(x.shape[2:]))
    return pooled(x, op, pooling_type=MAXIMUM)


@DIALECT.lowers(AvgPool, spellings=SPELLINGS)
def avg_pool(net: Net, op: AvgPool, x: Mat) -> Mat:
    equal = op.equal_divisors(x.shape[2:])
    if net.spelling in SPELLINGS and equal == ["padded"]:
        raise Unsupported("explicit pads would count what `ceil` adds")
    # Counting the pads is as near as ncnn comes to "padded"; it also counts what `ceil` adds.
    count_pads = "input" not in equal or op.divisor == "kernel"
    return pooled(x, op, pooling_type=AVERAGE, count_include_pad=count_pads)


@DIALECT.lowers(LpPool)
def lp_pool(net: Net, op: LpPool, x: Mat) -> Mat:
    explicit = dataclasses.replace(op, pads=op.floor_window(x.shape[2:]).pads, ceil=False)
    powers = abs(x).then("Power", power=op.p)
    means = pooled(powers, explicit, pooling_type=AVERAGE, count_include_pad=1)
    return means.then("Power", power=1 / op.p, scale=float(math.prod(op.kernel)))


@DIALECT.lowers(AdaptiveMaxPool, AdaptiveAvgPool, spellings=["adaptive"])
def adaptive_pool(net: Net, op: AdaptivePool, x: Mat) -> Mat:
    kind, shape = f"Pooling{RANK_SUFFIX[x.rank - 2]}", (*x.shape[:2], *op.sizes)
    method = MAXIMUM if isinstance(op, AdaptiveMaxPool) else AVERAGE
    if max(op.sizes) == 1 and net.spelling != "adaptive":
        return net.layer(kind, [x], x.shape[:2], pooling_type=method, global_pooling=1).view(*shape)
    return net.layer(kind, [x], shape, pooling_type=method, adaptive_pooling=1, out_size=op.sizes)


@DIALECT.lowers(*REDUCERS.values(), spellings=["reduce_all"])
def reduction(net: Net, op: reduce.Reduction, x: Mat) -> Mat:
    return axes.reduced(x, op.name.removeprefix("reduce_"), op.axes, op.keepdims, op.coeff)
