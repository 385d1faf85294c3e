"""The course of a night: it starts each part, watches it, and keeps the journal."""

import contextlib
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path

from night import news, work
from night.caps import WATCH_SECONDS, Caps, Watch
from night.conclusion import conclusion
from night.plan import Plan, takes_turns
from opparity.harness.basics import interrupts
from opparity.harness.basics.text import printable
from opparity.harness.judging.results import FindRecord, Part, Report
from opparity.harness.report import nights, outcomes, wording
from opparity.harness.report.changes import compare
from opparity.harness.report.files import write_report
from opparity.harness.report.recorder import Recorder
from opparity.harness.runtimes.client import describe_exit

HUNT_GRACE_SECONDS = 90.0
"""For starting the runtimes, and for shrinking the last finds."""
HUNT_RESERVE = 1.25
SECOND_LOOK_SECONDS = 180.0
STOP_SECONDS = 15.0
NOTE_SECONDS = 10.0


class Course:
    def __init__(self, plan: Plan, caps: Caps, folder: Path, so_far: Report) -> None:
        """`so_far` is a blank report, or that of a killed night's journal."""
        assert so_far.run.night
        self._plan, self._folder, self._run = plan, folder, so_far.run
        self._night = replace(
            so_far.run.night, memory_cap_mb=caps.memory_mb, process_cap=caps.processes
        )
        self._watch = watch = Watch(caps)
        watch.peak_memory_mb, watch.kills = self._night.peak_memory_mb, self._night.kills
        watch.peak_processes = self._night.peak_processes
        self._recorder = Recorder(folder, so_far.run, so_far.skipped, folder.parent)
        cases = {case.id: case for case in so_far.cases}
        for result in so_far.results:
            self._recorder.add(cases[result.case], result, so_far.backends[result.backend])
        self._finished = {result.key for result in so_far.results}
        self._seen = news.seen_before(folder.parent, so_far.run)
        self._noted = 0.0

    def follow(self) -> int:
        print(f"nightly: seed {self._run.seed}, report in {self._folder}")
        try:
            for position, part in enumerate(self._night.parts):
                if part.state in ("waits", "cut short") and self._room(part) > 0:
                    self._perform(position)
            if seeds := self._newly_known():
                task = partial(work.try_earlier_seeds, self._plan, seeds)
                self._supervise(task, time.monotonic() + SECOND_LOOK_SECONDS, self._note)
        except KeyboardInterrupt:
            with interrupts.deferred():
                write_report(self._folder, self._recorder.report(False), self._folder.parent)
            print("nightly: the same command, or --resume, goes on from here")
            raise
        report = self._recorder.report(True)
        old = nights.baseline(self._folder.parent, report)
        comparison = old and compare(old, report)
        self._note(regressions=comparison.regressions if comparison else 0)
        with interrupts.deferred():
            report = self._recorder.finish(True)
        print(printable("\n".join(conclusion(report, comparison, self._folder))))
        return outcomes.status(report)

    def _room(self, part: Part) -> float:
        """The seconds that a part may take. The rotating parts leave the hunts their share."""
        night, plan = self._night, self._plan
        left = night.budget - self._recorder.elapsed()
        if part.kind != "suite":
            return min(left, plan.hunt_seconds(part, night.parts) + HUNT_GRACE_SECONDS)
        hunts = sum(plan.hunt_seconds(p, night.parts) for p in night.parts if p.kind != "suite")
        return left - takes_turns(part) * min(HUNT_RESERVE * hunts, night.budget / 2)

    def _perform(self, position: int) -> None:
        part, runners = self._night.parts[position], self._watch.caps.runners
        room, started = self._room(part), time.monotonic()
        if part.kind == "suite":
            last_run = self._last_run.get(part.name, {})
            task = partial(work.run_suite, self._plan, part, runners, self._finished, last_run)
        else:
            seconds = min(self._plan.hunt_seconds(part, self._night.parts), room / HUNT_RESERVE)
            task = partial(work.run_hunt, self._plan, part, runners, seconds, self._folder)

        def note(outcome: Part) -> None:
            parts = list(self._night.parts)
            seconds = round(part.seconds + time.monotonic() - started, 1)
            parts[position] = replace(outcome, seconds=seconds)
            self._note(parts=tuple(parts))

        outcome = replace(part, state="cut short")  # which is true of it if the night is killed
        note(outcome)
        try:
            if ended := self._supervise(task, started + room, partial(note, outcome)):
                outcome = replace(part, state=ended.state, detail=ended.detail)
        finally:
            with interrupts.deferred():
                note(outcome)
        took = wording.duration(time.monotonic() - started)
        print(f"nightly: {part.name}: {outcome.state} after {took}")

    def _supervise(
        self,
        task: Callable[[Connection], str],
        deadline: float,
        note: Callable[[], None],
    ) -> work.Ended | None:
        """None if its time ran out. Nothing that it started is left running."""
        context = multiprocessing.get_context("fork")
        pipe, theirs = context.Pipe(duplex=False)
        process = context.Process(target=work.serve, args=(task, theirs))
        process.start()
        theirs.close()
        try:
            while time.monotonic() < deadline:
                self._watch.look(process.pid)
                if time.monotonic() - self._noted > NOTE_SECONDS:
                    note()
                if pipe.poll(WATCH_SECONDS) and (ended := self._take(pipe)):
                    process.join(STOP_SECONDS)
                    return ended
            return None
        except EOFError:
            process.join(STOP_SECONDS)
            return work.Ended("broke", f"its process was lost ({describe_exit(process.exitcode)})")
        finally:
            with interrupts.deferred(), pipe:
                process.terminate()
                with contextlib.suppress(EOFError):
                    while pipe.poll(STOP_SECONDS):
                        self._take(pipe)
                process.kill()
                process.join()
                self._watch.sweep()

    def _take(self, pipe: Connection) -> work.Ended | None:
        with interrupts.deferred():
            try:
                message = pipe.recv()
            except OSError:
                raise EOFError from None  # its process died in the middle of a message
            if isinstance(message, work.Answered):
                for result, backend in message.results:
                    self._recorder.add(message.case, result, backend)
            elif isinstance(message, FindRecord):
                self._note(finds=news.added(message, self._night.finds, self._seen))
        return message if isinstance(message, work.Ended) else None

    def _note(self, **changes: object) -> None:
        watch, self._noted = self._watch, time.monotonic()
        peaks = {"peak_memory_mb": watch.peak_memory_mb, "peak_processes": watch.peak_processes}
        self._night = replace(self._night, kills=watch.kills, **peaks, **changes)
        self._recorder.note(self._night)

    def _newly_known(self) -> dict[tuple[str, int], list[work.Answered]]:
        """By mode and seed, the known divergences that passed on their last night.

        Many a fault shows on some data only, and a fresh seed alone must not make a regression.
        """
        report, found = self._recorder.report(True), defaultdict(list)
        cases = {case.id: case for case in report.cases}
        known = {result.key: result for result in report.results if result.known}
        for old in nights.earlier(self._folder.parent, self._run):
            for before in old.results:
                result = known.pop(before.key, None)
                if result and before.verdict == "pass" and old.run.seed != self._run.seed:
                    pair = result, report.backends[result.backend]
                    found[result.mode, old.run.seed].append(
                        work.Answered(cases[result.case], [pair])
                    )
            if not known:
                break
        return found

    @cached_property
    def _last_run(self) -> dict[str, dict[str, str]]:
        """By unfinished part and case, the start of the last night that ran it."""
        found: dict[str, dict[str, str]] = {}
        waiting = {part.name for part in self._night.parts if part.kind == "suite"}
        for old in nights.earlier(self._folder.parent, self._run):
            assert old.run.night
            cut = [p for p in old.run.night.parts if p.name in waiting and p.state != "done"]
            for result in old.results:
                for part in (part for part in cut if part.holds(*result.key)):
                    found.setdefault(part.name, {}).setdefault(result.case, old.run.started)
            if not (waiting := {part.name for part in cut}):
                break
        return found
