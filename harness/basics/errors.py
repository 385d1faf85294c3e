"""The failures that a user sees as one message and an exit status, never as a traceback."""

import difflib
from collections.abc import Collection
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    DIVERGENCE = 1
    BAD_INPUT = 2
    HARNESS_FAILED = 3
    TOO_LITTLE_JUDGED = 4


class OpparityError(Exception):
    status = Exit.HARNESS_FAILED


class BadInput(OpparityError):
    """A file or an option is wrong. The message names the file and line where there is one."""

    status = Exit.BAD_INPUT


class Unavailable(OpparityError):
    """A runtime cannot be installed or started."""


def no_such(what: str, name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    hint = f"did you mean {close[0]}? " if close else ""
    return f"no {what} is named {name!r}; {hint}there are: {', '.join(known)}"
