"""PNNX graphs: PyTorch's operators under their own names, and at times ncnn's arithmetic."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from functools import cached_property

from opparity.harness.formats.ncnn import KEYS
from opparity.harness.readers.param import (
    pnnx_layers,
    pnnx_signals,
    pnnx_tensors,
    pnnx_transformers,
)
from opparity.harness.readers.param.graph import ParamGraph
from opparity.harness.readers.param.lines import Line, header, layer_lines
from opparity.harness.readers.param.ncnn_fields import NcnnLayer
from opparity.harness.readers.param.ncnn_tensors import binary_op, unary_op
from opparity.harness.readers.param.pnnx_expression import Expression
from opparity.harness.readers.param.pnnx_fields import PnnxNode, axes_of, tensor_of
from opparity.harness.readers.param.pnnx_shapes import SHAPES
from opparity.harness.readers.param.step import Idle, Operand, Step, need
from opparity.ops.case import Case
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.tensor import Tensor

# nn.MaxPool2d and F.max_pool2d are one rule, named maxpool.
DECORATION = re.compile(r"^(nn|F|torch|Tensor)\.|[123]d$|_")
RULES = {**pnnx_layers.RULES, **pnnx_signals.RULES, **pnnx_tensors.RULES, **pnnx_transformers.RULES}
COPIES = ("identity", "contiguous", "clone", "detach", "positive")
VIEWS = (Flatten, Permute, Reshape, Select, Slice, Split, Unsqueeze)
BATCH_IS_OPTIONAL = re.compile(r"(?i).*(?:conv|conv_?transpose|pool|instancenorm)([123])d")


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

    def meaning(self, line: Line) -> Step | Idle:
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
        if rule_name(kind) in COPIES:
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

    def _operation(self, node: PnnxNode) -> Step:
        kind = node.line.node.type
        if kind in ("BinaryOp", "UnaryOp"):
            # Here the operands keep their batch axis, and broadcast as in PyTorch.
            layer = NcnnLayer(self, node.line)
            node.asked.update(map(str, KEYS[kind].values()))
            return binary_op(layer, node.inputs) if kind == "BinaryOp" else unary_op(layer)
        need(rule_name(kind) in RULES, f"no operator computes {kind}")
        rule, spatial = RULES[rule_name(kind)], BATCH_IS_OPTIONAL.fullmatch(kind)
        if not spatial or node.x.rank != int(spatial[1]) + 1:
            return rule(node)
        step = rule(dataclasses.replace(node, lacks_batch=True))
        outputs = Case.of(step.op, step.tensors).outputs
        return dataclasses.replace(step, result=outputs[0].shape[1:]) if outputs else step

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

    def _expression(self, node: PnnxNode) -> Step | Idle:
        expression = Expression(node)
        value = expression.value()
        if not isinstance(value, Operand):
            need(not expression.steps, "computes a list of tensors")
            return self._numbers(node.line, value)
        return (
            expression.step()
            if expression.steps
            else Idle("passes its input on", source=value.name)
        )


def rule_name(kind: str) -> str:
    return DECORATION.sub("", kind).lower()
