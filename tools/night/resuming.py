"""Finding the night that was killed."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.judging.results import Report
from opparity.harness.report import journal, nights


@dataclass(frozen=True)
class KilledNight:
    folder: Path
    report: Report


@contextlib.contextmanager
def killed_night(reports: Path, words: list[str] | None) -> Iterator[KilledNight | None]:
    """The latest that was started with these words, or with any, and that no night has followed.

    Its journals go once the block has copied them to a new one, so a kill in between loses nothing.
    """
    ended = [run.started for run, _ in nights.runs(reports) if run.complete]
    with contextlib.ExitStack() as locks:
        found: dict[Path, Report] = {}
        for path in reports.glob(f"*/{journal.PATTERN}"):
            file = locks.enter_context(path.open("rb"))
            if not journal.claim(file):
                raise BadInput(f"{path.parent}: its run is still going")
            with contextlib.suppress(BadInput):  # killed before its first line
                report, _ = journal.replay(file)
                night, started = report.run.night, report.run.started
                is_last = all(other < started for other in ended)
                if night and is_last and words in (None, list(night.arguments)):
                    found[path] = report
        if not found:
            if words is None:
                raise BadInput(f"{reports}: no night to resume; one that ends leaves no journal")
            yield None
            return
        last = max(found, key=lambda path: (found[path].run.started, len(found[path].results)))
        yield KilledNight(last.parent, found[last])
        for path in found:
            if path.parent == last.parent:
                path.unlink()
