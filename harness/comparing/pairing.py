"""Pairs the values of two models on one input, and judges each stretch between them.

A value that has a partner is replaced by it, so every stretch begins with the source's own values.
After a wrong layer nothing has a partner any more. The fault ends at the first value whose
replacement by one of the source's gives the later ones their partners back.
"""

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.harness.comparing.arithmetic import MASKED, Real, noise
from opparity.harness.comparing.layouts import SAME, Catalogue, Layout, between, squeezed
from opparity.harness.comparing.net import LAYOUTS, Net, Values
from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.yardsticks import HOPELESS, by_typical
from opparity.harness.verifying.ledger import MOST_UNJUDGED
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Add, Div, Mul, Sub
from opparity.ops.movement import Movement
from opparity.ops.oracle.expected import Expected
from opparity.ops.reshaping import Permute
from opparity.ops.rounding import U
from opparity.ops.tensor import Array, Tensor

ROUNDING = 10 * U
"""Any value may be off by this share: constants are folded in float32, and printed to 7 digits."""
NEAR, ROUGHLY = 1e-3, 0.7
"""How far a partner is sought: for exact constants, and for those that have lost precision."""
PATIENCE = 12
"""After so many layers without a partner, a fault is sought among them."""
CANDIDATES, MOST_SKIPPED = 8, 4
EQUAL = Judgement(share=0.0)


@dataclass(frozen=True)
class Stretch:
    """The layers that compute a value from earlier pairs, and those that compute its partner."""

    value: int
    partner: int
    layout: Layout
    layers: list[int]
    own: Array
    """The value as they compute it, on the source's inputs to them."""
    right: Array
    """The partner, in the same layout."""
    judgement: Judgement = EQUAL
    source_layers: list[int] = dataclasses.field(default_factory=list)
    lacks: list[int] = dataclasses.field(default_factory=list)
    """The source's layers after it, if leaving those out is all that is wrong."""
    is_rough: bool = False
    """Whether it passes only because its constants have lost precision."""
    limits: tuple[float, float] | None = None
    """Those of the source's activation, where a quantiser's range has taken its place."""

    def laid_out(self, x: Array) -> Array:
        """Another value of the partner, in this one's layout."""
        return self.layout.of(x, self.own.shape) if x.size == self.own.size else x


Pairs = MutableMapping[int, Stretch]


class Pairing:
    """`outputs` has the partner of each output of the converted model."""

    def __init__(
        self,
        source: Net,
        converted: Net,
        fed: tuple[Mapping[int, Array], Mapping[int, Array]],
        outputs: Mapping[int, int],
        seed: int,
    ) -> None:
        self.source, self.net, self.outputs, self._seed = source, converted, outputs, seed
        self.truth = dict(source.run(range(len(source.layers)), source.begun(fed[0], seed)))
        self.begun = converted.begun(fed[1], seed + 1)
        self.values: Values = dict(self.begun)
        self.pairs: Pairs = {}
        self.partners = set[int]()
        self._catalogue = Catalogue({value: x.array for value, x in self.truth.items()})
        self._explained, self._tried = set[int](), set[int]()
        """The source's layers that have a counterpart, and the values at which no fault ends."""
        index = 0
        while index < len(converted.layers):
            index = self._take(index)
        good = (x for x in self.pairs.values() if not (x.judgement.problem or self.why_unjudged(x)))
        self.passing = {index: pair for pair in list(good)[::-1] for index in pair.layers}
        """For each layer, the first stretch with which it has passed."""

    @property
    def keeps_premises(self) -> bool:
        """Whether this input takes the branches and has the settings with which both were read."""
        sides = (self.source, self.truth), (self.net, self.values)
        premises = ((x, values) for net, values in sides for x in net.model.premises)
        found = ((x.array, values[x.value].array) for x, values in premises if x.value in values)
        return all(np.array_equal(a.ravel(), b.ravel().astype(a.dtype)) for a, b in found)

    def why_unjudged(self, pair: Stretch) -> str:
        net, source = self.net, self.source
        for value in net.reads(pair.layers):
            if value in net.unknown and value not in self.pairs:
                return f"its input {net.model.title(value)} comes from an untested node"
        entering = {*source.reads(pair.source_layers)} - self.partners
        for value in source.unknown.keys() & {pair.partner, *entering}:
            return f"the oracle lacks the node that gives the source's {source.model.title(value)}"
        for side, layers in (net, pair.layers), (source, pair.source_layers):
            for index in side.failed.keys() & layers:
                return f"the oracle cannot compute {side.name(index)}: {side.failed[index]}"
        if not pair.right.size or np.isnan(1.0 * pair.right).mean() >= MOST_UNJUDGED:
            return "the source gives NaN or nothing there, and that shows nothing"
        return ""

    def _take(self, index: int) -> int:
        """Computes and pairs a layer's values. Returns the layer with which to go on."""
        net, writes = self.net, self.net.layers[index].writes
        if not all(value in self.values for value in writes):
            made = net.step(index, self.values)
            self.values.update((v, y) for v, y in made.items() if v not in self.pairs)
            for value in (value for value in writes if value not in self.pairs):
                if pair := self._pair(value, self.values, self.pairs):
                    self._accept(pair)
        for value in (value for value in writes if value not in self.pairs):
            if index not in net.constant and (fault := self._fault_before(value)):
                return self._go_on_from(fault)
        return index + 1

    def _accept(self, pair: Stretch) -> None:
        known = self.partners - {pair.partner} if pair.judgement.problem else self.partners
        layers = self.source.stretch(pair.partner, known)
        layers = [*self.pairs[pair.value].source_layers, *layers] if pair.lacks else layers
        self.pairs[pair.value] = dataclasses.replace(pair, source_layers=layers)
        self.values[pair.value] = self.values[pair.value].holding(pair.right)
        self.partners.add(pair.partner)
        self._explained.update(layers)

    def _go_on_from(self, fault: Stretch) -> int:
        self._accept(fault)
        waiting, first = [fault.value], len(self.net.layers)
        while waiting:
            for index in self.net.readers[waiting.pop()]:
                first = min(first, index)
                stale = [v for v in self.net.layers[index].writes if v not in self.pairs]
                waiting += [value for value in stale if self.values.pop(value, None)]
        self._tried.clear()
        return min(first, self.net.writer.get(fault.value, first) + 1)

    def _pair(self, value: int, values: Values, pairs: Pairs) -> Stretch | None:
        net, x, index = self.net, values[value].array, self.net.writer[value]
        if index in net.failed or (index in net.constant and value not in self.outputs):
            return None
        layers = net.stretch(value, pairs)
        if net.unknown and not (net.unknown.keys() & net.reads(layers)) <= pairs.keys():
            return None
        is_coarse = any(map(net.is_coarse, layers))
        if value in self.outputs:
            candidates = self._as_output(value, x)
        else:
            # Any transposition would find a partner, even a wrong one.
            keeps_order = net.only(index, Movement)
            near = self._catalogue.near(x, ROUGHLY if is_coarse else NEAR, keeps_order)
            candidates = list(itertools.islice(near, CANDIDATES))
        found = [(self._stretch(value, *each, layers, values)) for each in candidates]
        gaps = [max(noise(x, each.right), U**2 / 16) for each in found]
        if not found:
            return None
        # Of values that are as near as makes no difference, the one of the same operator is meant.
        near_enough = [
            each for each, gap in zip(found, gaps, strict=True) if gap <= 1.1 * min(gaps)
        ]
        best = max(near_enough, key=self._likeness)
        if not min(gaps) <= (ROUGHLY if is_coarse or value in self.outputs else NEAR) ** 2:
            return None
        is_unsure = min(gaps) > ROUNDING**2 and is_coarse and value not in self.outputs
        if is_unsure and not self._is_twin(best) and (x.size < 8 or self._is_shifted_next(value)):
            return None
        best = self.judged(best, values)
        return None if best.judgement.problem else self._activated(best, values[value])

    def _stretch(
        self, value: int, partner: int, layout: Layout, layers: list[int], values: Values
    ) -> Stretch:
        own, right = values[value].array, self.truth[partner].array
        right = layout.of(right, own.shape) if right.size == own.size else right
        if own.dtype.kind == "f" or np.array_equal(right, np.rint(1.0 * right)):
            right = right.astype(own.dtype, copy=False)
        return Stretch(value, partner, layout, layers, own, right)

    def _as_output(self, value: int, x: Array) -> list[tuple[int, Layout]]:
        """An output of the source's shape must have its order too."""
        if (right := self.truth.get(self.outputs[value])) is None:
            return []
        is_alike = squeezed(right.array.shape) == squeezed(x.shape)
        layouts = [] if is_alike else between(right.array.shape, x.shape)
        return [(self.outputs[value], layout) for layout in layouts or [SAME]]

    def _is_twin(self, pair: Stretch) -> bool:
        theirs = self.source.writer.get(pair.partner)
        if theirs is None or pair.value not in self.net.writer:
            return False
        a, b = self.net.layers[self.net.writer[pair.value]].case, self.source.layers[theirs].case
        return (a.op.name, len(a.inputs)) == (b.op.name, len(b.inputs))

    def _likeness(self, pair: Stretch) -> tuple[bool, bool, bool]:
        is_namesake = self.source.model.title(pair.partner) == self.net.model.title(pair.value)
        is_new = pair.partner not in self.partners
        return self._is_twin(pair) and is_new, is_namesake, pair.layout == SAME

    def _is_shifted_next(self, value: int) -> bool:
        """Whether a bias or a scale follows. Under noise, the partner may have it already."""
        net = self.net
        for index in net.readers[value]:
            others = {net.writer.get(v) for v in net.layers[index].reads if v and v != value}
            if not net.computes(index):
                if self._is_shifted_next(net.layers[index].writes[0]):
                    return True
            elif net.only(index, Add, Sub, Mul, Div, BatchNorm) and others <= net.constant:
                return True
        return False

    def judged(self, pair: Stretch, values: Values, is_source_moved: bool = True) -> Stretch:
        """Judges by the typical error that the rounding of both files' constants causes."""
        own, right = np.asarray(pair.own, np.float64), np.asarray(pair.right, np.float64)
        if own.shape != right.shape:
            problem = f"it gives the shape {list(own.shape)}, and the source {list(right.shape)}"
            return dataclasses.replace(pair, judgement=Judgement(problem, kind="shape"))
        if np.array_equal(own, right, equal_nan=True):
            return dataclasses.replace(pair, judgement=EQUAL)
        is_hidden = (right <= MASKED) & np.isclose(own, right, 1e-2) if right.min() < 0 else False
        is_coarse = any(map(self.net.is_coarse, pair.layers))
        rng, batches = np.random.default_rng(self._seed), [0]

        def envelopes() -> Iterator[list[Expected]]:
            most = np.where(is_hidden, np.inf, ROUNDING * np.nan_to_num(np.abs(right), posinf=0))
            yield [Expected(right, most)]
            batches[0] += 1
            for _ in range(2):
                for _ in range(2):
                    moved = self.net.run(pair.layers, values, rng=rng)[pair.value].array
                    most = np.fmax(most, np.abs(moved - own) * np.isfinite(moved))
                yield [Expected(right, most)]
                if is_coarse and noise(own, right) > HOPELESS**2 * noise(right + most, right):
                    return
            theirs = self.source.stretch(pair.partner, self.partners)
            for _ in range(3 * is_source_moved):
                moved = self.source.run(theirs, self.truth, rng=rng)[pair.partner].array
                moved = pair.layout.of(moved, own.shape)
                most = np.fmax(most, np.abs(moved - right) * np.isfinite(moved))
            yield [Expected(right, most)]

        judgement, _ = by_typical([Tensor(own.shape, "float64")], [own], envelopes(), [0])
        is_rough = is_coarse and bool(batches[0])
        return dataclasses.replace(pair, judgement=judgement, is_rough=is_rough)

    def _activated(self, pair: Stretch, y: Real) -> Stretch:
        """A quantiser drops a ReLU or a clip if its range does the same."""
        readers = self.source.readers[pair.partner]
        if y.grid is None or y.scale is None or len(readers) != 1 or pair.value in self.pairs:
            return pair
        after = self.source.layers[readers[0]].writes[0]
        if self.truth[after].array.size != y.array.size:
            return pair
        active = pair.layout.of(self.truth[after].array, y.array.shape)
        limits = float(active.min()), float(active.max())
        is_clip = np.array_equal(np.clip(pair.right, *limits), active)
        gap = np.abs(np.clip(pair.right, *y.range) - np.clip(active, *y.range))
        if not is_clip or np.array_equal(active, pair.right) or (gap > y.scale).any():
            return pair
        own = np.clip(pair.own, *limits)
        return dataclasses.replace(pair, partner=after, own=own, right=active, limits=limits)

    def _fault_before(self, tip: int) -> Stretch | None:
        """The stretch at fault, once too many layers have had no partner, or an output has none."""
        net, layers = self.net, self.net.stretch(tip, self.pairs)
        fresh = [v for i in layers if i not in net.constant for v in net.layers[i].writes]
        fresh = [value for value in fresh if value not in self._tried and value not in self.pairs]
        is_last = tip in self.outputs and self.outputs[tip] in self.truth
        if not is_last and sum(net.computes(net.writer[value]) for value in fresh) < PATIENCE:
            return None
        unknown = [v for v in net.reads(layers) if v in net.unknown and v not in self.pairs]
        best, most = None, 0
        for value in (*(v for v in unknown if v not in self._tried), *fresh):
            for guess in self._guesses(value):
                if (count := self._restored(guess, layers, tip)) > most:
                    best, most = guess, count
            if most > 1:
                break
        if best and not is_last and self._heals(best):
            best = None
        if not best and not is_last:
            self._tried.update(unknown, fresh[: len(fresh) // 2])
            return None
        if not best:
            ways = (
                self._stretch(tip, *way, layers, self.values)
                for way in self._as_output(tip, self.values[tip].array)
            )
            best = min(ways, key=lambda way: noise(way.own, way.right))
        fault = self.judged(best, self.values)
        return (fault.judgement.problem and self._earlier(fault)) or fault

    def _guesses(self, value: int) -> Iterator[Stretch]:
        """The source's values that it may stand for: those near it, and the next that are due."""
        if value in self.outputs:
            return
        x, layers = self.values[value].array, self.net.stretch(value, self.pairs)
        due = [
            v
            for v, y in self.truth.items()
            if y.array.size == x.size and v not in self.partners
            if self.source.writer.get(v) not in self._explained | self.source.constant
            if v in self.source.writer or v in self.source.unknown
        ]
        due = sorted(due, key=lambda v: self.source.writer.get(v, -1))
        near = (way for way in self._catalogue.near(x, ROUGHLY, False) if way[0] in due)
        ways = list(itertools.islice(near, 2))
        for partner in due[:CANDIDATES]:
            others = between(self.truth[partner].array.shape, x.shape)
            is_alike = squeezed(self.truth[partner].array.shape) == squeezed(x.shape)
            ways += [(partner, layout) for layout in (SAME, *(() if is_alike else others[:2]))]
        for way in dict.fromkeys(ways):
            yield self._stretch(value, *way, layers, self.values)

    def _restored(self, guess: Stretch, layers: Sequence[int], tip: int) -> int:
        """How many later values of the stretch find a partner of their own, given this one."""
        values = ChainMap({guess.value: self.values[guess.value].holding(guess.right)}, self.values)
        pairs, count, misses = ChainMap({guess.value: guess}, self.pairs), 0, 0
        seen = [np.sort(guess.right, None)]
        for index in layers:
            if not values.maps[0].keys().isdisjoint(self.net.layers[index].reads):
                misses += self.net.computes(index)
                for value, y in self.net.step(index, values).items():
                    values[value] = y
                    if pair := self._pair(value, values, pairs):
                        values[value], pairs[value] = y.holding(pair.right), pair
                        seen.append(np.sort(pair.right, None))
                        is_new = pair.partner not in self.partners and seen[-1][0] != seen[-1][-1]
                        is_new &= not np.array_equal(seen[-2], seen[-1])
                        count += is_new + 2 * (value in self.outputs or (is_new and value == tip))
                        misses *= not is_new
            if misses >= PATIENCE or count > 2:
                break
        return count

    def _heals(self, guess: Stretch) -> bool:
        """Whether the outputs are right all the same, as where scales move from layer to layer."""
        if not self.outputs or noise(guess.own, guess.right) < NEAR**2:
            return False
        rest = (at for at, x in enumerate(self.net.layers) if x.writes[0] not in self.values)
        values = self.net.run(list(rest), self.values)
        ways = (
            [self._stretch(y, *way, [], values) for way in self._as_output(y, values[y].array)]
            for y in self.outputs
            if y in values and y not in self.pairs
        )
        return all(any(noise(x.own, x.right) < ROUNDING**2 for x in some) for some in ways)

    def _earlier(self, fault: Stretch) -> Stretch | None:
        """The fault at an input of the stretch: its layer lacks a last step, or has turned it."""
        net, source = self.net, self.source
        for value in (value for value in net.reads(fault.layers) if value in self.pairs):
            pair = self.pairs[value]
            is_turned = any(net.has(index, Permute) for index in pair.layers)
            ways = [(pair.partner, SAME)] * (is_turned and pair.layout != SAME)
            partner, skipped = pair.partner, list[int]()
            while len(readers := source.readers[partner]) == 1 and len(skipped) < MOST_SKIPPED:
                skipped.append(readers[0])
                partner = source.layers[readers[0]].writes[0]
                ways.append((partner, SAME if source.only(readers[0], *LAYOUTS) else pair.layout))
            for way in ways if value not in self.outputs and not pair.judgement.problem else ():
                if self.truth[way[0]].array.size != pair.right.size or way[0] == fault.partner:
                    break
                guess = self._stretch(value, *way, pair.layers, self.values)
                values = ChainMap({value: self.values[value].holding(guess.right)}, self.values)
                own = net.run(fault.layers, values)[fault.value].array
                if not self.judged(dataclasses.replace(fault, own=own), values).judgement.problem:
                    lacks = [at for at in skipped if source.layers[at].writes[0] <= way[0]]
                    found = dataclasses.replace(guess, own=pair.own, lacks=lacks)
                    found = self.judged(found, self.values)
                    return found if found.judgement.problem else None
        return None
