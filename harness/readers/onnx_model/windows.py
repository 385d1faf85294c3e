"""Convolutions, pools and resizing."""

import dataclasses
from typing import Any, get_args

from opparity.harness.formats.onnx.names import NEAREST_MODES
from opparity.harness.formats.onnx.padding import same_totals, split_padding, transposed_totals
from opparity.harness.readers.onnx_model.node import Reading, View, converts, require
from opparity.ops.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.conv import Conv
from opparity.ops.conv_transpose import ConvTranspose
from opparity.ops.interpolate import CUBIC_A, Coordinates, Interpolate
from opparity.ops.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window

ROUNDINGS = {mode: rounding for rounding, mode in NEAREST_MODES.items()}


def stated_window(n: View, kernel: Shape) -> Window:
    """With the `pads` attribute, before any `auto_pad`."""
    rank = n.rank - 2
    ones = (1,) * rank
    pads = n.get("pads", (0, 0) * rank)
    window = Window(kernel, n.get("strides", ones), pads, n.get("dilations", ones))
    window.check(rank)
    require(n.get("kernel_shape", kernel) == kernel, "its kernel_shape is not the weight's")
    auto_pad = n.get("auto_pad")
    known = auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    require(known, f"ONNX has no auto_pad named {auto_pad!r}")
    require(auto_pad == "NOTSET" or not any(pads), "it has both pads and auto_pad")
    return window


def padded_window(n: View, kernel: Shape) -> Window:
    window = stated_window(n, kernel)
    if not n.get("auto_pad").startswith("SAME"):
        return window
    totals = same_totals(window, n.shape()[2:])
    if min(totals) < 0:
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
    require(len(extra) == rank == len(wanted or extra), f"it needs attributes for {rank} axes")
    op = ConvTranspose(window.strides, (0, 0) * rank, window.dilations, n.get("group"), extra)
    pads, auto_pad = window.pads, n.get("auto_pad")
    if wanted:
        uncropped = zip(op.extents(n.shape(), n.shape(1)), wanted, strict=True)
        pads = split_padding([whole - extent for whole, extent in uncropped], auto_pad)
    elif auto_pad.startswith("SAME"):
        pads = split_padding(transposed_totals(window, extra), auto_pad)
    return Reading(dataclasses.replace(op, pads=pads), n.present)


@converts("MaxPool", "AveragePool", "LpPool")
def pool(n: View) -> Reading:
    window, auto_pad = padded_window(n, n.get("kernel_shape")), n.get("auto_pad")
    ceil = bool(n.get("ceil_mode"))
    require(not ceil or auto_pad != "VALID", "ONNX is ambiguous on ceil_mode with auto_pad VALID")
    shared = window.kernel, window.strides, window.pads, ceil and auto_pad == "NOTSET"
    op: Pool = MaxPool(*shared, window.dilations)
    if n.type != "MaxPool":
        require(set(window.dilations) == {1}, "opparity dilates only maximum pools")
        op = AvgPool(*shared, "padded" if n.get("count_include_pad") else "input")
    if n.type == "LpPool":
        op = LpPool(*shared, float(n.get("p")))
    if n.opset < 22 and op.facts([n.value(0).tensor])["drops"]:
        n.assumed.append("a window that starts past the input is dropped, as opset 22 says")
    return Reading(op)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(n: View) -> Reading:
    op = AdaptiveMaxPool if n.type == "GlobalMaxPool" else AdaptiveAvgPool
    return Reading(op((1,) * (n.rank - 2)))


@converts("GlobalLpPool")
def global_lp_pool(n: View) -> Reading:
    return Reading(LpPool(n.shape()[2:], p=float(n.get("p"))))


def per_spatial_axis(
    n: View, given: tuple[Any, ...], unchanged: tuple[Any, ...]
) -> tuple[Any, ...]:
    """Sizes or scales, which ONNX gives for `axes`, or else for every axis."""
    if not given:
        return ()
    axes = [n.axis(axis) for axis in n.get("axes", range(n.rank))]
    require(len(given) == len(axes), "its sizes or scales are not one for each axis")
    stated = dict(zip(axes, given, strict=True))
    every = tuple(stated.get(axis, own) for axis, own in enumerate(unchanged))
    require(every[:2] == unchanged[:2], "it resizes the batch or the channels")
    return every[2:]


@converts("Resize", "Upsample")
def resize(n: View) -> Reading:
    for name in ("antialias", "exclude_outside"):
        require(not n.get(name), f"opparity does not resize with {name}")
    stretches = n.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    require(stretches, "opparity does not resize with keep_aspect_ratio_policy")
    coordinates = n.get("coordinate_transformation_mode", "asymmetric")
    require(coordinates in get_args(Coordinates), f"opparity has no {coordinates} coordinates")
    rounding: Any = ROUNDINGS.get(n.get("nearest_mode", "floor"))
    require(rounding and n.get("mode") != "area", "ONNX has no such mode")
    scales = per_spatial_axis(n, n.setting("scales", ()), (1.0,) * n.rank)
    sizes = per_spatial_axis(n, n.setting("sizes", ()), n.shape())
    require(n.opset >= 11 or min(scales, default=1) >= 1, "its opset does not define shrinking")
    op = Interpolate(
        n.get("mode"), sizes, scales, coordinates, rounding, n.get("cubic_coeff_a", CUBIC_A)
    )
    ambiguous = coordinates == "align_corners" and op.facts([n.value(0).tensor])["truncated"]
    require(not ambiguous, "ONNX is ambiguous on align_corners where a scale leaves a fraction")
    return Reading(op)
