"""From a model's files to its report."""

import contextlib
import hashlib
import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np

from opparity.harness.backend import NATIVE, reading, with_native
from opparity.harness.backend import backends as all_backends
from opparity.harness.basics.errors import BadInput, Unavailable
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.basics.text import as_utf8, warn
from opparity.harness.dialects.dialect import Program, Unsupported
from opparity.harness.judging.results import Report, Result, Run
from opparity.harness.judging.sources import SourceFile, SourceInput, Sources
from opparity.harness.readers.derive import format_of
from opparity.harness.readers.document import Document, Format
from opparity.harness.readers.limits import Limits
from opparity.harness.report import files, privacy, store
from opparity.harness.report.history import check_folder
from opparity.harness.running.runner import Runner, as_deployed
from opparity.harness.running.selection import Selection
from opparity.harness.running.suite import describe_run, install
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.modes import placed, present
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import preparation
from opparity.harness.verifying.inputs import Given
from opparity.harness.verifying.model import ModelFile
from opparity.harness.verifying.model_run import ModelRun
from opparity.harness.verifying.preparation import VERIFIED
from opparity.harness.verifying.samples import (
    PathLike,
    Sample,
    Source,
    each_opened,
    samples_of,
    worst_of,
)
from opparity.ops.suite.casefile import CaseRecord, Skipped
from opparity.ops.tensor import Array, Shape

MOST_KEPT = 20
"""For each back end, the faults whose values `--keep-values` keeps."""


def verify(
    model: PathLike,
    weights: PathLike | None = None,
    inputs: Source | Sequence[Source] | None = None,
    backends: Sequence[str] = (NATIVE,),
    settings: Settings | None = None,
    report: PathLike | None = None,
    *,
    named: Mapping[str, Shape | Path] | None = None,
    gated: Callable[[Run], Run] = lambda run: run,
    limits: Limits | None = None,
    history: PathLike | None = None,
    keep: bool = False,
) -> Report:
    """Judges a model's file on each back end, and writes the report. Raises `BadInput`.

    `inputs` and `named` are what `--inputs` and `--input` give.
    With `keep`, a run that has no `report` and finds a fault leaves one in the cache.
    """
    started, path = time.monotonic(), Path(model)
    past = Path(history) if history else None
    check_folder(past)
    limits, settings = limits or Limits(), settings or Settings()
    kind = recognised(path, limits, settings)[1]
    names = _backends(backends, kind.dialect, path, settings)
    with Runner(as_deployed(settings, names)) as runner:
        for name in names if settings.known_files else ():
            runner.divergences(name)  # a bad file of them is refused before the run
        run = describe_run(runner.settings, Selection((), names, "full"), "", 0)
        run = gated(replace(run, command="verify", documents=(as_utf8(path.name),)))
        file, folder = Path(weights) if weights else None, Path(report) if report else None
        listed = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs or []
        samples = samples_of(listed, named, limits)

        def prepare(given: Given) -> tuple[ModelFile, list[Skipped]]:
            return prepared(*recognised(path, limits, settings), file, given, runner, names)

        judged = _Judged(run, runner, names)
        try:
            for sample, (opened, skipped) in each_opened(samples, prepare):
                if folder:
                    files.make_folder(folder)
                judged.add(sample, opened, skipped)
                del opened  # before the next sample's is read
            judged.is_complete = True
        finally:  # what is done is reported, whatever ends the run
            if judged.reports:
                answer = judged.report(path, file, time.monotonic() - started)
                judged.write(answer, folder, past, keep)
    cache.prune(runner.settings.cache_mb)
    return answer


@dataclass
class _Judged:
    """What the samples so far have shown."""

    run: Run
    runner: Runner
    names: Sequence[str]
    reports: dict[str, Report] = field(default_factory=dict)
    values: dict[tuple[str, str], Sequence[Array]] = field(default_factory=dict)
    inputs: tuple[SourceInput, ...] = ()
    external_files: Sequence[Path] = ()
    is_complete: bool = False

    def add(self, sample: Sample, model: ModelFile, skipped: Sequence[Skipped]) -> None:
        if not self.reports:
            warn(*model.document.warnings)
        self.inputs += sample.sources
        self.external_files = model.external_files
        records, found = records_of(model), list[ModelRun]()
        try:
            found.extend(model_runs_of(model, self.runner, self.names))
        finally:
            shown, results, values = results_of(records, found)
            # Samples of one shape would share their cases' ids.
            end = f".{len(self.reports) + 1}" * bool(sample.name)
            self.values |= {(case + end, name): x for (case, name), x in values.items()}
            self.reports[sample.name] = Report(
                run=self.run,
                backends={},
                cases=tuple(replace(case, id=case.id + end) for case in shown),
                skipped=tuple(skipped),
                results=tuple(replace(r, case=r.case + end, sample=sample.name) for r in results),
                outputs=tuple(row for each in found for row in each.ledger.outputs),
                notes=(*model.notes, *(note for each in found for note in each.ledger.notes)),
            )

    def report(self, path: Path, weights: Path | None, seconds: float) -> Report:
        found = worst_of(self.reports)
        ids = sorted(case.id for case in found.cases if not case.chains)
        sources = Sources(
            models=(SourceFile.of(path),),
            weights=SourceFile.of(weights) if weights else None,
            inputs=self.inputs,
            external_data=tuple(map(SourceFile.of, self.external_files)),
        )
        run = replace(
            self.run,
            selection=hashlib.sha256(str([self.names, *ids]).encode()).hexdigest()[:16],
            planned=len(ids) * len(self.names),
            sources=sources,
            seconds=round(seconds, 3),
            complete=self.is_complete,
        )
        infos = {name: self.runner.runtime(name).info for name in self.names}
        answer = store.assemble(run, infos, found.cases, found.skipped, found.results)
        return privacy.without_values(replace(answer, outputs=found.outputs, notes=found.notes))

    def write(self, answer: Report, folder: Path | None, past: Path | None, keep: bool) -> None:
        ids, run = {case.id for case in answer.cases}, answer.run
        shown = (key for key in self.values if key[0] in ids and run.options.keep_values)
        by_backend = itertools.groupby(sorted(shown, key=itemgetter(1)), itemgetter(1))
        kept = {key: self.values[key] for _, keys in by_backend for key in list(keys)[:MOST_KEPT]}
        if folder:
            files.write_report(folder, answer, past, kept)
        elif keep and self.values:
            files.keep_for_repro(cache.kept_report(run.selection, run.seed), answer, kept)


def recognised(path: Path, limits: Limits, settings: Settings) -> tuple[Document, Format]:
    document = Document(path, limits, takes_open_batch=settings.dynamic)
    if (kind := format_of(document)) not in VERIFIED:
        names = ", ".join(each.name for each in VERIFIED)
        raise BadInput(f"{path}: verify takes {names}; for {kind.name}, use check")
    return document, kind


def prepared(
    document: Document,
    kind: Format,
    weights: Path | None,
    given: Given,
    runner: Runner,
    names: Sequence[str],
) -> tuple[ModelFile, list[Skipped]]:
    """The model with the layers that will be judged, and its other nodes."""
    ask = partial(_first_answer, runner, names)
    opened = preparation.opened(document, kind, weights, given, ask, runner.settings.seed)
    preparation.narrow(opened, runner.settings.precisions)
    return opened, preparation.set_aside(opened, bool(given))


def _backends(given: Sequence[str], dialect: str, path: Path, told: Settings) -> tuple[str, ...]:
    native = reading([dialect])
    for name in given:
        if name not in (*native, NATIVE, "all"):
            lack = "does not read this format" if name in all_backends() else "is no back end"
            raise BadInput(f"{path}: {name} {lack}; verify can run it on {', '.join(native)}")
    chosen = with_native(
        [NATIVE if name == "all" else name for name in given or [NATIVE]], [dialect], present(told)
    )
    chosen += present(told) if "all" in given else []
    if not given or {NATIVE, "all"} & {*given}:
        # The suite leaves a compiler out for its cost, but one model takes only a few builds.
        chosen += [name for name in native if all_backends()[name].unoptimised_is in chosen]
    return placed([name for name in native if name in chosen], told)


def _first_answer(runner: Runner, names: Sequence[str], program: Program) -> Sequence[Array]:
    for runtime in map(runner.runtime, names):
        with contextlib.suppress(Unavailable, Unsupported):
            plainly = runtime.backend.unoptimised or {}
            if runs := runtime.insist(program, runs=1, fallback=True, **plainly).runs:
                return runs[0]
    return ()


def records_of(model: ModelFile) -> list[CaseRecord]:
    """A record for each layer, with its number in the id: equal layers have other weights."""
    records, width = [], len(str(len(model.layers)))
    for number, layer in enumerate(model.layers, 1):
        record = CaseRecord.of(layer.case)
        records.append(replace(record, id=f"{record.id}.{number:0{width}}"))
    return records


def keep_freed_arrays() -> None:
    """Once it has freed a block this large, glibc stops asking the kernel for each array."""
    np.empty(31 << 20, np.uint8)


def model_runs_of(model: ModelFile, runner: Runner, names: Sequence[str]) -> Iterator[ModelRun]:
    install(runner, names)
    keep_freed_arrays()
    with StatusLine() as status:
        for name in names:
            runtime = runner.runtime(name)
            model_run = ModelRun(model, runtime, partial(runner.divergences, name), status)
            model_run.run()
            runtime.close()
            yield model_run


def results_of(
    records: Sequence[CaseRecord], model_runs: Sequence[ModelRun]
) -> tuple[list[CaseRecord], list[Result], dict[tuple[str, str], Sequence[Array]]]:
    """The layers and the wrong chains, their results, and the values on which each fault showed.

    Of a layer's iterations, only the first and those with a finding are kept.
    """
    ids, chains, values = [record.id for record in records], {}, {}
    results: list[Result] = []
    for each in model_runs:
        ledger = each.ledger
        results += ledger.summed_up(list(ledger.results(ids, each.windows.unknown)))
        for fault in sorted(ledger.faults, key=lambda f: f.indices[0]):
            case = ids[fault.indices[0]]
            if fault.case.chains:
                ends = (ids[at].rpartition(".")[2] for at in (fault.indices[0], fault.indices[-1]))
                case = f"{fault.case.id}.{'-'.join(ends)}"
                chains[case] = replace(CaseRecord.of(fault.case), id=case)
                results.append(ledger.result_of(fault, case))
            values[case, ledger.backend] = fault.values
    rows = model_runs[0].ledger.iterations if model_runs else {}
    repeats = {ids[index] for index, row in rows.items() if index != row[0]}
    repeats -= {result.case for result in results if result.findings}
    shown = [record for record in (*records, *chains.values()) if record.id not in repeats]
    return shown, [result for result in results if result.case not in repeats], values
