"""Case files, as `derive` and `hunt` write them. A `report.json` is one too."""

import dataclasses
import re
from collections.abc import Iterator

import msgspec

from opparity.harness.readers.document import Document, Format
from opparity.ops.case import Origin
from opparity.ops.suite.casefile import FORMAT, CaseFile
from opparity.ops.tensor import OutOfScope


def recognises(document: Document) -> bool:
    return document.text.lstrip().startswith("{")


class RawCases(msgspec.Struct):
    cases: list[msgspec.Raw]


def case_lines(text: str) -> Iterator[int]:
    """The line on which each case begins."""
    data, start, line = text.encode(), 0, 1
    for raw in msgspec.json.decode(data, type=RawCases).cases:
        found = data.index(raw, start)
        line += data.count(b"\n", start, found)
        start = found + 1
        yield line


def read(document: Document) -> None:
    text = document.text
    try:
        content = msgspec.json.decode(text, type=CaseFile)
    except (msgspec.DecodeError, RecursionError) as problem:
        byte = re.search(r"\(byte (\d+)\)", str(problem))
        before = text.encode()[: int(byte[1])] if byte else b""
        line = (text if "truncated" in str(problem) else before.decode(errors="ignore")).count("\n")
        raise document.error(line + 1, f"not a case file: {problem}") from None
    if content.format != FORMAT:
        raise document.error(1, f"format {content.format} needs a later opparity")
    document.limits.check("nodes", len(content.cases), str(document.path))
    for record, line in zip(content.cases, case_lines(text), strict=True):
        try:
            case = record.case()
        except OutOfScope as problem:
            raise document.error(line, str(problem)) from None
        own = () if any(map(any, case.chains)) else (Origin(document.path.name, line, case.id),)
        origins = case.origins or own
        document.cases.append(dataclasses.replace(case, origins=origins))
    document.skipped += content.skipped


FORMATS = [Format("an opparity case file", recognises, read, order=5)]
