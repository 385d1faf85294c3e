"""The builder that ONNX lowerings write to."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.dialects.dialect import PLAIN, Builder, Node, Program, Trial, Unsupported
from opparity.harness.formats.onnx.names import element_type
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.operator import GRAPH
from opparity.ops.tensor import Array, Shape, Tensor

OPSET = 22
DEFAULTS = "defaults"
"""The spelling that leaves out every attribute at its default."""
EXPANDED = "expanded"
"""The spelling that writes an operator out in simpler ones, for runtimes that lack it."""

FILLED_WITH = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
"""The defaults that depend on the rank, which ONNX's schemas give only in prose."""


class OnnxBuilder(Builder):
    """Handles are the names of values. A spelling named like `opset11` selects that opset."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        if (
            trial.constant_inputs
            and self.spelling != PLAIN
            and not trial.written
            and trial.case.op.name != GRAPH
        ):
            # Constant weights cost a build for each data set, and no spelling concerns them.
            raise Unsupported("only the plain spelling runs with constant weights")
        version = self.spelling.removeprefix("opset")
        self.opset = int(version) if version.isdecimal() else OPSET
        self.arrays = {f"x{position}": value for position, value in enumerate(trial.values)}
        self.stored = {f"x{position}" for position in trial.constant_inputs}
        self._constants: dict[str, Array] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._operands: dict[str, Tensor] = {}

    def inputs(self) -> Sequence[str]:
        return list(self.arrays)

    def turn_to(self, trial: Trial, handles: Sequence[Any]) -> None:
        super().turn_to(trial, handles)
        self._operands = dict(zip(handles, self.case.inputs, strict=False))

    def shape(self, name: str) -> Shape:
        """The shape of one of the step's operands."""
        return self._operands[name].shape

    def laid_out(self, name: str, shape: Sequence[int], transposed: bool = False) -> str:
        """An operand in the shape that ONNX wants. One that only this step reads is stored so."""
        if name in self.arrays and self.reads(name) == 1:
            value = self.arrays[name]
            self.arrays[name] = (value.T if transposed else value).reshape(shape)
            self._operands[name] = Tensor(self.arrays[name].shape, self._operands[name].dtype)
            return name
        own = self.shape(name)
        if transposed:
            name, own = self.node("Transpose", name), own[::-1]
        return name if own == tuple(shape) else self.reshape(name, shape)

    def reads(self, name: str) -> int:
        return sum(step.inputs.count(name) for step in as_graph(self.whole.case).steps)

    def last_by_default(self, axis: int, rank: int) -> int:
        """An axis whose attribute is -1 by default."""
        return -1 if self.spelling == DEFAULTS and axis == rank - 1 else self.axis(axis, rank)

    def expands(self) -> bool:
        """Whether to write the operator out. Only ONNX's own node has a duty to refuse."""
        if self.spelling != EXPANDED or self.case.invalid:
            return False
        self.composed = True
        return True

    def constant(self, value: Any, dtype: str = "float32") -> str:
        """An initializer that follows from the attributes and shapes alone."""
        name = f"c{len(self._constants)}"
        self._constants[name] = np.asarray(value, dtype)
        return name

    def integers(self, values: int | Sequence[int]) -> str:
        return self.constant(values, "int64")

    def node(self, op_type: str, /, *inputs: str, **attributes: Any) -> str:
        return self.node_of(1, op_type, *inputs, **attributes)[0]

    def node_of(self, count: int, op_type: str, /, *inputs: str, **attributes: Any) -> list[str]:
        """A node with `count` outputs. An attribute of None is left out."""
        first = f"v{len(self._nodes)}"
        outputs = [first] if count == 1 else [f"{first}_{index}" for index in range(count)]
        node = helper.make_node(op_type, inputs, outputs)
        for name, value in attributes.items():
            if value is None:
                continue
            kind = onnx.AttributeProto.INTS if value in ([], ()) else None
            attribute = helper.make_attribute(name, value, attr_type=kind)
            if self.spelling != DEFAULTS or not is_default(op_type, self.opset, attribute):
                node.attribute.append(attribute)
        self._nodes.append(node)
        stated = {a.name: attributes[a.name] for a in node.attribute}
        self.nodes.append(Node(op_type, {**stated, "opset": self.opset}))
        return outputs

    def with_axes(self, op_type: str, x: str, axes: Sequence[int], **attributes: Any) -> str:
        """A node whose axes were an attribute before they became an input."""
        if "axes" in onnx.defs.get_schema(op_type, self.opset).attributes:
            return self.node(op_type, x, axes=axes, **attributes)
        return self.node(op_type, x, self.integers(axes), **attributes)

    def apply(self, op_type: str, x: str, scalar: float) -> str:
        """A binary node whose second operand is a float32 constant."""
        return self.node(op_type, x, self.constant(scalar))

    def require_refusable(self, *operands: str) -> None:
        """ONNX broadcasts where other formats refuse, and would be right to run such a case."""
        if not self.case.invalid or len({self.arrays[name].dtype for name in operands}) > 1:
            return
        with contextlib.suppress(ValueError):
            np.broadcast_shapes(*map(self.shape, operands))
            raise Unsupported("ONNX broadcasts, so the case is not invalid there")

    def cast(self, x: str, dtype: str) -> str:
        return self.node("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.integers(shape))

    def finish(self, outputs: Sequence[Any]) -> Program:
        feeds = {name: value for name, value in self.arrays.items() if name not in self.stored}
        weights = {name: value for name, value in self.arrays.items() if name in self.stored}
        graph = helper.make_graph(
            self._nodes,
            "case",
            [value_info(name, value.dtype.name, value.shape) for name, value in feeds.items()],
            [self._output(position, name) for position, name in enumerate(outputs)],
            [numpy_helper.from_array(v, name) for name, v in (weights | self._constants).items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        # Before IR version 4, every initializer had to be an input too.
        ir_version = max(4, helper.find_min_ir_version_for(opsets))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
        serialized = np.frombuffer(model.SerializeToString(), np.uint8)
        return Program(self._listing(outputs), {"model": serialized}, feeds, composed=self.composed)

    def _output(self, position: int, name: str) -> onnx.ValueInfoProto:
        """Extents stay open, so that the shape that comes out is the runtime's own."""
        if self.case.invalid:
            first = self.case.inputs[0]
            return value_info(name, first.dtype if first.is_float else "float32", None)
        tensor = self.case.outputs[position]
        return value_info(name, tensor.dtype, [None] * tensor.rank)

    def _listing(self, outputs: Sequence[str]) -> str:
        lines = [f"opset {self.opset}"]
        for name, value in self.arrays.items():
            role = "weight" if name in self.stored else "input"
            lines.append(f"{role} {name}: {value.dtype}{list(value.shape)}")
        for name, value in self._constants.items():
            shown = value.tolist() if value.size <= 16 else "..."
            lines.append(f"constant {name}: {value.dtype}{list(value.shape)} = {shown}")
        lines += map(node_text, self._nodes)
        return "\n".join([*lines, f"return {', '.join(outputs)}", ""])


def value_info(name: str, dtype: str, shape: Sequence[int | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def is_default(op_type: str, opset: int, attribute: onnx.AttributeProto) -> bool:
    if attribute.name in FILLED_WITH:
        return set(attribute.ints) == {FILLED_WITH[attribute.name]}
    default = onnx.defs.get_schema(op_type, opset).attributes[attribute.name].default_value
    return bool(default == attribute)


def node_text(node: onnx.NodeProto) -> str:
    def text(value: object) -> str:
        if isinstance(value, float):
            return str(np.float32(value))
        return value.decode() if isinstance(value, bytes) else str(value)

    arguments = [name or "_" for name in node.input]
    arguments += [f"{a.name}={text(helper.get_attribute_value(a))}" for a in node.attribute]
    return f"{', '.join(node.output)} = {node.op_type}({', '.join(arguments)})"
