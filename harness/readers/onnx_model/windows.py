"""Convolutions, pools and resizing."""

import dataclasses
import math
from typing import Any, get_args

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
from opparity.ops.spatial.interpolate import CUBIC_A, Coordinates, Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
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
    auto_pad = n.get("auto_pad")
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
    need(window.spans == window.kernel, "opparity dilates only maximum pools")
    shared = op.kernel, op.strides, op.pads, op.ceil
    if n.type == "LpPool":
        return Reading(LpPool(*shared, float(n.get("p"))))
    return Reading(AvgPool(*shared, "padded" if n.get("count_include_pad") else "input"))


def with_indices(n: View, op: MaxPool) -> Reading:
    """ONNX counts through the whole tensor, and with `storage_order` the first axis fastest."""
    c, (batch, channels, *spatial) = Composition(n), n.shape()
    op = dataclasses.replace(op, indices=True)
    if n.get("storage_order") and len(spatial) > 1:
        turn = Permute((0, 1, *range(n.rank - 1, 1, -1)))
        pads = op.pads[: len(spatial)][::-1] + op.pads[len(spatial) :][::-1]
        op = MaxPool(op.kernel[::-1], op.strides[::-1], pads, op.ceil, op.dilations[::-1], True)
        y, indices = (each.then(turn) for each in c.sketch.step(op, c.operand(0).then(turn)))
    else:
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


def interpolation(n: View, sizes: Shape, scales: tuple[float, ...], spatial: Shape) -> Interpolate:
    mode, x = n.get("mode"), Tensor((1, 1, *spatial))
    n.ignore("extrapolation_value")  # only tf_crop_and_resize reads it
    need(not n.get("antialias"), "opparity does not resize with antialias")
    # For the other modes, to leave out what is outside is to take the edge.
    excludes = n.get("exclude_outside") and mode == "cubic"
    need(not excludes, "opparity does not resize with exclude_outside")
    stretches = n.get("keep_aspect_ratio_policy", "stretch") == "stretch" or scales
    need(stretches, "opparity does not resize with keep_aspect_ratio_policy")
    rounding: Any = ROUNDINGS.get(n.get("nearest_mode", "floor"))
    need(rounding and mode in ("nearest", "linear", "cubic"), "ONNX has no such mode")
    need(all(map(math.isfinite, scales)), "its scales are not finite")
    op = Interpolate(mode, sizes, scales, "asymmetric", rounding, n.get("cubic_coeff_a", CUBIC_A))
    fraction = op.facts([x])["truncated"]
    coordinates = n.get("coordinate_transformation_mode", "asymmetric")
    if coordinates == "half_pixel_symmetric" and not fraction:
        coordinates = "half_pixel"
    need(coordinates in get_args(Coordinates), f"opparity has no {coordinates} coordinates")
    how = "ONNX's text and its tests disagree on align_corners where a scale leaves a fraction"
    n.leaves_open(coordinates == "align_corners" and fraction, how)
    if n.opset < 11:
        n.leaves_open(min(scales, default=1) < 1, "before opset 11, ONNX does not define shrinking")
        n.assumed.append("resizing counts from the corner, as runtimes do before opset 11")
    return dataclasses.replace(op, coordinates=coordinates)


@converts("Resize", "Upsample")
def resize(n: View) -> Reading:
    shape, ones = n.shape(), (1.0,) * n.rank
    scales = per_axis(n, n.setting("scales", ()), ones)
    sizes = per_axis(n, n.integers("sizes"), shape)
    need(bool(scales) != bool(sizes), "it needs either sizes or scales")
    stated, unchanged = (scales, ones) if scales else (sizes, shape)
    if stated[:2] == unchanged[:2] and n.rank > 2:
        return Reading(interpolation(n, sizes[2:], scales[2:], shape[2:]))
    # Other axes than the spatial ones change, as when channels come last.
    moved = [axis for axis in range(n.rank) if stated[axis] != unchanged[axis]] or [n.rank - 1]
    kept = [axis for axis in range(n.rank) if axis not in moved]
    sizes, scales, spatial = (
        tuple(of[axis] for axis in moved if of) for of in (sizes, scales, shape)
    )
    c, order, others = Composition(n), (*kept, *moved), [shape[axis] for axis in kept]
    x = c.operand(0).then(Permute(order)).reshaped(1, math.prod(others), *spatial)
    y = x.then(interpolation(n, sizes, scales, spatial))
    back = Permute(tuple(map(order.index, range(n.rank))))
    return c.reading(y.reshaped(*others, *y.shape[2:]).then(back))
