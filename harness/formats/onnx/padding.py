"""ONNX's `auto_pad`, which the dialect writes and the reader resolves."""

from collections.abc import Sequence

from opparity.ops.tensor import Shape
from opparity.ops.windows import Window


def split_padding(totals: Sequence[int], auto_pad: str) -> Shape:
    """Leading pads, then trailing ones. An odd one out goes last only with SAME_UPPER."""
    smaller = [total // 2 for total in totals]
    larger = [total - total // 2 for total in totals]
    return (*smaller, *larger) if auto_pad == "SAME_UPPER" else (*larger, *smaller)


def same_totals(window: Window, spatial: Shape) -> list[int]:
    """The padding that leaves ceil(extent / stride) positions; negative if none is needed."""
    axes = zip(spatial, window.strides, window.spans, strict=True)
    return [(-(-extent // stride) - 1) * stride + span - extent for extent, stride, span in axes]


def transposed_totals(window: Window, output_padding: Shape) -> list[int]:
    """The cropping that leaves extent * stride outputs of a transposed convolution."""
    axes = zip(window.spans, output_padding, window.strides, strict=True)
    return [span + extra - stride for span, extra, stride in axes]
