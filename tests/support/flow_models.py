"""Small ONNX models that branch and loop, each with its input."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

RNG = np.random.default_rng(0)
KINDS = {"i": "int64", "n": "int64", "go": "bool", "more": "bool"}
"""By the names of subgraphs' inputs and results. The others are float32."""


def floats(*shape):
    return (RNG.standard_normal(shape) / 2).astype(np.float32)


def node(kind, inputs, outputs, **attributes):
    """It is named for its first output, and `_` is an operand that is left out."""
    operands = [name.strip("_") for name in inputs.split()]
    return helper.make_node(kind, operands, outputs.split(), outputs.split()[0], **attributes)


def described(name, dtype, shape=None):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


def graph(nodes, inputs, outputs, **stored):
    ends = (
        [described(x, KINDS.get(x, "float32"), [] if x in KINDS else None) for x in side.split()]
        for side in (inputs, outputs)
    )
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items()]
    return helper.make_graph(nodes, "inner", *ends, tensors)


def sample(nodes, inputs, outputs, opset=17, **stored):
    whole, inputs = (
        graph(nodes, "", outputs, **stored),
        {k: np.asarray(x) for k, x in inputs.items()},
    )
    whole.input.extend(described(name, x.dtype, x.shape) for name, x in inputs.items())
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=8), inputs


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def dense(x, activation, y):
    """A subgraph with weights of its own. All have the same names."""
    nodes = [node("MatMul", f"{x} w", "p"), node(activation, "p", "a"), node("MatMul", "a v", y)]
    return graph(nodes, "", y, w=floats(8, 8), v=floats(8, 8))


def branching(rate=16000, sign=1):
    """One condition is fed, and the one inside it depends on the data."""
    branches = {"then_branch": dense("h", "Tanh", "t"), "else_branch": dense("h", "Erf", "t")}
    fast = [node("ReduceSum", "x", "sum", keepdims=0), node("Greater", "sum zero", "is_loud")]
    fast = graph([*fast, node("If", "is_loud", "f", **branches)], "", "f", zero=np.float32(0))
    nodes = [node("MatMul", "x u", "h"), node("Equal", "rate usual", "is_usual")]
    nodes += [node("If", "is_usual", "b", then_branch=fast, else_branch=dense("h", "Relu", "s"))]
    inputs = {"x": sign * np.abs(floats(3, 8)), "rate": rate}
    return sample([*nodes, node("Sigmoid", "b", "y")], inputs, "y", u=floats(8, 8), usual=16000)


def cell(x="xt"):
    nodes = [node("MatMul", "h w", "p"), node("Add", f"p {x}", "s"), node("Tanh", "s", "next")]
    return [*nodes, node("Neg", "next", "each")]


def counted_loop(count=5):
    nodes = [node("Gather", "x i", "xt"), *cell(), node("Identity", "go", "more")]
    loop = node("Loop", "count yes h0", "last all", body=graph(nodes, "i go h", "more next each"))
    inputs = {"x": floats(max(count, 1), 2, 8), "h0": floats(2, 8), "count": count}
    return sample([loop], inputs, "last all", w=floats(8, 8), yes=True)


def growing_loop():
    """It ends by its data, what it carries grows, and its body branches."""
    branches = {"then_branch": dense("h", "Tanh", "t"), "else_branch": dense("h", "Erf", "t")}
    nodes = [node("Less", "i two", "is_early"), node("If", "is_early", "b", **branches)]
    nodes += [node("ReduceMean", "b", "row", axes=[0]), node("Concat", "h row", "next", axis=0)]
    nodes += [node("Mul", "left half", "less"), node("Greater", "less half", "more")]
    body = graph(nodes, "i go h left", "more next less", two=2, half=np.float32(0.5))
    nodes = [node("Loop", "_ yes x start", "all end", body=body), node("Softmax", "all", "y")]
    return sample(nodes, {"x": floats(1, 8), "start": np.float32(7)}, "y", yes=True)


def nested_loops():
    """The inner one runs once more in each iteration of the outer."""
    inner = graph([*cell("x"), node("Identity", "go", "more")], "i go h", "more next each")
    nodes = [node("Loop", "n yes state", "after steps", body=inner), node("Abs", "after", "z")]
    outer = graph([*nodes, node("Not", "no", "on")], "n was state", "on z", no=False)
    outer.input[1].type.CopyFrom(described("", "bool", []).type)
    outer.output[0].type.CopyFrom(outer.input[1].type)
    loop = node("Loop", "four yes x", "y", body=outer)
    return sample([loop], {"x": floats(2, 8)}, "y", w=floats(8, 8), yes=True, four=4)


def scan(opset=17):
    ways = {"scan_input_axes": [1], "scan_input_directions": [1]}
    ways |= {"scan_output_axes": [2], "scan_output_directions": [1]}
    body = graph(cell(), "h xt", "next each")
    nodes = [node("Scan", "h0 x", "last all", body=body, num_scan_inputs=1, **ways)]
    inputs = {"x": floats(2, 4, 8), "h0": floats(2, 8)}
    return sample(nodes, inputs, "last all", opset, w=floats(8, 8))


def computed_settings():
    """A length from a mask, a shape after NonZero, and fed axes, pads and k."""
    nodes = [node("ReduceSum", "mask", "length"), node("Slice", "x zero length one", "cut")]
    nodes += [node("Pad", "cut pads", "padded"), node("TopK", "padded k", "top places")]
    nodes += [node("ReduceSum", "top axes", "sums"), node("NonZero", "mask", "kept")]
    nodes += [node("Gather", "x kept", "some", axis=1), node("ReduceMax", "kept", "most")]
    nodes += [node("Reshape", "most one", "times"), node("Concat", "one one times", "ns", axis=0)]
    nodes += [node("Tile", "some ns", "tiled"), node("ConstantOfShape", "ns", "zeros")]
    nodes += [node("ReduceSum", "zeros", "nothing"), node("Add", "tiled nothing", "y")]
    inputs = {"x": floats(3, 6), "mask": [1, 1, 0, 1, 1, 0], "pads": [0, 1, 1, 0]}
    return sample(nodes, inputs | {"k": [2], "axes": [0]}, "sums y", zero=[0], one=[1])


def graphs_in(outer):
    for each in outer.node:
        for inner in (attribute.g for attribute in each.attribute if attribute.HasField("g")):
            yield inner
            yield from graphs_in(inner)
