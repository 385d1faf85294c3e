"""Collects a run's results in the controlling process, and leaves the report."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from opparity.harness.basics.errors import OpparityError
from opparity.harness.judging.results import Night, Report, Result, Run
from opparity.harness.report import privacy
from opparity.harness.report.history import check_folder
from opparity.harness.report.journal import Header, Journal, JournalEntry, JournalState
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.suite.casefile import CaseRecord, Skipped


class Recorder:
    def __init__(
        self,
        folder: Path | None,
        run: Run,
        skipped: Sequence[Skipped],
        history: Path | None = None,
        cases: Sequence[CaseRecord] = (),
        backends: Sequence[str] = (),
    ) -> None:
        """`cases` and `backends` are in the report even if they get no result."""
        self.folder = folder.absolute() if folder else None
        self._history = history.absolute() if history else None
        self._is_private = privacy.is_private(run)
        if self._is_private:
            run, skipped = privacy.described(run), list(map(privacy.skipped, skipped))
            cases = [privacy.Redaction(case).case for case in cases]
        self._ledger = JournalState(Header(run, tuple(skipped), tuple(cases), tuple(backends)))
        self._started = time.monotonic() - run.seconds
        self._journal: Journal | None = None
        self._journal_failed = False
        check_folder(history)
        if self.folder:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._journal = Journal(self.folder, self._ledger.header)
            except OSError as failure:
                reason = (
                    "it is a file" if isinstance(failure, FileExistsError) else failure.strerror
                )
                raise OpparityError(f"cannot write a report to {folder}: {reason}") from None

    def add(self, case: CaseRecord, result: Result, backend: BackendInfo) -> None:
        if self._is_private:
            redaction = privacy.Redaction(case)
            case, result = redaction.case, redaction.result(result, self._ledger.header.run)
        held = self._ledger.backends.get(result.backend)
        is_better = held is None or (backend.version and not held.version)
        entry = JournalEntry(
            result,
            self.elapsed(),
            case=None if result.case in self._ledger.cases else case,
            backend=backend if is_better else None,
        )
        self._enter(entry)

    def note(self, night: Night) -> None:
        self._enter(JournalEntry(None, self.elapsed(), night=night))

    def _enter(self, entry: JournalEntry) -> None:
        self._ledger.enter(entry)
        if self._journal and not self._journal_failed:
            try:
                self._journal.append(entry)
            except OSError as failure:
                # The results are still in memory, and there may be room again by the end.
                self._journal_failed = True
                warning = f"{failure.strerror}; later results will not survive a kill"
                print(f"opparity: {self._journal.path}: {warning}", file=sys.stderr)

    def report(self, complete: bool) -> Report:
        """The results so far. Writes nothing."""
        self._ledger.seconds = self.elapsed()
        return self._ledger.report(complete)

    def finish(self, complete: bool) -> Report:
        report = self.report(complete)
        if self.folder is None or self._journal is None:
            return report
        # Imported late: a run without a report need not load the template engine.
        from opparity.harness.report.files import write_report

        try:
            write_report(self.folder, report, self._history)
        except OpparityError as failure:
            self._journal.close()
            advice = f"the results are in {self._journal.path.name}: see opparity recover"
            raise OpparityError(f"{failure}; {advice}") from None
        self._journal.discard()
        return report

    def elapsed(self) -> float:
        return round(time.monotonic() - self._started, 3)
