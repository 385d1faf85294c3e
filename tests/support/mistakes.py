"""The mistakes of a converter, planted in an ONNX model."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def _stored(model, node, at):
    names = node.input[at : at + 1]
    return next((tensor for tensor in model.graph.initializer if tensor.name in names), None)


def _weight(kinds, at, change, fits=lambda x: True):
    def plant(model, node):
        tensor = node.op_type in kinds.split() and _stored(model, node, at)
        if not tensor or not fits(x := numpy_helper.to_array(tensor)):
            return None
        node.input[at] = f"{tensor.name}, changed"
        changed = np.array(change(x), x.dtype).reshape(x.shape)
        model.graph.initializer.append(numpy_helper.from_array(changed, node.input[at]))
        return node.name

    return plant


def _attribute(kinds, name, change):
    def plant(model, node):
        own = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type not in kinds.split() or (new := change(own.get(name))) is None:
            return None
        del node.attribute[:]
        node.attribute.extend(helper.make_attribute(*pair) for pair in {**own, name: new}.items())
        return node.name

    return plant


def _other_operator(model, node):
    others = {"Relu": "LeakyRelu", "Tanh": "Sigmoid", "Erf": "Tanh", "MaxPool": "AveragePool"}
    node.op_type = others.get(kind := node.op_type, kind)
    return node.name if kind in others else None


def _missing_activation(model, node):
    """The layer before it is named, since it is the one that lacks something."""
    nodes = model.graph.node
    if node.op_type not in ("Relu", "Tanh"):
        return None
    writer = next(other for other in nodes if node.input[0] in other.output)
    writer.output[0] = node.output[0]
    nodes.remove(node)
    return writer.name


def _swapped_operands(model, node):
    node.input[:] = node.input[::-1] if node.op_type in ("Sub", "Div") else node.input[:]
    return node.name if node.op_type in ("Sub", "Div") else None


def _square(x):
    return x.ndim > 1 and x.shape[0] == x.shape[1] > 1


KINDS = {
    "transposed weights": _weight("Conv MatMul Gemm", 1, lambda x: x.swapaxes(0, 1), _square),
    "a flipped kernel": _weight("Conv", 1, lambda x: x[..., ::-1, ::-1], lambda x: x.shape[2] > 1),
    "gates in another order": _weight("LSTM GRU", 2, lambda x: np.roll(x, x.shape[2], 1)),
    "weights off by 1e-4": _weight("Conv MatMul Gemm LSTM GRU", 1, lambda x: x * 1.0001),
    "a missing bias": _weight("BatchNormalization LayerNormalization", 2, np.zeros_like),
    "another scale": _weight("Div", 1, np.square, lambda x: x.size == 1),
    "an epsilon": _attribute("BatchNormalization LayerNormalization", "epsilon", lambda _: 1e-3),
    "padding on one side": _attribute(
        "Conv MaxPool", "pads", lambda x: [0, 0, 2 * x[0], 2 * x[1]] if x and x[0] else None
    ),
    "another axis": _attribute("Softmax", "axis", lambda x: 0 if x in (-1, None) else 1),
    "a recurrence's direction": _attribute("LSTM GRU", "direction", lambda _: "reverse"),
    "a GRU's reset": _attribute("GRU", "linear_before_reset", lambda x: int(not x)),
    "another operator": _other_operator,
    "a missing activation": _missing_activation,
    "swapped operands": _swapped_operands,
}


def planted(model, kind, seed=0):
    """A copy with one mistake, and the name of the node that has it. None if it fits nowhere."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for at in np.random.default_rng(seed).permutation(len(model.graph.node)):
        if name := KINDS[kind](copy, copy.graph.node[at]):
            return copy, name
    return None
