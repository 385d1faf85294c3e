"""ncnn's int8 layers, as the float operator between steps that quantise and dequantise.

Their scales are in the weights' file, so each gets ones that fill the range of int8.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from opparity.harness.formats.ncnn import REQUANTISES
from opparity.harness.readers.param.ncnn_activations import fused_activation
from opparity.harness.readers.param.ncnn_fields import NcnnLayer, Rule
from opparity.harness.readers.param.step import Operation, need, sketched, tensor_of
from opparity.ops.binary.scale import BiasAdd
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Value
from opparity.ops.quantised.quantize import Dequantize, Quantize
from opparity.ops.tensor import Shape, Tensor

SCALE, OUTPUT_SCALE, SUM_SCALE = 0.031, 0.029, 0.0007
MOST_SCALES = 1 << 18
TO_INT8 = Quantize(to="int8", ties="either", narrow=True)


def scales(x: Value, usual: float, count: int, each: int = 1) -> Value:
    """Neighbours differ. Each one serves `each` channels, unless it is the only one."""
    need(0 < count * each <= MOST_SCALES, "has too many scales")
    own = usual * (0.7 + np.arange(count) % 7 / 10)
    return x.sketch.constant(np.repeat(own, each) if count > 1 else usual)


def in_int8(layer: NcnnLayer, step: Operation) -> Operation:
    """A Convolution or an InnerProduct. It quantises its input, unless the layer before has."""
    x, weight, *bias = step.inputs
    kind, term = layer.line.node.type, layer.integer("int8_scale_term")
    filters, *rest = tensor_of(weight).shape
    count = filters
    if isinstance(step.op, Conv) and "DepthWise" in kind:
        need(term % REQUANTISES in (1, 2), f"has the unknown int8_scale_term {term}")
        count = step.op.groups if term % REQUANTISES == 1 else 1

    def write(x: Value, w: Value, *bias: Value) -> Value:
        of_x = scales(x, SCALE, 1)
        x = (x.then(TO_INT8, of_x) if x.tensor.is_float else x).then(Dequantize(), of_x)
        of_w = scales(x, 1 / (45 * math.sqrt(math.prod(rest))), count, filters // count)
        y = fused_activation(layer)(x.then(step.op, w.then(Dequantize(0), of_w), *bias))
        requantises = term > REQUANTISES and kind != "InnerProduct"
        return y.then(TO_INT8, scales(y, OUTPUT_SCALE, 1)) if requantises else y

    need(min(filters, *rest) > 0, "has no weights")
    graph = sketched([x, Tensor((filters, *rest), "int8"), *bias], write)
    return dataclasses.replace(graph, result=step.result)


def per_channel(layer: NcnnLayer, field: str, default: int = 1) -> list[Shape]:
    """The shape of one value, or of one for each index of the Mat's outermost axis; or nothing."""
    size, x = layer.integer(field, default), layer.x
    fits = size in (default, 1) or (size == x.shape[1] and x.rank > 2)
    need(fits, f"its {field} does not fit its input")
    shape: Shape = (size,) if size > 1 else ()
    return [shape][:size]


def quantize(layer: NcnnLayer) -> Operation:
    op = dataclasses.replace(TO_INT8, ties="away")
    return Operation(op, [layer.x, *per_channel(layer, "scale_data_size")])


def from_sums(layer: NcnnLayer) -> Operation:
    """Dequantize and Requantize read their input as int32."""
    fields = ["scale_data_size", *["scale_out_data_size"] * (layer.line.node.type == "Requantize")]
    of_x, *of_y = (math.prod(per_channel(layer, field)[0]) for field in fields)

    def write(x: Value, *bias: Value) -> Value:
        y = x.then(Dequantize(), scales(x, SUM_SCALE, of_x))
        y = y.then(BiasAdd(), *bias) if bias else y
        return (
            fused_activation(layer)(y).then(TO_INT8, scales(y, OUTPUT_SCALE, *of_y)) if of_y else y
        )

    sums = dataclasses.replace(layer.x, dtype="int32")
    return sketched([sums, *per_channel(layer, "bias_data_size", 0)], write)


RULES: Mapping[str, Rule] = {
    "Quantize": quantize,
    **dict.fromkeys(("Dequantize", "Requantize"), from_sums),
}
