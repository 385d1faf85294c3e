"""The wrong answers of Relay's Caffe importer."""

from dataclasses import replace

from opparity.harness.backend import Computation, Models
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import walk
from opparity.ops.oracle.expected import Expected


def scale_fused_backwards(c: Computation) -> list[Expected]:
    """The Scale is applied to the BatchNorm's result, which then stands for the tops of both."""
    graph, (norm, scale) = c.case.op, c.steps
    assert isinstance(graph, Graph)
    scaling = Case.of(scale.case.op, [*norm.case.outputs, *scale.case.inputs[1:]])
    fused = [Step(scaling, ("normal", *scale.inputs[1:]), s.outputs) for s in (norm, scale)]
    steps = [step for step in graph.leaves if step != scale]
    at = steps.index(norm)
    steps[at : at + 1] = [replace(norm, outputs=("normal",)), *fused]
    found = walk(steps, dict(zip(graph.inputs, c.values, strict=True)), graph.outputs)
    return [Expected(found[name].value, found[name].error) for name in graph.outputs]


MODELS: Models = {"scale-fused-backwards": scale_fused_backwards}
