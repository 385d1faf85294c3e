"""What follows a mismatch in every command: the allowances, and a run without the optimiser."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opparity.harness.backend import Backend, widening
from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.results import Verdict
from opparity.harness.judging.yardsticks import BLUNT
from opparity.ops.case import Case
from opparity.ops.graphs.walk import Widen


def with_allowances(
    judged: Callable[[Widen | None], Judgement], backend: Backend, cases: Iterable[Case]
) -> Judgement:
    """The plain judgement, or else that with the allowances, which it then names."""
    allowances = {each.name: each for case in cases for each in backend.allowed(case)}

    @functools.cache
    def allowed() -> Judgement:
        found = judged(widening(backend.allowances))
        return found if found.problem else dataclasses.replace(found, allowances=tuple(allowances))

    # Where the runtime is known to compute something else, the plain reruns would be wasted.
    is_likely = any(each.instead for each in allowances.values())
    if is_likely and not allowed().problem and allowed().unjudged < BLUNT:
        return allowed()
    judgement = judged(None)
    return allowed() if allowances and judgement.kind == "values" else judgement


def with_optimiser_blamed(
    judgement: Judgement,
    verdict: Verdict,
    backend: Backend,
    again: Callable[[Mapping[str, Any]], Verdict],
) -> tuple[Judgement, bool | None]:
    """The judgement, and whether the optimiser is to blame; None where that was not seen.

    `again` runs the same with these settings.
    """
    settings, other = backend.unoptimised, backend.unoptimised_is
    is_wrong = verdict == "mismatch" and judgement.kind != "accepted"
    if settings is None or verdict == "timeout" or not (is_wrong or other):
        return judgement, None
    words = {
        "pass": "the optimiser is the cause: it is right without optimisations",
        "mismatch": "the optimiser is not the cause: it is wrong without optimisations too",
    }
    if other:
        words = {
            "pass": "the compiler is the cause: eager PyTorch is right on the same case",
            verdict: "the compiler is not the cause: eager PyTorch fails too",
        }
    plainly = again(settings)
    remark = words.get(plainly, f"without optimisations: {plainly}")
    return judgement.remarked(f"; {remark}"), plainly == "pass" if plainly in words else None
