"""Convolution, pooling and resizing primitives."""

from functools import partial

from opparity.harness.readers.document import need
from opparity.harness.readers.mindspore.arguments import Arguments, Translation, reads
from opparity.ops.conv import Conv
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import Coordinates, Interpolate, Mode, Rounding
from opparity.ops.spatial.pool import AvgPool, MaxPool
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window

PAD_MODES = ("pad", "same", "valid", "calculated")
"""The last is how pools of three axes print the first."""


def spatial_rank(a: Arguments) -> int:
    a.require_channels_first()
    need(a.x.rank in (4, 5), "takes two or three spatial axes")
    return a.x.rank - 2


def window(a: Arguments, spatial: Shape, kernel: Shape) -> tuple[Window, str | None]:
    """The window with explicit pads, and "same" if the primitive is to work them out."""
    rank = len(spatial)
    strides = a.spatial("strides" if a.given("strides") else "stride", rank)
    dilations = a.spatial("dilations" if a.given("dilations") else "dilation", rank)
    bare = Window(kernel, strides, (0, 0) * rank, dilations)
    bare.check(rank)
    mode = a.choice("pad_mode", PAD_MODES, "pad" if a.given("pads") else "valid")
    if mode == "same":
        return Window(kernel, strides, bare.same_pads(spatial, odd_first=False), dilations), "same"
    if mode == "valid":
        return bare, None
    if a.given("pads"):
        pads = a.spatial("pads", rank) * 2
    else:
        paired = a.integers("pad" if a.given("pad") else "pad_list", (0,))
        paired = paired * 2 * rank if len(paired) == 1 else paired
        pads = paired[::2] + paired[1::2]
    return Window(kernel, strides, pads, dilations), None


@reads("Conv2D Conv3D", "x weight")
def conv(a: Arguments) -> Translation:
    spatial_rank(a)
    x, weight = a.tensors("x", "weight")
    w, spelling = window(a, x.shape[2:], weight.shape[2:])
    op = Conv(w.strides, w.pads, w.dilations, a.get("group", int, 1))
    return Translation(op, (x, weight), spelling=spelling)


@reads("Conv2DTranspose Conv2DBackpropInput", "x weight input_size")
def conv_transpose(a: Arguments) -> Translation:
    rank = spatial_rank(a)
    x, weight = a.tensors("x", "weight")
    sizes = (a.result_shape() or a.integers("input_size"))[2:]
    need(len(sizes) == rank, "its input_size does not fit x")
    w, _ = window(a, sizes, weight.shape[2:])
    w.check(rank)
    axes = zip(w.slack(sizes), x.shape[2:], w.strides, strict=True)
    extra = tuple(slack - (n - 1) * stride for slack, n, stride in axes)
    op = ConvTranspose(w.strides, w.pads, w.dilations, a.get("group", int, 1), extra)
    return Translation(op, (x, weight))


def pool_window(a: Arguments) -> tuple[Window, str | None]:
    kernel = a.spatial("kernel_size" if a.given("kernel_size") else "ksize", spatial_rank(a))
    return window(a, a.x.shape[2:], kernel)


@reads("MaxPool MaxPool3D", "x")
def max_pool(a: Arguments) -> Translation:
    w, spelling = pool_window(a)
    ceil = a.values.get("ceil_mode") == 1
    return Translation(MaxPool(w.kernel, w.strides, w.pads, ceil), (a.x,), spelling=spelling)


@reads("MaxPoolWithArgmaxV2 MaxPool3DWithArgmax", "x")
def max_pool_with_argmax(a: Arguments) -> Translation:
    w, _ = pool_window(a)
    op = MaxPool(w.kernel, w.strides, w.pads, a.flag("ceil_mode"), w.dilations, indices=True)
    return Translation(op, (a.x,), gives_tuple=True)


@reads("AvgPool AvgPool3D", "x kernel_size strides pad_mode format")
def avg_pool(a: Arguments) -> Translation:
    w, spelling = pool_window(a)
    need(not a.get("divisor_override", int, 0), "the oracle has no divisor_override")
    padded = a.flag("count_include_pad") and any(w.pads)
    op = AvgPool(w.kernel, w.strides, w.pads, a.flag("ceil_mode"), "padded" if padded else "input")
    return Translation(op, (a.x,), spelling=spelling)


def adaptive_pool(kind: type[AdaptivePool], rank: int, a: Arguments) -> Translation:
    need(a.x.rank == rank + 2, "the oracle pools only batches")
    sizes = zip(a.spatial("output_size", rank), a.x.shape[2:], strict=True)
    op = kind(tuple(extent if size == -1 else size for size, extent in sizes))
    return Translation(op, (a.x,), gives_tuple=kind is AdaptiveMaxPool)


for _name, _kind, _rank in (
    ("AdaptiveAvgPool2D", AdaptiveAvgPool, 2),
    ("AdaptiveAvgPool3D", AdaptiveAvgPool, 3),
    ("AdaptiveMaxPool2D", AdaptiveMaxPool, 2),
):
    reads(_name, "x output_size")(partial(adaptive_pool, _kind, _rank))


def resize(mode: Mode, a: Arguments) -> Translation:
    declared = a.result_shape()
    sizes = declared[2:] if declared else a.integers("size")
    coordinates: Coordinates = "half_pixel" if a.flag("half_pixel_centers") else "asymmetric"
    if a.flag("align_corners"):
        coordinates = "align_corners"
    rounding: Rounding = "floor" if coordinates == "asymmetric" else "half_up"
    return Translation(Interpolate(mode, sizes, coordinates=coordinates, rounding=rounding), (a.x,))


_RESIZE = "x size align_corners half_pixel_centers"
reads("ResizeNearestNeighbor ResizeNearestNeighborV2", _RESIZE)(partial(resize, "nearest"))
reads("ResizeBilinear ResizeBilinearV2", _RESIZE)(partial(resize, "linear"))
