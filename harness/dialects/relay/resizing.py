"""Interpolation in Relay."""

from fractions import Fraction

import numpy as np

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.harness.dialects.relay.pooling import adaptive_pool
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.tensor import Shape

ROUNDINGS = {"half_down": "round_prefer_floor", "half_up": "round_prefer_ceil"}
LARGEST_DENOMINATOR = 20
WITHOUT_CSE = "without_cse"
"""Leaves out the pass after which LLVM rejects these kernels, so that their values are judged."""


def leave_out_cse(b: RelayBuilder) -> None:
    if b.spelling == WITHOUT_CSE:
        b.left_out = ["tir.CommonSubexprElimTIR"]


@DIALECT.lowers(Interpolate, spellings=["upsampling", WITHOUT_CSE])
def interpolate(b: RelayBuilder, op: Interpolate, x: Symbol) -> Symbol:
    sizes = op.extents(b.shape[2:])
    if op.mode in ("linear", "cubic"):
        leave_out_cse(b)
    if op.mode == "area":
        return adaptive_pool(b, AdaptiveAvgPool(sizes), x)
    if op.facts(b.case.inputs)["truncated"] and op.coordinates != "align_corners":
        return resize_by_scale(b, op, x, sizes)
    is_upsampling = (op.mode, op.coordinates, op.rounding) == ("nearest", "asymmetric", "floor")
    if b.spelling == "upsampling" and is_upsampling and len(op.scales) == 2:
        return b.nn.upsampling(x, *op.scales)
    return resize(b, op, x, sizes)


def resize(b: RelayBuilder, op: Interpolate, x: Symbol, sizes: Shape) -> Symbol:
    return b.name(f"relay.image.resize{len(sizes)}d")(
        x,
        sizes,
        method="nearest_neighbor" if op.mode == "nearest" else op.mode,
        coordinate_transformation_mode=op.coordinates,
        rounding_method=ROUNDINGS.get(op.rounding, op.rounding),
        cubic_alpha=op.cubic_a,
    )


def resize_by_scale(b: RelayBuilder, op: Interpolate, x: Symbol, sizes: Shape) -> Symbol:
    """Relay steps by the ratio of the extents, so repeat x's edge until that is the scale."""
    b.composed = True
    ratios = [Fraction(scale).limit_denominator(LARGEST_DENOMINATOR) for scale in op.scales]
    if any(np.float32(r) != np.float32(s) for r, s in zip(ratios, op.scales, strict=True)):
        raise Unsupported(
            "Relay steps by the ratio of the extents, and the scale is no small ratio"
        )
    if op.coordinates == "pytorch_half_pixel" and 1 in sizes:
        raise Unsupported("Relay steps by the ratio of the extents, which one output cannot keep")
    axes = list(zip(b.shape[2:], ratios, strict=True))
    pads = [(0, -extent % ratio.denominator) for extent, ratio in axes]
    padded = b.nn.pad(x, [(0, 0), (0, 0), *pads], pad_mode="edge")
    # Fused, the two would share the source coordinate: see the divergence debug-info-refused.
    padded = b.relay.annotation.stop_fusion(padded)
    larger = tuple(ratio.numerator * -(-extent // ratio.denominator) for extent, ratio in axes)
    y = resize(b, op, padded, larger)
    return b.relay.strided_slice(y, [0] * len(b.shape), b.shape[:2] + sizes)
