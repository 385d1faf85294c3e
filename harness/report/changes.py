"""What changed between two reports."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from opparity.harness.judging.results import (
    DIVERGENT,
    OUR_FAILURES,
    LayerRow,
    Report,
    Result,
    Run,
    Status,
)
from opparity.harness.report import baseline, machines, matching, nights
from opparity.harness.report.blame import LayerId
from opparity.harness.report.layers import title
from opparity.harness.report.outcomes import ran
from opparity.harness.report.wording import counted, one_line, percent
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import CaseRecord

NEW = "New divergences"
LOST = "Lost coverage"
BROKEN = "New failures of opparity or an environment"
DRIFT = "Errors that moved toward their bound"
SILENCED = "Failures that became silently wrong answers"
FIXED = "Fixes"
GAINED = "Gained coverage"
ALTERED = "Other changes"
VERSIONS = "Changed versions"
HEADINGS = (NEW, LOST, BROKEN, SILENCED, DRIFT, FIXED, GAINED, ALTERED, VERSIONS)

Direction = Literal["worse", "better", "neither"]

MARKED_SHARE = 0.25
MARKED_FACTOR = 4
STEADY_ELEMENTS = 64
"""The largest of fewer errors varies by more than `MARKED_FACTOR` from seed to seed."""


@dataclass(frozen=True)
class Change:
    heading: str
    text: str
    regression: bool = False
    backend: str = ""
    case: str = ""
    layer: str = ""
    mode: str = ""

    @property
    def subject(self) -> str:
        subject = " on ".join(filter(None, (self.layer or self.case, self.backend)))
        return f"{subject} ({self.mode})" if self.mode else subject

    @property
    def direction(self) -> Direction:
        if self.regression or self.heading in (SILENCED, DRIFT):
            return "worse"
        return "better" if self.heading in (FIXED, GAINED) else "neither"


@dataclass(frozen=True)
class Comparison:
    old: Run
    changes: tuple[Change, ...]
    added: int
    """Results that only the new report has; of a model, its new rows of layers."""
    left_out: int = 0
    """Results of the old report that the new one's chosen suite leaves out."""

    @property
    def regressions(self) -> int:
        return sum(change.regression for change in self.changes)

    @property
    def conclusion(self) -> str:
        unseen = f" Left out by the chosen suite, and not compared: {self.left_out:,}."
        unseen *= bool(self.left_out)
        if not self.changes and not self.added:
            return f"No changes.{unseen}"
        added = f", {counted(self.added, 'new result')}" if self.added else ""
        others = counted(len(self.changes) - self.regressions, "other change")
        return f"{counted(self.regressions, 'regression')}, {others}{added}.{unseen}"

    def sections(self, direction: Direction | None = None) -> list[tuple[str, list[Change]]]:
        """Regressions lead each section, so that a shortened list keeps them."""
        chosen = (change for change in self.changes if direction in (None, change.direction))
        ordered = sorted(chosen, key=lambda change: not change.regression)
        groups = ((h, [change for change in ordered if change.heading == h]) for h in HEADINGS)
        return [(heading, changes) for heading, changes in groups if changes]


def compare(old: Report, new: Report) -> Comparison:
    old = nights.aligned(machines.aligned(old, new), new)
    before = {result.key: result for result in old.results}
    cases = {case.id: case for case in new.cases}
    same_data = old.run.seed == new.run.seed
    changes = list(_versions(old, new))
    added, is_model = 0, bool(old.layers and new.layers)
    if is_model:
        rows = list(baseline.statuses_before(matching.records(old), new))
        added = sum(status is None for status, _ in rows)
        changes += filter(None, itertools.starmap(_layer_change, rows))
        if _has_chains(old) and not _has_chains(new):
            changes.append(Change(LOST, "the chains did not run", True))
    for result in new.results:
        earlier = before.pop(result.key, None)
        if is_model and _shows_in_layers(earlier, result, cases[result.case]):
            continue
        added += earlier is None
        if earlier is None and result.known and new.run.night:
            continue  # or a part's first night would list all its known divergences
        change = _verdict_change(earlier, result)
        if earlier and not change and earlier.verdict == result.verdict == "pass":
            change = _pass_change(earlier, result, same_data or _is_steady(cases[result.case]))
        if change:
            heading, text, regression = change
            subject = result.backend, result.case, title(cases[result.case]) if is_model else ""
            changes.append(Change(heading, one_line(text), regression, *subject, result.mode))
    for backend in old.backends:
        if backend not in new.backends:
            changes.append(Change(LOST, "the back end did not run", True, backend))
    left_out = {(case, b) for b, ids in new.run.left_out_cases.items() for case in ids}
    for (case, backend, mode), earlier in before.items():
        if backend in new.backends and not is_model and (case, backend) not in left_out:
            changes.append(
                Change(LOST, f"{_state(earlier)} -> no result", True, backend, case, mode=mode)
            )
    return Comparison(old.run, tuple(changes), added, sum(key[:2] in left_out for key in before))


def _has_chains(report: Report) -> bool:
    return report.run.command == "verify" or GRAPH in report.run.operators


def _shows_in_layers(old: Result | None, new: Result, case: CaseRecord) -> bool:
    """A model's cases come and go with its chains, so its layers tell what began or ceased."""
    if old is None:
        return True
    if ran(old) and not ran(new):
        return bool(case.origins)
    if old.diverges and new.diverges:
        return old.known == new.known
    return (ran(old), old.diverges) != (ran(new), new.diverges)


def _layer_change(before: Status | None, row: LayerRow) -> Change | None:
    if row.status == (before or "right"):
        return None
    is_worse = baseline.is_worse(before, row.status)
    if row.status == "untested":
        heading, is_worse = LOST, True
    elif row.status == "right":
        heading = GAINED if before == "untested" else FIXED
    elif (before, row.status) == ("fails", "wrong"):
        heading = SILENCED
    else:
        heading = NEW if is_worse else ALTERED
    text = ": ".join(filter(None, (f"{before or 'new'} -> {row.status}", row.reason)))
    return Change(heading, one_line(text), is_worse, row.backend, layer=LayerId.of(row).title)


def _state(result: Result | None) -> str:
    if result is None:
        return "no result"
    known = "known wrong" if result.verdict == "mismatch" else f"known failure ({result.verdict})"
    return known if result.known else result.verdict


def _verdict_change(old: Result | None, new: Result) -> tuple[str, str, bool] | None:
    """A heading, a description, and whether it is a regression."""
    if _state(old) == _state(new):
        return None
    step = f"{_state(old)} -> {_state(new)}"
    explained = f"{step}: {new.detail}" if new.detail else step
    diverged = old is not None and old.verdict in DIVERGENT
    if new.verdict in DIVERGENT:
        if old and diverged and new.known:
            is_silenced = new.verdict == "mismatch" and old.verdict != "mismatch"
            return SILENCED if is_silenced else ALTERED, explained, False
        if new.by_seed:
            return ALTERED, f"{step}, but it still passes with the earlier seed", False
        # A recorded cause does not mend what used to work.
        return NEW, explained, not new.known or (old is not None and old.verdict == "pass")
    if new.verdict == "pass":
        return None if old is None else (FIXED if diverged else GAINED, step, False)
    if old is not None and ran(old):
        return LOST, explained, True
    if new.verdict in OUR_FAILURES:
        return BROKEN, explained, True
    return None if old is None else (ALTERED, explained, False)


def _pass_change(old: Result, new: Result, comparable: bool) -> tuple[str, str, bool] | None:
    if old.composed != new.composed:
        return ALTERED, "native -> composed" if new.composed else "composed -> native", False
    if not comparable or old.share is None or new.share is None:
        return None
    if new.share >= max(MARKED_SHARE, MARKED_FACTOR * old.share):
        return DRIFT, f"{percent(old.share)} -> {percent(new.share)} of the bound", False
    return None


def _is_steady(case: CaseRecord) -> bool:
    return all(tensor.size >= STEADY_ELEMENTS for tensor in case.outputs)


def _versions(old: Report, new: Report) -> Iterator[Change]:
    def facts(run: Run) -> dict[str, str | None]:
        modes = " ".join(run.options.modes) or None
        return {"opparity": run.opparity, "modes": modes}

    yield from _differences("", facts(old.run), facts(new.run))
    pairs = {b: (old.backends[b], info) for b, info in new.backends.items() if b in old.backends}
    started = {name: pair for name, pair in pairs.items() if all(info.version for info in pair)}
    # An earlier release names one processor for the whole run.
    processors = (
        (str(then.machine or old.run.processor), str(now.machine or new.run.processor))
        for then, now in started.values()
    )
    for before, after in dict.fromkeys(processors):
        yield from _differences("", {"processor": before}, {"processor": after})
    for name, pair in started.items():
        yield from _differences(name, *map(_build, pair))


def _build(info: BackendInfo) -> dict[str, str | None]:
    packages = info.packages if info.version in info.packages.values() else {}
    versions = packages or {"version": info.version, **info.packages}
    return {**versions, "lock": info.lock, "own build": info.python, "target": info.target}


def _differences(
    backend: str, old: Mapping[str, str | None], new: Mapping[str, str | None]
) -> Iterator[Change]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            text = f"{key} {old.get(key) or 'none'} -> {new.get(key) or 'none'}"
            yield Change(VERSIONS, one_line(text), backend=backend)
