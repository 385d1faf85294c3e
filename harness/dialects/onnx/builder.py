"""The builder that ONNX lowerings write to."""

import contextlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.dialects.dialect import Builder, Decompose
from opparity.harness.dialects.onnx.schemas import is_default, signature, type_name
from opparity.harness.dialects.trial import Node, Program, Spelling, Trial, Unsupported, only_if
from opparity.harness.formats.onnx import OPSET, UNOFFICIAL
from opparity.harness.formats.onnx.edges import cast_at_the_edges
from opparity.harness.formats.onnx.names import element_type
from opparity.harness.worker.wire import dtype_name
from opparity.ops.graphs.sketch import as_graph, decomposition
from opparity.ops.tensor import TINY_TYPES, Array, Shape

DEFAULTS = "defaults"
"""The spelling that leaves out every attribute at its default."""
EXPANDED = "expanded"
"""The spelling that writes an operator out in simpler ones, for runtimes that lack it."""


class OnnxBuilder(Builder):
    """Handles are the names of values. A spelling named like `opset11` selects that opset."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.newest = trial.opset or OPSET
        version = self.spelling.removeprefix("opset")
        self.opset = int(version) if version.isdecimal() else self.newest
        self.arrays = {f"x{position}": value for position, value in enumerate(trial.values)}
        self.stored = {f"x{position}" for position in trial.constant_inputs}
        self.largest: dict[str, Shape] = {}
        """The shapes of the values whose number of rows depends on the data."""
        self._constants: dict[str, Array] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._shapes: dict[str, Shape] = {}
        self._types: dict[str, str | None] = {}

    def inputs(self) -> Sequence[str]:
        if self.opset > self.newest and self.whole.opset:
            raise Unsupported(f"it needs opset {self.opset}; the newest here is {self.newest}")
        return list(self.arrays)

    def turn_to(self, trial: Trial, handles: Sequence[Any]) -> None:
        super().turn_to(trial, handles)
        for name, tensor in zip(handles, self.case.inputs, strict=False):
            self._shapes[name], self._types[name] = tensor.shape, type_name(tensor.dtype)

    def shape(self, name: str) -> Shape:
        """The shape of one of the step's operands."""
        return self._shapes[name]

    def laid_out(self, name: str, shape: Sequence[int], transposed: bool = False) -> str:
        """An operand in the shape that ONNX wants. One that only this step reads is stored so."""
        if name in self.arrays and self._is_private(name):
            value = self.arrays[name]
            self.arrays[name] = (value.T if transposed else value).reshape(shape)
            self._shapes[name] = self.arrays[name].shape
            return name
        own = self.shape(name)
        if transposed:
            name, own = self.node("Transpose", name), own[::-1]
        return name if own == tuple(shape) else self.reshape(name, shape)

    def _is_private(self, name: str) -> bool:
        if self.is_alone:
            return True
        graph = as_graph(self.whole.case)
        uses = [*graph.outputs, *(read for step in graph.steps for read in step.inputs)]
        return uses.count(name) == 1

    @property
    def is_alone(self) -> bool:
        """Whether the step is the whole model."""
        return self.trial is self.whole

    def prefer_opset(self, opset: int) -> None:
        """Go back to an older opset, if no other step has a say in it."""
        if self.is_alone and not Spelling.of(self.spelling).is_written:
            self.opset = min(self.opset, opset)

    def require_opset(self, since: int, what: str) -> None:
        """Requires an opset for what the schemas say only in prose."""
        if self.opset < since:
            self.lacks(f"{what} came with opset {since}")

    def lacks(self, reason: str) -> NoReturn:
        if not self.case.invalid and decomposition(self.case):
            raise Decompose(reason)
        raise Unsupported(reason)

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Negative axes came with opset 11."""
        return super().axis(axis, rank) if self.opset >= 11 else axis

    def last_by_default(self, axis: int, rank: int) -> int:
        """An axis whose attribute is -1 by default."""
        implied = self.spelling == DEFAULTS and axis == rank - 1 and self.opset >= 11
        return -1 if implied else self.axis(axis, rank)

    def expands(self, before: int = 0) -> bool:
        """Whether to write the operator out, as one must `before` the opset that has it.

        Only ONNX's own node has a duty to refuse.
        """
        if (self.spelling != EXPANDED and self.opset >= before) or self.case.invalid:
            return False
        self.composed = True
        return True

    def constant(self, value: Any, dtype: str | None = None) -> str:
        """An initializer that follows from the attributes and shapes alone."""
        name, dtype = f"c{len(self._constants)}", dtype or self.case.precision
        with np.errstate(over="ignore"):
            self._constants[name] = np.asarray(value, dtype)
        self._types[name] = type_name(dtype)
        return name

    def scalar(self, value: float) -> str:
        """A constant with the dtype of the step's first operand."""
        return self.constant(value, self.case.inputs[0].dtype)

    def integers(self, values: int | Sequence[int]) -> str:
        return self.constant(values, "int64")

    def node(self, op_type: str, /, *inputs: str, **attributes: Any) -> str:
        return self.node_of(1, op_type, *inputs, **attributes)[0]

    def node_of(self, count: int, op_type: str, /, *inputs: str, **attributes: Any) -> list[str]:
        """A node with `count` outputs. An attribute of None is left out."""
        first = f"v{len(self._nodes)}"
        outputs = [first] if count == 1 else [f"{first}_{index}" for index in range(count)]
        domain, _, op_type = op_type.rpartition(".")
        node = helper.make_node(op_type, inputs, outputs, domain=domain or None)
        if op_type in UNOFFICIAL:
            node.ClearField("domain")
        for name, value in attributes.items():
            if value is None:
                continue
            kind = onnx.AttributeProto.INTS if value in ([], ()) else None
            attribute = helper.make_attribute(name, value, attr_type=kind)
            if domain or self._states(op_type, attribute):
                node.attribute.append(attribute)
        if not (self.trial.written or domain):
            self._check(node)
        self._nodes.append(node)
        stated = {a.name: attributes[a.name] for a in node.attribute}
        self.nodes.append(Node(op_type, {**stated, "opset": self.opset}))
        return outputs

    def _states(self, op_type: str, attribute: onnx.AttributeProto) -> bool:
        """An attribute that an older opset lacks acts there as its later default."""
        known = signature(op_type, self.opset)
        if self.trial.written or known is None:
            return True
        if attribute.name in known.defaults:
            return self.spelling != DEFAULTS or not is_default(op_type, self.opset, attribute)
        if not is_default(op_type, OPSET, attribute):
            self.lacks(f"{op_type} has no {attribute.name} in opset {self.opset}")
        return False

    def _check(self, node: onnx.NodeProto) -> None:
        known = signature(node.op_type, self.opset)
        if known is None:
            self.lacks(f"opset {self.opset} has no {node.op_type}")
        # The types of an invalid case may be what the runtime is to refuse.
        types = [None if self.case.invalid else self._types.get(name) for name in node.input]
        if misfit := known.misfit(types, len(node.output)):
            self.lacks(f"{node.op_type} has no {misfit} in opset {self.opset}")
        self._types.update((name, known.result(at, types)) for at, name in enumerate(node.output))

    def with_axes(self, op_type: str, x: str, axes: Sequence[int], **attributes: Any) -> str:
        """A node whose axes were an attribute before they became an input."""
        known = signature(op_type, self.opset)
        if known and "axes" in known.defaults:
            return self.node(op_type, x, axes=axes, **attributes)
        return self.node(op_type, x, self.integers(axes), **attributes)

    def apply(self, op_type: str, x: str, scalar: float) -> str:
        """A binary node whose second operand is a float constant."""
        return self.binary(op_type, x, self.constant(scalar))

    def binary(self, op_type: str, left: str, right: str) -> str:
        if op_type in ("Max", "Min") and self._shapes.get(left, 0) != self._shapes.get(right):
            self.require_opset(8, f"broadcasting in {op_type}")
        return self.node(op_type, left, right)

    def require_refusable(self, *operands: str) -> None:
        """ONNX broadcasts where other formats refuse, and would be right to run such a case."""
        if not self.case.invalid or len({self.arrays[name].dtype for name in operands}) > 1:
            return
        with contextlib.suppress(ValueError):
            np.broadcast_shapes(*map(self.shape, operands))
            raise Unsupported("ONNX broadcasts, so the case is not invalid there")

    def cast(self, x: str, dtype: str, saturate: bool = True) -> str:
        is_said = not saturate and "float8" in dtype  # ONNX has the attribute for no other type
        y = self.node("Cast", x, to=element_type(dtype), saturate=0 if is_said else None)
        self._types[y] = type_name(dtype)
        return y

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        means_zero = 0 in shape and self.case.has_empty
        if means_zero and -1 in shape:
            raise Unsupported("beside an extent of 0, Reshape can infer no other")
        return self.node("Reshape", x, self.integers(shape), allowzero=1 if means_zero else None)

    def finish(self, outputs: Sequence[Any]) -> Program:
        # Each output needs a name of its own.
        outputs = [
            self.node("Identity", name) if name in self.arrays or name in outputs[:at] else name
            for at, name in enumerate(outputs)
        ]
        self._prune(outputs)
        feeds = {name: value for name, value in self.arrays.items() if name not in self.stored}
        for at, tensor in enumerate(self.whole.case.inputs):
            if tensor.dtype in TINY_TYPES and f"x{at}" in self.arrays:
                self.arrays[f"x{at}"] = self.arrays[f"x{at}"].astype(tensor.dtype)
        weights = {name: value for name, value in self.arrays.items() if name in self.stored}
        graph = helper.make_graph(
            self._nodes,
            "case",
            [value_info(x, dtype_name(self.arrays[x].dtype), feeds[x].shape) for x in feeds],
            [self._output(position, name) for position, name in enumerate(outputs)],
            [numpy_helper.from_array(v, name) for name, v in (weights | self._constants).items()],
        )
        edges = {self.arrays[x].dtype.name for x in feeds} | {y.dtype for y in self.case.outputs}
        for dtype in edges.intersection(TINY_TYPES):
            known = signature("Cast", self.opset)
            only_if(known and not known.misfit([type_name(dtype)], 1), f"its opset has no {dtype}")
        cast_at_the_edges(graph)
        opsets = [helper.make_opsetid("", self.opset)]
        # Before IR version 4, every initializer had to be an input too.
        ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
        opsets += [helper.make_opsetid(name, 1) for name in {n.domain for n in self._nodes} - {""}]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
        serialized = np.frombuffer(model.SerializeToString(), np.uint8)
        places = {name: int(name[1:]) for name in feeds}
        as_given = all(feeds[name] is self.whole.values[at] for name, at in places.items())
        return Program(
            self._listing(outputs),
            {"model": serialized},
            feeds,
            composed=self.composed,
            fed_inputs=places if as_given else None,
            filled={at: self.largest[y] for at, y in enumerate(outputs) if y in self.largest},
        )

    def _prune(self, outputs: Sequence[str]) -> None:
        """Drop what no output needs, such as a tensor that only lends Crop its shape."""
        needed = set(outputs)
        for at in reversed(range(len(self._nodes))):
            if needed.isdisjoint(self._nodes[at].output):
                del self._nodes[at], self.nodes[at]
            else:
                needed.update(self._nodes[at].input)
        self.arrays = {name: v for name, v in self.arrays.items() if name in needed}
        self._constants = {name: v for name, v in self._constants.items() if name in needed}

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
            lines.append(f"{role} {name}: {dtype_name(value.dtype)}{list(value.shape)}")
        for name, value in self._constants.items():
            shown = value.tolist() if value.size <= 16 else "..."
            lines.append(f"constant {name}: {dtype_name(value.dtype)}{list(value.shape)} = {shown}")
        lines += map(node_text, self._nodes)
        return "\n".join([*lines, f"return {', '.join(outputs)}", ""])


def value_info(name: str, dtype: str, shape: Sequence[int | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def node_text(node: onnx.NodeProto) -> str:
    def text(value: object) -> str:
        if isinstance(value, float):
            return str(np.float32(value))
        return value.decode() if isinstance(value, bytes) else str(value)

    arguments = [name or "_" for name in node.input]
    arguments += [f"{a.name}={text(helper.get_attribute_value(a))}" for a in node.attribute]
    return f"{', '.join(node.output)} = {node.op_type}({', '.join(arguments)})"
