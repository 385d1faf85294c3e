"""Faults that are planted in a real ONNX Runtime, by changing each model on its way there."""

import itertools
import random
from dataclasses import dataclass

import deep_models as deep
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opparity.harness.readers.limits import Limits
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying.verification import prepared, recognised
from opparity.harness.verifying.windows import Windows

ALWAYS, FUSED, UNEXPOSED, INTERMITTENT = WAYS = (
    "always wrong",
    "wrong only when fused",
    "wrong only when nothing is exposed",
    "wrong in one run of three",
)
PRODUCTS = ("MatMul", "Conv", "Gemm", "LSTM", "GRU", "MatMulNBits")
OTHERS = ("Softmax", "Erf", "Relu", "Tanh", "MaxPool")
OTHERS += ("Attention", "GroupQueryAttention", "SkipLayerNormalization", "BiasGelu")
ERRORS = {"float32": (1e-3, 1e-4), "float16": (3e-2,)}


@dataclass(frozen=True)
class Fault:
    """A node's result is too large by the share `error`. If that is NaN, its largest element is."""

    node: str
    weight: bytes | None
    """By which it is known where it has lost its name, as a real fault would not need that."""
    way: str
    error: float
    dtype: str = "float32"

    def __call__(self, graph):
        stored = {tensor.name: tensor for tensor in graph.initializer}
        read = {name for node in graph.node for name in node.input}
        given = {output.name for output in graph.output}
        for at, node in reversed(list(enumerate(graph.node))):
            weight = stored.get(node.input[1]) if len(node.input) > 1 else None
            is_fused = node.output[0] in read - given
            shows = {FUSED: is_fused, UNEXPOSED: is_fused and read.isdisjoint(given)}
            is_marked = self.weight and weight and _mark(weight) == self.weight
            is_own = node.name == self.node or is_marked
            if is_own and node.op_type in PRODUCTS + OTHERS and shows.get(self.way, True):
                for step in reversed(self._spoiling(node)):
                    graph.node.insert(at + 1, step)

    def _spoiling(self, node):
        y, steps = node.output[0], []
        right = node.output[0] = f"{y}/right"

        def add(kind, *inputs, **attributes):
            steps.append(helper.make_node(kind, inputs, [f"{y}/{len(steps)}"], **attributes))
            return steps[-1].output[0]

        def constant(value, dtype=self.dtype):
            return add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

        wrong = add("Mul", right, constant(1 + self.error))
        if np.isnan(self.error):
            add("Where", add("Less", right, add("ReduceMax", right, keepdims=0)), right, wrong)
        if self.way == INTERMITTENT:
            wrong = steps[-1].output[0]
            luck = add("RandomUniform", shape=[1], seed=float(LUCK.randrange(1 << 20)))
            add("Where", add("Less", luck, constant(1 / 3, "float32")), wrong, right)
        steps[-1].output[0] = y
        return steps


LUCK = random.Random(0)


def _mark(tensor):
    return b"" if tensor.data_location else numpy_helper.to_array(tensor).ravel()[:16].tobytes()


def fault_at(model, name, way, error):
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    (node,) = (node for node in model.graph.node if node.name == name)
    weight = stored.get(node.input[1]) if node.op_type in PRODUCTS else None
    is_narrow = any(t.data_type == TensorProto.FLOAT16 for t in stored.values())
    return Fault(name, weight and _mark(weight), way, error, "float16" if is_narrow else "float32")


def faults(model, dtype, count, seed=0):
    """So many of each way and size at drawn nodes, and one NaN of each way."""
    rng, stored = random.Random(f"{seed}{dtype}"), {t.name for t in model.graph.initializer}
    read = {name for node in model.graph.node for name in node.input}
    nodes = [x for x in model.graph.node if x.op_type in PRODUCTS + OTHERS and x.output[0] in read]
    weighted = [x for x in nodes if x.op_type in PRODUCTS and x.input[1] in stored]
    for way, error in itertools.product(WAYS, (*ERRORS[dtype], np.nan)):
        for _ in range(1 if np.isnan(error) else count):
            node = rng.choice(weighted if way == UNEXPOSED else nodes)
            yield fault_at(model, node.name, way, error)


def in_float16(model):
    """As converters do it: constants are kept inside the type's range."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    graph, attributes = copy.graph, [a for node in copy.graph.node for a in node.attribute]
    for tensor in (*graph.initializer, *(a.t for a in attributes)):
        if tensor.data_type == TensorProto.FLOAT:
            x = numpy_helper.to_array(tensor)
            narrow = (np.sign(x) * np.clip(np.abs(x), 1e-7, 1e4)).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))
    for attribute in (a for a in attributes if a.name == "to" and a.i == TensorProto.FLOAT):
        attribute.i = TensorProto.FLOAT16
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    del graph.value_info[:]
    return copy


def windows_of(path, inputs):
    """For each node's name, the names in its windows and in those of the nodes that read it."""
    with Runner() as runner:
        model, _ = prepared(*recognised(path, Limits(), Settings()), None, inputs, runner, [])
    windows, found = Windows(model), {}
    shown = {*windows.boundaries(), *(value for _, value in model.outputs)}
    names = [layer.case.origins[0].name for layer in model.layers]
    for cone in (windows.cone_of(value, shown) for value in shown):
        reads = {value for index in cone for value in model.layers[index].reads}
        for index in {*cone, *(windows.writer[v] for v in reads if v in windows.writer)}:
            found.setdefault(names[index], set()).update(names[at] for at in (index, *cone))
    return found


def is_located(fault, report, windows):
    return fault.node in deep.named(report) and deep.named(report) <= windows[fault.node]
