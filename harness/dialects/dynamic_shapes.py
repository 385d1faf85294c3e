"""`--dynamic`: a program with open extents, and a second shape for which it is just as right.

A shape fits if the dialect writes the very same open program for it. So no lowering need know
which of its fields depend on an extent.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opparity.harness.dialects.dialect import Dialect, Program, Spelling, Trial, Unsupported
from opparity.harness.dialects.trial import Extents, Lower
from opparity.ops.case import Case
from opparity.ops.data import DataSet
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_case
from opparity.ops.oracle.expected import make_data
from opparity.ops.tensor import Array, OutOfScope, Shape, Tensor


def lower_open(dialect: Dialect, lower: Lower, trial: Trial) -> Program:
    """Where no other shape fits, the batch is open all the same."""
    if trial.case.invalid or trial.case.has_empty:
        raise Unsupported("--dynamic leaves out invalid cases and empty tensors")
    program = lower(trial)
    if found := _second(dialect, lower, replace(trial, values=())):
        return replace(dialect.opened(program, found[1], _shapes(program)), second=found[0])
    first = next((name for name, value in program.feeds.items() if value.ndim), None)
    extents: Extents = {first: ["n0", *program.feeds[first].shape[1:]]} if first else {}
    return dialect.opened(program, extents, _shapes(program))


def values_of(
    other: Case, program: Program, values: Sequence[Array], dataset: DataSet, seed: int
) -> list[Array]:
    """Fresh values for what is fed. The build holds the others."""
    pairs = enumerate(zip(make_data(other, dataset, seed), values, strict=True))
    return [
        new if f"x{at}" in program.feeds or new.shape != old.shape else old
        for at, (new, old) in pairs
    ]


def feeds_for(
    dialect: Dialect, lower: Lower, program: Program, trial: Trial
) -> Mapping[str, Array] | None:
    """The feeds of the second shape; None if these values need another build after all."""
    with contextlib.suppress(Unsupported):
        other = dialect.opened(lower(trial), program.settings["open"], _shapes(program))
        return other.feeds if _build(other) == _build(program) else None
    return None


@functools.lru_cache(maxsize=64)
def _second(dialect: Dialect, lower: Lower, trial: Trial) -> tuple[Case, Extents] | None:
    case, values = trial.case, make_data(trial.case, "normal", 0)
    own = lower(replace(trial, values=values))
    for other in _larger(case):
        with contextlib.suppress(Unsupported):
            given = values_of(other, own, values, "normal", 0)
            program = lower(replace(trial, case=other, values=given))
            is_written = Spelling.of(trial.spelling).is_written
            if is_written and not dialect.keeps_meaning(program, case, other):
                continue
            if extents := _extents(_shapes(own), _shapes(program)):
                one, two = (
                    _build(dialect.opened(p, extents, _shapes(own))) for p in (own, program)
                )
                if one == two:
                    return other, extents
    return None


def _larger(case: Case) -> Iterator[Case]:
    """Cases with one more along some axes of the first fed input, and of those tied to it."""
    stored = {*case.op.weights(case.inputs), *case.op.literals()}
    fed = [at for at, tensor in enumerate(case.inputs) if at not in stored and tensor.rank]
    if not fed:
        return
    lead = case.inputs[fed[0]].shape
    # Channels stay, but rank 3 may be a sequence. An inner extent of 1 is there to broadcast.
    inner = [axis for axis in range(1 if len(lead) == 3 else 2, len(lead)) if lead[axis] > 1]
    seen = set()
    for axes in ([0, *inner], [0, *inner[:1]], [0, *inner[1:]], [0], inner, *([a] for a in inner)):
        for aligned in ("right", "left", None):
            tensors = list(case.inputs)
            for at in fed if aligned else fed[:1]:
                shift = len(lead) - tensors[at].rank if aligned == "right" else 0
                extents = enumerate(tensors[at].shape, shift)
                shape = tuple(n + (axis in axes and n == lead[axis]) for axis, n in extents)
                tensors[at] = replace(tensors[at], shape=shape)
            if axes and tuple(tensors) not in seen:
                seen.add(tuple(tensors))
                yield from _resized(case, tensors)


def _resized(case: Case, tensors: Sequence[Tensor]) -> list[Case]:
    try:
        op = case.op
        other = as_case(op.resized(tensors)) if isinstance(op, Graph) else Case.of(op, tensors)
    except OutOfScope:
        return []
    return [] if other.invalid or not (isinstance(op, Graph) or other.op == op) else [other]


def _shapes(program: Program) -> dict[str, Shape]:
    return {name: value.shape for name, value in program.feeds.items()}


def _extents(one: Mapping[str, Shape], other: Mapping[str, Shape]) -> Extents:
    """Extents that change alike share a name, so that a compiler knows them to be equal."""
    if [(k, len(s)) for k, s in one.items()] != [(k, len(s)) for k, s in other.items()]:
        return {}
    names: dict[tuple[int, int], str] = {}
    return {
        feed: [
            a if a == b else names.setdefault((a, b), f"n{len(names)}")
            for a, b in zip(shape, other[feed], strict=True)
        ]
        for feed, shape in one.items()
        if shape != other[feed]
    }


def _build(program: Program) -> object:
    constants = [(name, v.shape, v.tobytes()) for name, v in program.constants.items()]
    return program.source, program.settings, constants
