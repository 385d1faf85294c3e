"""What a graph gives once an optimiser has taken it for a pattern that it only resembles."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from opparity.harness.backend import Computation
from opparity.ops.binary import Div, Pow, Sub
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.graphs.step import Step
from opparity.ops.operator import Operator
from opparity.ops.oracle.expected import Expected, expect_of_graph
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.unary import Sqrt

Call = tuple[Operator, Sequence[str]]
Misreading = Callable[[Step, Mapping[str, Operator]], Call]
"""What a step is taken for, given the operator that makes each value."""


def misread(reading: Misreading) -> Callable[[Computation], Sequence[Expected]]:
    """The fused node gives only the last value, so an output from the middle stays right."""

    def model(c: Computation) -> Sequence[Expected]:
        graph, sketch = c.case.op, Sketch()
        assert isinstance(graph, Graph)
        makers = {name: step.case.op for step in graph.leaves for name in step.outputs}
        named = dict(zip(graph.inputs, map(sketch.operand, graph.operands), strict=True))
        for step in graph.leaves:
            op, inputs = reading(step, makers)
            made = sketch.step(op, *(named[name] for name in inputs))
            named.update(zip(step.outputs, made, strict=True))
        wrong = expect_of_graph(sketch.graph(*(named[name] for name in graph.outputs)), c.values)
        read = {name for step in graph.leaves for name in step.inputs}
        outputs = zip(graph.outputs, c.outputs, wrong, strict=True)
        return [right if name in read else y for name, right, y in outputs]

    return model


def kept_axes(step: Step, makers: Mapping[str, Operator]) -> Call:
    op = step.case.op
    return dataclasses.replace(op, keepdims=True) if isinstance(op, Reduction) else op, step.inputs


def usual_norm(step: Step, makers: Mapping[str, Operator]) -> Call:
    """The mean is subtracted, the power is a square, and the root divides."""
    op, first = step.case.op, makers.get(step.inputs[0])
    if isinstance(op, Pow) and not isinstance(first, Sqrt):
        return Pow(2.0), step.inputs[:1]
    is_swapped = isinstance(op, Sub | Div) and isinstance(first, Reduction | Sqrt)
    return (op, step.inputs[::-1]) if is_swapped else kept_axes(step, makers)
