"""A line of progress on stderr: redrawn on a terminal, and now and then in a log."""

import sys
import time
from collections import deque
from typing import Self

LOG_SECONDS = 30.0
FIRST_GUESS, RECENT_TASKS = 5, 60
ERASE = "\r\x1b[K"


class StatusLine:
    """A line of progress. It has no thread of its own, which would make forking unsafe."""

    def __init__(self) -> None:
        self._started = self._logged = time.monotonic()
        self._recent = deque([(self._started, 0.0)], maxlen=RECENT_TASKS)

    def count(self, text: str, work_done: float, work: float) -> None:
        """After each task, with the time that the rest of the work takes at the recent pace."""
        now, (then, work_then) = time.monotonic(), self._recent[0]
        self._recent.append((now, work_done))
        pace = (now - then) / (work_done - work_then)
        self.show(text, pace * (work - work_done) if len(self._recent) > FIRST_GUESS else None)

    def show(self, text: str, seconds_left: float | None = None) -> None:
        now = time.monotonic()
        line = f"{text}, {now - self._started:.0f} s"
        if seconds_left is not None:
            left = f"{seconds_left:.0f} s" if seconds_left < 100 else f"{seconds_left / 60:.0f} min"
            line += f", about {left} left"
        if sys.stderr.isatty():
            print(ERASE + line, end="", file=sys.stderr, flush=True)
        elif now - self._logged > LOG_SECONDS:
            self._logged = now
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print(ERASE, end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
