"""Runs tasks on several cores. Each process has its own runner, and so its own workers."""

import contextlib
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar, cast

from opparity.harness.basics import interrupts
from opparity.harness.basics.errors import OpparityError
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.client import describe_exit
from opparity.harness.worker.lifetime import die_with_parent

Task = TypeVar("Task")
Answer = TypeVar("Answer")

STOP_SECONDS = 5.0


class ProcessLost(OpparityError):
    pass


class RunnerPool:
    """Unlike the standard pools, it keeps state in a process and can stop one mid-task."""

    def __init__(self, runner: Runner, processes: int) -> None:
        """Each process starts from a copy of `runner`, which must have no worker running."""
        self._runner = runner
        self._size = processes
        self._processes: dict[Connection, BaseProcess] = {}

    def map(
        self,
        function: Callable[[Runner, Task], Answer],
        tasks: Iterable[Task],
        last: bool = False,
        lost: Callable[[Task, str], Answer] | None = None,
    ) -> Iterator[tuple[Task, Answer]]:
        """Answers in the order they finish. With `last`, a process ends once it has no task.

        `lost` answers for a task whose process died, so that the other tasks still run.
        """
        if self._size == 1 and not lost:
            yield from ((task, function(self._runner, task)) for task in tasks)
            return
        waiting, busy = deque(tasks), dict[Connection, Task]()
        while len(self._processes) < min(self._size, len(waiting)):
            self._start()
        while waiting or busy:
            for pipe in [pipe for pipe in self._processes if pipe not in busy]:
                if waiting:
                    busy[pipe] = waiting.popleft()
                    pipe.send((function, busy[pipe]))
                elif last:
                    self._stop(pipe)
            for pipe in cast(list[Connection], wait(busy)):
                task = busy.pop(pipe)
                try:
                    answer = self._receive(pipe)
                except ProcessLost as failure:
                    if not lost:
                        raise
                    self._stop(pipe)
                    self._start()
                    answer = lost(task, str(failure))
                yield task, answer

    def _start(self) -> None:
        # A fork inherits the imports and the checked environments; macOS forks unsafely.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._runner, theirs), daemon=True)
        with interrupts.deferred():  # until the process can end in order
            process.start()
            self._processes[ours] = process
        theirs.close()

    def _receive(self, pipe: Connection) -> Any:
        try:
            answer = pipe.recv()
        except (EOFError, OSError):
            process = self._processes[pipe]
            process.join(STOP_SECONDS)
            raise ProcessLost(
                f"one of opparity's own processes was lost ({describe_exit(process.exitcode)}); "
                "if memory ran out, try -n 1"
            ) from None
        if isinstance(answer, OpparityError):
            raise answer
        return answer

    def _stop(self, pipe: Connection) -> None:
        process = self._processes.pop(pipe)
        process.terminate()
        process.join(STOP_SECONDS)
        process.kill()
        process.join()
        pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in list(self._processes):
            self._stop(pipe)
        self._runner.close()


def _serve(runner: Runner, pipe: Connection) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    interrupts.interrupt_on_sigterm()  # Hypothesis would take a SystemExit for a failing example
    with contextlib.suppress(interrupts.Terminated), runner:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, interrupts.SIGNALS)
        while True:
            function, task = pipe.recv()
            try:
                pipe.send(function(runner, task))
            except OpparityError as failure:
                pipe.send(failure)
    sys.exit(128 + signal.SIGTERM)
