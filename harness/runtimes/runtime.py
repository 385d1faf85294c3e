"""A back end made ready for one run: its interpreter, its worker and its known divergences."""

import contextlib
import dataclasses
import re
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from opparity.harness.backend import WORKER, Backend
from opparity.harness.basics.errors import BadInput, OpparityError, Unavailable
from opparity.harness.dialects.dialect import Dialect, Program, Trial, Unsupported
from opparity.harness.dialects.dynamic_shapes import lower_open
from opparity.harness.dialects.narrowing import lower_in_precision
from opparity.harness.dialects.trial import CONTRIB, Spelling, only_if
from opparity.harness.environments import emulator
from opparity.harness.runtimes.cache import builds_folder
from opparity.harness.runtimes.client import Reply, Worker
from opparity.harness.runtimes.info import BackendInfo, Machine, this_machine
from opparity.harness.runtimes.modes import Mode
from opparity.harness.runtimes.probe import Probe, opsets, probe
from opparity.harness.runtimes.remote import RemoteWorker
from opparity.harness.runtimes.settings import Settings
from opparity.harness.runtimes.ssh import log_in
from opparity.ops.tensor import TINY_TYPES, Array

MESSAGE_CHARACTERS = 1500
STACK_FRAME = re.compile(r"\s+(@|\d+:|at |File \"|\[bt\])|\*\*\* Check failure stack|Stack trace")
MEMORY_FAULT = re.compile("killed by SIG(SEGV|BUS|ABRT)")


class Runtime:
    def __init__(self, backend: Backend, settings: Settings, name: str = "") -> None:
        self.name = name or backend.name
        """That of its results, which has its place if the run has several."""
        self._is_as_users_run_it = settings.as_written and not settings.precisions
        if self._is_as_users_run_it:
            backend = backend.by_default or backend
        self.backend = backend = backend.on(settings.device)
        self.settings = settings
        self.own_build = settings.own_build(backend.name)
        self.target = settings.targets.get(backend.name, backend.target)
        self.mode = Mode(backend, settings, self._machine)
        self.last_used = 0.0
        self.deaths: list[str] = []
        """What workers died of, where a new one then ran the same program."""
        self._deaths_told = 0
        self._rewrites: dict[str, bool] = {}
        self._worker: Worker | None = None
        self._uncapped: Runtime | None = None
        self.is_used = False
        absence = self.mode.absence
        self._failure: OpparityError | None = Unavailable(absence) if absence else None
        self._assumed: Machine | None = None
        self._probed: Probe | None = None

    @cached_property
    def python(self) -> Path:
        """The runtime's interpreter, once all is installed and its host is logged in to."""
        if self._failure:
            raise self._failure
        environment = self.mode.environment
        try:
            for needed in self.mode.needs:
                needed.ensure()
            _ = self.mode.vulkan, *map(log_in, self.settings.hosts)
            return self.own_build or (environment.ensure() if environment else Path(sys.executable))
        except Unavailable as failure:
            self._failure = failure
            raise

    @cached_property
    def dialect(self) -> Dialect:
        return self.backend.language()

    @cached_property
    def extra_constants(self) -> Mapping[str, Array]:
        return self.backend.extra_constants() if self.backend.extra_constants else {}

    @property
    def info(self) -> BackendInfo:
        versions = self._worker.versions if self._worker else {}
        environment = self.mode.environment
        return BackendInfo(
            version=next(iter(versions.values()), ""),
            packages=versions,
            lock=environment.digest if environment and not self.own_build else None,
            python=str(self.own_build) if self.own_build else None,
            target=self.target,
            opset=self._probed.opset if self._probed else None,
            allowances={allowance.name: allowance.reason for allowance in self.backend.allowances},
            unlike_default=self.backend.unlike_default * self._is_as_users_run_it,
            machine=self._worker.machine if self._worker else None,
        )

    def _machine(self) -> Machine:
        if not (self.own_build or self.settings.machine or self.settings.device):
            return this_machine()
        told = self.info.machine or self._assumed or self.start().machine
        assert told
        return told

    def start(self) -> Worker:
        """Starts the worker. A failure is final, so that later cases do not wait for it again."""
        if self._failure:
            raise self._failure
        if self._worker is None:
            files, environ = [self.backend.driver], self.mode.environ
            if self.mode.is_emulated:
                environ["OPPARITY_EMULATOR"] = emulator.name_and_version()
            if self.backend.needs_vulkan:
                files.append(WORKER / "vulkan_devices.py")
                environ |= self.mode.vulkan
            if self.backend.build_cache:
                files.append(self.backend.build_cache)
                environ["OPPARITY_BUILD_CACHE"] = str(self.cache_folder or "")
            files += self.backend.wrappers
            if self.settings.hosts:
                self._worker = RemoteWorker(self.settings.hosts[0], self.python, files, environ)
            else:
                environ["OPPARITY_SCRATCH"] = str(self._scratch)
                self._worker = Worker(self.python, files, environ, self.mode.launcher)
        try:
            self._worker.start()
        except Unavailable as failure:
            self._failure = Unavailable(last_words(str(failure)))
            raise self._failure from None
        if machine := self._worker.machine:
            self.backend = self.backend.fitted(machine.features)
        self._probed = self._probed or self._probe(self._worker)
        return self._worker

    def _probe(self, worker: Worker) -> Probe:
        """Which opset it loads. Raises `BadInput` if it cannot use the target."""
        is_chosen = self.target != self.backend.target
        if not (is_chosen or self.reads_onnx or self.backend.device):
            return Probe()

        tried = opsets(self.settings.opset) if self.reads_onnx else [None]

        def on(target: str | None) -> Probe:
            settings = {"target": target} if target else {}
            return probe(
                self.dialect, tried, worker, partial(self.complete, **settings), self.deaths
            )

        found = on(self.target)
        if is_chosen and found.failure is not None and on(self.backend.target).failure is None:
            said = last_words(found.failure).replace("Traceback (most recent call last):\n", "")
            self._failure = BadInput(
                f"--target: {self.backend.name} cannot use {self.target!r}, "
                f"though it runs on {self.backend.target!r}. It says: {said}"
            )
            raise self._failure
        if self.backend.device and found.failure is not None:
            said = last_words(f"{found.failure}\n{worker.printed()}")
            self._failure = Unavailable(f"nothing runs on {self.backend.device}: {said}")
            raise self._failure
        return found

    @property
    def reads_onnx(self) -> bool:
        return self.dialect.name == "onnx"

    @property
    def cache_folder(self) -> Path | None:
        """Where builds are kept; only a locked environment's, as a working copy can change."""
        environment = self.mode.environment
        if self.own_build or environment is None or not self.settings.cache:
            return None
        where = (self.settings.machine, self.settings.device)
        return builds_folder() / "-".join([environment.prefix.name, *filter(None, where)])

    @cached_property
    def _scratch(self) -> Path:
        """For a worker that must write builds which are not to be kept. It makes the folder."""
        return Path(tempfile.gettempdir(), f"opparity-{uuid.uuid4().hex}")

    @property
    def opset(self) -> int | None:
        """The newest ONNX opset to write. To learn it may start the runtime."""
        if self.reads_onnx and self._probed is None:
            self.start()
        return self._probed.opset if self._probed else None

    def assume(self, info: BackendInfo) -> None:
        """Write programs as an earlier run did, without asking the runtime."""
        self._probed, self._assumed = Probe(info.opset), info.machine or this_machine()
        self.backend = self.backend.fitted(self._assumed.features)

    def require_mode(self) -> None:
        if absence := self.mode.absence:
            raise Unavailable(absence)
        if lack := self.mode.lack:
            raise Unsupported(lack)

    def lower(self, trial: Trial) -> Program:
        self.require_mode()
        is_free = not (self.settings.opset or Spelling.of(trial.spelling).is_written)
        composed, newest = [], dataclasses.replace(trial, opset=self.opset)
        for opset in (x for x in self.backend.opsets if is_free and x <= (self.opset or 0)):
            with contextlib.suppress(Unsupported):
                program = self.program_of(dataclasses.replace(trial, opset=opset))
                if not program.composed:
                    return program
                composed.append(program)
        return composed[0] if composed else self.program_of(newest)

    def program_of(self, trial: Trial) -> Program:
        """The trial's program, at its own opset."""
        case, stored = trial.case, trial.constant_inputs
        edges = (*(x for at, x in enumerate(case.inputs) if at not in stored), *case.outputs)
        for dtype in () if self.backend.casts_tiny_types else {x.dtype for x in edges}:
            only_if(dtype not in TINY_TYPES, f"its Python cannot take or give {dtype}")
        if trial.spelling.startswith(CONTRIB) and not self.backend.runs_contrib:
            raise Unsupported("the spelling is ONNX Runtime's own")
        if self.settings.dynamic:
            return lower_open(self.dialect, self.fixed_program_of, trial)
        return self.fixed_program_of(trial)

    def fixed_program_of(self, trial: Trial) -> Program:
        has, by_option = self.backend.precisions, self.backend.narrows_by_option
        return lower_in_precision(self.dialect.lower, trial, has, by_option)

    def complete(self, program: Program, /, **settings: Any) -> Program:
        """The program as the driver gets it."""
        return dataclasses.replace(
            program,
            constants={**program.constants, **self.extra_constants},
            settings={**program.settings, **self.mode.driver_settings, **settings},
        )

    def run(self, program: Program, **settings: Any) -> Reply:
        self.require_mode()
        if self.settings.rewrites and not settings:
            settings = {"rewrites": True}
        was_used = self.is_used
        reply = self._ask(program, settings)
        if was_used and reply.kind == "crash" and MEMORY_FAULT.match(reply.message):
            # An earlier program may have written past a buffer, and this one is not to blame.
            crash, reply = reply, self._ask(program, settings)
            if reply.kind != "crash":
                death = f"{self.name} was {crash.message.splitlines()[0]}"
                print(f"{death}, but not on a second try in a new process", file=sys.stderr)
                self.deaths.append(last_words(crash.message))
        if reply.kind == "crash" and self.mode.cap and self.mode.cap.environ:
            self._suspect_cap(program, reply, settings)
        runs = list(map(program.arranged, reply.runs))
        if program.parts and runs[1:] and all(map(np.array_equal, runs[0], runs[1])):
            del runs[1]  # they differ only where no value lies
        return dataclasses.replace(reply, runs=runs, message=last_words(reply.message))

    def insist(self, program: Program, **settings: Any) -> Reply:
        """Runs with a second try after any crash, so that the rest of a model is still judged."""
        first = reply = self.run(program, **settings)
        if first.kind == "crash" and (reply := self.run(program, **settings)).kind != "crash":
            self.deaths.append(first.message)
        return reply

    def new_deaths(self) -> list[str]:
        """The worker's deaths since the last call."""
        told, self._deaths_told = self._deaths_told, len(self.deaths)
        return self.deaths[told:]

    def _ask(self, program: Program, settings: Mapping[str, Any]) -> Reply:
        if program.earlier:
            other = dataclasses.replace(program, feeds=program.earlier, earlier=None)
            if (first := self._ask(other, settings)).kind in ("crash", "timeout"):
                return first
            reply = self._ask(dataclasses.replace(program, earlier=None), settings)
            return dataclasses.replace(reply, earlier_refusal=first.message)
        reply = self.start().run(self.complete(program, **settings), self.mode.timeout)
        self.last_used, self.is_used = time.monotonic(), reply.kind not in ("crash", "timeout")
        self._rewrites = dict.fromkeys(reply.rewrites_tried, False) | self._rewrites
        self._rewrites |= dict.fromkeys(reply.rewrites, True)
        refusal = self.backend.refusal
        if reply.kind == "crash" and refusal and (words := re.search(refusal, reply.message)):
            return Reply("refused", message=reply.message[words.start() :])
        return reply

    def _suspect_cap(self, program: Program, crash: Reply, settings: Mapping[str, Any]) -> None:
        """Retries a crash without the cap's variables, which only part of a runtime may obey."""
        uncapped = dataclasses.replace(self.settings, isa=None)
        self._uncapped = self._uncapped or Runtime(self.backend, uncapped)
        if self._uncapped.run(program, **settings).kind != "crash":
            raise Unsupported(
                f"it crashes only under --isa {self.settings.isa}, which the capping variables "
                f"themselves can cause; try a processor of that kind: {last_words(crash.message)}"
            )

    def new_rewrites(self) -> dict[str, bool]:
        """The rewrites that the runtime has named since the last call, and whether each fired."""
        named, self._rewrites = self._rewrites, {}
        return named

    def close(self) -> None:
        self.is_used = False
        if self._worker:
            self._worker.close()
            shutil.rmtree(self._scratch, ignore_errors=True)
        if self._uncapped:
            self._uncapped.close()


def last_words(message: str) -> str:
    """A runtime's message without its stack frames, and cut in the middle if still long."""
    lines = (line for line in message.splitlines() if line.strip() and not STACK_FRAME.match(line))
    text = "\n".join(lines)
    if len(text) <= MESSAGE_CHARACTERS:
        return text
    return f"{text[: MESSAGE_CHARACTERS // 3]} [...] {text[-2 * MESSAGE_CHARACTERS // 3 :]}"
