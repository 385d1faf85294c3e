"""A line of progress on stderr: redrawn on a terminal, and now and then in a log."""

import sys
import time
from collections import deque
from typing import Self

LOG_SECONDS = 30.0
FIRST_GUESS, RECENT_TASKS = 5, 60
ERASE = "\r\x1b[K"


class StatusLine:
    """It draws without a thread of its own, which would make forking unsafe."""

    def __init__(self) -> None:
        self._started = self._logged = time.monotonic()
        self._recent = deque([self._started], maxlen=RECENT_TASKS)

    def count(self, done: int, total: int, what: str) -> None:
        """With the time left at the recent pace, since the largest tasks go first."""
        self._recent.append(time.monotonic())
        left = None
        if len(self._recent) > FIRST_GUESS:
            left = (self._recent[-1] - self._recent[0]) / (len(self._recent) - 1) * (total - done)
        self.show(f"{done} of {total} {what}", left)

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
