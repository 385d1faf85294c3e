"""What the names in a `when` stand for."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace

from opparity.harness.dialects.dialect import Spelling
from opparity.harness.judging.attempt import Attempt
from opparity.harness.runtimes.modes import FACTS
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph, Step
from opparity.ops.operator import GRAPH, Operator, operators

Facts = Mapping[str, object]

OF_CASE = frozenset(
    {"op", "inputs", "outputs", "dtypes", "output_dtypes", "rank", "invalid", "flaw", "precision"}
)
OF_TRIAL = frozenset(
    {"spelling", "spelling_name", "written", "dataset", "weights", "nodes", "got", "source"}
) | {"gradient", "second_only"}
OF_MODE = frozenset(name for names in FACTS.values() for name in names)
OF_NODE = frozenset({"node", "fields"})
OF_STEP = frozenset({"reads", "constants", "stored", "stretches", "readers", "is_output"})


def of_case(case: Case) -> Facts:
    """Those that every operator has."""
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
