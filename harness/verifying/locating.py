"""From a wrong value to its cause: the layers are cut out, and put to the test as `check` does."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.examination import Examination
from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.known import Divergence
from opparity.harness.judging.results import OWN_DATA, Finding
from opparity.harness.readers import chains
from opparity.harness.readers.wiring import Wiring
from opparity.harness.report.blame import Layer, failing_layers
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying.ledger import Fault
from opparity.harness.verifying.model import Model, Single, Values
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.oracle import make_data
from opparity.ops.tensor import Array

CAUSES = {
    True: "; the optimiser is the cause: it is right without optimisations",
    False: "; the optimiser is not the cause: it is wrong without optimisations too",
    None: "",
}


class Locator:
    def __init__(self, model: Model, runtime: Runtime, divergences: Sequence[Divergence]) -> None:
        self.model, self.runtime, self._divergences = model, runtime, divergences

    def cut(self, indices: Sequence[int], seen: Values) -> Fault:
        """The layers as one case, on the runtime's own inputs to them. It has no findings yet."""
        layers = self.model.layers
        wiring = Wiring(layers, self.model.document.wiring.read_elsewhere | seen.keys())
        case, sources = chains.Model(wiring).chain_and_sources(list(indices))
        values = []
        for (index, at), tensor in zip(sources, case.inputs, strict=True):
            value = layers[index].reads[at]
            array = seen[value] if value else self.model.stored(index)[at]
            values.append(np.asarray(array, tensor.dtype).reshape(tensor.shape))
        if len(indices) == 1:
            order = np.argsort([at for _, at in sources])
            if len(sources) == len(layers[indices[0]].reads):
                case, values = layers[indices[0]].case, [values[at] for at in order]
        return Fault(indices, case, values, ())

    def single(self, single: Single) -> Fault:
        return Fault([single.index], self.model.layers[single.index].case, single.values, ())

    def shown_again(self, cut: Fault) -> Fault | None:
        """With its fewest wrong layers and any known cause, if it is wrong by itself too."""
        examination = Examination(cut.case, self.runtime, self._divergences)
        examination.take(Sample.of(cut.case, "normal", cut.values))
        findings = [
            dataclasses.replace(finding, dataset=OWN_DATA)
            for finding in examination.result().findings
            if finding.verdict == "mismatch"
        ]
        named = {Layer.of(self.model.layers[at].case.origins[0]): at for at in cut.indices}
        places = (failing_layers(chain, f.steps) for chain in cut.case.chains for f in findings)
        indices = sorted({named[layer] for place in places for layer in place})
        if not findings or (cut.case.chains and not indices):
            return None
        return Fault(indices or cut.indices, cut.case, cut.values, findings)

    def as_seen(self, cut: Fault, judgement: Judgement, optimiser: bool | None) -> Fault:
        """For a fault that shows only in the model's own file."""
        case, dialect = cut.case, self.runtime.dialect
        if case.chains:
            spelling = dialect.spelling_of_chain(case, case.chains[0])
        else:
            spelling = dialect.spelling_of(case, case.origins[0])
        finding = Finding(
            verdict="mismatch",
            detail=f"{judgement.problem}{CAUSES[optimiser]}; it shows only in the model's own file",
            spelling=str(spelling),
            dataset=OWN_DATA,
            weights="constant",
            share=judgement.share,
            evidence=judgement.evidence,
            kind=judgement.kind,
            optimiser=optimiser,
            steps=tuple(range(len(as_graph(case).steps))) if case.chains else (),
        )
        return dataclasses.replace(cut, findings=[finding])

    def first_to_fail(self, fails: Callable[[Sequence[Single]], bool]) -> int | None:
        """For a model that does not run: a layer that does not by itself, found by halving."""
        indices = list(range(len(self.model.layers)))
        while len(indices) > 1:
            first, second = indices[: len(indices) // 2], indices[len(indices) // 2 :]
            indices = first if fails(list(map(self._on_any_data, first))) else second
        return indices[0] if indices and fails([self._on_any_data(indices[0])]) else None

    def _on_any_data(self, index: int) -> Single:
        case: Case = self.model.layers[index].case
        values: dict[int, Array] = dict(enumerate(make_data(case, "integers", 0)))
        return Single(index, list({**values, **self.model.stored(index)}.values()))
