"""PNNX graphs: PyTorch's operators under their own names, and at times ncnn's arithmetic."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import cached_property

from opparity.harness.formats.ncnn import KEYS
from opparity.harness.readers.param.graph import ParamGraph
from opparity.harness.readers.param.lines import Line, header, layer_lines
from opparity.harness.readers.param.ncnn_fields import NcnnLayer
from opparity.harness.readers.param.ncnn_tensors import binary_op, unary_op
from opparity.harness.readers.param.recurrence import stack
from opparity.harness.readers.param.step import Idle, Operand, Operation, need
from opparity.harness.readers.pytorch.call import InvalidCall
from opparity.harness.readers.pytorch.movement import COPIES
from opparity.harness.readers.pytorch.pnnx_expression import Expression
from opparity.harness.readers.pytorch.pnnx_fields import PnnxNode, axes_of, tensor_of
from opparity.harness.readers.pytorch.pnnx_shapes import SHAPES
from opparity.harness.readers.pytorch.table import results, rule_name
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.tensor import Tensor

CELLS = {kind.name: kind for kind in (Rnn, Gru, Lstm)}
VIEWS = (Flatten, Permute, Reshape, Select, Slice, Split, Unsqueeze)


class PnnxGraph(ParamGraph):
    dialect = "torch"

    @cached_property
    def _copied(self) -> set[str]:
        """The blobs that are read only through `contiguous`."""
        lines = itertools.islice(layer_lines(self.document), header(self.document)[1])
        read = [(line.node.type, name) for line in lines for name in line.inputs]
        return {name for _, name in read} - {n for kind, n in read if kind != "Tensor.contiguous"}

    def declared(self, line: Line) -> dict[str, Tensor]:
        stated = ((key[1:], tensor_of(text)) for key, text in line.fields.items() if key[:1] == "#")
        return {name: tensor for name, tensor in stated if tensor}

    def meaning(self, line: Line) -> Operation | Idle:
        node, kind = PnnxNode(self, line), line.node.type
        match kind:
            case "pnnx.Input" | "Input":
                return Idle("an input of the graph", self._input(line))
            case "pnnx.Output" | "Output" | "prim::TupleConstruct":
                for name in line.inputs:
                    self.document.wiring.output(name)
                return Idle("an output of the graph")
            case "prim::TupleUnpack" | "prim::ListUnpack":
                return Idle("unpacks another node's outputs")
            case "pnnx.Attribute":
                stored = (tensor_of(text) for key, text in line.fields.items() if key[:1] == "@")
                return Idle("a constant", next(stored, None), stored=True)
            case "Tensor.size":
                shape = node.x.shape
                return self._numbers(line, shape[node.axis()] if node.has("dim") else shape)
        if rule_name(kind) in COPIES.split():
            return Idle("passes its input on", source=next(iter(line.inputs), None))
        is_expression = kind in ("pnnx.Expression", "Expression")
        step = self._expression(node) if is_expression else self._operation(node)
        if isinstance(step, Idle) or step.untested:
            return step
        if isinstance(step.op, VIEWS) and self._copied.issuperset(line.outputs):
            step = dataclasses.replace(step, written="contiguous")
        return self.with_unknown_fields(line, step, node.unread())

    def untested_outputs(self, line: Line) -> Sequence[Tensor]:
        rule = SHAPES.get(rule_name(line.node.type))
        return rule(PnnxNode(self, line)) if rule else ()

    def _operation(self, node: PnnxNode) -> Operation | Idle:
        kind = node.line.node.type
        if kind in ("BinaryOp", "UnaryOp"):
            # Here the operands keep their batch axis, and broadcast as in PyTorch.
            layer = NcnnLayer(self, node.line)
            node.asked.update(map(str, KEYS[kind].values()))
            return binary_op(layer, node.blobs) if kind == "BinaryOp" else unary_op(layer)
        if rule_name(kind) in CELLS:
            return recurrent(CELLS[rule_name(kind)], node)
        try:
            made = results(kind, node)
        except InvalidCall as call:
            return Operation(call.case.op, [node.blob_of(x) or x.tensor for x in call.operands])
        need(made, "has no output")
        if blob := node.blob_of(made[0]):
            if blob in node.known:
                return Idle("a constant", made[0].tensor, stored=True)
            return Idle("passes its input on", source=blob.name)
        need(not any(map(node.blob_of, made)), "passes some of its inputs on")
        result = made[0].shape[1:] if node.lacks_batch else None
        step = node.step(made)[0]
        return Operation(step.op, step.inputs, node.assumed, result, node.untested)

    def _input(self, line: Line) -> Tensor | None:
        need(len(line.outputs) == 1, "has not exactly one output")
        text = line.fields.get(f"#{line.outputs[0]}", "")
        declared, dtype = tensor_of(text), text.partition(")")[2] or "f32"
        scalar = tensor_of(f"(){dtype}")
        if scalar is None:
            self.warn(line, f"has the dtype {dtype[:40]}, which no case can hold")
            return None
        shape = self.input_shape(line, line.node.name, declared, axes_of(text))
        return None if shape is None else Tensor(shape, scalar.dtype)

    def _numbers(self, line: Line, value: object) -> Idle:
        self.constants.update(dict.fromkeys(line.outputs, value))
        return Idle("computes numbers, not a tensor")

    def _expression(self, node: PnnxNode) -> Operation | Idle:
        expression = Expression(node)
        value = expression.value()
        if not isinstance(value, Operand):
            need(not expression.steps, "computes a list of tensors")
            return self._numbers(node.line, value)
        if expression.steps:
            return expression.step()
        return Idle("passes its input on", source=value.name)


def recurrent(kind: type[Recurrent], node: PnnxNode) -> Operation:
    need(not node.integer("proj_size", 0), "no operator projects an LSTM's output")
    # The weights' shapes follow from the other fields.
    node.asked.update(key[1:] for key in node.line.fields if key.startswith(("@weight_", "@bias_")))
    node.asked.update(("input_size", "dropout"))
    own = {"activation": node.word("nonlinearity", "tanh")} if kind is Rnn else {}
    both, bias = node.flag("bidirectional"), node.flag("bias", True)
    cell, blobs = kind("bidirectional" if both else "forward", bias, **own), node.blobs
    units, layers = node.integer("hidden_size"), node.integer("num_layers", 1)
    return stack(cell, blobs, node.outputs, units, layers, "x" * node.flag("batch_first"))
