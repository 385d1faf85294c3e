"""Protobuf's text format, read without a schema so that a fork's fields do no harm."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

GAP = r"(?:\s|#[^\n]*+)*+"
STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
TOKEN = re.compile(rf"{GAP}({STRING}|[\w.+-]++|\S|\Z)")
NAME = re.compile(r"[A-Za-z_]\w*")
WORD = re.compile(r"[\w.+-]+")
ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([\da-fA-F]{1,2})|u([\da-fA-F]{4})|(.))")
CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
ESCAPED = {code: f"\\{code:03o}" for code in (*range(32), *b'"\\')}
CLOSERS = {"{": "}", "<": ">"}


class Malformed(ValueError):
    """Text that Caffe would not parse."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class TooDeep(Malformed):
    pass


class Quoted(str):
    """A string value; a bare `str` is a number, or the name of an enum's value."""


@dataclass(frozen=True)
class Field:
    name: str
    value: "str | Message"
    """A scalar's text, without the quotes of a string."""
    line: int

    @property
    def text(self) -> str:
        if isinstance(self.value, Message):
            raise Malformed(self.line, f"{self.name} takes a value, not a block")
        return self.value

    @property
    def block(self) -> "Message":
        if not isinstance(self.value, Message):
            raise Malformed(self.line, f"{self.name} takes a block in braces, not a value")
        return self.value


@dataclass
class Message:
    fields: list[Field] = field(default_factory=list)

    def all(self, name: str) -> list[Field]:
        return [item for item in self.fields if item.name == name]

    def texts(self, name: str) -> list[str]:
        return [str(item.text) for item in self.all(name)]

    def text(self, name: str) -> str:
        return next(reversed(self.texts(name)), "")


class Parser:
    """Reads fields from `position` on; the caller may move that forward between them."""

    def __init__(self, text: str, nesting: int = 64) -> None:
        self.source = text
        self.nesting = nesting
        self.position = 0
        self._line, self._counted = 1, 0

    @property
    def line(self) -> int:
        self._line += self.source.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def _peek(self) -> re.Match[str]:
        token = TOKEN.match(self.source, self.position)
        assert token
        return token

    def _take(self) -> str:
        token = self._peek()
        if token[1]:
            self.position = token.end()
        return token[1]

    def _accept(self, *choices: str) -> bool:
        return self._peek()[1] in choices and bool(self._take())

    def _unexpected(self, token: str, wanted: str) -> Malformed:
        if not token:
            return Malformed(self.line, f"the file ends before {wanted}; is it truncated?")
        if token in "\"'":
            return Malformed(self.line, "a string is not closed")
        return Malformed(self.line, f"expected {wanted}, found {token[:40]!r}")

    def message(self) -> Message:
        """All the remaining text."""
        fields = []
        while self._peek()[1]:
            fields += self.field()
        return Message(fields)

    def field(self, depth: int = 0) -> list[Field]:
        """One field, or one for each item of its list."""
        name = self._take()
        if not NAME.fullmatch(name):
            raise self._unexpected(name, "a field's name")
        line = self.line
        if not self._accept(":") and self._peek()[1] not in (*CLOSERS, "["):
            raise self._unexpected(self._take(), f"':' or '{{' after {name[:40]}")
        values = []
        if self._accept("["):
            while not self._accept("]"):
                values.append(self._value(name, line, depth))
                self._accept(",")
        else:
            values.append(self._value(name, line, depth))
        self._accept(",", ";")
        return [Field(name, value, line) for value in values]

    def _value(self, name: str, line: int, depth: int) -> str | Message:
        token = self._take()
        if token in CLOSERS:
            if depth >= self.nesting:
                raise TooDeep(line, "the blocks nest too deeply")
            fields = []
            while not self._accept(CLOSERS[token]):
                if not self._peek()[1]:
                    raise self._unexpected("", f"the end of the {name[:40]} block of line {line}")
                fields += self.field(depth + 1)
            return Message(fields)
        if len(token) > 1 and token[0] in "\"'":
            pieces = [token]
            # Adjacent strings join; on a later line, one may be a page's text after the net.
            while depth and len(token := self._peek()[1]) > 1 and token[0] in "\"'":
                pieces.append(self._take())
            return Quoted(unescaped("".join(piece[1:-1] for piece in pieces)))
        if token == "-":
            token += self._take()
        if not WORD.fullmatch(token):
            raise self._unexpected(token, f"a value for {name[:40]}")
        return token


def unescaped(text: str) -> str:
    """Escapes stand for bytes: protobuf prints all that is not ASCII as its UTF-8, in octal."""

    def meant(escape: re.Match[bytes]) -> bytes:
        octal, hexadecimal, code_point, other = escape.groups()
        if code_point:
            return chr(int(code_point, 16)).encode(errors="backslashreplace")
        if other:
            return bytes([CONTROLS.get(other[0], other[0])])
        return bytes([int(octal, 8) & 255 if octal else int(hexadecimal, 16)])

    return ESCAPE.sub(meant, text.encode(errors="replace")).decode(errors="backslashreplace")


def dumps(fields: Mapping[str, Any]) -> str:
    """One line. A list or tuple repeats its field, and None leaves it out."""
    return " ".join(word for name, value in fields.items() for word in _written(name, value))


def _written(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _written(name, item)
    elif isinstance(value, Mapping):
        yield " ".join(filter(None, [name, "{", dumps(value), "}"]))
    elif isinstance(value, Quoted):
        yield f'{name}: "{value.translate(ESCAPED)}"'
    elif isinstance(value, bool):
        yield f"{name}: {str(value).lower()}"
    elif value is not None:
        yield f"{name}: {value}"
