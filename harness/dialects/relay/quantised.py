"""Relay's QNN operators."""

import math
from collections.abc import Mapping

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Unsupported, only_if
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.integers import ends
from opparity.ops.quantised import integer_products
from opparity.ops.quantised.quantize import Affine, Dequantize, Quantize
from opparity.ops.tensor import Array, Tensor


def parameter(b: RelayBuilder, value: Symbol, tensor: Tensor) -> Symbol:
    """QNN takes a scalar or a vector, and its zero points in int32."""
    if tensor.shape and (tensor.size == 1 or tensor.rank > 1):
        value = b.relay.reshape(value, (-1,) * (tensor.size > 1))
    return value if tensor.is_float else b.relay.cast(value, "int32")


def literal(b: RelayBuilder, value: Array) -> Symbol:
    """QNN is lowered before constants are folded, so not even a cast may stand in between."""
    numbers = value.ravel().tolist() if value.size > 1 else value.item()
    return b.relay.const(numbers, "float32" if value.dtype.kind == "f" else "int32")


def affine(b: RelayBuilder, op: Affine, others: tuple[Symbol, ...]) -> list[object]:
    only_if(not op.block, "QNN has no scales for blocks")
    given = [parameter(b, *pair) for pair in zip(others, b.case.inputs[1:], strict=True)]
    axis = b.axis(op.axis) if b.case.inputs[1].size > 1 else -1
    return [given[0], given[1] if given[1:] else b.number(0, "int32"), axis]


def narrowed(b: RelayBuilder, y: Symbol) -> Symbol:
    b.composed, (low, high) = True, ends(b.case.outputs[0].dtype)
    return b.relay.clip(y, low + 1, high)


@DIALECT.lowers(Quantize)
def quantize(b: RelayBuilder, op: Quantize, x: Symbol, *others: Symbol) -> Symbol:
    y = b.relay.qnn.quantize(x, *affine(b, op, others), op.to)
    return narrowed(b, y) if op.narrow else y


@DIALECT.lowers(Dequantize)
def dequantize(b: RelayBuilder, op: Dequantize, x: Symbol, *others: Symbol) -> Symbol:
    return b.relay.qnn.dequantize(x, *affine(b, op, others))


def sums(b: RelayBuilder, op: integer_products.IntegerProduct, v: Mapping[str, Symbol]) -> Symbol:
    t = op.named(b.case.inputs)
    x, w, y = t["x"].shape, t["w"].shape, b.case.outputs[0].shape
    # The scales are not read: only `requantize` applies them.
    others = (v["x_zero"], v["w_zero"], b.number(1.0), b.number(1.0))
    if isinstance(op, integer_products.Convolving):
        only_if(len(x) == 4, "QNN convolves only over two axes")
        geometry = (w[2:], w[0], op.strides, op.pads, op.dilations, op.groups)
        return b.relay.qnn.conv2d(v["x"], v["w"], *others, *geometry)
    several = [role for role, tensor in t.items() if "_" in role and tensor.size > 1]
    if len(w) == 2 and all(role[0] == "w" for role in several):
        rows = v["x"] if len(x) == 2 else b.relay.reshape(v["x"], (math.prod(x[:-1]), x[-1]))
        product = b.relay.qnn.dense(rows, b.relay.transpose(v["w"]), *others, w[1])
        return product if len(x) == 2 else b.relay.reshape(product, y)
    if several or len(w) < 3 or x[:-2] != w[:-2]:
        raise Unsupported("QNN has no scales for rows, and does not broadcast a batch")
    left, right = (b.relay.reshape(v[side], (-1, *t[side].shape[-2:])) for side in "xw")
    product = b.relay.qnn.batch_matmul(left, b.relay.transpose(right, (0, 2, 1)), *others)
    return b.relay.reshape(product, y)


@DIALECT.lowers(*integer_products.PRODUCTS)
def product(b: RelayBuilder, op: integer_products.IntegerProduct, *inputs: Symbol) -> Symbol:
    t, v = op.named(b.case.inputs), op.named(inputs)
    held = {id(b.inputs()[at]): b.whole.values[at] for at in b.whole.constant_inputs}
    known = {role: held[id(x)] for role, x in v.items() if "_" in role and id(x) in held}
    if isinstance(op, integer_products.Requantising) and any(
        "_" in role and role not in known for role in v
    ):
        raise Unsupported("QNN requantises only with constant scales and zero points")
    for role in (role for role in v if "_" in role):
        v[role] = literal(b, known[role]) if role in known else parameter(b, v[role], t[role])
    zero = b.number(0, "int32")
    y = sums(b, op, {"x_zero": zero, "w_zero": zero} | v)
    if not isinstance(op, integer_products.Requantising):
        return y
    y = b.nn.bias_add(y, v["bias"]) if "bias" in v else y
    scale = literal(b, known["x_scale"] * known["w_scale"])
    axis = 1 if isinstance(op, integer_products.Convolving) else len(b.case.outputs[0].shape) - 1
    y = b.relay.qnn.requantize(
        y, scale, zero, v["y_scale"], v["y_zero"], axis, out_dtype=t["y_zero"].dtype
    )
    return narrowed(b, y) if op.narrow else y
