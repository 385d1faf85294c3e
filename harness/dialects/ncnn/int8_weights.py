"""The weights of ncnn's int8 layers, in the order of a file."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.dialects.ncnn.builder import RAW_FLOAT32, Mat
from opparity.harness.formats.ncnn import REQUANTISES, WrittenLayer
from opparity.ops.graphs.graph import Graph
from opparity.ops.quantised.quantize import Affine
from opparity.ops.tensor import Array


def product_weights(
    w: Array, bias: Sequence[Array], count: int, of_x: Array, of_w: Array, *of_y: Array
) -> list[Array]:
    """The weights, with `count` scales for w. ncnn turns the floats of w back into these."""
    of_w = np.broadcast_to(of_w, len(w))
    filters = w.reshape(len(w), -1) * of_w[:, None]
    return [RAW_FLOAT32, filters, *bias, *(1 / s for s in (of_w[:: len(w) // count], of_x, *of_y))]


def replayed_weights(
    layer: WrittenLayer, graph: Graph, inputs: Sequence[Mat], stored: Sequence[int]
) -> list[Array]:
    """The weights of a layer that was read as this graph. `stored` is what no blob gives it."""
    names = [step.inputs[1] for step in graph.leaves if isinstance(step.case.op, Affine)]
    places = [graph.inputs.index(name) for name in dict.fromkeys(names)]
    scales = [inputs[at].stored() for at in places]
    others = [inputs[at].known() for at in stored if at not in places]
    if layer.kind == "Quantize":
        return [1 / scales[0]]
    if layer.kind in ("Dequantize", "Requantize"):
        return [scales[0], *(1 / of_y for of_y in scales[1:]), *others]
    (w, *bias), term = others, int(layer.stated("int8_scale_term"))
    count = len(w)
    if "DepthWise" in layer.kind:
        count = int(layer.stated("group") or 1) if term % REQUANTISES == 1 else 1
    return product_weights(w, bias, count, *scales)
