"""From a model's files to its report."""

import contextlib
import dataclasses
import hashlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from opparity.harness.backend import NATIVE, reading, with_native
from opparity.harness.backend import backends as all_backends
from opparity.harness.basics.errors import BadInput, Unavailable
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.basics.text import as_utf8, printable
from opparity.harness.dialects.dialect import Program, Unsupported
from opparity.harness.judging.results import Report, Result, Run
from opparity.harness.readers.derive import NATIVE_DIALECTS, reader_of
from opparity.harness.readers.document import Document
from opparity.harness.readers.limits import Limits
from opparity.harness.report import files, store
from opparity.harness.report.history import check_folder
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Selection
from opparity.harness.running.suite import describe_run, install
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import opening
from opparity.harness.verifying.inspection import Inspection
from opparity.harness.verifying.model import Model
from opparity.harness.verifying.opening import FORMATS, PathLike
from opparity.ops.casefile import CaseRecord
from opparity.ops.tensor import Array

MOST_KEPT = 20
"""For each back end, the faults whose values are kept for a reproducer."""


def verify(
    model: PathLike,
    weights: PathLike | None = None,
    inputs: PathLike | Mapping[str, ArrayLike | PathLike] | None = None,
    backends: Sequence[str] = (NATIVE,),
    settings: Settings | None = None,
    report: PathLike | None = None,
    *,
    gated: Callable[[Run], Run] = lambda run: run,
    limits: Limits | None = None,
    history: PathLike | None = None,
    keep: bool = False,
) -> Report:
    """Raises `BadInput`.

    `inputs` is an npz or npy file, or has for each input an array, an npy file, or a shape as a
    tuple. With `keep`, a run that has no `report` and finds a fault leaves one in the cache.
    """
    started, path = time.monotonic(), Path(model)
    past = Path(history) if history else None
    check_folder(past)
    document = Document(
        path, limits or Limits(), takes_open_batch=bool(settings and settings.dynamic)
    )
    kind = reader_of(document).format
    if kind not in FORMATS:
        raise BadInput(f"{path}: verify takes {', '.join(FORMATS)}; for {kind}, use check")
    names = _backends(backends, NATIVE_DIALECTS[kind.split()[0]], path)
    with Runner(dataclasses.replace(settings or Settings(), as_written=True)) as runner:
        for name in names:
            runner.divergences(name)  # a bad file of them is refused before the run
        run = describe_run(runner.settings, Selection((), names, "full"), "", 0)
        file, ask = Path(weights) if weights else None, partial(_first_answer, runner, names)
        opened = opening.opened(document, kind, file, opening.given_as(inputs), ask, run.seed)
        for warning in opened.document.warnings:
            print(f"opparity: {printable(warning)}", file=sys.stderr)
        opening.narrow(opened, runner.settings.precisions)
        skipped = opening.set_aside(opened, bool(inputs))
        records = _records(opened)
        digest = hashlib.sha256(str([names, *(case.id for case in records)]).encode()).hexdigest()
        run = dataclasses.replace(
            run,
            command="verify",
            selection=digest[:16],
            planned=len(records) * len(names),
            documents=(as_utf8(path.name),),
        )
        run = gated(run)
        folder, found = Path(report) if report else None, list[Inspection]()
        if folder:
            files.make_folder(folder)
        try:
            found.extend(_inspections(opened, runner, names))
        finally:  # the back ends that are done are reported, whatever ends the run
            seconds, is_complete = round(time.monotonic() - started, 3), len(found) == len(names)
            chained, results, values = _results(records, found)
            answer = store.assemble(
                dataclasses.replace(run, seconds=seconds, complete=is_complete),
                {name: runner.runtime(name).info for name in names},
                [*records, *chained],
                skipped,
                results,
            )
            answer = dataclasses.replace(
                answer,
                outputs=tuple(row for each in found for row in each.ledger.outputs),
                notes=(*opened.notes, *(note for each in found for note in each.ledger.notes)),
            )
            if folder:
                files.write_report(folder, answer, past, values)
            elif keep and values:
                files.keep_for_repro(cache.kept_report(run.selection, run.seed), answer, values)
    cache.prune(runner.settings.cache_mb)
    return answer


def _backends(given: Sequence[str], dialect: str, path: Path) -> tuple[str, ...]:
    native = reading([dialect])
    for name in given:
        if name not in (*native, NATIVE, "all"):
            lack = "does not read this format" if name in all_backends() else "is no back end"
            raise BadInput(f"{path}: {name} {lack}; verify can run it on {', '.join(native)}")
    chosen = with_native(
        [NATIVE if name == "all" else name for name in given or [NATIVE]], [dialect]
    )
    return tuple(name for name in native if name in chosen)


def _first_answer(runner: Runner, names: Sequence[str], program: Program) -> Sequence[Array]:
    for runtime in map(runner.runtime, names):
        with contextlib.suppress(Unavailable, Unsupported):
            if runs := runtime.run(program, runs=1, **runtime.backend.unoptimised or {}).runs:
                return runs[0]
    return ()


def _records(model: Model) -> list[CaseRecord]:
    """Equal layers have other weights, so each is a case of its own, with its number in its id."""
    records, width = [], len(str(len(model.layers)))
    for number, layer in enumerate(model.layers, 1):
        record = CaseRecord.of(layer.case)
        records.append(dataclasses.replace(record, id=f"{record.id}.{number:0{width}}"))
    return records


def _inspections(model: Model, runner: Runner, names: Sequence[str]) -> Iterator[Inspection]:
    install(runner, names)
    # Once it has freed a block this large, glibc stops asking the kernel for each temporary array.
    np.empty(31 << 20, np.uint8)
    with StatusLine() as status:
        for name in names:
            runtime = runner.runtime(name)
            progress = partial(lambda name, text: status.show(f"{name}: {text}"), name)
            inspection = Inspection(model, runtime, runner.divergences(name), progress)
            inspection.run()
            runtime.close()
            yield inspection


def _results(
    records: Sequence[CaseRecord], inspections: Sequence[Inspection]
) -> tuple[list[CaseRecord], list[Result], dict[tuple[str, str], Sequence[Array]]]:
    """The chains that are wrong, all results, and the values on which each fault showed."""
    ids, chains, values = [record.id for record in records], {}, {}
    results: list[Result] = []
    for each in inspections:
        ledger = each.ledger
        results += ledger.results(ids, each.windows.unknown)
        for number, fault in enumerate(sorted(ledger.faults, key=lambda f: f.indices[0])):
            case = ids[fault.indices[0]]
            if fault.case.chains:
                ends = (ids[at].rpartition(".")[2] for at in (fault.indices[0], fault.indices[-1]))
                case = f"{fault.case.id}.{'-'.join(ends)}"
                chains[case] = dataclasses.replace(CaseRecord.of(fault.case), id=case)
                results.append(ledger.result_of(fault, case))
            if number < MOST_KEPT:
                values[case, ledger.backend] = fault.values
    return list(chains.values()), results, values
