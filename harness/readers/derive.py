"""From files to cases: recognise each file's format, read it, and merge equal cases."""

import functools
import importlib
import pkgutil
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import as_utf8
from opparity.harness.readers.chains import chains
from opparity.harness.readers.document import Document, Format
from opparity.harness.readers.foreign import what_else
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.roles import on_small_integers
from opparity.ops.case import Case, Origin, merge
from opparity.ops.suite.casefile import FORMAT, CaseFile, CaseRecord, Skipped
from opparity.ops.tensor import Shape

Placed = TypeVar("Placed", Origin, Skipped)


@dataclass(frozen=True)
class Derived:
    cases: list[Case]
    skipped: list[Skipped]
    warnings: list[str]
    """Declared shapes with which the oracle disagrees, and the like."""
    lacking_inputs: list[str]
    """A message for each input whose shape neither the file nor `--input` gives."""
    dialects: set[str]
    """Those of the back ends that read the files' own formats."""

    def case_file(self) -> CaseFile:
        return CaseFile(FORMAT, tuple(map(CaseRecord.of, self.cases)), tuple(self.skipped))


@functools.cache
def formats() -> list[Format]:
    package = importlib.import_module("opparity.harness.readers")
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    found = (getattr(importlib.import_module(module.name), "FORMATS", ()) for module in modules)
    return sorted((kind for some in found for kind in some), key=lambda f: (f.order, f.name))


def read_document(document: Document) -> Format:
    kind = format_of(document)
    try:
        kind.read(document)
    except OSError as failure:
        raise BadInput(f"{document.path}: {failure.strerror}") from None
    return kind


def format_of(document: Document) -> Format:
    path = document.path
    try:
        if path.is_dir() or (path.exists() and not path.is_file()):
            raise BadInput(f"{path}: not a regular file")
        size = path.stat().st_size
        if not size:
            raise BadInput(f"{path}: the file is empty")
        is_binary_model = any(f.order == 0 and f.recognises(document) for f in formats())
        if not is_binary_model and (other := what_else(path)):
            raise BadInput(f"{path}: this is {other}")
        document.limits.check("file_mb", size / 2**20, str(path))
        kind = next((kind for kind in formats() if kind.recognises(document)), None)
        if kind is None:
            names = ", ".join(kind.name for kind in formats())
            raise BadInput(f"{path}: not a format that opparity reads; it reads {names}")
        return kind
    except OSError as failure:
        raise BadInput(f"{path}: {failure.strerror}") from None


def derive(
    paths: Sequence[Path],
    input_shapes: Mapping[str, Shape] | None = None,
    limits: Limits | None = None,
    with_chains: bool = False,
    open_batch: bool = False,
    will_run: bool = False,
) -> Derived:
    shapes = input_shapes or {}
    files = map(Path, dict.fromkeys(paths))
    documents = [Document(path, limits or Limits(), shapes, open_batch, will_run) for path in files]
    dialects = {read_document(document).dialect for document in documents}
    inputs = {name for document in documents for name in document.used_inputs}
    if unused := set(shapes).difference(inputs, *(d.intermediates for d in documents)):
        raise BadInput(
            f"--input: no input is named {', '.join(sorted(unused))}; "
            f"the inputs are: {', '.join(sorted(inputs)) or 'none'}"
        )
    found = [case for document in documents for case in document.cases]
    found += [chain for d in documents if with_chains for chain in chains(d.wiring)]
    small = {layer for document in documents for layer in on_small_integers(document.wiring)}
    cases = merge(_placed(case, small) for case in found)
    stated = (origin.dialect for case in cases for origin in case.origins)
    return Derived(
        cases,
        [_in_utf8(node) for document in documents for node in document.skipped],
        [warning for document in documents for warning in document.warnings],
        [message for document in documents for message in document.lacking_inputs],
        set(filter(None, (*dialects, *stated))),
    )


def _in_utf8(node: Placed) -> Placed:
    name = as_utf8(node.document)
    return node if name == node.document else replace(node, document=name)


def _placed(case: Case, small: Container[Origin]) -> Case:
    def place(at: Origin) -> Origin:
        return _in_utf8(replace(at, small_integers=True) if at in small else at)

    places = tuple(tuple(layer and place(layer) for layer in chain) for chain in case.chains)
    return replace(case, origins=tuple(map(place, case.origins)), chains=places)
