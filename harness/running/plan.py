"""Which of a model's cases `check` runs, and why it leaves out the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opparity.harness.judging.trials import is_bare
from opparity.harness.readers.limits import Limits
from opparity.harness.report.blame import is_invalid_layer
from opparity.harness.running.selection import Job, Selection, is_named, narrow
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import Skipped


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    """Those of all shards."""
    left_out: list[Skipped]
    chains_left_out: int


def plan(cases: Sequence[Case], chosen: Selection, limits: Limits) -> Plan:
    wanted = [Job(case, chosen.backends) for case in cases if _has_op(case, chosen.ops)]
    ops = (*chosen.ops, GRAPH)
    narrowed = narrow(wanted, replace(chosen, ops=ops))
    reasons = dict.fromkeys((case.id for case in cases), "left out by --op or --no-graphs")
    for job in wanted:
        option = "--sample" if is_named(job.case, chosen.cases) else "--case"
        reasons[job.case.id] = f"left out by {option}"
    reasons.update({job.case.id: limits.refusal(job.case) for job in narrowed})
    dropped = [case for case in cases if reasons[case.id]]
    return Plan(
        [job for job in narrowed if not reasons[job.case.id]],
        [node for case in dropped for node in as_skipped(case, reasons[case.id])],
        sum(bool(case.chains) for case in dropped),
    )


def _has_op(case: Case, ops: Sequence[str]) -> bool:
    """One layer of a model may be a graph, as with a fused activation."""
    is_layer = not all(map(is_bare, case.origins))
    steps = as_graph(case).leaves if is_layer and case.op.name == GRAPH else ()
    return case.op.name in ops or any(step.case.op.name in ops for step in steps)


def as_skipped(case: Case, reason: str) -> list[Skipped]:
    """That a layer is invalid is known without running it."""
    nodes = []
    for origin in case.origins:
        flaw = case.invalid if is_invalid_layer(case, origin) else None
        kind = origin.type or case.op.name
        node = Skipped(origin.document, origin.line, kind, flaw or reason, origin.name)
        nodes.append(replace(node, invalid=bool(flaw), module=origin.module))
    return nodes
