"""What quantising and narrow types cost, layer by layer, and which layers to keep in float.

The converted model runs with only some of its losses. A rounding is left out by not rounding.
Coarse weights are left out by subtracting the error that they caused on the source's inputs.
"""

import bisect
import re
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from opparity.harness.comparing.arithmetic import MASKED, Real, narrowed, noise
from opparity.harness.comparing.net import LAYOUTS, Net
from opparity.harness.comparing.pairing import Pairing
from opparity.ops.quantised.integer_products import Requantising
from opparity.ops.quantised.quantize import DynamicQuantize, Quantize
from opparity.ops.tensor import NARROW, Array, DType
from opparity.ops.traits import SumOfProducts

MOST_RANKED = 400
"""Each effect takes a run to the outputs. Past so many, the least noisy go by their own noise."""
MOST_PRUNED = 24
OUTLIER = 10
"""A channel is an outlier if it reaches so many times as far as the median one."""


@dataclass
class Loss:
    """What goes only if all of its owners are kept in float."""

    owners: frozenset[int]
    rounding: set[int] = field(default_factory=set)
    """The layers that round."""
    coarse: set[int] = field(default_factory=set)
    """The values whose stretches have coarse weights."""
    effect: float | None = None
    """Its noise in the worst output, as a share of that."""


class Losses:
    def __init__(self, pairing: Pairing, progress: Callable[[str], None]) -> None:
        self._pairing, self._net, self._progress = pairing, pairing.net, progress
        net, source, pairs = pairing.net, pairing.source, pairing.pairs
        by_owners: dict[frozenset[int], Loss] = {}

        def of(owners: Iterable[int]) -> Loss:
            return by_owners.setdefault(key := frozenset(owners), Loss(key))

        self._rounding = [at for at in range(len(net.layers)) if rounds(net, at)]
        theirs = [at for at in range(len(source.layers)) if rounds(source, at)]
        grids = {_grid(pairing.truth[source.layers[at].writes[0]]) for at in theirs}
        for index in self._rounding:
            value = net.layers[index].writes[0]
            grid, pair = _grid(pairing.values[value]), pairing.passing.get(index)
            partners = {*pair.source_layers, source.writer.get(pair.partner)} if pair else set()
            is_as_narrow = not partners.isdisjoint(theirs)
            if not (grid in grids if grid else is_as_narrow):
                of(self._owners(index)).rounding.add(index)
        for value, pair in pairs.items():
            if pair.is_rough and not pair.judgement.problem:
                coarse = [at for at in pair.layers if net.is_coarse(at)]
                readers = (next(self._beyond(at), at) if net.converts(at) else at for at in coarse)
                of(readers).coarse.add(value)
        self.losses = list(by_owners.values())
        self._rights = {y: pairs[y].right for y in pairing.outputs if y in pairs}
        self._shared = set(self._rounding).difference(*(x.rounding for x in self.losses))
        """The roundings that the source has too."""
        ran = (
            source.run(range(len(source.layers)), pairing.truth, True) if theirs else pairing.truth
        )
        self._actual = {y: pairs[y].laid_out(ran[pairs[y].partner].array) for y in self._rights}
        self._own: dict[int, float] = {}

    def _passes_on(self, index: int) -> bool:
        net = self._net
        return net.converts(index) or (
            net.only(index, *LAYOUTS) and not net.layers[index].case.is_narrow
        )

    def _beyond(self, index: int) -> Iterator[int]:
        """The layers that read its result, past conversions and changes of shape."""
        for reader in self._net.readers[self._net.layers[index].writes[0]]:
            yield from self._beyond(reader) if self._passes_on(reader) else [reader]

    def _before(self, index: int) -> int | None:
        found = self._net.writer.get(self._net.layers[index].reads[0] or 0)
        return self._before(found) if found is not None and self._passes_on(found) else found

    def _owners(self, index: int) -> list[int]:
        """A quantiser stays for as long as the layer before it, or one after it, is quantised."""
        net, before = self._net, self._before(index)
        after = list(self._beyond(index))
        if not net.converts(index):
            has_grid = self._pairing.values[net.layers[index].writes[0]].grid
            return [index, *after] if has_grid else [index]
        if not net.has(index, Quantize):
            return after or [index if before is None else before]
        beside = [*after, *([] if before is None else [before])]
        return [at for at in beside if self._is_quantised(at)] or after or beside or [index]

    def _is_quantised(self, index: int) -> bool:
        net, layer = self._net, self._net.layers[index]
        operands = zip(layer.reads, layer.case.inputs, strict=True)
        data = (net.writer.get(v or 0) for v, t in operands if t.is_float and t.size > 1)
        has_codes = all(at is not None and net.converts(at) for at in data)
        gives_codes = any(net.has(at, Quantize) for at in net.readers[layer.writes[0]])
        return has_codes and (gives_codes or net.has(index, SumOfProducts))

    def _run(
        self, losses: Collection[Loss], wanted: Iterable[int], is_own: bool = False
    ) -> Mapping[int, Real]:
        """The wanted values, with only these losses."""
        net, pairs = self._net, self._pairing.pairs
        rounding = set[int]().union(*(loss.rounding for loss in losses))
        coarse = set[int]().union(*(loss.coarse for loss in losses))
        starts = rounding | {net.writer[value] for value in coarse}
        values = ChainMap(changed := dict[int, Real](), self._pairing.values)
        last = max(map(net.writer.__getitem__, wanted), default=0)
        for index in range(min(starts, default=len(net.layers)), last + 1):
            if index in starts or not changed.keys().isdisjoint(net.layers[index].reads):
                is_on = index in rounding or (index in self._shared and len(losses) > 1)
                for value, y in net.step(index, values, is_on, rounds_inputs=not is_own).items():
                    pair = pairs.get(value)
                    is_rough = pair and pair.is_rough and not pair.judgement.problem
                    if pair and is_rough and value not in coarse:
                        y = y.holding(y.array - np.nan_to_num(pair.own - pair.right, posinf=0))
                    changed[value] = (
                        y.holding(np.clip(y.array, *pair.limits)) if pair and pair.limits else y
                    )
        return values

    def _at_outputs(self, losses: Collection[Loss]) -> float:
        values = self._run(losses, [y for y in self._rights if y in self._net.writer])
        return max((noise(values[y].array, x) for y, x in self._rights.items()), default=0.0)

    def of_outputs(self) -> dict[int, float]:
        """The noise of each output, when both models run as they are."""
        net, pairing = self._net, self._pairing
        values = net.run(range(len(net.layers)), pairing.begun, True)
        return {y: noise(values[y].array, x) for y, x in self._actual.items()}

    def owned(self, index: int) -> list[Loss]:
        return [x for x in self.losses if index in x.owners or index in x.rounding]

    def own(self, index: int) -> tuple[Array, Array] | None:
        """What the layer gives with only its own losses, and what the source does."""
        net, pair = self._net, self._pairing.passing.get(index)
        if not pair:
            return None
        for reader in net.readers[pair.value] if net.computes(index) else ():
            if rounds(net, reader) and net.converts(reader):
                pair = self._pairing.pairs.get(net.layers[reader].writes[0], pair)
        losses = self.owned(index)
        if net.converts(index):
            losses = [Loss(frozenset(), {index} & x.rounding) for x in losses]
        got = self._run(losses, [pair.value], is_own=True)[pair.value].array
        self._own[index] = noise(got, pair.right)
        return got, pair.right

    def rank(self) -> None:
        """Measures each loss's effect on the outputs. `own` must have been asked of its owners."""
        ordered = sorted(self.losses, key=self._local, reverse=True)[:MOST_RANKED]
        for number, loss in enumerate(ordered, 1):
            self._progress(f"the effect of loss {number} of {len(ordered)}")
            loss.effect = self._at_outputs([loss])

    def _local(self, loss: Loss) -> float:
        return max(self._own.get(index, 0.0) for index in loss.owners)

    def _weight(self, loss: Loss) -> float:
        """An overflow weighs most where it begins."""
        local = min(self._local(loss), 1e6)
        return local if loss.effect is None else min(loss.effect, 1e6) + 1e-9 * local

    def advice(self, allowed: float) -> tuple[list[int], float]:
        """Few layers that bring the outputs' noise down to this in float, and the noise then."""

        def left(kept: Iterable[int]) -> list[Loss]:
            return [loss for loss in self.losses if not loss.owners.issubset(kept)]

        def suffice(kept: list[int]) -> bool:
            return self._at_outputs(left(kept)) <= allowed

        def gain(owners: frozenset[int]) -> float:
            gone = (loss for loss in rest if loss.owners <= owners.union(order))
            return sum(map(self._weight, gone)) / len(owners.difference(order))

        order = list[int]()
        while rest := left(order):
            worst = sorted(rest, key=self._weight)[-MOST_PRUNED:]
            order += sorted(max((loss.owners for loss in worst), key=gain).difference(order))
        self._progress("choosing the layers to keep in float")
        kept = order[: bisect.bisect(range(len(order)), False, key=lambda n: suffice(order[:n]))]
        for index in kept[::-1][:MOST_PRUNED]:
            if suffice(fewer := [at for at in kept if at != index]):
                kept = fewer
        return kept, self._at_outputs(left(kept))

    def cause(self, index: int) -> str:
        """Why the layer loses so much, where that is more than plain rounding."""
        net, values, found = self._net, self._pairing.values, defaultdict[str, None]()
        for at in sorted(at for loss in self.owned(index) for at in loss.rounding):
            value = net.layers[at].writes[0]
            where = "its input" if at < index else "its result"
            if values[value].grid:
                found[_of_quantising(values[value], where)] = None
            else:
                dtype = net.windows.tensor(value).dtype
                found[_of_narrowing(values[value].array, dtype, where)] = None
        pair, source = self._pairing.passing.get(index), self._pairing.source
        for at in pair.source_layers if pair and pair.is_rough and not net.converts(index) else ():
            for x in source.stored(at).values() if at not in source.failed else ():
                if net.layers[index].case.is_narrow:
                    found[_of_narrowing(x, net.layers[index].case.precision, "its weight")] = None
                elif x.ndim > 1:
                    found[_of_outlier(x, "its weight")] = None
        alike = {re.sub("its (input|result)", "", words): words for words in found if words}
        return "; ".join(alike.values())


def rounds(net: Net, index: int) -> bool:
    is_narrow = any(x.case.outputs[0].dtype in NARROW for x in net.leaves[index])
    return is_narrow or net.has(index, Quantize, DynamicQuantize, Requantising)


def _grid(y: Real) -> object:
    if y.grid is None or y.scale is None:
        return None
    return y.grid.dtype.removeprefix("u"), tuple(f"{scale:.5g}" for scale in y.scale.flat[:8])


def _of_quantising(y: Real, where: str) -> str:
    x, (low, high), rounded = y.array, y.range, y.rounded().array
    if x.min() <= MASKED and (np.abs(x[x > MASKED]) < 1e-2 * -x.min()).all():
        return f"{where} holds a mask, which was quantised, so its range leaves nothing of the rest"
    if (x == np.rint(x)).all() and np.abs(rounded - x).max() >= 0.5:
        return f"{where} holds indices or other whole numbers, which were quantised"
    clipped = np.clip(x, low, high)
    if np.square(clipped - x).sum() > np.square(rounded - clipped).sum():
        return f"{100 * (clipped != x).mean():.2g}% of {where} is clipped by its range"
    if np.max(high - low) > OUTLIER * np.ptp(np.append(x, 0)):
        return f"the range of {where} is far wider than its values"
    return _of_outlier(x, where) if np.size(y.scale) == 1 else ""  # type: ignore[arg-type]


def _of_outlier(x: Array, where: str) -> str:
    found = [(0.0, 0, 0)]
    for axis in (axis for axis in {0, min(1, x.ndim - 1), x.ndim - 1} if x.shape[axis:][:1] > (3,)):
        reach = np.abs(x).max(tuple(other for other in range(x.ndim) if other != axis))
        if reach.any():
            found.append((reach.max() / np.median(reach[reach > 0]), int(reach.argmax()), axis))
    ratio, channel, axis = max(found)
    said = (
        f"{where} has an outlier channel: {channel} of axis {axis} reaches {ratio:.0f} times as far"
    )
    return f"{said} as most" * bool(ratio >= OUTLIER)


def _of_narrowing(x: Array, dtype: DType, where: str) -> str:
    if x.dtype.kind != "f" or not x.size:
        return ""
    stored = narrowed(x, dtype)
    if (np.isinf(stored) & np.isfinite(x) & (x > -1e30)).any():
        return f"{where} overflows {dtype}"
    is_lost = np.abs(stored - x) > np.abs(x) / 16
    return f"{100 * is_lost.mean():.2g}% of {where} underflows {dtype}" * bool(is_lost.mean() > 0.1)
