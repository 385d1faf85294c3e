"""The results of a run as they arrive, one JSON line each, which outlive a killed process."""

import fcntl
import os
import time
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import msgspec

from opparity.harness.basics.errors import BadInput
from opparity.harness.judging.results import Night, Report, Result, Run
from opparity.harness.report.store import assemble, encode
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.suite.casefile import FORMAT, CaseRecord, Skipped

PATTERN = "journal-*.jsonl"


@dataclass(frozen=True)
class Header:
    run: Run
    skipped: tuple[Skipped, ...]
    cases: tuple[CaseRecord, ...] = ()
    """Those of a model, which its report lists even if they get no result."""
    backends: tuple[str, ...] = ()
    format: int = FORMAT


@dataclass(frozen=True)
class JournalEntry:
    """A result, or a night's state. The case and the back end are given only when they are news."""

    result: Result | None
    seconds: float
    case: CaseRecord | None = None
    backend: BackendInfo | None = None
    night: Night | None = None


@dataclass
class JournalState:
    """What the entries so far add up to."""

    header: Header
    cases: dict[str, CaseRecord] = field(default_factory=dict)
    backends: dict[str, BackendInfo] = field(default_factory=dict)
    results: dict[tuple[str, str, str], Result] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.seconds, self.night = self.header.run.seconds, self.header.run.night
        self.cases.update((case.id, case) for case in self.header.cases)

    def enter(self, entry: JournalEntry) -> None:
        result, self.seconds, self.night = entry.result, entry.seconds, entry.night or self.night
        if result is None:
            return
        if entry.case:
            self.cases[result.case] = entry.case
        if entry.backend:
            self.backends[result.backend] = entry.backend
        if result.case in self.cases and result.backend in self.backends:
            self.results[result.key] = result

    def report(self, complete: bool) -> Report:
        run = replace(self.header.run, complete=complete, seconds=self.seconds, night=self.night)
        backends = dict.fromkeys(self.header.backends, BackendInfo(version="")) | self.backends
        return assemble(
            run, backends, self.cases.values(), self.header.skipped, self.results.values()
        )


class Journal:
    """Each run has its own file, and holds a lock on it for as long as the run lives."""

    def __init__(self, folder: Path, header: Header) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self.path = folder / PATTERN.replace("*", f"{stamp}-{uuid.uuid4().hex[:6]}")
        self._file = self.path.open("xb", buffering=0)
        try:
            claim(self._file)
            self.append(header)
        except OSError:
            self.discard()
            raise

    def append(self, line: Header | JournalEntry) -> None:
        # No fsync: the kernel keeps what a killed process wrote.
        data = encode(line) + b"\n"
        while data:
            data = data[os.write(self._file.fileno(), data) :]

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()


def claim(file: IO[bytes]) -> bool:
    """Lock a journal. False if its run is still going."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Some network file systems have no locks.
    return True


def replay(file: IO[bytes]) -> tuple[Report, int]:
    """The report of a journal's results, and how many of its lines could not be read."""
    try:
        ledger = JournalState(msgspec.json.decode(file.readline(), type=Header))
    except (ValueError, RecursionError) as problem:
        raise BadInput(f"{file.name}:1: not an opparity journal: {problem}") from None
    if ledger.header.format != FORMAT:
        raise BadInput(f"{file.name}:1: format {ledger.header.format} needs a later opparity")
    decoder, damaged = msgspec.json.Decoder(JournalEntry), 0
    for line in file:
        try:
            ledger.enter(decoder.decode(line))
        except (ValueError, RecursionError):
            damaged += 1
    # A run whose last write failed has all its results here.
    return ledger.report(complete=0 < ledger.header.run.planned == len(ledger.results)), damaged
