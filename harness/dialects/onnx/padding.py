"""Padding, written as ONNX's `auto_pad`."""

from collections.abc import Sequence
from typing import Any

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.onnx.builder import OnnxBuilder
from opparity.harness.formats.onnx.padding import split_padding
from opparity.ops.tensor import Shape

AUTO_PADS = ("same_upper", "same_lower", "valid")


def padding(b: OnnxBuilder, pads: Shape, totals: Sequence[int]) -> dict[str, Any]:
    """The attribute that states `pads` in this spelling, where SAME would pad by `totals`."""
    if b.spelling not in AUTO_PADS:
        return {"pads": pads}
    auto_pad = b.spelling.upper()
    if auto_pad != "VALID":
        b.require_opset(11, "today's rule for SAME")
    # ONNX does not say what a negative total means, so no case is spelled with one.
    if pads != ((0,) * len(pads) if auto_pad == "VALID" else split_padding(totals, auto_pad)):
        raise Unsupported(f"{auto_pad} means other padding")
    return {"auto_pad": auto_pad}
