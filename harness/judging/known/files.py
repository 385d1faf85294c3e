"""Reading files of known divergences. Whatever is wrong in one is refused before a run starts."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opparity.harness.backend import Backend, backends
from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import read_text
from opparity.harness.judging.known import facts
from opparity.harness.judging.known.divergence import Divergence
from opparity.harness.judging.known.entry import FaultModel, KnownEntry, KnownFile, Witness, listed
from opparity.harness.judging.known.predicate import misspelt, mistakes
from opparity.harness.runtimes.info import this_machine
from opparity.harness.runtimes.modes import Mode
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.operator import GRAPH, operators
from opparity.ops.tensor import OutOfScope

HEADER = r"[ \t]*\[\[\s*divergence\s*\]\]"
KEYS = {
    key for table in (KnownFile, KnownEntry, FaultModel, Witness) for key in table.__struct_fields__
}
MALFORMED = (OutOfScope, msgspec.ValidationError, SyntaxError, re.error, InvalidSpecifier)

FORMER_CEILINGS = {
    "added-epsilon": FaultModel(attrs={"guard": "add", "epsilon": 2.0**-23}),
    "k-of-one": FaultModel(attrs={"k": 1.0}),
    "one-sample": FaultModel(attrs={"samples": 1}),
    "scale-of-extents": FaultModel(attrs={"scales": [], "sizes": "=outputs[0][2:]"}),
    "whole-k": FaultModel(attrs={"k": "=floor(k)"}),
    "whole-kernel": FaultModel(attrs={"divisor": "kernel"}),
    "whole-kernel-in-graph": FaultModel(step=1, attrs={"divisor": "kernel"}),
}
"""Users' files may name these ceilings, which have become models."""


def load(path: Path, owner: Backend | None = None) -> list[Divergence]:
    """A file's entries, once for each witness. Without an `owner`, each names its back end."""
    text = read_text(path)
    try:
        entries = msgspec.toml.decode(text, type=KnownFile).divergence
    except msgspec.DecodeError as problem:
        raise BadInput(_complaint(path, text, str(problem))) from None
    return [
        _checked(entry, witness, owner, _place(path, text, index))
        for index, entry in enumerate(entries)
        for witness in listed(entry.witness)
    ]


def builtin(backend: Backend) -> list[Divergence]:
    """A back end's own entries, from a file or a folder of them."""
    if backend.known is None:
        return []
    paths = sorted(backend.known.glob("*.toml")) if backend.known.is_dir() else [backend.known]
    return [entry for path in paths for entry in load(path, backend)]


def divergences_of(mode: Mode) -> list[Divergence]:
    """The built-in entries of a back end, and the user's."""
    backend, settings, here = mode.backend, mode.settings, this_machine().architecture
    found = builtin(backend) if settings.builtin_known else []
    if settings.builtin_known and backend.unoptimised_is:
        found += [
            entry.inherited_by(backend) for entry in builtin(backends()[backend.unoptimised_is])
        ]
    own = (entry for path in settings.known_files for entry in load(path))
    found += [replace(entry, architecture=here) for entry in own]
    for entry in found:
        if entry.backend not in backends():
            raise BadInput(f"{entry.place}: no back end is named {entry.backend}")
    found = [each for each in found if settings.grad or not each.entry.gradient]
    return [replace(entry, mode=mode) for entry in found if entry.backend == backend.name]


def _complaint(path: Path, text: str, problem: str) -> str:
    index = re.search(r"\$\.divergence\[(\d+)\]", problem)
    place = _place(path, text, int(index[1])) if index else str(path)
    if not (key := re.search(r"unknown field `(.*?)`", problem)):
        return f"{place}: {problem}"
    if not index:
        line = _line(text, rf"[\[ \t]*{re.escape(key[1])}\b", 0)
        place = f"{path}:{line}"
    return f"{place}: no key is named {misspelt(key[1], KEYS - {key[1]})}"


def _place(path: Path, text: str, index: int) -> str:
    return f"{path}:{_line(text, HEADER, index)}"


def _line(text: str, start: str, index: int) -> int:
    """Among the lines that start so, the number of the one at `index`."""
    found = list(re.finditer(f"^{start}", text, re.MULTILINE))
    return text.count("\n", 0, found[index].start()) + 1 if index < len(found) else 1


def _checked(entry: KnownEntry, witness: Witness, owner: Backend | None, place: str) -> Divergence:
    record = backends().get(entry.backend) if entry.backend else owner
    backend = record.name if record else entry.backend
    if backend is None:
        raise BadInput(f"{place}: {entry.id} names no `backend`")
    if record and isinstance(name := entry.ceiling, str) and name not in record.ceilings:
        model = FaultModel(name=name) if name in record.models else FORMER_CEILINGS.get(name)
        entry = msgspec.structs.replace(entry, ceiling=None, model=model) if model else entry
    try:
        for problem in _contradictions(entry, witness, record):
            raise BadInput(f"{place}: {problem}")
        for problem in mistakes(entry, entry.when):
            raise BadInput(f"{place}: `when` fails in {entry.id}: {problem}")
        for model in entry.models:
            for problem in _model_mistakes(entry, model, record):
                raise BadInput(f"{place}: `model` fails in {entry.id}: {problem}")
        _ = re.compile(entry.symptom), SpecifierSet(entry.versions)
        dialect = record.language().name if record and witness.written else None
        return Divergence(entry, backend, witness.case(dialect), place, record)
    except MALFORMED as problem:
        raise BadInput(f"{place}: {entry.id}: {problem}") from None


def _is_one_of(witness: Witness, ops: tuple[str, ...]) -> bool:
    """Whether a witness has one of the operators. A graph of one step counts as that step."""
    if witness.op in ops or witness.op != GRAPH:
        return witness.op in ops
    leaves = as_graph(witness.case()).leaves
    return len(leaves) == 1 and leaves[0].case.op.name in ops


def _model_mistakes(entry: KnownEntry, model: FaultModel, record: Backend | None) -> Iterator[str]:
    if model.name and record and model.name not in record.models:
        yield f"{record.name} has no model named {misspelt(model.name, record.models)}"
    if model.op not in ("", GRAPH, *operators()):
        yield f"no operator is named {misspelt(model.op, operators())}"
    if model.step is not None and not 0 <= model.step < len(entry.steps):
        yield f"there is no step {model.step}, since `steps` names {len(entry.steps)}"
        return
    ops = entry.operators if model.step is None else entry.choices[model.step]
    own = facts.names_of([model.op] if model.op else ops)
    if model.op != GRAPH and (model.op or ops):
        yield from (f"no attribute is named {misspelt(k, own)}" for k in {*model.attrs} - own)
    if entry.gradient and model.inputs:
        yield "the model of a gradient cannot have other `inputs`"
    for text in model.formulas:
        yield from mistakes(entry, text, is_formula=True)


def _contradictions(entry: KnownEntry, witness: Witness, record: Backend | None) -> Iterator[str]:
    in_steps = {name for choice in entry.choices for name in choice}
    if unknown := ({*entry.ops} - {GRAPH} | in_steps) - {*operators()}:
        yield f"no operator is named {', '.join(sorted(unknown))}"
    if entry.is_about_any_program and not (entry.verdict == "refused" and entry.symptom):
        yield f"{entry.id} names none of `ops`, `steps` and `node`"
    if entry.steps and entry.operators != (GRAPH,):
        yield f'{entry.id} has `steps`, so its `ops` can only be ["{GRAPH}"]'
    if entry.operators and not _is_one_of(witness, entry.operators):
        yield f"the witness of {entry.id} is not one of its `ops`"
    if entry.steps and not any(facts.bindings(as_graph(witness.case()).leaves, entry.choices)):
        yield f"the witness of {entry.id} does not have its `steps`"
    if (entry.finding or entry.ceiling) and not entry.is_silent:
        yield f"{entry.id} has a `finding` or a `ceiling`, which only a mismatch can have"
    if (entry.models or entry.unbounded or entry.nonfinite) and not entry.is_silent:
        yield f"{entry.id} is about wrong values, which only a mismatch can have"
    if entry.unbounded and (entry.ceiling or entry.models):
        yield f"{entry.id} is `unbounded`, and so can have no `ceiling` and no `model`"
    if isinstance(entry.ceiling, str) and record and entry.ceiling not in record.ceilings:
        yield f"{record.name} has no ceiling named {misspelt(entry.ceiling, record.ceilings)}"
