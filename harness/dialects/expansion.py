"""Replacing the steps that a dialect has no lowering for with their decompositions."""

import functools
from collections.abc import Collection

from opparity.harness.dialects.trial import Spelling, Trial, Unsupported
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import Sketch, as_case, as_graph, as_step, decomposition


def steps_of(trial: Trial) -> tuple[Graph, list[Spelling]]:
    """What to lower, and in which spelling each. A layer that is replayed is one step."""
    spelling = Spelling.of(trial.spelling)
    if spelling.written:
        return as_step(trial.case), [spelling]
    graph = as_graph(trial.case)
    return graph, [spelling.of_step(index) for index in range(len(graph.steps))]


def expanded(trial: Trial, indices: Collection[int]) -> Trial:
    """The same trial with these steps decomposed. Their constants follow its own inputs."""
    graph, spellings = steps_of(trial)
    if trial.case.invalid:
        raise Unsupported("the runtime has no operator of its own that could refuse this case")
    case, sources = _expand(graph, frozenset(indices))
    texts = tuple(None if at in indices else spellings[at].written for at in sources)
    literals = case.op.literals()
    added = [literals[at] for at in range(len(trial.values), len(case.inputs))]
    spelling = Spelling(spellings[0].name, steps=texts)
    return Trial(case, str(spelling), [*trial.values, *added], trial.constant_weights, trial.opset)


@functools.lru_cache(maxsize=64)
def _expand(graph: Graph, indices: frozenset[int]) -> tuple[Case, list[int]]:
    """The expanded case and, for each new step, the index of the one that it comes from."""
    sketch, sources = Sketch(), list[int]()
    named = {name: sketch.operand(x) for name, x in zip(graph.inputs, graph.operands, strict=True)}
    for index, step in enumerate(graph.steps):
        inputs = [named[name] for name in step.inputs]
        if index not in indices:
            made = sketch.place(step.case, inputs)
        elif parts := decomposition(step.case):
            made = sketch.inline(
                parts, [*inputs, *map(sketch.operand, parts.operands[len(inputs) :])]
            )
        else:
            why = ", and opparity composes it in float32 only" * step.case.is_narrow
            raise Unsupported(f"the runtime has no such {step.case.op.name}{why}")
        named.update(zip(step.outputs, made, strict=True))
        sources += [index] * (len(sketch) - len(sources))
    return as_case(sketch.graph(*(named[name] for name in graph.outputs))), sources
