"""Writing a report's files, all of them or none."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from opparity.harness.basics.errors import OpparityError
from opparity.harness.judging.results import Report
from opparity.harness.report import store
from opparity.harness.report.history import trend
from opparity.harness.report.junit import junit
from opparity.harness.report.page import page
from opparity.harness.report.summary import summary

VIEWS = PAGE, SUMMARY, JUNIT = "index.html", "summary.md", "junit.xml"


def write_report(folder: Path, report: Report, history: Path | None = None) -> None:
    """No file is replaced until all are on the disk, so a failure leaves the earlier report."""
    drafts: dict[Path, Path] = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in _contents(folder, report, history):
            if (folder / name).is_dir():
                raise OpparityError(f"cannot write a report to {folder}: {name} is a folder")
            draft = drafts[folder / name] = folder / f".{name}.{uuid.uuid4().hex[:6]}.tmp"
            with draft.open("xb") as file:
                file.write(text.encode(errors="replace"))
                file.flush()
                os.fsync(file.fileno())
        for final, draft in drafts.items():
            draft.replace(final)
    except OSError as failure:
        raise OpparityError(f"cannot write a report to {folder}: {failure.strerror}") from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _contents(folder: Path, report: Report, history: Path | None) -> Iterator[tuple[str, str]]:
    yield store.REPORT, store.dumps(report)
    past = trend(history, report) if history else None
    yield PAGE, page(report, folder, past)
    yield SUMMARY, summary(report, folder, past)
    yield JUNIT, junit(report, folder)
