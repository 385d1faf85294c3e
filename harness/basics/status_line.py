"""A line of progress on stderr: redrawn on a terminal, and now and then in a log."""

import sys
import time
from typing import Self

LOG_SECONDS = 30.0
ERASE = "\r\x1b[K"


class StatusLine:
    """It draws without a thread of its own, which would make forking unsafe."""

    def __init__(self) -> None:
        self._started = self._logged = time.monotonic()

    def show(self, text: str) -> None:
        now = time.monotonic()
        line = f"{text}, {now - self._started:.0f} s"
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
