"""What the names in a `when` stand for."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from opparity.harness.dialects.dialect import Spelling
from opparity.harness.judging.attempt import Attempt, Sample
from opparity.harness.runtimes.modes import FACTS, OF_DEVICE, OF_PROCESSOR
from opparity.ops.case import Case
from opparity.ops.data import DATA_SETS
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import Carried, precise, walk
from opparity.ops.operator import GRAPH, Operator, operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.tensor import Array

Facts = Mapping[str, object]

OF_CASE = frozenset(
    {"op", "inputs", "outputs", "dtypes", "output_dtypes", "rank", "invalid", "flaw", "precision"}
)
OF_TRIAL = frozenset(
    {"spelling", "spelling_name", "written", "dataset", "weights", "nodes", "got", "source"}
) | {"gradient", "second_only"}
OF_VALUES = frozenset({"magnitudes", "output_magnitudes", "minima", "special", "whole_numbers"})
OF_MODE = frozenset(name for names in (*FACTS.values(), OF_PROCESSOR, OF_DEVICE) for name in names)
OF_NODE = frozenset({"node", "fields"})
OF_STEP = frozenset({"reads", "constants", "stored", "stretches", "readers", "is_output"})


def of_case(case: Case) -> Facts:
    """The facts that every operator has."""
    return {
        "op": case.op.name,
        "inputs": [tensor.shape for tensor in case.inputs],
        "outputs": [tensor.shape for tensor in case.outputs],
        "dtypes": [tensor.dtype for tensor in case.inputs],
        "output_dtypes": [tensor.dtype for tensor in case.outputs],
        "rank": case.inputs[0].rank,
        "invalid": case.invalid or "",
        "flaw": case.flaw,
        "precision": case.precision,
    }


def of_operator(case: Case) -> Facts:
    if isinstance(case.op, Graph):
        return {"steps": [step.case.op.name for step in case.op.leaves]}
    return {**case.op.facts(case.inputs), **case.op.attributes()}


def of_trial(attempt: Attempt) -> Facts:
    spelling = Spelling.of(attempt.variant.spelling)
    evidence = attempt.judgement.evidence
    nodes: dict[str, list[Facts]] = {}
    for node in attempt.program.nodes:
        nodes.setdefault(node.type, []).append(node.fields)
    return {
        "spelling": attempt.variant.spelling,
        "spelling_name": spelling.name,
        "written": spelling.is_written,
        "dataset": attempt.sample.dataset,
        "weights": attempt.variant.weights,
        "nodes": nodes,
        "got": [float(element.actual) for element in evidence.elements] if evidence else [],
        "second_only": attempt.is_repeat,
        "gradient": list(attempt.judgement.gradient or attempt.sample.wanted),
        "source": attempt.program.source,
    }


def of_values(case: Case, sample: Sample) -> Facts:
    """The facts of a data set, or of a model's own values. The case may be a step."""
    values, outputs = list(map(precise, sample.values)), [y.value for y in sample.expected]
    if isinstance(graph := sample.case.op, Graph):
        for step in [step for step in graph.leaves if step.case == case][:1]:
            inputs = dict(zip(graph.inputs, values, strict=True))
            carried = walk(graph.leaves, inputs, graph.names, bounds=False)
            sides = step.inputs, step.outputs
            values, outputs = ([carried[name].value for name in side] for side in sides)
    floats = [x for x in values if x.dtype.kind == "f"]
    finite = [x[np.isfinite(x)] for x in values]
    return {
        "x": values,
        "magnitudes": list(map(_magnitude, values)),
        "output_magnitudes": list(map(_magnitude, outputs)),
        "minima": [x.min().item() if x.size else 0 for x in finite],
        "special": any((~np.isfinite(x) | (x == 0) & np.signbit(x)).any() for x in floats),
        "whole_numbers": all((x == np.rint(x)).all() for x in floats),
    }


def of_data_sets(case: Case, seed: int) -> Facts:
    """The operands of each data set, for a runtime that keeps those of an earlier run."""
    return {"generated": {at: list(map(precise, make_data(case, at, seed))) for at in DATA_SETS}}


def _magnitude(x: Array) -> float:
    finite = np.asarray(x)[np.isfinite(x)]
    ends: list[float] = [finite.min(initial=0).item(), finite.max(initial=0).item()]
    return max(map(abs, ends))


def bindings(leaves: Sequence[Step], choices: Sequence[Sequence[str]]) -> Iterator[list[Step]]:
    """Each way to pick, in order, a step for each choice of operators."""
    if not choices:
        yield []
        return
    for at, step in enumerate(leaves):
        if step.case.op.name in choices[0]:
            yield from ([step, *rest] for rest in bindings(leaves[at + 1 :], choices[1:]))


def of_steps(graph: Graph, bound: Sequence[Step]) -> list[SimpleNamespace]:
    makers = {name: at for at, step in enumerate(bound) for name in step.outputs}
    operands = dict(zip(graph.inputs, graph.operands, strict=True))

    def of_step(step: Step) -> SimpleNamespace:
        given, made = [operands.get(name) for name in step.inputs], set(step.outputs)
        fed = [
            t.shape for t, x in zip(step.case.inputs, given, strict=True) if not (x and x.stored)
        ]
        wiring = {
            "reads": [makers.get(name) for name in step.inputs],
            "constants": [x.values if x else None for x in given],
            "stored": [x.stored if x else False for x in given],
            "stretches": step.case.outputs[0].shape not in fed,
            "readers": sum(not made.isdisjoint(other.inputs) for other in graph.leaves),
            "is_output": not made.isdisjoint(graph.outputs),
        }
        return SimpleNamespace(**{**of_operator(step.case), **of_case(step.case), **wiring})

    return [of_step(step) for step in bound]


def with_values(
    graph: Graph, bound: Sequence[Step], carried: Mapping[str, Carried]
) -> list[SimpleNamespace]:
    """For a model's formulas, each step also has its operands `x` and its first output `y`."""
    found = of_steps(graph, bound)
    for names, step in zip(found, bound, strict=True):
        names.x = [carried[name].value for name in step.inputs]
        names.y = carried[step.outputs[0]].value
    return found


def names_of(ops: Iterable[str]) -> set[str]:
    """What a case of one of these operators may have."""
    return set(OF_CASE).union(*map(_own_names, ops))


@functools.cache
def _own_names(op: str) -> set[str]:
    if op == GRAPH:
        return {"steps"}
    kind = operators()[op]
    names = {field.name for field in dataclasses.fields(kind)}
    if kind.facts is not Operator.facts:
        cases = (Case.of(*example) for example in kind.edge_cases())
        names.update(*(of_operator(case) for case in cases if not case.invalid))
    return names
