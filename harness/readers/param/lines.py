"""The layout that PNNX and ncnn param files share: a magic number, two counts, a layer a line."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opparity.harness.readers.document import Document, SourceNode

MAGIC = re.compile(r"^[ \t]*7767517[ \t]*$", re.MULTILINE)
COUNT = re.compile(r"[0-9]{1,9}")
# Not str.split, which would also cut a name at an ideographic space.
WORD = re.compile(r"[^ \t]+")
CUT_FIELD = re.compile(r"[^=]*|[^=]*=\([^)]*")


@dataclass(frozen=True)
class Line:
    node: SourceNode
    fields: dict[str, str]

    @property
    def inputs(self) -> Sequence[str]:
        return self.node.reads

    @property
    def outputs(self) -> Sequence[str]:
        return self.node.writes


def header(document: Document) -> tuple[int, int, int]:
    """The header's line, and its counts of layers and blobs."""
    rows = _rows(document)
    number, words = next(rows)
    number, words = next(rows, (number, []))
    if len(words) != 2 or not all(map(COUNT.fullmatch, words)):
        raise document.error(number, "the counts of layers and blobs must follow the magic number")
    return number, int(words[0]), int(words[1])


def layer_lines(document: Document) -> Iterator[Line]:
    """The layers that the header announces. Text before and after them is passed over."""
    (number, count, _), rows = header(document), itertools.islice(_rows(document), 2, None)
    document.limits.check("nodes", count, f"{document.path}:{number}")
    for found in range(count):
        number, words = next(rows, (number, []))
        if not words:
            raise document.error(number, f"the file ends after {found} of its {count} layers")
        if not (line := _layer(number, words)):
            raise document.error(
                number,
                f"layer {found + 1} of {count} is not like "
                "`type name 1 1 input output key=value`; is the file cut short?",
            )
        last = words[-1]
        if line.fields and not last.endswith('"') and CUT_FIELD.fullmatch(last):
            raise document.error(number, f"the field {last[:40]} is cut short")
        yield line
    for number, words in rows:
        if not (line := _layer(number, words)):
            break
        document.skip(line.node, f"comes after the {count} layers that the header announces")


def _rows(document: Document) -> Iterator[tuple[int, list[str]]]:
    magic = MAGIC.search(document.text)
    assert magic
    first = document.text.count("\n", 0, magic.start()) + 1
    for number, text in enumerate(document.text[magic.start() :].split("\n"), first):
        # A copy from a web page has no-break spaces.
        if words := WORD.findall(text.replace("\xa0", " ")):
            yield number, words


def _layer(number: int, words: list[str]) -> Line | None:
    if len(words) < 4 or not all(map(COUNT.fullmatch, words[2:4])):
        return None
    outputs = 4 + int(words[2])
    fields = outputs + int(words[3])
    if len(words) < fields:
        return None
    return Line(
        SourceNode(number, words[0], words[1], words[4:outputs], words[outputs:fields]),
        {key: value for key, _, value in (word.partition("=") for word in words[fields:])},
    )
