"""From two models' files to their report."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.basics.text import as_utf8, warn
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
from opparity.harness.readers.wiring import WiredLayer
from opparity.harness.report import files, privacy, store
from opparity.harness.report.history import check_folder
from opparity.harness.running.selection import Selection
from opparity.harness.running.suite import describe_run
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import preparation, weights
from opparity.harness.verifying.inputs import FEW, Given, Inputs
from opparity.harness.verifying.model import NOT_TAKEN, ModelFile
from opparity.harness.verifying.samples import Sample, each_opened, notes_of, worst_of
from opparity.harness.verifying.verification import MOST_KEPT, keep_freed_arrays, records_of
from opparity.ops.case import Case, Origin
from opparity.ops.reshaping import Reshape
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
        _give_each_output_a_layer(model)
        skipped = preparation.set_aside(model, has_inputs=False)
        held = sum(y.size for layer in model.layers for y in layer.case.outputs)
        limits.check("memory_mb", 16 * held / 2**20, f"{self.path}, with all of its values")
        return model, skipped


def _give_each_output_a_layer(model: ModelFile) -> None:
    """Only what layers give is paired, and an output may be an input or a constant as it is."""
    written, wiring = {y for layer in model.layers for y in layer.writes}, model.document.wiring
    for at, (name, value) in enumerate(model.outputs):
        if value not in written and (array := model.copied(value)) is not None:
            x = Tensor(array.shape, cast(DType, array.dtype.name))
            origin = Origin(model.document.path.name, 0, name, type="output")
            case, own = Case.of(Reshape(x.shape), [x], [origin]), wiring.fresh(f"{name} as output")
            model.layers.append(WiredLayer(case, (value,), (own,), {}))
            model.outputs[at] = name, own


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

    @property
    def course(self) -> frozenset[str]:
        """The layers that run. Samples differ in those only where a model branches."""
        nets = self.source, self.net
        return frozenset(net.name(at) for net in nets for at in range(len(net.layers)))

    def report(self, run: Run, suffix: str) -> tuple[Report, files.Values]:
        """The rows, and the values of the wrong ones. `suffix` ends each case's id."""
        keeps_values = self._request.settings.keep_values
        records = [replace(case, id=case.id + suffix) for case in records_of(self.net.model)]
        rows = Rows(self.pairings, self.losses, keeps_values)
        results = list(rows.results([record.id for record in records]))
        conversion = self._conversion()
        if self.losses.losses and self._is_known and not any(x.diverges for x in results):
            self.losses.rank()
            results = list(map(self._with_effect, range(len(results)), results))
            conversion = self._advised(conversion, results) if conversion.noisy else conversion
        # A loop's layer is one row, and no better than its worst iteration.
        loops = self.net.model.iterations()
        shown = {
            max(loops.get(at, [at]), key=lambda at: _gravity(results[at]))
            for at in range(len(results))
        }
        report = Report(
            run=run,
            backends={},
            cases=tuple(records[at] for at in sorted(shown)),
            skipped=tuple(self.skipped),
            results=tuple(results[at] for at in sorted(shown)),
            notes=tuple(self._notes()),
            conversion=conversion,
        )
        kept = list(rows.values.items())[: MOST_KEPT * keeps_values]
        return report, {(records[at].id, ORACLE): arrays for at, arrays in kept}

    @property
    def _is_known(self) -> bool:
        return not (self.source.unknown or self.net.unknown or self.net.failed)

    def _conversion(self) -> Conversion:
        ratios = {y: decibels(noise) for y, noise in self.noises.items() if self._is_known}
        outputs = [
            OutputPair(own, self._names.get(own, ""), ratios.get(y))
            for own, y in self.net.model.outputs
        ]
        lost = (name for name, _ in self.source.model.outputs if name not in self._names.values())
        return Conversion(
            source=as_utf8(self._request.source.path.name),
            min_snr=self._request.min_snr,
            outputs=(*outputs, *(OutputPair("", name, None) for name in lost)),
        )

    def _with_effect(self, index: int, result: Result) -> Result:
        effects = [x.effect for x in self.losses.owned(index) if x.effect is not None]
        if not (result.pair and effects) or self.net.converts(index):
            return result
        return replace(result, pair=replace(result.pair, effect=decibels(sum(effects))))

    def _advised(self, conversion: Conversion, results: Sequence[Result]) -> Conversion:
        kept, left = self.losses.advice(10 ** (-(conversion.min_snr + MARGIN) / 10))
        pairs = ((self.net.name(index), results[index].pair) for index in kept)
        names = tuple(dict.fromkeys(_as_excluded(own, x.source) for own, x in pairs if x))
        return replace(conversion, keep_in_float=names, predicted_snr=decibels(left))

    def _notes(self) -> Iterator[str]:
        yield from self.source.model.notes
        for note in self.net.model.notes:
            if note.startswith(NOT_TAKEN) and note not in self.source.model.notes:
                yield f"In the converted model: {note}"
        for x in [node for node in self._unread if node.computes and not node.follows][:3]:
            yield f"The source's {x.name or x.type} is not read: {x.reason}"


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
    """Judges each sample, and reports on the worst of each course. Raises `BadInput`."""
    started, sides = time.monotonic(), (request.source, request.converted)
    check_folder(history)
    run = gated(describe_run(request.settings, Selection((), (), "full"), "", 0))
    if report:
        files.make_folder(report)
    keep_freed_arrays()
    reports, values = dict[str, Report](), dict[tuple[str, str], Sequence[Array]]()
    with StatusLine() as status, np.errstate(all="ignore"):
        found, inputs = _worst_of_each_course(request, samples, status.show)
        for at, (name, each) in enumerate(found):
            reports[name], own = each.report(run, f".{at + 1}" * bool(at))
            values |= own
    name, worst = found[0]
    warn(*worst.source.model.document.warnings, *worst.net.model.document.warnings)
    joined = worst_of(reports)
    ids = [result.case for result in joined.results]
    run = replace(
        run,
        command="compare",
        selection=hashlib.sha256(str(ids).encode()).hexdigest()[:16],
        planned=len(ids),
        documents=(as_utf8(request.converted.path.name),),
        sources=Sources(models=tuple(SourceFile.of(x.path) for x in sides), inputs=tuple(inputs)),
        seconds=round(time.monotonic() - started, 3),
        complete=True,
    )
    backends = {ORACLE: BackendInfo(version="float64")}
    notes = [f"The figures are those of the worst sample, {name}."] * bool(name)
    answer = store.assemble(run, backends, joined.cases, joined.skipped, joined.results)
    answer = replace(answer, notes=(*notes, *notes_of(reports)))
    answer = replace(privacy.without_values(answer), conversion=joined.conversion)
    if report:
        kept = {key: arrays for key, arrays in values.items() if key[0] in ids}
        files.write_report(report, answer, history, kept)
    return answer


def _worst_of_each_course(
    request: Request, samples: Sequence[Sample], progress: Callable[[str], None]
) -> tuple[list[tuple[str, SampleRun]], list[SourceInput]]:
    """Those samples by name, with the worst first, and where the inputs of all came from."""
    worst: dict[frozenset[str], tuple[str, SampleRun]] = {}
    tried, inputs = set[object](), list[SourceInput]()
    for sample, each in each_opened(samples, lambda given: SampleRun(request, given, progress)):
        course, shapes = each.course, tuple(x.shape for x in each.source.model.feeds.values())
        if (course, shapes) not in tried:
            tried.add((course, shapes))
            each.on_generated_data()
        if course not in worst or each.gravity > worst[course][1].gravity:
            worst[course] = sample.name, each
        inputs += sample.sources
    return sorted(worst.values(), key=lambda pair: pair[1].gravity, reverse=True), inputs
