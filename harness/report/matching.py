"""Which layer of one report is which layer of another, by name and place."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opparity.harness.judging.results import LayerRecord, Report
from opparity.harness.report.blame import LayerId

NUMBER = re.compile(r"[_.]?\d+")

WEIGHTS = (1 << 32, 1 << 32, 2, 1)
"""For each field of a `_Key`. Names only break ties, since exporters give a number to another."""


class _Key(NamedTuple):
    family: tuple[str, str, str]
    """The document, the type, and the name without its numbers. Partners always share it."""
    case: str
    name: str
    statuses: tuple[object, ...]


def records(report: Report) -> tuple[LayerRecord, ...]:
    """In the order of the files."""
    # `verify` appends each layer's number to its case's id.
    cases = {LayerId.of(o): c.id.partition(".")[0] for c in report.cases for o in c.origins}
    by_backend = [[row for row in report.layers if row.backend == b] for b in report.backends]
    found = []
    for rows in zip(*by_backend, strict=False):
        layer, statuses = LayerId.of(rows[0]), {row.backend: row.status for row in rows}
        case = cases.get(layer, "")
        found.append(LayerRecord(layer.document, layer.name, layer.type, case, statuses))
    return tuple(found)


def partners(old: Sequence[LayerRecord], new: Sequence[LayerRecord]) -> dict[int, int]:
    """For the position of each new layer that is no addition, its position among the old."""
    # A file may be renamed between releases, so only the names that both sides have count.
    documents = {layer.document for layer in old} & {layer.document for layer in new}

    def key(layer: LayerRecord) -> _Key:
        document = layer.document * (layer.document in documents)
        family = document, layer.type, NUMBER.sub("", layer.name)
        return _Key(family, layer.case, layer.name, tuple(layer.statuses.items()))

    return _partners(tuple(map(key, old)), tuple(map(key, new)))


@functools.lru_cache(maxsize=1)
def _partners(old: tuple[_Key, ...], new: tuple[_Key, ...]) -> dict[int, int]:
    named = _namesakes(old, new)
    # A family that has gained or lost a name may have been renumbered; in others a name decides.
    changed = {key.family for at, key in enumerate(new) if at not in named}
    kept = {before for at, before in named.items() if old[before].case == new[at].case}
    changed |= {key.family for at, key in enumerate(old) if at not in kept}
    found = {at: before for at, before in _aligned(old, new) if new[at].family in changed}
    taken = set(found.values())
    return {at: before for at, before in named.items() if before not in taken} | found


def _namesakes(old: Sequence[_Key], new: Sequence[_Key]) -> dict[int, int]:
    """The layers whose name stands once on each side, wherever that is."""
    places = defaultdict[object, tuple[list[int], list[int]]](lambda: ([], []))
    for side, keys in enumerate((old, new)):
        for at, key in enumerate(keys):
            places[key.family, key.name or (side, at)][side].append(at)
    return {now[0]: before[0] for before, now in places.values() if len(before) == len(now) == 1}


def _aligned(old: Sequence[_Key], new: Sequence[_Key]) -> Iterator[tuple[int, int]]:
    """The pairs in file order that have most in common: a weighted longest common subsequence."""
    if old == new:
        yield from enumerate(range(len(old)))
        return
    codes: dict[object, int] = {}
    olds = np.array([[codes.setdefault(x, len(codes)) for x in key] for key in old], int)
    best, moves = np.zeros(len(old) + 1, np.int64), []
    for key in new:
        same = olds.reshape(-1, len(key)) == [codes.get(x, -1) for x in key]
        above, paired = best[1:], best[:-1] + (same @ WEIGHTS) * same[:, 0]
        best = np.maximum.accumulate(np.append(0, np.maximum(above, paired)))
        moves.append(np.packbits([best[1:] == above, best[1:] == best[:-1]], axis=1))
    at, before = len(new) - 1, len(old) - 1
    while min(at, before) >= 0:
        is_added, is_removed = np.unpackbits(moves[at][:, before // 8, None], axis=1)[:, before % 8]
        if is_added:
            at -= 1
        elif is_removed:
            before -= 1
        else:
            yield at, before
            at, before = at - 1, before - 1
