"""Deep ONNX models with random weights, and faults to put in the middle of them."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opparity.harness.runtimes.runtime import Runtime

CHANNELS, SIDE, SQUARE = 16, 16, 64
WIDTH, HEADS, TOKENS, WORDS = 64, 4, 12, 100


class Net:
    """A node and its value have one name. That of a planted node begins with `planted`."""

    def __init__(self, seed=0):
        self.rng, self.nodes, self.weights, self.scope = np.random.default_rng(seed), [], [], ""

    def __call__(self, kind, *inputs, **attributes):
        name = f"{self.scope}/{kind}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def matrix(self, *shape, terms):
        return self.rng.standard_normal(shape) / np.sqrt(terms)

    def near(self, centre, count):
        return centre + self.rng.uniform(-0.3, 0.3, count)

    def model(self, inputs, output):
        described = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "deep", described, [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def residual_net(blocks=6, planted=None, seed=0):
    n = Net(seed)

    def convolved(x):
        filters = n.matrix(CHANNELS, CHANNELS, 3, 3, terms=9 * CHANNELS)
        statistics = (n.near(centre, CHANNELS) for centre in (1, 0, 0, 1))
        return n(
            "BatchNormalization", n("Conv", x, filters, pads=[1] * 4), *statistics, epsilon=1e-5
        )

    x = "image"
    for block in range(blocks):
        n.scope = f"block{block}"
        x = n("Add", x, convolved(n("Relu", convolved(x))))
        if planted and block == blocks // 2:
            square = n("Reshape", x, [SQUARE, SQUARE])
            x = n("Reshape", planted(n, square), [1, CHANNELS, SIDE, SIDE])
        x = n("Relu", x)
    n.scope = "head"
    pooled = n("Flatten", n("GlobalAveragePool", x))
    scores = n("Gemm", pooled, n.matrix(CHANNELS, 10, terms=CHANNELS), n.near(0, 10))
    return n.model({"image": (TensorProto.FLOAT, [1, CHANNELS, SIDE, SIDE])}, scores)


def encoder(layers=4, seed=0):
    n = Net(seed)

    def dense(x, inputs, outputs):
        return n("Add", n("MatMul", x, n.matrix(inputs, outputs, terms=inputs)), n.near(0, outputs))

    def heads(x, order):
        split = n("Reshape", dense(x, WIDTH, WIDTH), [1, -1, HEADS, WIDTH // HEADS])
        return n("Transpose", split, perm=order)

    def normalised(x):
        return n("LayerNormalization", x, n.near(1, WIDTH), n.near(0, WIDTH), epsilon=1e-12)

    x = normalised(n("Gather", n.matrix(WORDS, WIDTH, terms=1), "ids"))
    mask = n("Mul", n("Sub", 1.0, n("Cast", "mask", to=TensorProto.FLOAT)), np.finfo("f").min)
    for layer in range(layers):
        n.scope = f"block{layer}"
        scores = n("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        shares = n("Softmax", n("Add", n("Div", scores, 4.0), mask), axis=-1)
        mixed = n("Transpose", n("MatMul", shares, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = normalised(n("Add", x, dense(n("Reshape", mixed, [1, -1, WIDTH]), WIDTH, WIDTH)))
        wide = dense(x, WIDTH, 2 * WIDTH)
        gelu = n("Mul", n("Mul", wide, n("Add", n("Erf", n("Div", wide, 2**0.5)), 1.0)), 0.5)
        x = normalised(n("Add", x, dense(gelu, 2 * WIDTH, WIDTH)))
    return n.model(dict.fromkeys(("ids", "mask"), (TensorProto.INT64, [1, "tokens"])), x)


def recurrent_net(steps=100, units=16, seed=0):
    """An LSTM and a GRU between dense layers. Their weights are too large for the bound."""
    n = Net(seed)

    def dense(x):
        return n("Add", n("MatMul", x, n.matrix(units, units, terms=units)), n.near(0, units))

    x = n("Tanh", dense("frames"))
    for kind, gates in (("LSTM", 4), ("GRU", 3)):
        w, r = (n.matrix(1, gates * units, units, terms=units) for _ in range(2))
        every = n(kind, x, w, r, n.near(0, (1, 2 * gates * units)), hidden_size=units)
        x = n("Tanh", dense(n("Squeeze", every, [1])))
    shares = n("Softmax", dense(x), axis=-1)
    return n.model({"frames": (TensorProto.FLOAT, [steps, 1, units])}, shares)


def inputs_of(model, seed=0):
    """An encoder's last three tokens are padding."""
    rng = np.random.default_rng(seed)
    if len(model.graph.input) == 1:
        shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
        return {model.graph.input[0].name: rng.standard_normal(shape, np.float32)}
    mask = np.arange(TOKENS)[None] < TOKENS - 3
    return {"ids": rng.integers(WORDS, size=(1, TOKENS)), "mask": mask.astype(np.int64)}


@contextlib.contextmanager
def planting(n):
    scope, n.scope = n.scope, "planted"
    yield
    n.scope = scope


def transpose_matmul_vector(n, x):
    with planting(n):
        y = n("MatMul", n("Transpose", x, perm=[1, 0]), n.matrix(SQUARE, terms=SQUARE))
    return n("Add", x, y)


def layer_norm_swapped_div(n, x):
    with planting(n):
        centred = n("Sub", x, n("ReduceMean", x, axes=[-1]))
        deviation = n("Sqrt", n("Add", n("ReduceMean", n("Pow", centred, 2.0), axes=[-1]), 1e-5))
        y = n("Add", n("Mul", n("Div", deviation, centred), n.near(1, SQUARE)), n.near(0, SQUARE))
    return n("Tanh", y)


def softmax_without_keepdims(n, x):
    with planting(n):
        powers = n("Exp", x)
        y = n("Div", powers, n("ReduceSum", powers, [1], keepdims=0))
    return n("Add", x, y)


def conv_max_pool_leaky_relu(n, x):
    x = n("Reshape", x, [1, CHANNELS, SIDE, SIDE])
    with planting(n):
        y = n("Conv", x, n.matrix(CHANNELS, CHANNELS, 1, 1, terms=CHANNELS))
        return n("LeakyRelu", n("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4), alpha=-1.0)


REAL_FAULTS = {
    transpose_matmul_vector: "onnxruntime",
    layer_norm_swapped_div: "onnxruntime",
    softmax_without_keepdims: "openvino",
    conv_max_pool_leaky_relu: "openvino",
}
"""Graphs that an optimiser gets wrong, each with its back end."""


def middle(model, kind):
    """The name of a node of this type, in the middle of the model."""
    stored = {tensor.name for tensor in model.graph.initializer}
    nodes = [x for x in model.graph.node if x.op_type == kind and x.input[1] in stored]
    return nodes[len(nodes) // 2].name


def scaled_weight(name, share):
    def change(graph):
        wanted = {node.input[1] for node in graph.node if node.name == name}
        for tensor in (t for t in graph.initializer if t.name in wanted):
            tensor.raw_data = (numpy_helper.to_array(tensor) * np.float32(1 + share)).tobytes()

    return change


def other_epsilon(name, epsilon):
    def change(graph):
        for node in (node for node in graph.node if node.name == name):
            next(a for a in node.attribute if a.name == "epsilon").f = epsilon

    return change


def changed(model, change):
    copy = onnx.ModelProto.FromString(model)
    change(copy.graph)
    return copy.SerializeToString()


def injected(change):
    """Inside, each model is changed on its way to the runtime, as if that misread it."""
    complete = Runtime.complete

    def misread(runtime, program, /, **settings):
        model = np.frombuffer(changed(program.constants["model"].tobytes(), change), np.uint8)
        return complete(
            runtime, dataclasses.replace(program, constants={"model": model}), **settings
        )

    return mock.patch.object(Runtime, "complete", misread)


def named(report):
    return {row.name for row in report.layers if row.status in ("wrong", "fails")}
