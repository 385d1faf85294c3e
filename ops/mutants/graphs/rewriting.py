"""Running a graph in float32 as an optimiser would, with one rewrite wherever it matches."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.mutants import honest, implementations, mutant
from opparity.ops.operator import Arrays, Operator, as_list
from opparity.ops.tensor import Array, Tensor


@dataclass(eq=False)
class Term:
    """A value of a graph, and how it is made. A rewrite takes it apart with `match`."""

    op: Operator | None
    """None for an input."""
    operands: Sequence["Term"]
    tensor: Tensor
    stored: bool = False
    position: int = 0
    """Among the step's outputs."""

    @functools.cached_property
    def value(self) -> Array:
        assert self.op
        outputs = _outputs(self.op, [operand.value for operand in self.operands])
        return outputs[self.position].astype(self.tensor.dtype, copy=False)


Rule = Callable[[Term], Array | None]
"""Gives a term's value where it matches."""


def compute(op: Operator, *operands: Term | Array) -> Array:
    """A step that the graph does not hold."""
    values = [x.value if isinstance(x, Term) else x for x in operands]
    return _outputs(Case.of(op, [x.shape for x in values]).op, values)[0]


def rewriting(rule: Rule) -> Callable[..., Arrays | None]:
    """Makes a graph's implementation of a rule."""

    @functools.wraps(rule)
    def run(graph: Graph, *values: Array) -> Arrays | None:
        terms, matched = {}, False
        for name, operand, value in zip(graph.inputs, graph.operands, values, strict=True):
            terms[name] = Term(None, (), operand.tensor, operand.stored)
            terms[name].value = value
        for step in graph.leaves:
            operands = [terms[name] for name in step.inputs]
            for at, (name, tensor) in enumerate(zip(step.outputs, step.case.outputs, strict=True)):
                terms[name] = Term(step.case.op, operands, tensor, position=at)
                if (rewritten := rule(terms[name])) is not None:
                    terms[name].value, matched = np.asarray(rewritten), True
        return [terms[name].value for name in graph.outputs] if matched else None

    return run


def honest_rewrite(rule: Rule) -> None:
    honest(Graph)(rewriting(rule))


def wrong_rewrite(rule: Rule) -> None:
    mutant(Graph)(rewriting(rule))


def _outputs(op: Operator, values: Sequence[Array]) -> list[Array]:
    outputs = _kernel(type(op))(op, *values)
    assert outputs is not None
    return as_list(outputs)


@functools.cache
def _kernel(kind: type[Operator]) -> Callable[..., Arrays | None]:
    """An operator that only moves data has nothing to round, and needs none of its own."""
    own = (each.run for each in implementations() if each.op is kind and each.is_honest)
    return next(own, kind.reference)
