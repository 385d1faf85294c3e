"""Interpolation."""

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.ncnn.builder import Mat, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.dialects.ncnn.pooling import adaptive_pool
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.spatial.interpolate import CUBIC_A, Interpolate
from opparity.ops.tensor import Shape

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


def interp_means_it(op: Interpolate, sizes: Shape) -> bool:
    if op.mode == "nearest":
        return (op.coordinates, op.rounding) == ("asymmetric", "floor")
    if op.coordinates == "pytorch_half_pixel" and 1 in sizes:
        return False
    return op.coordinates != "asymmetric" and op.cubic_a == CUBIC_A


def interp(x: Mat, op: Interpolate, sizes: Shape) -> Mat:
    if min(x.shape[2:]) < TAPS[op.mode]:
        raise Unsupported(
            f"ncnn's {op.mode} Interp reads out of bounds on an extent below {TAPS[op.mode]}"
        )
    return x.net.layer(
        "Interp",
        [x],
        (*x.shape[:2], *sizes),
        resize_type=list(TAPS).index(op.mode) + 1,
        align_corner=op.coordinates == "align_corners",
        # A Mat of two axes keeps its height, but without one the layer would go by its scales.
        **({"scale": op.scales} if op.scales else {"out_size": (1, *sizes)[-2:]}),
    )


@DIALECT.lowers(Interpolate)
def interpolate(net: Net, op: Interpolate, x: Mat) -> Mat:
    sizes = op.extents(x.shape[2:])
    if op.mode == "area":
        return adaptive_pool(net, AdaptiveAvgPool(sizes), x)
    if len(sizes) < 3 and interp_means_it(op, sizes):
        return interp(x, op, sizes)
    raise Decompose
