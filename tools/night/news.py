"""Which of the hunts' finds are news."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from night.plan import QUICK
from opparity.harness.basics.places import bare
from opparity.harness.judging.results import FindRecord, Run
from opparity.harness.report import nights
from opparity.harness.running.hunt.finds import Find, Symptom
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import OutOfScope


def record_of(find: Find, mode: str, command: str) -> FindRecord:
    return FindRecord(
        backend=find.symptom.backend,
        mode=mode,
        case=CaseRecord.of(find.case),
        finding=find.finding,
        symptom=(find.symptom.op, find.symptom.words),
        command=command,
    )


def seen_before(reports: Path, run: Run) -> list[FindRecord]:
    return [
        dataclasses.replace(find, first_seen=find.first_seen or other.started)
        for other, _ in nights.runs(reports)
        if other.night and other.started < run.started
        for find in other.night.finds
    ]


def added(
    find: FindRecord, tonight: tuple[FindRecord, ...], seen: Sequence[FindRecord]
) -> tuple[FindRecord, ...]:
    """Tonight's finds with this one, unless another of its hunts has found the cause."""
    if any(explains(other, find) for other in tonight):
        return tonight
    first = min((old.first_seen for old in seen if explains(old, find)), default="")
    return *tonight, dataclasses.replace(find, first_seen=first)


def explains(old: FindRecord, new: FindRecord) -> bool:
    """By the hunt's own rule. What only a mode or place has shown is news when it shows without."""
    if old.backend not in (new.backend, bare(new.backend)) or old.mode not in (QUICK, new.mode):
        return False
    try:
        earlier = Find(_symptom(old), old.case.case(), old.finding)
    except OutOfScope:  # an operator of another release
        return False
    return earlier.accounts_for(_symptom(new), new.case.case())


def _symptom(find: FindRecord) -> Symptom:
    """Without the spelling, which is only the first that showed it."""
    op, words = find.symptom
    return Symptom(bare(find.backend), op, find.finding.verdict, "", words)
