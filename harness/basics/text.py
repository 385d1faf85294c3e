"""Reading a user's text, and showing it again."""

import sys
from pathlib import Path

from opparity.harness.basics.errors import BadInput


def read_text(path: Path) -> str:
    """UTF-8, with or without a BOM, and with any line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as failure:
        raise BadInput(f"{path}: {failure.strerror}") from None
    except UnicodeDecodeError as failure:
        line = failure.object.count(b"\n", 0, failure.start) + 1
        raise BadInput(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


def as_utf8(name: str) -> str:
    """A file's name without the lone surrogates of another encoding, which JSON cannot hold."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def printable(text: str) -> str:
    """The text with control characters escaped, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def warn(*messages: str) -> None:
    for message in messages:
        print(f"opparity: {printable(message)}", file=sys.stderr)
