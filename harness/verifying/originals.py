"""What a report withholds, read again from the user's own files."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.judging.results import Result, Run
from opparity.harness.judging.sources import SourceFile, SourceInput, Sources, digest_of, is_regular
from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits
from opparity.harness.report import store
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import at_size
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import verification
from opparity.harness.verifying.input_files import files_in, load
from opparity.ops.operator import GRAPH
from opparity.ops.oracle.precisions import in_each
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import Array, Shape

ADVICE = "the report holds none of its values, so name the file that the run had with {}"


@dataclass(frozen=True)
class Originals:
    """A run's files. Each is used only if it has the digest that the report records."""

    run: Run
    limits: Limits
    moved_models: Sequence[Path] = ()
    moved_weights: Sequence[Path] = ()
    moved_inputs: Mapping[str | None, Path] = field(default_factory=dict)
    """By the input's name; under None, a file of several."""

    @property
    def sources(self) -> Sources:
        if not (self.run.sources and self.run.sources.models):
            raise BadInput("the report holds none of the model's values, and names no model")
        return self.run.sources

    def models(self) -> list[Path]:
        return [
            each.found(ADVICE.format("--model"), self.moved_models) for each in self.sources.models
        ]

    def checked(self, case: str) -> CaseRecord:
        """A case of `check`, with its stored values."""
        told, with_chains = self.run.options, GRAPH in self.run.operators
        derived = derive(self.models(), self.sources.shapes, self.limits, with_chains, told.dynamic)
        sized = at_size(derived.cases, self.run.size)
        for each in in_each(sized, told.precisions) if told.precisions else sized:
            if each.id == case:
                return CaseRecord.of(each)
        raise BadInput(f"this release of opparity reads no {case} in the model; check it again")

    def verified(
        self, result: Result, settings: Settings, is_faulty: bool
    ) -> tuple[CaseRecord, Sequence[Array]]:
        """A case of `verify`, and the values on which it fails. The model runs again for those."""
        sources, path, backend = self.sources, self.models()[0], result.backend
        case = result.case.rpartition(".")[0] if result.sample else result.case
        stated, advice = sources.weights, ADVICE.format("--weights")
        weights = stated.found(advice, self.moved_weights) if stated else None
        given = {
            each.name: self._input(each) for each in sources.inputs if each.sample == result.sample
        }
        document, kind = verification.recognised(path, self.limits, settings)
        with Runner(settings) as runner:
            model, _ = verification.prepared(document, kind, weights, given, runner, [backend])
            pairs = zip(sources.external_data, model.external_files, strict=False)
            if any(then.sha256 != SourceFile.of(now).sha256 for then, now in pairs):
                raise BadInput(f"{path}: its external data has changed since the run")
            records = verification.records_of(model)
            found = verification.model_runs_of(model, runner, [backend])
            chains, results, values = verification.results_of(
                records, list(found) if is_faulty else []
            )
        record = next((each for each in (*records, *chains) if each.id == case), None)
        if record and ((case, backend) in values or not is_faulty):
            return record, values.get((case, backend), ())
        stopped = (r.detail for r in results if r.verdict in ("unavailable", "error"))
        why = next(stopped, f"{backend} does not show this fault here")
        raise BadInput(
            f"the values of {case} cannot be had from {path}: {why}. "
            "Verify again with --keep-values where it shows"
        )

    def _input(self, source: SourceInput) -> Array | Shape:
        """An input's values. An error says nothing of another file, which a report may name."""
        if not source.sha256:
            return source.shape
        moved = [self.moved_inputs[key] for key in (source.name, None) if key in self.moved_inputs]
        places = [*moved, *([Path(source.path)] if source.path else [])]
        files = [*(file for path in moved for file in files_in(path)), *places[len(moved) :]]
        for array in (array for path in filter(is_regular, files) for array in _arrays(path)):
            for row in array if array.ndim > len(source.shape) else [array]:
                if row.shape == source.shape and digest_of(row) == source.sha256:
                    return np.asarray(row)
        what = f"the input {source.name}" if source.name else "the input"
        problem = f"{what} was passed in memory"
        if places:
            state = "has changed since the run" if places[0].exists() else "is missing"
            problem = f"{places[0]}, with {what}, {state}"
        raise BadInput(f"{problem}; {ADVICE.format('--inputs')}")


def _arrays(path: Path) -> Iterator[Array]:
    with contextlib.suppress(BadInput):
        yield from (array for arrays in load(path) for array in arrays.values())


def in_place_of_reports(paths: Sequence[Path]) -> tuple[list[Path], dict[str, Shape]]:
    """For `check`: a report that withholds values gives way to its models and their shapes."""
    files, shapes = list[Path](), dict[str, Shape]()
    for path in paths:
        if sources := _sources_if_withheld(path):
            advice = f"{path} holds none of its values, so check the model itself"
            files += [each.found(advice) for each in sources.models]
            shapes |= sources.shapes
        else:
            files.append(path)
    return files, shapes


def _sources_if_withheld(path: Path) -> Sources | None:
    with contextlib.suppress(BadInput):  # no report, or one of which its reader will complain
        if path.suffix == ".json" and is_regular(path):
            report = store.load_report(path)
            return report.run.sources if any(c.has_withheld for c in report.cases) else None
    return None
