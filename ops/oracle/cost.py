"""What the oracle needs for a case, estimated from its shapes before anything is allocated."""

from dataclasses import dataclass

from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.workload import ELEMENT_STEPS, Workload

GRAPH_PASSES = 2
"""A graph's step also passes on its operands' errors and magnitudes."""

FLOAT64_BYTES = 8
INPUT_BYTES = 16
"""The data, its float64 copy, and its magnitudes."""
VALUE_BYTES = 24
"""A computed value, its bound, and its magnitudes or the runtime's answer."""


@dataclass(frozen=True)
class Cost:
    """What the oracle needs for one data set."""

    elements: int
    """Those of the largest tensor, with its padding."""
    memory: int
    """In bytes."""
    work: int


def cost(case: Case) -> Cost:
    is_graph = isinstance(case.op, Graph)
    steps = [step.case for step in case.op.leaves] if isinstance(case.op, Graph) else [case]
    extras = [Workload() if s.invalid else s.op.workload(s.inputs, s.outputs) for s in steps]
    given = [tensor.size for tensor in case.inputs]
    made = [tensor.size for step in steps for tensor in step.outputs]
    temporary = FLOAT64_BYTES * max(more.tensor + more.scratch for more in extras)
    work = sum(ELEMENT_STEPS * s.size + more.work for s, more in zip(steps, extras, strict=True))
    return Cost(
        elements=max(*given, *made, *(more.tensor for more in extras)),
        memory=INPUT_BYTES * sum(given) + VALUE_BYTES * sum(made) + temporary,
        work=work * (GRAPH_PASSES if is_graph else 1),
    )
