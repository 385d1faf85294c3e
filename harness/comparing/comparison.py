"""From two models' files to their report."""

import dataclasses
import hashlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.basics.text import as_utf8, printable
from opparity.harness.comparing.arithmetic import decibels
from opparity.harness.comparing.ends import Lent, Renamed, paired
from opparity.harness.comparing.losses import Losses
from opparity.harness.comparing.net import Net
from opparity.harness.comparing.pairing import Pairing
from opparity.harness.comparing.pnnx_file import PnnxFile
from opparity.harness.comparing.rows import Rows
from opparity.harness.judging.results import ORACLE, Conversion, OutputPair, Report, Result, Run
from opparity.harness.judging.sources import SourceFile, SourceInput, Sources
from opparity.harness.readers.derive import format_of
from opparity.harness.readers.document import Document
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.pytorch import PNNX_PARAM
from opparity.harness.readers.roles import is_mask
from opparity.harness.report import files, privacy, store
from opparity.harness.report.history import check_folder
from opparity.harness.running.selection import Selection
from opparity.harness.running.suite import describe_run
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import preparation, weights
from opparity.harness.verifying.inputs import FEW, Given, Inputs
from opparity.harness.verifying.model import ModelFile
from opparity.harness.verifying.samples import Sample, each_opened
from opparity.harness.verifying.verification import MOST_KEPT, records_of
from opparity.ops.suite.casefile import Skipped
from opparity.ops.tensor import Array, DType, Tensor

SCALES = (8, 1 / 16, 1, 64)
"""Of the generated data: a ReLU6 is a ReLU on small values, and an epsilon is lost in large."""
MARGIN = 0.5
"""In decibels: the advice aims so far above `--min-snr`, since its prediction is not exact."""
SMALL_MODEL = 100_000
"""With fewer activations, a mistake may hide by chance, so all of the scales are tried."""


@dataclass(frozen=True)
class Side:
    """One of the two models."""

    path: Path
    weights: Path | None = None

    def opened(self, given: Given, limits: Limits, seed: int) -> tuple[ModelFile, list[Skipped]]:
        document = Document(self.path, limits)
        if (kind := format_of(document)) is PNNX_PARAM:
            model: ModelFile = PnnxFile(document, self.weights, given, seed)
        elif kind in preparation.VERIFIED:
            model = preparation.opened(document, kind, self.weights, given, lambda _: (), seed)
        else:
            names = ", ".join(each.name for each in (*preparation.VERIFIED, PNNX_PARAM))
            raise BadInput(f"{self.path}: compare takes {names}, and not {kind.name}")
        if weights.NOTE in model.notes and any(map(weights.weight_positions, model.layers)):
            raise BadInput(
                f"{self.path}: give its {kind.weights} with --weights or --source-weights"
            )
        model.notes = [note for note in model.notes if note != weights.NOTE]
        skipped = preparation.set_aside(model, has_inputs=False)
        held = sum(y.size for layer in model.layers for y in layer.case.outputs)
        limits.check("memory_mb", 16 * held / 2**20, f"{self.path}, with all of its values")
        return model, skipped


@dataclass(frozen=True)
class Request:
    source: Side
    converted: Side
    pairs: Mapping[str, str]
    """For some inputs and outputs of the source, their names in the converted model."""
    min_snr: float
    settings: Settings
    limits: Limits


class SampleRun:
    """Both models on one sample, and on generated data of its shapes."""

    def __init__(self, request: Request, given: Given, progress: Callable[[str], None]) -> None:
        self._request, limits, seed = request, request.limits, request.settings.seed
        renamed = Renamed(given, request.pairs)
        theirs, self._unread = request.source.opened(renamed, limits, seed)
        self._lent = Lent(theirs.feeds, request.pairs)
        ours, self.skipped = request.converted.opened(self._lent, limits, seed)
        for name, key in renamed.names.items():
            if self._lent.names.get(key) != name:
                raise BadInput(
                    f"the input {key} is not known; the source's are: {', '.join(theirs.feeds)}"
                )
        self.source = Net(theirs)
        self.net, self._progress = Net(ours, self.source), progress
        self._outputs = self._paired_outputs()
        self.pairings = [self._pairing(theirs.feeds)]
        self.losses = Losses(self.pairings[0], progress)
        self.noises = self.losses.of_outputs()

    def _paired_outputs(self) -> dict[int, int]:
        def shapes(net: Net) -> dict[str, tuple[int, ...]]:
            outputs = net.model.outputs
            if all(name[:3] == "out" and name[3:].isdecimal() for name, _ in outputs):
                outputs = sorted(outputs, key=lambda y: int(y[0][3:]))  # ncnn has them as they come
            return {k: net.windows.tensor(y).shape if y in net.writer else () for k, y in outputs}

        theirs, ours, stated = shapes(self.source), shapes(self.net), self._request.pairs
        for name, own in stated.items():
            if not (name in theirs and own in ours) and self._lent.names.get(own) != name:
                raise BadInput(f"--pair {name}={own}: the models have no such inputs or outputs")
        self._names = paired(theirs, ours, stated, "output")
        own_values, values = dict(self.net.model.outputs), dict(self.source.model.outputs)
        return {own_values[own]: values[name] for own, name in self._names.items()}

    def _pairing(self, feeds: Mapping[str, Array]) -> Pairing:
        self._progress("pairing the values")
        fed = _by_value(self.source.model, feeds), _by_value(self.net.model, self._lent.of(feeds))
        return Pairing(self.source, self.net, fed, self._outputs, self._request.settings.seed)

    def on_generated_data(self) -> None:
        """Values of both signs and other scales, and masks with padding. Settings stay."""
        model, values = self.source.model, self.pairings[0].truth.values()
        tensors = {k: Tensor(x.shape, cast(DType, x.dtype.name)) for k, x in model.feeds.items()}
        numbers = dict(zip(model.feeds, model.fed, strict=False))
        scales = SCALES if sum(x.array.size for x in values) < SMALL_MODEL else SCALES[:1]
        for seed, scale in enumerate(scales, self._request.settings.seed + 1):
            feeds = Inputs(model.document, {}, {}, seed, {}).feeds(tensors, numbers, model.layers)
            for name, x in feeds.items():
                if is_mask(name.lower()) and x.ndim:
                    x[..., x.shape[-1] - x.shape[-1] // 4 :] = 0
                elif x.dtype.kind == "f":
                    feeds[name] = np.asarray(scale * x, x.dtype)
                elif x.size <= FEW or not x.any() or (x == 1).all():
                    feeds[name] = model.feeds[name]
            for name, number in numbers.items():
                if any(x.value == number for x in model.premises):
                    feeds[name] = model.feeds[name]
            if (pairing := self._pairing(feeds)).keeps_premises:
                self.pairings.append(pairing)

    @property
    def gravity(self) -> tuple[int, float]:
        faults = (x for each in self.pairings for x in each.pairs.values() if x.judgement.problem)
        return len({x.value for x in faults}), max(self.noises.values(), default=0.0)

    def judged(self, ids: Sequence[str]) -> tuple[list[Result], Conversion, files.Values]:
        request, losses = self._request, self.losses
        rows = Rows(self.pairings, losses, request.settings.keep_values)
        results = list(rows.results(ids))
        is_known = not (self.source.unknown or self.net.unknown or self.net.failed)
        outputs = [
            OutputPair(
                own,
                self._names.get(own, ""),
                decibels(self.noises[y]) if y in self.noises and is_known else None,
            )
            for own, y in self.net.model.outputs
        ]
        lost = (name for name, _ in self.source.model.outputs if name not in self._names.values())
        outputs += [OutputPair("", name, None) for name in lost]
        conversion = Conversion(
            source=as_utf8(request.source.path.name),
            min_snr=request.min_snr,
            outputs=tuple(outputs),
        )
        if losses.losses and is_known and not any(result.diverges for result in results):
            losses.rank()
            for index, result in enumerate(results):
                effects = [x.effect for x in losses.owned(index) if x.effect is not None]
                if result.pair and effects and not self.net.converts(index):
                    pair = dataclasses.replace(result.pair, effect=decibels(sum(effects)))
                    results[index] = dataclasses.replace(result, pair=pair)
            if conversion.noisy:
                kept, left = losses.advice(10 ** (-(request.min_snr + MARGIN) / 10))
                pairs = ((self.net.name(index), results[index].pair) for index in kept)
                names = tuple(dict.fromkeys(_as_excluded(own, x.source) for own, x in pairs if x))
                conversion = dataclasses.replace(
                    conversion, keep_in_float=names, predicted_snr=decibels(left)
                )
        kept_values = list(rows.values.items())[: MOST_KEPT * request.settings.keep_values]
        return results, conversion, {(ids[index], ORACLE): arrays for index, arrays in kept_values}

    @property
    def notes(self) -> list[str]:
        notes = list(self.source.model.notes)
        unread = [node for node in self._unread if node.computes and not node.follows]
        return notes + [
            f"The source's {x.name or x.type} is not read: {x.reason}" for x in unread[:3]
        ]


def _gravity(result: Result) -> tuple[bool, bool, float]:
    return result.diverges, result.verdict != "pass", -result.pair.snr if result.pair else 0.0


def _as_excluded(own: str, source: str) -> str:
    """ONNX Runtime's dynamic quantiser renames a Gemm before it looks at its list."""
    return f"{source}_MatMul" if own.startswith(f"{source}_MatMul") else source


def _by_value(model: ModelFile, feeds: Mapping[str, Array]) -> dict[int, Array]:
    return {value: feeds[name] for name, value in zip(model.feeds, model.fed, strict=False)}


def compare(
    request: Request,
    samples: Sequence[Sample],
    report: Path | None = None,
    history: Path | None = None,
    gated: Callable[[Run], Run] = lambda run: run,
) -> Report:
    """Judges each sample, and reports on the worst. Raises `BadInput`."""
    started, sides = time.monotonic(), (request.source, request.converted)
    repeated = set[int]()
    check_folder(history)
    run = gated(describe_run(request.settings, Selection((), (), "full"), "", 0))
    if report:
        files.make_folder(report)
    found, shapes, inputs = list[tuple[Sample, SampleRun]](), set[object](), list[SourceInput]()
    np.empty(31 << 20, np.uint8)  # glibc then keeps freed arrays; see `model_runs_of`
    with StatusLine() as status, np.errstate(all="ignore"):
        for sample, each in each_opened(samples, lambda x: SampleRun(request, x, status.show)):
            if (own := tuple(x.shape for x in each.source.model.feeds.values())) not in shapes:
                shapes.add(own)
                each.on_generated_data()
            found = [max([*found, (sample, each)], key=lambda pair: pair[1].gravity)]
            inputs += sample.sources
        [(sample, worst)] = found
        records = records_of(worst.net.model)
        results, conversion, values = worst.judged([record.id for record in records])
    for indices in worst.net.model.iterations().values():
        # A loop's layer is one row, and no better than its worst iteration.
        kept = max(indices, key=lambda at: _gravity(results[at]))
        repeated.update(at for at in indices if at != kept)
    records = [record for at, record in enumerate(records) if at not in repeated]
    results = [result for at, result in enumerate(results) if at not in repeated]
    for warning in (*worst.source.model.document.warnings, *worst.net.model.document.warnings):
        print(f"opparity: {printable(warning)}", file=sys.stderr)
    run = dataclasses.replace(
        run,
        command="compare",
        selection=hashlib.sha256(str([case.id for case in records]).encode()).hexdigest()[:16],
        planned=len(records),
        documents=(as_utf8(request.converted.path.name),),
        sources=Sources(models=tuple(SourceFile.of(x.path) for x in sides), inputs=tuple(inputs)),
        seconds=round(time.monotonic() - started, 3),
        complete=True,
    )
    backends = {ORACLE: BackendInfo(version="float64")}
    notes = [f"The figures are those of the worst sample, {sample.name}."] * bool(sample.name)
    answer = store.assemble(run, backends, records, worst.skipped, results)
    answer = dataclasses.replace(answer, notes=(*notes, *worst.notes))
    answer = dataclasses.replace(privacy.without_values(answer), conversion=conversion)
    if report:
        files.write_report(report, answer, history, values)
    return answer
