"""Convolutions, pools and resizing."""

import dataclasses
import math
from typing import Any

import numpy as np

from opparity.harness.formats.onnx.names import NEAREST_MODES
from opparity.harness.formats.onnx.padding import same_totals, split_padding, transposed_totals
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import Reading, View, converts
from opparity.ops.conv import Conv
from opparity.ops.reshaping import Permute
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import CUBIC_A, Interpolate
from opparity.ops.spatial.pool import AvgPool, Divisor, LpPool, MaxPool
from opparity.ops.tensor import Shape, Tensor
from opparity.ops.unary.cast import Cast
from opparity.ops.windows import Window

ROUNDINGS = {mode: rounding for rounding, mode in NEAREST_MODES.items()}
EXACT_INDICES = 2**21
MOST_PLANES = 2**16


def stated_window(n: View, kernel: Shape) -> Window:
    """The window with the `pads` attribute, before any `auto_pad`."""
    rank = n.rank - 2
    ones = (1,) * rank
    pads = n.get("pads", (0, 0) * rank)
    window = Window(kernel, n.get("strides", ones), pads, n.get("dilations", ones))
    window.check(rank)
    need(n.get("kernel_shape", kernel) == kernel, "its kernel_shape is not the weight's")
    auto_pad = n.get("auto_pad", "NOTSET")
    known = auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    need(known, f"ONNX has no auto_pad named {auto_pad!r}")
    need(auto_pad == "NOTSET" or not any(pads), "it has both pads and auto_pad")
    return window


def padded_window(n: View, kernel: Shape) -> Window:
    window = stated_window(n, kernel)
    if not n.get("auto_pad").startswith("SAME"):
        return window
    totals = same_totals(window, n.shape()[2:])
    # Half of a negative total may crop the front, and so shift every window.
    if min(totals) < (-1 if n.get("auto_pad") == "SAME_UPPER" else 0):
        n.open_points.append("ONNX does not say where windows lie when auto_pad comes out negative")
    elif min(totals) < 0:
        n.assumed.append("auto_pad pads nothing where the stride passes the kernel")
    pads = split_padding([max(total, 0) for total in totals], n.get("auto_pad"))
    return dataclasses.replace(window, pads=pads)


@converts("Conv")
def conv(n: View) -> Reading:
    window = padded_window(n, n.shape(1)[2:])
    return Reading(Conv(window.strides, window.pads, window.dilations, n.get("group")), n.present)


@converts("ConvTranspose")
def conv_transpose(n: View) -> Reading:
    window, rank = stated_window(n, n.shape(1)[2:]), n.rank - 2
    extra, wanted = n.get("output_padding", (0,) * rank), n.get("output_shape")
    need(len(extra) == rank == len(wanted or extra), f"it needs attributes for {rank} axes")
    op = ConvTranspose(window.strides, (0, 0) * rank, window.dilations, n.get("group"), extra)
    auto_pad = n.get("auto_pad")
    if wanted:
        uncropped = zip(op.extents(n.shape(), n.shape(1)), wanted, strict=True)
        totals = [whole - extent for whole, extent in uncropped]
        odd = n.opset < 11 and any(total > 0 and total % 2 for total in totals)
        n.leaves_open(odd, "opset 11 changed which side an odd cropping for output_shape takes")
    elif auto_pad.startswith("SAME"):
        totals = transposed_totals(window, extra)
        if n.opset < 11 and max(window.strides) > 1:
            n.assumed.append("auto_pad multiplies each extent by the stride, as opset 11 says")
    else:
        return Reading(dataclasses.replace(op, pads=window.pads), n.present)
    # ONNX's own tests settle only that one more element for output_shape goes last.
    longer = min(totals) < (-1 if wanted and auto_pad == "NOTSET" else 0)
    n.leaves_open(longer, "ONNX does not say on which side an output longer than the windows grows")
    pads = split_padding([max(total, 0) for total in totals], auto_pad)
    extra = tuple(own - min(total, 0) for own, total in zip(extra, totals, strict=True))
    return Reading(dataclasses.replace(op, pads=pads, output_padding=extra), n.present)


@converts("MaxPool", "AveragePool", "LpPool")
def pool(n: View) -> Reading:
    window, auto_pad = padded_window(n, n.get("kernel_shape", ())), n.get("auto_pad")
    ceil = bool(n.get("ceil_mode")) and not auto_pad.startswith("SAME")
    op = MaxPool(window.kernel, window.strides, window.pads, ceil, window.dilations)
    facts = op.facts([n.value(0).tensor])
    if auto_pad == "VALID":
        how = "ONNX's text and its shape inference disagree on ceil_mode with auto_pad VALID"
        n.leaves_open(facts["overhangs"] or facts["drops"], how)
        op = dataclasses.replace(op, ceil=False)
    else:
        how = "before opset 22, ONNX does not say what a window that starts past the input gives"
        n.leaves_open(n.opset < 22 and facts["drops"], how)
    if n.type.endswith("MaxPool"):
        n.ignore("storage_order")
        return with_indices(n, op) if n.uses(1) else Reading(op)
    shared = op.kernel, op.strides, op.pads, op.ceil
    if n.type == "LpPool":
        return Reading(LpPool(*shared, float(n.get("p")), dilations=op.dilations))
    divisor: Divisor = "padded" if n.get("count_include_pad") else "input"
    if divisor == "padded" and op.ceil and facts["overhangs"] and window.spans != window.kernel:
        how = "ONNX's text does not say whether what ceil_mode adds counts, and one test counts it"
        n.open_points.append(how)
        divisor = "kernel"
    return Reading(AvgPool(*shared, divisor, dilations=op.dilations))


def with_indices(n: View, op: MaxPool) -> Reading:
    """ONNX counts through the whole tensor, and with `storage_order` the first axis fastest."""
    c, (batch, channels, *spatial) = Composition(n), n.shape()
    column_major = bool(n.get("storage_order")) and len(spatial) > 1
    op = dataclasses.replace(op, indices=True, column_major=column_major)
    y, indices = c.sketch.step(op, c.operand(0))
    if math.prod(n.shape()) > EXACT_INDICES:
        n.assumed.append(f"indices past {EXACT_INDICES} are judged only to float32's precision")
    need(batch * channels <= MOST_PLANES, "it has too many channels for its indices to be judged")
    if batch * channels > 1:
        # Only floats can be added. The half keeps their rounding from reaching the integer.
        starts = np.arange(batch * channels) * float(math.prod(spatial)) + 0.5
        offsets = c.sketch.constant(starts.reshape(batch, channels, *[1] * len(spatial)))
        indices = (indices.then(Cast("float32")) + offsets).then(Cast("int64"))
    return c.reading(y, indices)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(n: View) -> Reading:
    op = AdaptiveMaxPool if n.type == "GlobalMaxPool" else AdaptiveAvgPool
    return Reading(op((1,) * (n.rank - 2)))


@converts("GlobalLpPool")
def global_lp_pool(n: View) -> Reading:
    return Reading(LpPool(n.shape()[2:], p=float(n.get("p"))))


def per_axis(n: View, given: tuple[Any, ...], unchanged: tuple[Any, ...]) -> tuple[Any, ...]:
    """Sizes or scales, which ONNX gives for `axes`, or else for every axis."""
    if not given:
        return ()
    axes = [n.axis(axis) for axis in n.get("axes", range(n.rank))]
    need(len(given) == len(axes), "its sizes or scales are not one for each axis")
    stated = dict(zip(axes, given, strict=True))
    return tuple(stated.get(axis, own) for axis, own in enumerate(unchanged))


def interpolation(n: View, op: Interpolate, spatial: Shape) -> Interpolate:
    """`op` has the sizes, scales and region, and gets the node's attributes."""
    rounding: Any = ROUNDINGS.get(n.get("nearest_mode", "floor"))
    need(rounding and op.mode in ("nearest", "linear", "cubic"), "ONNX has no such mode")
    need(all(0 < scale < math.inf for scale in op.scales), "its scales are not positive and finite")
    need(all(spatial), "it has an empty input")
    op = dataclasses.replace(
        op,
        rounding=rounding,
        cubic_a=n.get("cubic_coeff_a", CUBIC_A),
        antialias=bool(n.get("antialias")),
        exclude_outside=bool(n.get("exclude_outside")),
        fill=n.get("extrapolation_value", 0.0) if op.region else 0.0,
    )
    n.ignore("extrapolation_value")
    fraction = op.facts([Tensor((1, 1, *spatial))])["truncated"]
    if op.coordinates == "half_pixel_symmetric" and not fraction:
        op = dataclasses.replace(op, coordinates="half_pixel")
    how = "ONNX's text and its tests disagree on aligned corners where a scale leaves a fraction"
    n.leaves_open((op.coordinates == "align_corners" or op.region) and fraction, how)
    how = "ONNX's text and its shape inference disagree on the size of a region with scales"
    n.leaves_open(op.region and op.scales, how)
    if n.opset < 11:
        shrinks = min(op.scales, default=1) < 1
        n.leaves_open(shrinks, "before opset 11, ONNX does not define shrinking")
        n.assumed.append("resizing counts from the corner, as runtimes do before opset 11")
    return op


@converts("Resize", "Upsample")
def resize(n: View) -> Reading:
    shape, zeros, ones = n.shape(), (0.0,) * n.rank, (1.0,) * n.rank
    scales = per_axis(n, n.setting("scales", ()), ones)
    sizes = per_axis(n, n.integers("sizes"), shape)
    need(bool(scales) != bool(sizes), "it needs either sizes or scales")
    coordinates = n.get("coordinate_transformation_mode", "asymmetric")
    roi = n.setting("roi", ()) if coordinates == "tf_crop_and_resize" else ()
    starts, ends = per_axis(n, roi[: len(roi) // 2], zeros), per_axis(n, roi[len(roi) // 2 :], ones)
    changes = [(scales, ones), (sizes, shape), (starts, zeros), (ends, ones)]
    moved = [axis for axis in range(n.rank) if any(a and a[axis] != b[axis] for a, b in changes)]
    aspect = n.get("keep_aspect_ratio_policy", "stretch")
    if sizes and aspect != "stretch":
        moved = sorted(n.axis(axis) for axis in n.get("axes", range(n.rank)))
    elif n.rank > 2 and min(moved, default=2) > 1:
        moved = list(range(2, n.rank))
    moved = moved or [n.rank - 1]
    sizes, scales, spatial, starts, ends = (
        tuple(of[axis] for axis in moved if of) for of in (sizes, scales, shape, starts, ends)
    )
    op = Interpolate(n.get("mode"), sizes, scales, coordinates, aspect=aspect, region=starts + ends)
    op, kept = interpolation(n, op, spatial), [axis for axis in range(n.rank) if axis not in moved]
    if kept == [0, 1]:
        return Reading(op)
    # Other axes than the spatial ones change, as when channels come last.
    c, order, others = Composition(n), (*kept, *moved), [shape[axis] for axis in kept]
    y = c.operand(0).then(Permute(order)).reshaped(1, math.prod(others), *spatial).then(op)
    back = Permute(tuple(map(order.index, range(n.rank))))
    return c.reading(y.reshaped(*others, *y.shape[2:]).then(back))
