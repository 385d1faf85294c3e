"""From the pairings of one sample to a result for each layer of the converted model."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from opparity.harness.comparing.arithmetic import MASKED, decibels, noise
from opparity.harness.comparing.differences import difference
from opparity.harness.comparing.losses import Losses
from opparity.harness.comparing.pairing import Pairing, Stretch
from opparity.harness.judging.results import ORACLE, OWN_DATA, Finding, Histograms, Pair, Result
from opparity.harness.report.wording import listed
from opparity.ops.tensor import Array

BINS = 24
FEWEST_HIDDEN = 4 * BINS
"""A histogram of fewer elements would give them away."""


class Rows:
    """The first pairing is on the user's data, if there is any. The last is on generated data."""

    def __init__(self, pairings: Sequence[Pairing], losses: Losses, keeps_values: bool) -> None:
        self._pairings, self._losses, self._keeps_values = pairings, losses, keeps_values
        self._net, self._source = pairings[0].net, pairings[0].source
        self.values: dict[int, list[Array]] = {}
        """For each wrong layer, the source's value and its own."""
        net, outputs = self._net, (value for _, value in self._net.model.outputs)
        read = (net.writer.get(v) for v in (*outputs, *net.read_by_unknown))
        self._needed = set(net.windows.cone((at for at in read if at is not None), ()))
        """Any other layer is dead, or only decides a branch or a setting of those that follow."""
        self._wrong: dict[int, Result] = {}
        self._doubts: dict[int, str] = {}
        for pairing in pairings:
            for stretch in pairing.pairs.values():
                self._look_at(pairing, stretch)

    def _look_at(self, pairing: Pairing, stretch: Stretch) -> None:
        net = self._net
        if why := pairing.why_unjudged(stretch):
            self._doubts.update(dict.fromkeys(stretch.layers, why))
        elif stretch.judgement.problem and self._wrong.keys().isdisjoint(stretch.layers):
            culprits, words = difference(pairing, stretch)
            why = f"it is judged together with the wrong {listed([*map(net.name, culprits)], 2)}"
            self._doubts.update(dict.fromkeys(stretch.layers, why))
            for index in culprits:
                self._blame(index, pairing, stretch, words, culprits)

    def _blame(
        self, index: int, pairing: Pairing, fault: Stretch, words: str, culprits: list[int]
    ) -> None:
        pair, wrong = self._pair(index, fault, fault.own, fault.right), fault.judgement
        first, last = map(self._net.name, (culprits[0], culprits[-1]))
        said = [
            f"somewhere in {first} to {last} ({len(culprits)} layers)" * (len(culprits) > 1),
            f"it is not the source's {pair.source}" + f": {words}" * bool(words),
            wrong.problem if wrong.kind == "shape" else f"{pair.snr:.0f} dB on the source's inputs",
        ]
        data = OWN_DATA if pairing is self._pairings[0] else "generated"
        finding = Finding(
            verdict="mismatch",
            detail="; ".join(filter(None, said)),
            spelling="plain",
            dataset=data,
            weights="constant",
            share=wrong.share,
            evidence=wrong.evidence,
            kind=wrong.kind,
            yardstick="typical",
        )
        self.values[index] = [fault.right, fault.own]
        self._wrong[index] = Result(
            case="",
            backend=ORACLE,
            verdict="mismatch",
            detail=finding.detail,
            share=wrong.share,
            dataset=data,
            findings=(finding,),
            pair=pair,
        )

    def results(self, ids: Sequence[str]) -> Iterator[Result]:
        for index, case in enumerate(ids):
            result = self._wrong.get(index) or self._passed(index)
            yield dataclasses.replace(result, case=case)

    def _passed(self, index: int) -> Result:
        result = Result(case="", backend=ORACLE, verdict="pass", dataset=OWN_DATA)
        passes = [pairing.passing[index] for pairing in self._pairings if index in pairing.passing]
        is_doubted = "wrong" in self._doubts.get(index, "") and len(passes) < len(self._pairings)
        if not passes and index not in self._needed:
            return dataclasses.replace(result, detail="no output is computed from its values")
        if not passes or is_doubted:
            why = self._net.failed.get(index) or self._doubts.get(index)
            why = why or "nothing that is computed from it has a partner in the source"
            return dataclasses.replace(result, verdict="unsupported", detail=why)
        stretch, net = passes[0], self._net
        is_lossy = bool(self._losses.owned(index)) or (stretch.is_rough and net.is_coarse(index))
        got, right = (self._losses.owned(index) and self._losses.own(index)) or (
            stretch.own,
            stretch.right,
        )
        pair = self._pair(index, stretch, got, right)
        if is_lossy:
            pair = dataclasses.replace(pair, lossy=True, cause=self._losses.cause(index))
        return dataclasses.replace(result, share=stretch.judgement.share, pair=pair)

    def _pair(self, index: int, stretch: Stretch, got: Array, right: Array) -> Pair:
        at, source = self.partner(index, stretch), self._source
        case = None if at is None else source.layers[at].case
        return Pair(
            source=source.model.title(stretch.partner) if at is None else source.name(at),
            source_layer=f"{case.origins[0].type}: {case.op.name}" if case else "an input",
            snr=decibels(noise(got, right)),
            histograms=self._histograms(got, right),
        )

    def partner(self, index: int, stretch: Stretch) -> int | None:
        """The source's layer that is most like it. A folded one stands for several."""
        net, source = self._net, self._source
        own, name = net.layers[index].case, net.name(index)

        def likeness(at: int) -> tuple[bool, bool, bool, bool, int]:
            case = source.layers[at].case
            is_stem = (
                name.startswith(source.name(at)) and case.op.name.split("_")[-1] in own.op.name
            )
            is_heavy = max(x.size for x in case.inputs[1:] or case.inputs) in {
                x.size for x in own.inputs[1:]
            }
            return source.name(at) == name, is_stem, case.op.name == own.op.name, is_heavy, at

        return max(stretch.source_layers, key=likeness, default=source.writer.get(stretch.partner))

    def _histograms(self, got: Array, right: Array) -> Histograms | None:
        """Only their outlines, unless the values are to be kept."""
        sides = [np.asarray(x, np.float64).ravel()[:: 1 + x.size // 65521] for x in (right, got)]
        sides = [x[(x > MASKED) & (x < 1e300)] for x in sides]
        if min(x.size for x in sides) < (1 if self._keeps_values else FEWEST_HIDDEN):
            return None
        low, high = min(x.min() for x in sides), max(x.max() for x in sides)
        places = (((x - low) / (high - low or 1) * (BINS - 1e-9)).astype(int) for x in sides)
        counts = np.array([np.bincount(each, minlength=BINS) for each in places])
        heights = np.ceil(9 * np.sqrt(counts / counts.max())).astype(int)
        theirs, ours = ("".join(map(str, row)) for row in heights)
        return Histograms(theirs, ours, (float(low), float(high)) if self._keeps_values else None)
