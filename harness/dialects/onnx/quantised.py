"""Quantised operators."""

import numpy as np

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.convolution import geometry
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.dialects.trial import CONTRIB, only_if
from opparity.harness.formats.onnx import CONTRIBUTED
from opparity.harness.formats.onnx.names import INTEGER_PRODUCTS, element_type
from opparity.ops.integers import ends
from opparity.ops.quantised.integer_products import Convolving, IntegerProduct, Requantising
from opparity.ops.quantised.packed import GatherQuantised, MatmulNBits
from opparity.ops.quantised.quantize import Affine, Dequantize, DynamicQuantize, Quantize


def converted(b: OnnxBuilder, op: Affine, kind: str, *inputs: str, **more: int | None) -> str:
    is_whole = b.case.inputs[1].shape in ((), (1,)) and not op.block
    if not is_whole:
        b.require_opset(13, "a scale for each channel")
    axis = None if is_whole else b.axis(op.axis)
    return b.node(kind, *inputs, axis=axis, block_size=op.block or None, **more)


def narrowed(b: OnnxBuilder, y: str) -> str:
    b.composed, dtype = True, b.case.outputs[0].dtype
    b.require_opset(12, "Clip for integers")
    return b.node("Clip", y, b.constant(ends(dtype)[0] + 1, dtype))


@DIALECT.lowers(Quantize, spellings=[DEFAULTS, "opset13"], rare=True)
def quantize(b: OnnxBuilder, op: Quantize, x: str, scale: str, *zero: str) -> str:
    only_if(op.ties != "away", "QuantizeLinear rounds a half to the even integer")
    if not zero and op.to != "uint8":
        zero = (b.constant(np.zeros(b.shape(scale)), op.to),)
    y = converted(b, op, "QuantizeLinear", x, scale, *zero, saturate=None if op.saturate else 0)
    return narrowed(b, y) if op.narrow else y


@DIALECT.lowers(Dequantize, spellings=[DEFAULTS, "opset13"], rare=True)
def dequantize(b: OnnxBuilder, op: Dequantize, *inputs: str) -> str:
    to = None if op.to == b.case.inputs[1].dtype else element_type(op.to)
    return converted(b, op, "DequantizeLinear", *inputs, output_dtype=to)


@DIALECT.lowers(*INTEGER_PRODUCTS, spellings=[DEFAULTS])
def product(b: OnnxBuilder, op: IntegerProduct, *inputs: str) -> str:
    attributes = {}
    if isinstance(op, Convolving):
        attributes = {**geometry(b, op.real, op.named(inputs)["w"]), "pads": op.pads}
    y = b.node(INTEGER_PRODUCTS[type(op)], *inputs, **attributes)
    return narrowed(b, y) if isinstance(op, Requantising) and op.narrow else y


@DIALECT.lowers(MatmulNBits, spellings=[CONTRIB])
def matmul_nbits(b: OnnxBuilder, op: MatmulNBits, *inputs: str) -> str:
    if b.spelling != CONTRIB:
        raise Decompose
    x, w, *_ = (tensor.shape for tensor in b.case.inputs)
    operands = list(inputs[: 3 + op.has_zero])
    if bias := op.named(inputs).get("bias"):
        operands += [*[""] * (5 - len(operands)), bias]
    sizes = {"K": x[-1], "N": w[0], "block_size": op.block(w), "bits": op.bits}
    level = op.accuracy_level or None
    return b.node(f"{CONTRIBUTED}.MatMulNBits", *operands, **sizes, accuracy_level=level)


@DIALECT.lowers(GatherQuantised, spellings=[CONTRIB])
def gather(b: OnnxBuilder, op: GatherQuantised, *inputs: str) -> str:
    if b.spelling != CONTRIB:
        raise Decompose
    axes = {"gather_axis": op.axis, "quantize_axis": op.block_axis}
    kind = f"{CONTRIBUTED}.GatherBlockQuantized"
    return b.node(kind, *inputs, **axes, block_size=op.block, bits=op.bits or None)


DIALECT.says(DynamicQuantize, lambda b, op, x: b.node_of(3, "DynamicQuantizeLinear", x))
