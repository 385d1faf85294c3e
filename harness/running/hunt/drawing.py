"""Seeded draws of valid cases, and smaller cases like one of them."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from opparity.ops.case import Case
from opparity.ops.draws import Draws
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import cut
from opparity.ops.operator import GRAPH, operators
from opparity.ops.oracle.precisions import in_precision
from opparity.ops.suite.drawing import draw_graph
from opparity.ops.tensor import DType, OutOfScope, Tensor


@dataclass(frozen=True)
class Drawn:
    case: Case
    picks: tuple[int, ...]
    """Each choice, counted from the lowest that it could have been."""
    precision: DType = "float32"


def draw(op: str, choose: Callable[[int], int], precision: DType = "float32") -> Drawn | None:
    """`choose` picks a number from 0 up to its argument. None stands for no valid case."""
    picks: list[int] = []

    def pick(low: int, high: int) -> int:
        picks.append(choose(high - low))
        return low + picks[-1]

    try:
        case = draw_graph(Draws(pick)) if op == GRAPH else _single(op, Draws(pick))
        case = case if precision == "float32" else in_precision(case, precision)
    except OutOfScope:
        return None
    return None if case.invalid else Drawn(case, tuple(picks), precision)


def _single(op: str, draws: Draws) -> Case:
    """One in four has another of the operator's dtypes, if its attributes suit that."""
    case = Case.of(*operators()[op].draw(draws))
    if len(case.op.dtypes) > 1 and draws.integer(0, 3) == 3:
        dtype = draws.choice(*case.op.dtypes)
        inputs = [Tensor(t.shape, dtype) if t.dtype == "float32" else t for t in case.inputs]
        with contextlib.suppress(OutOfScope):
            return Case.of(case.op, inputs)
    return case


def draw_seeded(op: str, seed: str, precision: DType = "float32") -> Drawn | None:
    """Drawing needs no runtime, and the same seed repeats it."""
    rng = random.Random(seed)
    return draw(op, lambda most: rng.randint(0, most), precision)


def shrink(found: Drawn, still_fails: Callable[[Case], bool]) -> Case:
    """Lowers one choice at a time, for as long as that helps."""
    answers = {found.case.id: True}
    while True:
        for picks in _lowered(found.picks):
            other = _replayed(found, picks)
            if other and (len(other.picks), other.picks) < (len(found.picks), found.picks):
                if other.case.id not in answers:
                    answers[other.case.id] = still_fails(other.case)
                if answers[other.case.id]:
                    found = other
                    break
        else:
            return found.case


def _replayed(found: Drawn, picks: Sequence[int]) -> Drawn | None:
    rest = iter(picks)
    return draw(found.case.op.name, lambda most: min(next(rest, 0), most), found.precision)


def _lowered(picks: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The boldest first. A lower choice may need fewer after it, so some of those go too."""
    yield from (picks[:kept] for kept in range(len(picks)))
    for at, pick in enumerate(picks):
        for lower in dict.fromkeys((0, pick // 2, pick - 1)) if pick else ():
            for dropped in range(3):
                yield (*picks[:at], lower, *picks[at + 1 + dropped :])


def shrink_graph(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """For a graph that has its fewest steps already: fewer outputs, and smaller extents."""
    seen = {case.id}
    while True:
        for other in _smaller(case):
            if other.id not in seen:
                seen.add(other.id)
                if still_fails(other):
                    case = other
                    break
        else:
            return case


def _smaller(case: Case) -> Iterator[Case]:
    graph = case.op
    if not isinstance(graph, Graph):
        return
    yield cut(graph, range(len(graph.steps)))[0]
    fixed = {n for x in graph.operands if x.values for n in x.tensor.shape}
    for extent in sorted({n for t in case.inputs for n in t.shape} - fixed, reverse=True):
        for smaller in range(1, min(extent, 4)):
            shapes = ([smaller if n == extent else n for n in t.shape] for t in case.inputs)
            inputs = [Tensor(tuple(s), t.dtype) for s, t in zip(shapes, case.inputs, strict=True)]
            with contextlib.suppress(OutOfScope):
                yield Case.of(graph.resized(inputs), inputs)
