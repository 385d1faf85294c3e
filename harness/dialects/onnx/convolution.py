"""Convolutions, and padding written as ONNX's `auto_pad`."""

from collections.abc import Sequence
from typing import Any

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.padding import same_totals, split_padding, transposed_totals
from opparity.ops.conv import Conv
from opparity.ops.spatial.conv_transpose import ConvTranspose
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


def geometry(b: OnnxBuilder, op: Conv | ConvTranspose, weight: str) -> dict[str, Any]:
    return {
        "kernel_shape": None if b.spelling == DEFAULTS else b.shape(weight)[2:],
        "strides": op.strides,
        "dilations": op.dilations,
        "group": op.groups,
    }


@DIALECT.lowers(Conv, spellings=[DEFAULTS, *AUTO_PADS])
def conv(b: OnnxBuilder, op: Conv, x: str, weight: str, *bias: str) -> str:
    pads = padding(b, op.pads, same_totals(op.window(b.shape(weight)), b.shape(x)[2:]))
    return b.node("Conv", x, weight, *bias, **geometry(b, op, weight), **pads)


@DIALECT.lowers(ConvTranspose, spellings=[DEFAULTS, *AUTO_PADS, "output_shape"])
def conv_transpose(b: OnnxBuilder, op: ConvTranspose, x: str, weight: str, *bias: str) -> str:
    window = op.window(b.shape(weight))
    pads = padding(b, op.pads, transposed_totals(window, op.output_padding))
    if b.spelling == "output_shape":
        b.require_opset(11, "today's rule for output_shape")
        if op.pads != split_padding([sum(pair) for pair in window.pad_pairs], "NOTSET"):
            raise Unsupported("output_shape means other padding")
        pads = {"output_shape": op.extents(b.shape(x), b.shape(weight))}
    attributes = {**geometry(b, op, weight), **pads, "output_padding": op.output_padding}
    return b.node("ConvTranspose", x, weight, *bias, **attributes)
