"""ONNX's `auto_pad`, which the dialect writes and the reader resolves."""

from collections.abc import Sequence
from typing import Any

from opparity.harness.dialects.dialect import Unsupported
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window

AUTO_PADS = ("same_upper", "same_lower", "valid")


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


def padding(spelling: str, pads: Shape, totals: Sequence[int]) -> dict[str, Any]:
    """The attribute that states `pads` in this spelling, where SAME would pad by `totals`."""
    if spelling not in AUTO_PADS:
        return {"pads": pads}
    auto_pad = spelling.upper()
    # ONNX does not say what a negative total means, so no case is spelled with one.
    if pads != ((0,) * len(pads) if auto_pad == "VALID" else split_padding(totals, auto_pad)):
        raise Unsupported(f"{auto_pad} means other padding")
    return {"auto_pad": auto_pad}
