"""Writing a report's files, all of them or none."""

import contextlib
import io
import itertools
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from opparity.harness.basics.errors import OpparityError
from opparity.harness.basics.paths import owner_only
from opparity.harness.judging.results import Report
from opparity.harness.report import store
from opparity.harness.report.history import trend
from opparity.harness.report.junit import junit
from opparity.harness.report.page import page
from opparity.harness.report.summary import summary
from opparity.ops.tensor import Array

VIEWS = PAGE, SUMMARY, JUNIT = "index.html", "summary.md", "junit.xml"


Values = Mapping[tuple[str, str], Sequence[Array]]
"""By case and back end: the inputs on which `verify` saw a fault, for `--keep-values`."""

VALUES = re.compile(r"values-\w+-[0-9a-f]{10}\.[\d-]+-[\w-]+\.npz")

Contents = Iterator[tuple[str, str | bytes]]


def values_file(folder: Path, case: str, backend: str) -> Path:
    return folder / re.sub(r"[^\w.-]", "_", f"values-{case}-{backend}.npz")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as failure:
        reason = "it is a file" if isinstance(failure, FileExistsError) else failure.strerror
        raise OpparityError(f"cannot write a report to {folder}: {reason}") from None


def write_report(
    folder: Path, report: Report, history: Path | None = None, values: Values | None = None
) -> None:
    _write(folder, itertools.chain(_data(report, values or {}), _views(folder, report, history)))


def keep_for_repro(folder: Path, report: Report, values: Values | None = None) -> bool:
    """Writes only what `opparity repro` reads. Nobody asked for it, so a failure is no error."""
    try:
        _write(folder, _data(report, values or {}), is_private=True)
    except OpparityError:
        return False
    return True


def _write(folder: Path, contents: Contents, is_private: bool = False) -> None:
    """No file is replaced until all are on the disk, so a failure leaves the earlier report.

    That report's values then go with it, lest they be shared with this one.
    """
    drafts: dict[Path, Path] = {}
    try:
        folder.mkdir(0o700 if is_private else 0o777, parents=True, exist_ok=True)
        for name, content in contents:
            if (folder / name).is_dir():
                raise OpparityError(f"cannot write a report to {folder}: {name} is a folder")
            draft = drafts[folder / name] = folder / f".{name}.{uuid.uuid4().hex[:6]}.tmp"
            opener = owner_only if is_private or VALUES.fullmatch(name) else None
            with open(draft, "xb", opener=opener) as file:
                file.write(
                    content.encode(errors="replace") if isinstance(content, str) else content
                )
                file.flush()
                os.fsync(file.fileno())
        for final, draft in drafts.items():
            draft.replace(final)
        for path in folder.iterdir():
            if VALUES.fullmatch(path.name) and path not in drafts:
                path.unlink()
    except OSError as failure:
        raise OpparityError(f"cannot write a report to {folder}: {failure.strerror}") from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _data(report: Report, values: Values) -> Contents:
    for (case, backend), arrays in values.items():
        archive = io.BytesIO()
        np.savez(archive, *arrays)
        yield values_file(Path(), case, backend).name, archive.getvalue()
    yield store.REPORT, store.dumps(report)


def _views(folder: Path, report: Report, history: Path | None) -> Contents:
    past = trend(history, report) if history else None
    yield PAGE, page(report, folder, past)
    yield SUMMARY, summary(report, folder, past)
    yield JUNIT, junit(report, folder)
