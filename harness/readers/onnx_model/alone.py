"""One node as a model of its own, for ONNX's checker, shape inference, evaluator and converter.

So a node that they cannot handle costs no other node.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from opparity.harness.readers.onnx_model.order import Placed, nested, subgraphs
from opparity.harness.readers.onnx_model.values import ValueInfo, typed
from opparity.ops.tensor import Array

DIVISORS = ("strides", "num_outputs", "blocksize", "group")
"""Some of ONNX's rules divide by these unchecked, which would end the process."""
OLDER_ATTRIBUTES = ("axis", "broadcast", "consumed_inputs")


class Failed(Exception):
    """What one of ONNX's tools said of the node."""


@contextlib.contextmanager
def failing() -> Iterator[None]:
    try:
        yield
    except Exception as problem:  # the bindings raise whatever the C++ threw
        said = str(problem).strip().partition("\n")[0]
        raise Failed(said.rpartition("failed: ")[2] or type(problem).__name__) from problem


def evaluated(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
    # Slow to import, and most models never need it.
    from onnx.reference import ReferenceEvaluator

    with failing(), np.errstate(all="ignore"):
        return list(map(np.asarray, ReferenceEvaluator(model).run(None, dict(feeds))))


@dataclass(frozen=True)
class Alone:
    placed: Placed
    values: Mapping[str, ValueInfo]
    """All that the node reads."""

    @property
    def has_external_data(self) -> bool:
        """The checker would look for it."""
        nodes = list(nested(self.placed.proto))
        tensors = [attribute.t for node in nodes for attribute in node.attribute]
        tensors += [t for node in nodes for graph in subgraphs(node) for t in graph.initializer]
        return any(tensor.data_location for tensor in tensors)

    def model(self) -> onnx.ModelProto:
        arrays = {name: v.array for name, v in self.values.items() if v.array is not None}
        graph = helper.make_graph(
            [self.placed.proto],
            "alone",
            [helper.make_value_info(name, value.type) for name, value in self.values.items()],
            [helper.make_empty_tensor_value_info(name) for name in self.placed.writes],
            [numpy_helper.from_array(array, name) for name, array in arrays.items()],
        )
        opsets = [helper.make_opsetid(*pair) for pair in self.placed.opsets.items()]
        return helper.make_model(graph, opset_imports=opsets)

    def check(self) -> None:
        """Checks the node's form alone. The other tools take only a node that has passed."""
        with failing():
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(self.placed.opsets)
            inputs = [helper.make_tensor_value_info(name, 1, ()) for name in self.values]
            graph = helper.make_graph([self.placed.proto], "alone", inputs, [])
            onnx.checker.check_graph(graph, context)
        for a in (a for node in nested(self.placed.proto) for a in node.attribute):
            if a.name in DIVISORS and min([a.i] if a.type == a.INT else a.ints, default=1) < 1:
                raise Failed(f"its {a.name} must be positive")

    def inferred(self) -> dict[str, ValueInfo]:
        with failing():
            model = self.model()
            self.state_defaults(model.graph.node[0])
            graph = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
        return {y.name: typed(y.type, inferred=True) for y in graph.output}

    def state_defaults(self, node: onnx.NodeProto) -> None:
        """Inference through an operator's function body does not fill them in."""
        schema = onnx.defs.get_schema(node.op_type, self.placed.opset, node.domain)
        if not schema.has_type_and_shape_inference_function:
            stated = {attribute.name for attribute in node.attribute}
            defaults = (each.default_value for each in schema.attributes.values())
            node.attribute.extend(a for a in defaults if a.type and a.name not in stated)

    def evaluated(self) -> dict[str, ValueInfo]:
        with failing():
            arrays = map(ValueInfo.holding, evaluated(self.model(), {}))
            return dict(zip(self.placed.writes, arrays, strict=True))

    def converted(self, opset: int) -> "Alone":
        """The node at a newer opset."""
        placed = replace(self.placed, opsets={**self.placed.opsets, "": opset})
        kind = placed.proto.op_type
        with failing():
            if onnx.defs.get_schema(kind, opset).since_version <= self.placed.opset:
                return Alone(placed, self.values)
            old = onnx.defs.get_schema(kind, self.placed.opset)
            if kind == "PRelu" or "broadcast" in old.attributes:
                return Alone(placed, self.values).broadcasting_from_the_back()
            graph = version_converter.convert_version(self.model(), opset).graph
        *constants, last = graph.node
        values = {t.name: ValueInfo.holding(numpy_helper.to_array(t)) for t in graph.initializer}
        for node in constants:
            values |= Alone(replace(placed, proto=node), {}).evaluated()
        placed, values = replace(placed, proto=last), {**values, **self.values}
        return Alone(placed, {name: values[name] for name in placed.reads})

    def broadcasting_from_the_back(self) -> "Alone":
        """Before opset 7, a second operand starts at `axis`, and PRelu's slope at the channels.

        ONNX's converter refuses most valid nodes of the first kind, and misreads the second.
        """
        node, values = onnx.NodeProto(), dict(self.values)
        node.CopyFrom(self.placed.proto)
        older = {a.name: a for a in node.attribute if a.name in OLDER_ATTRIBUTES}
        first, second = (values[name] for name in node.input[:2])
        is_per_channel = node.op_type == "PRelu" and len(second.shape) == 1
        if is_per_channel or ("axis" in older and len(second.shape) < len(first.shape)):
            axis = 1 if is_per_channel else older["axis"].i % len(first.shape)
            axes = second.shape + (1,) * (len(first.shape) - axis - len(second.shape))
            array = None if second.array is None else second.array.reshape(axes)
            values[node.input[1]] = replace(second, axes=axes, array=array)
        for attribute in older.values():
            node.attribute.remove(attribute)
        return Alone(replace(self.placed, proto=node), values)
