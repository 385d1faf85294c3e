"""A node that is several of opparity's operators."""

from collections.abc import Callable

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.node import Reading, View
from opparity.ops.case import Case
from opparity.ops.graphs.graph import GraphInput
from opparity.ops.graphs.sketch import Sketch, Value, as_graph, cut, upstream


class Composition:
    def __init__(self, view: View) -> None:
        self.view = view
        self.sketch = Sketch()
        self._operands: dict[int, Value] = {}

    def operand(self, index: int) -> Value:
        if index not in self._operands:
            value = self.view.value(index)
            self._operands[index] = self.sketch.operand(GraphInput(value.tensor, value.constant))
        return self._operands[index]

    def literal(self, index: int) -> Value:
        """An operand whose values, if the file has them, are part of the case."""
        value = self.view.value(index)
        if index not in self._operands and value.array is not None:
            self._operands[index] = self.sketch.constant(value.array, value.tensor.dtype)
        return self.operand(index)

    def steps_of(self, n: View, reading: Reading, operand: Callable[[int], Value]) -> list[Value]:
        """Adds the steps of a node's reading. `operand` gives that node's operands by index."""
        tensors, literals = n.tensors(reading), reading.op.literals()
        inputs = {at: self.sketch.constant(x, tensors[at].dtype) for at, x in literals.items()}
        for at, taken in reading.operands.items():
            inputs[at] = operand(taken.index).reshaped(*tensors[at].shape)
        case = Case.of(reading.op, tensors)
        need(not case.invalid, case.invalid or "")
        return self.sketch.inline(as_graph(case), [inputs[at] for at in sorted(inputs)])

    def reading(self, *outputs: Value) -> Reading:
        """Takes the node's outputs in order. Steps for those that the model leaves unused go."""
        wanted = {y.name: at for at, y in enumerate(outputs) if at == 0 or self.view.uses(at)}
        graph = self.sketch.graph()
        case, sources = cut(graph, upstream(graph, wanted), wanted)
        indices = {value.name: index for index, value in self._operands.items()}
        order = [wanted[name] for step in graph.steps for name in step.outputs if name in wanted]
        return Reading(case.op, [indices.get(name) for name in sources], order)
