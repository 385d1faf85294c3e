"""Which parts a night runs, in which modes and places, and for how long."""

import argparse
import dataclasses
import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from opparity.harness.backend import record_of
from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.places import CPU, LOCAL, Place, bare
from opparity.harness.commands import options
from opparity.harness.judging.results import Night, Part, Report, RunMode
from opparity.harness.report import nights, store
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Job, Selection, builtin_skipped, split_suite
from opparity.harness.running.suite import describe_run
from opparity.harness.runtimes.info import this_machine
from opparity.harness.runtimes.modes import places_of
from opparity.harness.runtimes.settings import Settings
from opparity.ops.operator import GRAPH

QUICK, FULL, COMPILED = "quick", "full", "torch-compile"
MODES: dict[str, dict[str, Any]] = {
    # A back end with a target of its own would have no cap.
    "avx2": {"isa": "avx2", "targets": {}},
    "float16": {"precisions": ("float16",)},
    "dynamic": {"dynamic": True},
    "grad": {"grad": True},
    "sse4": {"isa": "sse4", "targets": {}},
    "bfloat16": {"precisions": ("bfloat16",)},
    "threads": {"threads": 2},
    COMPILED: {"grad": True},
}
PLACES = (Place("neoverse-n1"), Place(None, "vulkan"), Place("cortex-a53"), Place(None, "webgpu"))
NIGHTS = 4
SLICES = 16
"""Of the full size. A part that is cut short runs again as a whole, so they are small."""

SUITE_SECONDS = 55 * 60.0
HUNT_SECONDS = 200.0
HUNT_SHARES = 3
"""One each for the hunts among layers and graphs, and one for all those in the modes and places."""


def takes_turns(part: Part) -> bool:
    return part.mode != QUICK or bool(part.place)


def rotation(day: date, places: Sequence[Place] = PLACES) -> list[Part]:
    """All parts that take turns, beginning with the share of this day."""
    modes = [Part(mode) for mode in MODES]
    slices = [Part(FULL, slice=(index + 1, SLICES)) for index in range(SLICES)]
    elsewhere = [Part(QUICK, slice=(i + 1, NIGHTS), place=p) for i in range(NIGHTS) for p in places]
    turns = ((day.toordinal() + night) % NIGHTS for night in range(NIGHTS))
    return [
        part
        for turn in turns
        for some in (elsewhere, modes, slices)
        for part in some[len(some) * turn // NIGHTS : len(some) * (turn + 1) // NIGHTS]
    ]


def share(parts: Sequence[Part], earlier: Sequence[Night]) -> list[Part]:
    """What earlier nights left over, then a night's share of what has waited longest.

    `earlier` has the latest night first.
    """
    states, turns = defaultdict[str, list[str]](list), dict[str, tuple[int, int]]()
    for age, night in enumerate(earlier):
        for position, part in enumerate(night.parts):
            states[part.name].append(part.state)
            turns.setdefault(part.name, (-age, position))
    parts = sorted(parts, key=lambda part: turns.get(part.name, (-len(earlier), 0)))
    left = [part for part in parts if states[part.name][:1] not in ([], ["done"])]
    fresh = []
    for modes in ([QUICK], MODES, [FULL]):
        kin = [part for part in parts if part.mode in modes]
        fresh += [part for part in kin if part not in left][: -(-len(kin) // NIGHTS)]
    # A part that no night has room for must not keep the others waiting for ever.
    return sorted(left + fresh, key=lambda part: states[part.name][:2] == ["cut short"] * 2)


class Plan:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        given = args.backend or ["all"]
        told = argparse.Namespace(**vars(args) | {"backend": given, "no_cache": True})
        settings, named = options.settings_from(told), [*filter(None, options.places_from(told))]
        places = (Place(), *(named or PLACES))
        self._settings = dataclasses.replace(settings, machine=None, device=None, places=places)
        here = {"machine": [LOCAL], "device": [CPU]} | ({"python": None} if settings.hosts else {})
        self._selection = options.selection_from(argparse.Namespace(**vars(told) | here))
        # A build or a target of this machine's is of no use in a place that the user did not name.
        own = () if named else {*settings.pythons, *settings.targets}
        self._names = {Place(): list(self._selection.backends)}
        for name in (name for name in self._selection.backends if name not in own):
            for place in filter(None, places_of(name, self._settings)):
                if not place.is_remote or name in (settings.on_hosts or [name]):
                    self._names.setdefault(place, []).append(place.name(name))
        for place in set(named) - set(self._names):
            raise BadInput(f"none of the night's back ends runs on {place}")
        self._has_compiler = not {"all", COMPILED}.isdisjoint(given)
        self.examples = args.examples and math.ceil(args.examples)
        usual = SUITE_SECONDS + HUNT_SHARES * (args.time or HUNT_SECONDS)
        self.budget = 60 * args.budget if args.budget else usual
        self._hunt_seconds = args.time or HUNT_SECONDS * min(1, self.budget / usual)

    def settings(self, mode: str, kind: str = "suite") -> Settings:
        changes = dict(MODES.get(mode, {}))
        if mode == FULL or (mode == QUICK and kind != "suite"):
            changes["data"] = ("special",)
        is_slow = (
            "avx512" in this_machine().instruction_sets and "mindspore" in self._selection.backends
        )
        if mode == FULL and is_slow:
            # There MindSpore convolves with a reference kernel, for over an hour.
            changes["targets"] = {"mindspore": "avx2", **self._settings.targets}
        return dataclasses.replace(self._settings, **changes)

    def runner(self, part: Part) -> Runner:
        """Raises `BadInput` for a damaged file of known divergences."""
        runner = Runner(self.settings(part.mode))
        for name in self.selection(part).backends:
            runner.divergences(name)
        return runner

    def jobs(self, part: Part) -> tuple[list[Job], list[Job]]:
        """Those that run in a part's mode and place, and those that the chosen suite leaves out."""
        runner = self.runner(part)
        try:
            return split_suite(self.selection(part), runner)
        except BadInput:  # --op has left the mode no case
            return [], []

    def selection(self, part: Part) -> Selection:
        names = (COMPILED,) if part.mode == COMPILED else tuple(self._names[part.place])
        size = "full" if part.mode == FULL else "quick"
        return dataclasses.replace(self._selection, backends=names, size=size)

    def hunted(self, kind: str) -> tuple[str, ...]:
        """The operators among which a hunt draws."""
        return tuple(op for op in self._selection.ops if (op == GRAPH) == (kind == "graph hunt"))

    def hunt_seconds(self, part: Part, parts: Sequence[Part]) -> float:
        in_modes = sum(other.kind != "suite" and takes_turns(other) for other in parts)
        return self._hunt_seconds / (max(4, in_modes) if takes_turns(part) else 1)

    def report(self, now: datetime, words: tuple[str, ...]) -> Report:
        """The night's report before its first result."""
        chosen = self._selection
        named = repr((sorted(set(self._args.op or ())), GRAPH in chosen.ops, chosen.sample))
        named += repr(sorted(set(self._args.backend or ["all"])))
        digest = hashlib.sha256(named.encode()).hexdigest()[:16]
        runs = nights.runs(self._args.reports)
        earlier = [run.night for run, _ in runs if run.night and run.selection == digest]
        turns = rotation(now.date(), [p for p in self._settings.places if p and p in self._names])
        turns = [part for part in turns if part.mode != COMPILED or self._has_compiler]
        parts = self._parts(turns, earlier)
        night = Night(
            modes={part.mode: self._described(part.mode, parts) for part in parts},
            parts=tuple(parts),
            later=tuple(part.name for part in turns if part not in parts),
            finds_fail=self._args.fail_on_finds,
            arguments=words,
            budget=self.budget,
        )
        run = describe_run(self._settings, self.selection(Part(FULL)), digest, 0)
        run = dataclasses.replace(run, started=now.isoformat(timespec="milliseconds"), night=night)
        run = dataclasses.replace(run, left_out_cases=self._left_out(night))
        return store.assemble(run, {}, (), builtin_skipped(), ())

    def _left_out(self, night: Night) -> dict[str, tuple[str, ...]]:
        """So that a case which leaves the chosen suite is no lost coverage."""
        ids = defaultdict[str, set[str]](set)
        for part in {Part(p.mode, place=p.place) for p in night.parts if p.mode != FULL}:
            for job in self.jobs(part)[1]:
                for name in job.backends:
                    ids[name].add(job.case.id)
        return {name: tuple(sorted(ids[name])) for name in sorted(ids)}

    def _parts(self, turns: list[Part], earlier: list[Night]) -> list[Part]:
        args, suites = self._args, [Part(QUICK), *share(turns, earlier)]
        if args.mode:
            named = [p for p in turns if _option(p) and {_option(p), "all"} & {*args.mode}]
            suites = [part for part in suites if not _option(part)] + named
        suites = [part for part in suites if _option(part) or not args.only_modes]
        kinds = [kind for kind in ("hunt", "graph hunt") if self.hunted(kind)]
        hunts = (Part(p.mode, k, place=p.place) for p in suites if p.mode != FULL for k in kinds)
        return suites + list(dict.fromkeys(hunts))

    def _described(self, mode: str, parts: Sequence[Part]) -> RunMode:
        settings, own = self.settings(mode), [self.selection(p) for p in parts if p.mode == mode]
        names = tuple(dict.fromkeys(name for chosen in own for name in chosen.backends))
        targets = {b: settings.targets.get(b, record_of(b).target) for b in names if b == bare(b)}
        return RunMode(own[0].size, settings.options, names, targets)


def _option(part: Part) -> str:
    """The value of `--mode` that stands for the part; empty for the two plain suites."""
    return str(part.place) if part.place else part.mode * (part.mode in MODES)
