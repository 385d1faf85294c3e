"""Results in words, for a terminal."""

import textwrap
from collections.abc import Iterable

from opparity.harness.basics.text import printable
from opparity.harness.judging.results import Result
from opparity.harness.report.blame import LayerId
from opparity.harness.report.outcomes import gradient_note
from opparity.harness.report.wording import steps
from opparity.ops.case import Case
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import CaseRecord

SHOWN_FINDINGS = 3
SHOWN_ORIGINS = 3


def block(heading: str, lines: Iterable[str]) -> str:
    return printable("\n".join([heading, *(textwrap.indent(line, "  ") for line in lines)]))


def failure(case: Case, result: Result, again: str) -> str:
    """Why a result fails the suite."""
    unexplained = [finding for finding in result.findings if not finding.known]
    lines = [f"{f.verdict} [{f.trial}]: {f.detail}" for f in unexplained[:SHOWN_FINDINGS]]
    if len(unexplained) > SHOWN_FINDINGS:
        others = dict.fromkeys(f.trial for f in unexplained[SHOWN_FINDINGS:])
        lines.append(f"also: {'; '.join(others)}")
    if not result.findings and not result.stale:
        lines.append(f"{result.verdict}: {result.detail}")
    lines += [f"the witness no longer shows {entry}: remove that entry" for entry in result.stale]
    lines += [f"from {LayerId.of(origin)}" for origin in case.origins[:SHOWN_ORIGINS]]
    lines.append(f"rerun: {again}")
    where = ", ".join(filter(None, (result.backend, gradient_note(result))))
    if case.op.name != GRAPH:
        return block(f"{where}: {case}", lines)
    listing = steps(CaseRecord.of(case), unexplained[0].steps if unexplained else ())
    return block(f"{where}: {case.id}", [*listing, *lines])
