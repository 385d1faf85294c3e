"""PNNX graphs: PyTorch's operators under their own names, and at times ncnn's arithmetic."""

import re

from opparity.harness.readers.document import Document
from opparity.harness.readers.param import pnnx_layers, pnnx_tensors
from opparity.harness.readers.param.graph import Graph
from opparity.harness.readers.param.lines import Line
from opparity.harness.readers.param.ncnn_fields import NcnnLayer
from opparity.harness.readers.param.ncnn_tensors import binary_op, unary_op
from opparity.harness.readers.param.pnnx_expression import Expression
from opparity.harness.readers.param.pnnx_fields import PnnxNode, tensor_of
from opparity.harness.readers.param.step import Blob, Idle, Step, need
from opparity.ops.tensor import Tensor

# nn.MaxPool2d and F.max_pool2d are one rule, named maxpool.
DECORATION = re.compile(r"^(nn|F|torch|Tensor)\.|[123]d$|_")
RULES = {**pnnx_layers.RULES, **pnnx_tensors.RULES}
COPIES = ("identity", "contiguous", "clone", "detach")


class PnnxGraph(Graph):
    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.constants: dict[str, object] = {}

    def declared(self, line: Line) -> dict[str, Tensor]:
        stated = ((key[1:], tensor_of(text)) for key, text in line.fields.items() if key[:1] == "#")
        return {name: tensor for name, tensor in stated if tensor}

    def meaning(self, line: Line) -> Step | Idle:
        node, kind = PnnxNode(self, line, self.constants), line.node.type
        match kind:
            case "pnnx.Input":
                return Idle("an input of the graph", self._input(line))
            case "pnnx.Output" | "prim::TupleConstruct":
                for name in line.inputs:
                    self.document.wiring.output(name)
                return Idle("an output of the graph")
            case "pnnx.Attribute":
                stored = (tensor_of(text) for key, text in line.fields.items() if key[:1] == "@")
                return Idle("a constant", next(stored, None), stored=True)
            case "pnnx.Expression":
                return self._expression(node)
            # Here the operands keep their batch axis, and broadcast as in PyTorch.
            case "BinaryOp":
                return binary_op(NcnnLayer(self, line), node.inputs)
            case "UnaryOp":
                return unary_op(NcnnLayer(self, line))
        name = DECORATION.sub("", kind).lower()
        if name in COPIES:
            return Idle("passes its input on", source=next(iter(line.inputs), None))
        need(name in RULES, f"no operator computes {kind}")
        return RULES[name](node)

    def _input(self, line: Line) -> Tensor | None:
        need(len(line.outputs) == 1, "has not exactly one output")
        text = line.fields.get(f"#{line.outputs[0]}", "")
        declared = tensor_of(text)
        shape = self.input_shape(line.node.name, line, declared.shape if declared else None)
        scalar = tensor_of(f"(){text.partition(')')[2] or 'f32'}")
        return None if shape is None or scalar is None else Tensor(shape, scalar.dtype)

    def _expression(self, node: PnnxNode) -> Step | Idle:
        expression = Expression(node)
        value = expression.value()
        if not isinstance(value, Blob):
            need(not expression.steps, "computes a list of tensors")
            self.constants.update(dict.fromkeys(node.line.outputs, value))
            return Idle("computes numbers, not a tensor")
        if not expression.steps:
            return Idle("passes its input on", source=value.name)
        return expression.step()
