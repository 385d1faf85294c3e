"""The repeated blocks of a model under one name, as in `layers.0-29.mlp.down_proj/MatMul`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from opparity.harness.basics.text import printable
from opparity.harness.report.blame import LayerId

BLOCK = re.compile(r"(?<=[._/])(0|[1-9][0-9]{0,5})(?=[./])")
SERIAL = re.compile(r"(_[0-9]+)?(?=( \([^()]*\))?$)")
"""The number that an exporter gives a node, before the source line in a PyTorch layer's name."""
DEEPEST = 6


@dataclass(frozen=True)
class Fold:
    """A layer, or its like in several blocks."""

    title: str
    layers: Sequence[LayerId]

    def __str__(self) -> str:
        first, *others = self.layers
        return f"{first.document}:{first.line} {self.title}" if others else str(first)


def folds(
    layers: Sequence[LayerId], kind: Callable[[LayerId], Hashable] = lambda layer: None
) -> list[Fold]:
    """In the order of their first layers. Layers of different `kind` never share one."""

    def readings(layer: LayerId) -> Iterator[tuple[Hashable, re.Match[str]]]:
        for number in islice(BLOCK.finditer(title := layer.title), DEEPEST):
            around = title[: number.start()], SERIAL.sub("", title[number.end() :], 1)
            yield (layer.document, layer.type, kind(layer), around), number

    own = {layer: list(readings(layer)) for layer in layers}
    blocks = Counter(key for key, _ in {(key, n[0]) for some in own.values() for key, n in some})
    groups = defaultdict[Hashable, list[LayerId]](list)
    numbers = {}
    for layer, some in own.items():
        # Of nested blocks, those that repeat most are folded.
        key, number = max(some, key=lambda pair: blocks[pair[0]], default=(layer, None))
        groups[key if blocks[key] > 1 else layer].append(layer)
        if number:
            numbers[layer] = number
    return [
        Fold(_title([numbers[x] for x in some]) if some[1:] else some[0].title, some)
        for some in groups.values()
    ]


def _title(numbers: Sequence[re.Match[str]]) -> str:
    """It names just the blocks that it holds. A `*` stands for serial numbers that differ."""
    blocks = enumerate(sorted({int(number[0]) for number in numbers}))
    runs = ([n for _, n in run] for _, run in groupby(blocks, lambda pair: pair[1] - pair[0]))
    ranges = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    first, *others = dict.fromkeys(number.string[number.end() :] for number in numbers)
    start = numbers[0].string[: numbers[0].start()]
    end = SERIAL.sub("*", first, 1) if others else first
    return f"{start}{{{','.join(ranges)}}}{end}" if ranges[1:] else f"{start}{ranges[0]}{end}"


def folded_titles(layers: Sequence[LayerId], most: int = 8) -> str:
    found = folds(layers)
    # A long name's end tells it from its neighbours.
    titles = (
        f"{x.title[:30]}...{x.title[-57:]}" if x.title[90:] else x.title for x in found[:most]
    )
    shown = printable(", ".join(titles))
    rest = sum(len(fold.layers) for fold in found[most:])
    return f"{shown} and {rest:,} more" if rest else shown


def folded_names(names: Sequence[str], most: int = 8) -> str:
    """Of a model's inputs, such as `past_key_values.0-29.key`."""
    return folded_titles([LayerId("", 0, name, "", "") for name in names], most)
