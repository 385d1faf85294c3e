"""Pooling and Reduction."""

import math
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.prototxt import maths, moves
from opparity.harness.dialects.prototxt.builder import DIALECT, H_AND_W, STATED, Blob, NetBuilder
from opparity.harness.formats.prototxt.meanings import REDUCTIONS
from opparity.ops.reductions import reduce
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, bins
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.tensor import Shape

ROUNDINGS = {"round_mode": ("FLOOR", "CEIL"), "ceil_mode": (False, True)}
LOWEST = float(np.finfo(np.float32).min)

OPERATIONS = {op: name for name, op in REDUCTIONS.items()}


def window_fields(b: NetBuilder, kernel: Shape, strides: Shape, pads: Shape) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, (h, w) in {"kernel_size": kernel, "stride": strides, "pad": pads}.items():
        stem = name.removesuffix("_size")
        apart = h != w or b.spelling == H_AND_W
        fields |= {f"{stem}_h": h, f"{stem}_w": w} if apart else {name: h}
    return fields


def fits_the_layer(op: MaxPool | AvgPool, spatial: Shape) -> bool:
    """Whether Pooling says this case, rounding aside."""
    if len(spatial) != 2 or op.pads[:2] != op.pads[2:] or max(op.window.dilations) > 1:
        return False
    return isinstance(op, MaxPool) or "padded" in op.equal_divisors(spatial)


def windows(b: NetBuilder, op: Pool, x: Blob, method: str) -> Blob:
    """Any window, one axis at a time, over explicit padding. A mean counts the whole kernel."""
    window = op.floor_window(x.shape[2:])
    x = moves.pad(b, x, window.pad_pairs, LOWEST if method == "MAX" else 0)
    axes = zip(window.kernel, window.strides, window.dilations, strict=True)
    for axis, (size, stride, dilation) in enumerate(axes, 2):
        if dilation > 1 and size > 1:
            length = x.shape[axis] - dilation * (size - 1)
            taps = (moves.narrow(b, x, axis, tap * dilation, length) for tap in range(size))
            x, size = maths.maximum(b, *taps), 1
        x = moves.slide(b, x, axis, method, size, stride)
    return x


@DIALECT.lowers(MaxPool, AvgPool, spellings=(H_AND_W, *ROUNDINGS))
def pool(b: NetBuilder, op: MaxPool | AvgPool, x: Blob) -> Blob:
    if isinstance(op, MaxPool) and op.indices:
        raise Unsupported("Pooling gives its indices as float32, not as integers")
    method, spatial = "MAX" if isinstance(op, MaxPool) else "AVE", x.shape[2:]
    slack = zip(op.window.slack(spatial), op.strides, strict=True)
    rounds_up = op.ceil or not any(room % stride for room, stride in slack)
    states_rounding = b.spelling in b.roundings
    if fits_the_layer(op, spatial) and (rounds_up or states_rounding):
        fields = window_fields(b, op.kernel, op.strides, op.pads[:2])
        fields |= {b.spelling: ROUNDINGS[b.spelling][op.ceil]} if states_rounding else {}
        return b.layer("Pooling", x, top=b.top, pool=method, **fields)
    b.compose()
    y = windows(b, op, x, method)
    if isinstance(op, MaxPool) or "kernel" in op.equal_divisors(spatial):
        return y
    correction = math.prod(op.kernel) / op.counts(spatial, op.divisor)
    return maths.affine(b, y, 2, b.constant(correction), None)


@DIALECT.lowers(LpPool)
def lp_pool(b: NetBuilder, op: LpPool, x: Blob) -> Blob:
    b.compose()
    means = windows(b, op, maths.power(b, maths.absolute(b, x), op.p), "AVE")
    return maths.power(b, means, 1 / op.p, math.prod(op.kernel))


@DIALECT.lowers(AdaptiveMaxPool, AdaptiveAvgPool)
def adaptive_pool(b: NetBuilder, op: AdaptivePool, x: Blob) -> Blob:
    method = "MAX" if isinstance(op, AdaptiveMaxPool) else "AVE"
    if op.sizes == (1, 1):
        return b.layer("Pooling", x, top=b.top, pool=method, global_pooling=True)
    b.compose()
    for axis, size in enumerate(op.sizes, 2):
        step, remainder = divmod(x.shape[axis], size)
        if remainder:
            spans = bins(x.shape[axis], size)
            parts = [moves.narrow(b, x, axis, start, stop - start) for start, stop in spans]
            pooled = [moves.slide(b, part, axis, method, part.shape[axis], 1) for part in parts]
            x = moves.join(b, pooled, axis)
        else:
            x = moves.slide(b, x, axis, method, step, step)
    return x


@DIALECT.lowers(*OPERATIONS, spellings=(STATED,))
def reduction(b: NetBuilder, op: reduce.Reduction, x: Blob) -> Blob:
    fields: dict[str, Any] = {"operation": OPERATIONS[type(op)], "coeff": op.coeff}
    trailing = op.axes == tuple(range(op.axes[0], max(x.rank, op.axes[0] + 1)))
    if trailing and not op.keepdims:
        return b.layer("Reduction", x, top=b.top, axis=b.axis(op.axes[0]), **fields)
    shape, terms = b.compose(), op.terms(x.shape)
    others = [axis for axis in range(x.rank) if axis not in op.axes]
    rows = moves.reshape(b, moves.permute(b, x, [*others, *op.axes]), (x.size // terms, terms))
    y = b.layer("Reduction", rows, top=rows.shape[:1], axis=1, **fields)
    return moves.reshape(b, y, shape)


@DIALECT.lowers(reduce.ReduceMax, reduce.ReduceLogsumexp)
def reduction_from_maximum(b: NetBuilder, op: reduce.Reduction, x: Blob) -> Blob:
    shape = b.compose()
    y = maths.largest(b, x, op.axes)
    if isinstance(op, reduce.ReduceLogsumexp):
        sums = maths.total(b, b.layer("Exp", maths.subtract(b, x, y)), op.axes)
        y = maths.add(b, y, b.layer("Log", sums))
    return moves.reshape(b, maths.power(b, y, scale=op.coeff), shape)
