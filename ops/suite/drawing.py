"""Graphs from the patterns: those of the suite, and those that a hunt draws."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from opparity.ops.case import Case
from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Value, as_graph
from opparity.ops.operator import GRAPH
from opparity.ops.suite.blocks import LAYERS, Block, series
from opparity.ops.suite.near_misses import CHANGES, KINDS, VariedSketch
from opparity.ops.suite.patterns import PATTERNS, Pattern
from opparity.ops.suite.updates import REWRITES, UPDATES
from opparity.ops.tensor import OutOfScope, Shape, require_scope

USUAL = Draws(min)
"""Always takes the first choice."""

USUAL_SHAPES = {1: (6,), 2: (4, 4), 3: (4, 4, 4), 4: (1, 4, 4, 4), 5: (1, 4, 2, 4, 4)}
"""With equal extents, a wrong axis still fits."""

LARGEST_VALUE = 1 << 13
Changes = Mapping[int, tuple[str, Callable[[int], int]]]


def _written(
    block: Block, shape: Shape, draws: Draws, changes: Changes
) -> tuple[VariedSketch, Value]:
    sketch = VariedSketch(changes)
    return sketch, block(sketch.input(*shape), draws)


def _case(sketch: VariedSketch, y: Value) -> Case:
    case = sketch.case(y, *sketch.shown)
    require_scope(case.op.name == GRAPH, "has only one step")
    return case


def usual(pattern: Pattern, changes: Changes | None = None) -> Case:
    return _case(*_written(pattern.block, USUAL_SHAPES[pattern.rank], USUAL, changes or {}))


def _nth(choice: int, count: int) -> int:
    return min(choice, count - 1)


def near_misses(pattern: Pattern, kinds: Sequence[str]) -> Iterator[Case]:
    """For each kind of change and each step, the first change that gives another valid graph."""
    sketch, _ = _written(pattern.block, USUAL_SHAPES[pattern.rank], USUAL, {})
    seen = {usual(pattern).id}
    for kind, (index, (op, inputs)) in itertools.product(kinds, enumerate(sketch.calls)):
        is_last = index == len(sketch.calls) - 1
        count = len(list(CHANGES[kind](op, inputs))) if kind in CHANGES else int(not is_last)
        for choice in range(count):
            with contextlib.suppress(OutOfScope):
                case = usual(pattern, {index: (kind, functools.partial(_nth, choice))})
                if case.id not in seen:
                    seen.add(case.id)
                    yield case
                    break


@functools.cache
def suite_graphs(quick: bool) -> list[Case]:
    """The patterns, then their near misses. At the quick size each has one, of a kind in turn."""
    misses: list[Case] = []
    for number, pattern in enumerate(PATTERNS):
        if quick:
            turn = number % len(KINDS)
            misses += itertools.islice(near_misses(pattern, KINDS[turn:] + KINDS[:turn]), 1)
        else:
            misses += near_misses(pattern, KINDS)
    return [*map(usual, PATTERNS), *misses]


def draw_graph(draws: Draws) -> Case:
    """A pattern or a few random layers, with up to two changes. Raises `OutOfScope` at times."""
    pattern = draws.choice(*_by_length())
    # Most rewrites fire on few forms, so half of all graphs stay near the usual one.
    manner = draws.choice("near", "near", "near", "free", "free", "random")
    mostly_default = Draws(
        lambda low, high: low if draws.integer(0, 4) < 4 else draws.integer(low, high)
    )
    form = mostly_default if manner == "near" else draws
    rank = form.choice(*[pattern.rank] * 6, 2, 3, 4, 1, 5)
    before, after = (form.choice(0, 0, 0, 1) for _ in range(2))
    middle = draws.integer(2, 4) if manner == "random" else 0
    stock = LAYERS + UPDATES * 4 if pattern.rewrites == REWRITES else LAYERS
    layers = [draws.choice(*stock) for _ in range(before + middle + after)]
    blocks = layers if middle else [*layers[:before], pattern.block, *layers[before:]]
    shape, picks = _shape(draws, rank), list[int]()

    def recorded(low: int, high: int) -> int:
        picks.append(form.integer(low, high))
        return picks[-1]

    sketch, y = _written(series(*blocks), shape, Draws(recorded), {})
    if count := draws.choice(1, 1, 1, 2, int(manner == "near")):
        places = _places_of_change(sketch)
        chosen = [draws.choice(*places) for _ in range(count)]
        changes = {index: (kind, lambda n: draws.integer(0, n - 1)) for index, kind in chosen}
        again = iter(picks)
        replayed = Draws(lambda low, high: min(max(next(again, low), low), high))
        sketch, y = _written(series(*blocks), shape, replayed, changes)
    case = _case(sketch, y)
    tensors = as_graph(case).tensors.values()
    require_scope(max(tensor.size for tensor in tensors) <= LARGEST_VALUE, "is too large")
    return case


def _places_of_change(sketch: VariedSketch) -> list[tuple[int, str]]:
    """Each step with each kind of change that fits it, the more fruitful kinds more often."""
    kinds = (*KINDS, "attribute", "attribute", "attribute", "rank", "rank", "swap", "constant")
    return [
        (index, kind)
        for index, call in enumerate(sketch.calls)
        for kind, times in Counter(kinds).items()
        if (next(CHANGES[kind](*call), None) if kind in CHANGES else index < len(sketch) - 1)
        for _ in range(times)
    ] or [(0, "output")]


@functools.cache
def _by_length() -> list[Pattern]:
    """Each pattern once for each of its steps, since a long one has more near misses."""
    return [pattern for pattern in PATTERNS for _ in as_graph(usual(pattern)).steps]


def _shape(draws: Draws, rank: int) -> Shape:
    """Often with all extents equal, so that a wrong axis still fits."""
    if draws.flag():
        extents = [draws.choice(2, 3, 4, 1, 5, 6) for _ in range(rank)]
    else:
        extents = [draws.choice(2, 3, 4)] * rank
    if rank > 2 and not draws.flag():
        extents[0] = 1
    if rank > 1 and draws.integer(0, 4) == 4:
        # Blocked layouts take whole vectors of channels.
        extents[draws.choice(1, 1, -1)] = draws.choice(8, 16, 32, 17)
    return tuple(extents)
