"""From files to cases: recognise each file's format, read it, and merge equal cases."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document, Reader
from opparity.harness.readers.limits import Limits
from opparity.ops.case import Case, merge
from opparity.ops.casefile import FORMAT, CaseFile, CaseRecord, Skipped
from opparity.ops.tensor import Shape


@dataclass(frozen=True)
class Derived:
    cases: list[Case]
    skipped: list[Skipped]
    warnings: list[str]
    """Declared shapes with which the oracle disagrees, and the like."""
    lacking_inputs: list[str]
    """A message for each input whose shape neither the file nor `--input` gives."""

    def case_file(self) -> CaseFile:
        return CaseFile(FORMAT, tuple(map(CaseRecord.of, self.cases)), tuple(self.skipped))


@functools.cache
def readers() -> list[Reader]:
    package = importlib.import_module("opparity.harness.readers")
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    found = (getattr(importlib.import_module(module.name), "READERS", ()) for module in modules)
    return sorted((reader for some in found for reader in some), key=lambda r: (r.order, r.format))


def read_document(document: Document) -> None:
    path = document.path
    try:
        if path.is_dir() or (path.exists() and not path.is_file()):
            raise BadInput(f"{path}: not a regular file")
        size = path.stat().st_size
        if not size:
            raise BadInput(f"{path}: the file is empty")
        document.limits.check("file_mb", size / 2**20, str(path))
        reader = next((reader for reader in readers() if reader.recognises(document)), None)
        if reader is None:
            formats = ", ".join(reader.format for reader in readers())
            raise BadInput(f"{path}: not a format that opparity reads; it reads {formats}")
        reader.read(document)
    except OSError as failure:
        raise BadInput(f"{path}: {failure.strerror}") from None


def derive(
    paths: Sequence[Path],
    input_shapes: Mapping[str, Shape] | None = None,
    limits: Limits | None = None,
) -> Derived:
    shapes = input_shapes or {}
    documents = [Document(Path(p), limits or Limits(), shapes) for p in dict.fromkeys(paths)]
    for document in documents:
        read_document(document)
    inputs = {name for document in documents for name in document.used_inputs}
    if unused := set(shapes).difference(inputs, *(d.intermediates for d in documents)):
        raise BadInput(
            f"--input: no input is named {', '.join(sorted(unused))}; "
            f"the inputs are: {', '.join(sorted(inputs)) or 'none'}"
        )
    return Derived(
        merge(case for document in documents for case in document.cases),
        [node for document in documents for node in document.skipped],
        [warning for document in documents for warning in document.warnings],
        [message for document in documents for message in document.lacking_inputs],
    )
