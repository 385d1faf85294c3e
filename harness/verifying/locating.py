"""From a wrong value to its cause: the layers are cut out, and put to the test as `check` does."""

import dataclasses
from collections.abc import Callable, Sequence

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.judging.attempt import Sample, Variant
from opparity.harness.judging.case_run import CaseRun
from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.known import Divergence
from opparity.harness.judging.results import OWN_DATA, Evidence, Finding, Verdict
from opparity.harness.readers import chains
from opparity.harness.readers.wiring import Wiring
from opparity.harness.report.blame import LayerId, failing_layers
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying.ledger import Fault
from opparity.harness.verifying.model import ModelFile, Single, Values
from opparity.harness.verifying.windows import as_input
from opparity.ops.case import Case
from opparity.ops.graphs import sketch
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.oracle.expected import make_data

LONGEST_REDUCED = 4 * chains.LONGEST
"""Reducing more layers than these to the fewest that fail would take too many builds."""
MOST_CUT_OUT = 512 << 20
"""The bytes of the layers that are put to the test by themselves, which copies them many times."""


class Locator:
    def __init__(
        self, model: ModelFile, runtime: Runtime, divergences: Callable[[], Sequence[Divergence]]
    ) -> None:
        self.model, self.runtime, self._divergences = model, runtime, divergences

    def cut(self, indices: Sequence[int], seen: Values) -> Fault:
        """The layers as one case, on the runtime's own inputs to them. It has no findings yet.

        An input that was not seen is generated.
        """
        layers = self.model.layers
        wiring = Wiring(layers, self.model.document.wiring.read_elsewhere | seen.keys())
        case, sources = chains.WiredModel(wiring).chain_and_sources(list(indices))
        if len(indices) == 1:
            case = layers[indices[0]].case
            sources = [(indices[0], at) for at in range(len(case.inputs))]
        values = []
        for (index, at), tensor in zip(sources, case.inputs, strict=True):
            value = layers[index].reads[at]
            array = seen.get(value) if value else self.model.stored(index)[at]
            if array is None or array.size != tensor.size:
                array = make_data(layers[index].case, "normal", self.runtime.settings.seed)[at]
            values.append(as_input(array, tensor))
        return Fault(indices, case, values, ())

    def sealed(self, indices: Sequence[int], seen: Values) -> Fault:
        """The layers as one case that gives only the values which none of them reads."""
        whole = self.cut(indices, seen)
        graph = as_graph(whole.case)
        case, sources = sketch.cut(graph, range(len(graph.steps)))
        named = dict(zip(graph.inputs, whole.values, strict=True))
        case = dataclasses.replace(case, chains=whole.case.chains)
        return Fault(indices, case, [named[name] for name in sources], ())

    def single(self, single: Single) -> Fault:
        return Fault([single.index], self.model.layers[single.index].case, single.values, ())

    def shown_again(
        self, cut: Fault, verdict: Verdict = "mismatch", like: Judgement | None = None
    ) -> Fault | None:
        """The fault with its fewest wrong layers and known cause, if it shows by itself too.

        Another fault of the same layers does not stand for one that was seen, and is `like` this.
        """
        if not can_run_again(cut):
            return None
        case_run = CaseRun(cut.case, self.runtime, self._divergences())
        sample = Sample.of(cut.case, "normal", cut.values)
        case_run.take(dataclasses.replace(sample, is_part=True))
        findings = [
            dataclasses.replace(finding, dataset=OWN_DATA)
            for finding in case_run.result().findings
            if finding.verdict == verdict and (like is None or _may_cause(finding, like))
        ]
        named = {LayerId.of(self.model.layers[at].case.origins[0]): at for at in cut.indices}
        places = (failing_layers(chain, f.steps) for chain in cut.case.chains for f in findings)
        indices = sorted({named[layer] for place in places for layer in place})
        if not findings or (cut.case.chains and not indices):
            return None
        return Fault(indices or cut.indices, cut.case, cut.values, findings)

    def as_seen(
        self,
        cut: Fault,
        judgement: Judgement,
        optimiser: bool | None = None,
        verdict: Verdict = "mismatch",
    ) -> Fault:
        """A fault of which no more is known than that these layers hold it."""
        case = cut.case
        finding = Finding(
            verdict=verdict,
            detail=judgement.problem or "",
            yardstick=judgement.yardstick,
            located=len(cut.indices) == 1,
            spelling=self._spelling(case),
            dataset=OWN_DATA,
            weights="constant",
            share=judgement.share,
            evidence=judgement.evidence,
            kind=judgement.kind,
            optimiser=optimiser,
            steps=tuple(range(len(as_graph(case).steps))) if case.chains else (),
        )
        return dataclasses.replace(cut, findings=[finding])

    def refused(self, indices: Sequence[int], verdict: Verdict) -> Fault | None:
        """For a model that does not run: a few layers that do not either, found by halving."""
        middle = len(indices) // 2
        parts = [indices[:middle], indices[middle:]] if middle else []
        parts += [indices[max(0, middle - reach) : middle + reach] for reach in (1, 2, 4, 8)]
        for part in dict.fromkeys(tuple(part) for part in parts if len(part) < len(indices)):
            if part and _bytes(cut := self.cut(part, {})) > MOST_CUT_OUT:
                if part in map(tuple, parts[:2]) and (fault := self.refused(part, verdict)):
                    return fault
            elif part and self._ends_in(cut, verdict):
                return self.refused(part, verdict)
        is_short = 0 < len(indices) <= chains.WHOLE_MODEL
        return self.shown_again(self.cut(indices, {}), verdict) if is_short else None

    def _ends_in(self, cut: Fault, verdict: Verdict) -> bool:
        sample = Sample(cut.case, "normal", cut.values, ())
        try:
            program = Variant(self._spelling(cut.case), "constant").lower(sample, self.runtime)
        except Unsupported:
            return False
        return self.runtime.run(program, fallback=True).kind == verdict

    def _spelling(self, case: Case) -> str:
        dialect = self.runtime.dialect
        if case.chains:
            return str(dialect.spelling_of_chain(case, case.chains[0]))
        return str(dialect.spelling_of(case, case.origins[0]))


def can_run_again(cut: Fault) -> bool:
    return len(cut.indices) <= LONGEST_REDUCED and _bytes(cut) <= MOST_CUT_OUT


def _bytes(cut: Fault) -> int:
    return sum(value.nbytes for value in cut.values)


def _may_cause(finding: Finding, seen: Judgement) -> bool:
    """Whether a finding accounts for what was seen. Wrong numbers do not account for a NaN."""

    def has_nan(evidence: Evidence | None) -> bool:
        return any(element.actual == "nan" for element in (evidence.elements if evidence else ()))

    return has_nan(finding.evidence) or finding.kind != "values" or not has_nan(seen.evidence)
