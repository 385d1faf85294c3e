"""Quantised nodes. What the file's own scales and weights rule out is not tried."""

import dataclasses
import functools
from typing import Any

from onnx import TensorProto

from opparity.harness.formats.onnx.names import INTEGER_PRODUCTS
from opparity.harness.readers.onnx_model import windows
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import Converter, Reading, View, converts
from opparity.harness.readers.onnx_model.values import ValueInfo, dtype_of
from opparity.ops.quantised.grid import BYTES, middle
from opparity.ops.quantised.integer_products import Convolving
from opparity.ops.quantised.quantize import Dequantize, DynamicQuantize, Quantize, is_power_of_two
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.tensor import NARROW
from opparity.ops.unary.cast import Cast

PRODUCTS = {op_type: op for op, op_type in INTEGER_PRODUCTS.items()}


def layout(n: View) -> tuple[int, int]:
    return n.get("axis", 1), n.get("block_size", 0)


def stated_dtype(n: View, attribute: str, otherwise: int) -> Any:
    return dtype_of(n.get(attribute) or otherwise)


@converts("QuantizeLinear")
def quantize(n: View) -> Reading:
    scale = n.value(1)
    usual = n.value(2).element_type if 2 in n.present else TensorProto.UINT8
    to = stated_dtype(n, "output_dtype", usual)
    has_ties = scale.array is None or is_power_of_two(scale.array).any()
    saturate = bool(n.get("saturate", 1)) or "float8" not in to
    op = Quantize(*layout(n), to, "even" if has_ties else "either", False, saturate)
    division = stated_dtype(n, "precision", scale.element_type)
    return Reading(dataclasses.replace(op, division=division), n.present)


@converts("DequantizeLinear")
def dequantize(n: View) -> Reading:
    to = stated_dtype(n, "output_dtype", n.value(1).element_type)
    return Reading(Dequantize(*layout(n), n.value(0).reduced, to), n.present)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(n: View) -> Reading:
    return Reading(DynamicQuantize(), outputs=range(3))


def is_symmetric(zero: ValueInfo | None) -> bool:
    """Whether the zero point is the middle, or the same for all channels, as runtimes ask."""
    if zero is None or zero.array is None or not zero.array.size:
        return False
    first = zero.array.flat[0] if zero.array.size > 1 else middle(zero.tensor.dtype)
    return bool((zero.array == first).all())


@converts(*PRODUCTS)
def product(n: View) -> Reading:
    kind = PRODUCTS[n.type]
    w, w_zero = (kind.roles.index(role) for role in ("w", "w_zero"))
    op = kind(w_zero in n.present and is_symmetric(n.value(w_zero)), n.value(w).reduced)
    if isinstance(op, Convolving):
        window = windows.padded_window(n, n.shape(w)[2:])
        op = dataclasses.replace(
            op,
            strides=window.strides,
            pads=window.pads,
            dilations=window.dilations,
            groups=n.get("group"),
        )
    narrow = [at for at in n.present if n.value(at).tensor.dtype in NARROW]
    if n.present != [0, 1, 3] and not narrow:
        return Reading(op, n.present)
    c = Composition(n)
    inputs = {at: c.literal(at).then(Cast("float32")) for at in narrow}
    if 2 not in n.present:
        inputs[2] = c.sketch.constant(0, n.value(0).tensor.dtype)
    x, *others = (inputs.get(at) or c.operand(at) for at in range(n.present[-1] + 1))
    return c.reading(x.then(op, *others))


def picking_bytes(converter: Converter, n: View) -> Reading:
    """Reads a node in float32 if it only picks among bytes, which float32 holds exactly."""
    reading, dtype = converter(n), n.value(0).tensor.dtype
    picks = isinstance(reading.op, MaxPool) or getattr(reading.op, "mode", "") == "nearest"
    if dtype not in BYTES or not picks or len(reading.outputs) > 1:
        return reading
    c = Composition(n)
    return c.reading(c.operand(0).then(Cast("float32")).then(reading.op).then(Cast(dtype)))


converts("MaxPool")(functools.partial(picking_bytes, windows.pool))
converts("Resize")(functools.partial(picking_bytes, windows.resize))
