"""One model on one back end: each layer by itself, then in its place, then with nothing exposed."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opparity.harness.dialects.dialect import Program, Unsupported
from opparity.harness.judging.judge import Judgement, judge
from opparity.harness.judging.known import Divergence
from opparity.harness.judging.results import OutputRow
from opparity.harness.judging.tally import verdict_of
from opparity.harness.report.wording import counted, listed
from opparity.harness.runtimes.client import Reply
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying.ledger import MOST_UNJUDGED, Fault, Ledger
from opparity.harness.verifying.locating import Locator
from opparity.harness.verifying.model import Model, Single, Unknown, Values
from opparity.harness.verifying.windows import Window, Windows, step
from opparity.ops.case import Case
from opparity.ops.oracle import Expected, too_wide
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import Array

BATCH_BYTES = 192 << 20
"""Of the single layers that go to the runtime at once: their operands, values and bounds."""
MOST_SEARCHES = 40
"""How many builds may go into finding the values whose exposure changes the outputs."""
NOISE = 4
"""Two honest runs differ by less than this many times the distance of one from the oracle."""

Batch = Sequence[tuple[Single, list[Expected]]]


class Inspection:
    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        divergences: Sequence[Divergence],
        progress: Callable[[str], None],
    ) -> None:
        self.model, self.runtime, self._progress = model, runtime, progress
        self.ledger = Ledger(runtime.backend.name)
        self.windows = Windows(model)
        self._locator = Locator(model, runtime, divergences)
        self._everything = range(len(model.layers))
        self._precision = next((x.case.precision for x in model.layers if x.case.is_narrow), None)

    def run(self) -> None:
        try:
            if lack := self.runtime.mode.lack or self.model.lack(self.runtime.backend):
                raise Unsupported(lack)
            self._inspect()
        except Exception as failure:
            self.ledger.stopped = dict.fromkeys(self._everything, verdict_of(failure))

    def _inspect(self) -> None:
        model, name = self.model, self.ledger.backend
        self._progress("running the model")
        plain = self._ask([])
        if plain.kind != "outputs":
            return self._does_not_run(plain)
        shown = self.windows.boundaries()
        exposed = self._ask(shown, runs=2)  # a runtime may keep state
        if exposed.kind != "outputs":
            problem = f"{exposed.kind} when values inside the model are exposed"
            self.ledger.notes.append(
                f"{name}: {problem}, so no rewrite was judged: {exposed.message}"
            )
            shown, exposed = [], plain
        seen, ideal = self._seen(shown, exposed.runs[0]), dict[int, Array]()
        self._judge_singles(seen, ideal)
        for outputs in exposed.runs:
            self._judge_windows(shown, self._seen(shown, outputs))
        own = self._outputs([], plain.runs[0])
        pairs = zip(model.outputs, own, strict=True)
        self.ledger.outputs += [_row(name, title, y, ideal.get(v)) for (title, v), y in pairs]
        if len(exposed.runs) > 1:
            self.ledger.notes.append(f"{name}: two runs on the same input give other values.")
        if len(exposed.runs) > 1 or not shown:
            return None
        return self._compare(own, shown, seen, ideal)

    def _run(self, program: Program, runs: int = 1, **settings: object) -> Reply:
        if precision := self._precision:
            settings["precision"] = precision
        return self.runtime.run(program, runs=runs, **settings)

    def _ask(self, shown: Sequence[int], runs: int = 1, **settings: object) -> Reply:
        program = self.model.exposing(shown)
        program = self.model.opened(program) if self.runtime.settings.dynamic else program
        reply = self._run(program, runs, **settings)
        if reply.kind == "error":
            raise RuntimeError(reply.message)
        if reply.runs and (count := len(reply.runs[0])) != len(self.model.outputs) + len(shown):
            return Reply("refused", message=f"it gives {counted(count, 'output')}, not the model's")
        return reply

    def _seen(self, shown: Sequence[int], outputs: Sequence[Array]) -> Values:
        return {**dict(zip(self.model.given(shown), outputs, strict=True)), **self.model.fed}

    def _outputs(self, shown: Sequence[int], run: Sequence[Array]) -> list[Array]:
        seen = self._seen(shown, run)
        return [seen[value] for _, value in self.model.outputs]

    def _does_not_run(self, reply: Reply) -> None:
        """Where no few layers can be blamed, all fail."""
        assert reply.kind != "outputs"
        is_chosen = self._precision and self.runtime.settings.precisions
        lacks_kernel = self.runtime.backend.means_no_kernel(reply.message)
        if is_chosen and reply.kind == "refused" and lacks_kernel:
            raise Unsupported(f"it has no kernel for the dtype: {reply.message}")
        ledger, what = self.ledger, f"the model does not run ({reply.kind})"
        if reply.kind != "timeout":
            self._progress("looking for the layers that do not run")
            with contextlib.suppress(Unknown):
                if fault := self._locator.refused(self._everything, reply.kind):
                    self._blame(fault)
        verdict = "unsupported" if ledger.faults else reply.kind
        ledger.stopped = dict.fromkeys(self._everything, (verdict, what))
        ledger.notes.append(f"{ledger.backend}: {what}: {reply.message}")

    def _widen(
        self, case: Case, values: Sequence[Array], y: Array, e: Array | None
    ) -> Array | None:
        return self.runtime.backend.widen(case, values, [Expected(y, e)])[0].bound

    def _allowances(self, indices: Sequence[int]) -> list[str]:
        cases = (self.model.layers[index].case for index in indices)
        return [each.name for case in cases for each in self.runtime.backend.allowed(case)]

    def _blame(self, fault: Fault) -> None:
        if self.ledger.blamed.isdisjoint(fault.indices):
            self.ledger.faults.append(fault)
            self.ledger.blamed.update(fault.indices)

    def _judge_singles(self, seen: Values, ideal: dict[int, Array]) -> None:
        batch, size, runs_apart = [], 0, self.model.runs_apart
        for single, expected in self.windows.singles(seen, ideal, bounds=runs_apart):
            self._progress(f"layer {single.index + 1} of {len(self._everything)} by itself")
            if runs_apart and all(e.bound is None or np.isfinite(e.bound).any() for e in expected):
                batch.append((single, expected))
                size += sum(x.nbytes for x in single.values)
                size += 3 * sum(e.value.nbytes for e in expected)
            elif runs_apart:
                self.ledger.passed([single.index], 0.0, 1.0, ())
            if size > BATCH_BYTES:
                self._judge_batch(batch)
                batch, size = [], 0
        if batch:
            self._judge_batch(batch)

    def _judge_batch(self, batch: Batch) -> None:
        """What fails only outside the model, short of wrong values, is no fault of the model."""
        reply = self._run(self.model.apart([single for single, _ in batch]))
        counts = [len(self.model.layers[single.index].writes) for single, _ in batch]
        if reply.kind == "outputs" and len(reply.runs[0]) == sum(counts):
            outputs = iter(reply.runs[0])
            for (single, expected), count in zip(batch, counts, strict=True):
                self._judge_single(single, expected[:count], [next(outputs) for _ in range(count)])
        elif len(batch) == 1:
            self.windows.unknown[batch[0][0].index] = f"it does not run by itself: {reply.message}"
        elif reply.kind != "timeout":
            self._judge_batch(batch[: len(batch) // 2])
            self._judge_batch(batch[len(batch) // 2 :])

    def _judge_single(self, single: Single, expected: list[Expected], got: Sequence[Array]) -> None:
        case, needed = self.model.layers[single.index].case, []
        tensors = case.outputs[: len(expected)]

        def judged(outputs: Sequence[Array]) -> Judgement:
            return judge(tensors, expected, list(map(self.windows.as_output, outputs, tensors)))

        if (judgement := judged(got)).kind == "values" and (
            needed := self._allowances([single.index])
        ):
            results = step(case, single.values, self._widen)
            expected = [Expected(y.value, y.error) for y in results[: len(tensors)]]
            judgement = judged(got)
        if not judgement.problem:
            self.ledger.passed([single.index], judgement.share or 0.0, too_wide(expected), needed)
        elif judgement.kind == "values":
            cut = self._locator.single(single)
            if not (fault := self._locator.shown_again(cut)):
                optimiser = None
                if off := self.runtime.backend.unoptimised:
                    runs = self._run(self.model.apart([single]), **off).runs
                    optimiser = not judged(runs[0]).problem if runs else None
                fault = self._locator.as_seen(cut, judgement, optimiser)
            self._blame(fault)

    def _judgement(self, window: Window, seen: Values) -> Judgement:
        layer = self.model.layers[window.index]
        tensor, got = layer.case.outputs[window.position], seen[layer.writes[window.position]]
        return judge([tensor], [window.expected], [self.windows.as_output(got, tensor)])

    def _again(self, window: Window, cone: Sequence[int], seen: Values) -> Window | None:
        """The value as these layers give it from their inputs, with the back end's allowances."""
        own = self.model.layers[window.index].writes
        inner = {value for index in cone for value in self.model.layers[index].writes} - {*own}
        reads = {v for index in cone for v in self.model.layers[index].reads if v} - inner
        given = {value: seen[value] for value in (*reads, *own) if value in seen}
        found = self.windows.in_place(cone, given, self._widen)
        return next((each for each in found if each.position == window.position), None)

    def _judge_windows(self, shown: Sequence[int], seen: Values) -> set[int]:
        """Gives the layers that were judged."""
        judged = set[int]()
        for window in self.windows.in_place(self._everything, seen):
            self._progress(f"layer {window.index + 1} of {len(self._everything)} in place")
            cone, needed = self.windows.cone([window.index], seen), []
            judgement = self._judgement(window, seen)
            if judgement.kind == "values" and (needed := self._allowances(cone)):
                window = self._again(window, cone, seen) or window
                judgement = self._judgement(window, seen)
            unjudged = 0.0 if judgement.problem else too_wide([window.expected])
            judged.update(cone if unjudged < MOST_UNJUDGED else ())
            if not judgement.problem:
                self.ledger.passed(cone, judgement.share or 0.0, unjudged, needed)
            elif self.ledger.blamed.isdisjoint(cone):
                self._locate(window, judgement, cone, shown, seen)
        self.ledger.in_place |= judged
        return judged

    def _locate(
        self, window: Window, wrong: Judgement, cone: list[int], shown: Sequence[int], seen: Values
    ) -> None:
        cut = self._locator.cut(cone, seen)
        fault = self._locator.shown_again(cut)
        if not fault and self.model.runs_apart:
            # A runtime may keep a rewrite, and compute the value that is exposed beside it.
            wider = self.windows.cone([*cone, *self.windows.writers(cone)], seen)
            if longer := wider != cone and self._again(window, wider, seen):
                judgement, unjudged = self._judgement(longer, seen), too_wide([longer.expected])
                if not judgement.problem and unjudged < MOST_UNJUDGED:
                    return self.ledger.passed(cone, judgement.share or 0.0, unjudged, ())
                fault = self._locator.shown_again(self._locator.cut(wider, seen))
        if not fault:
            optimiser, off = None, self.runtime.backend.unoptimised
            if off and (runs := self._ask(shown, **off).runs):
                plainly = self._seen(shown, runs[0])
                if again := self._again(window, cone, plainly):
                    optimiser = not self._judgement(again, plainly).problem
            fault = self._locator.as_seen(cut, wrong, optimiser)
        return self._blame(fault)

    def _compare(
        self, plain: Sequence[Array], shown: Sequence[int], seen: Values, ideal: Values
    ) -> None:
        """Where exposing values has switched a rewrite off, judges again with those hidden."""
        values = [value for _, value in self.model.outputs]
        gap = _distance(plain, [seen[value] for value in values])
        known = [value for value in values if value in ideal]
        noise = _distance([seen[value] for value in known], [ideal[value] for value in known])
        roundoff = PRECISIONS[self._precision or "float32"].roundoff
        if self.ledger.faults or not math.isfinite(noise):
            noise = min(noise, 256 * roundoff)
        if gap <= (tolerance := NOISE * max(noise, 4 * roundoff)):
            return
        kept: list[int] = []
        hidden = list(self._changing(shown, kept, plain, tolerance))
        reply = self._ask(kept)
        judged = self._judge_windows(kept, self._seen(kept, reply.runs[0])) if reply.runs else set()
        titles = listed([self.model.title(value) for value in hidden])
        self.ledger.notes.append(
            f"{self.ledger.backend}: exposing {titles} switches a rewrite off, and moves the "
            f"outputs by {gap:.2g} of their size. The model was judged again without that."
        )
        for index, layer in enumerate(self.model.layers):
            if index not in judged and any(v in hidden for v in (*layer.reads, *layer.writes)):
                why = "it is rewritten unless its value is exposed, and cannot be judged without"
                self.ledger.stopped[index] = "unsupported", why

    def _changing(
        self, shown: Sequence[int], kept: list[int], plain: Sequence[Array], tolerance: float
    ) -> Iterator[int]:
        """The values whose exposure changes the outputs. The others join `kept`."""
        waiting, searches = [shown], 0
        while waiting:
            group = waiting.pop(0)
            if group is not shown and (searches := searches + 1) <= MOST_SEARCHES:
                self._progress(f"exposing less, try {searches}")
                runs = self._ask([*kept, *group]).runs
                if runs and _distance(self._outputs([*kept, *group], runs[0]), plain) <= tolerance:
                    kept += group
                    continue
            if len(group) > 1 and searches < MOST_SEARCHES:
                waiting += [group[: len(group) // 2], group[len(group) // 2 :]]
            else:
                yield from group


def _gap(got: Array, right: Array) -> tuple[float, float]:
    """The largest difference, and the largest right value."""
    a, b = (np.asarray(x, np.float64).ravel() for x in (got, right))
    size = float(np.abs(b[np.isfinite(b)]).max(initial=0))
    if a.size != b.size:
        return math.inf, size
    with np.errstate(all="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0)), size


def _distance(some: Sequence[Array], others: Sequence[Array]) -> float:
    """The largest difference between two runs' outputs, as a share of each output's size."""
    pairs = list(zip(some, others, strict=True))
    if any(np.squeeze(a).shape != np.squeeze(b).shape for a, b in pairs):
        return math.inf
    return max((gap / (size or 1) for gap, size in (_gap(*pair) for pair in pairs)), default=0.0)


def _row(backend: str, name: str, got: Array, right: Array | None) -> OutputRow:
    if right is None:
        return OutputRow(backend=backend, name=name)
    gap, size = _gap(got, right)
    return OutputRow(backend=backend, name=name, size=size, error=gap if gap < math.inf else None)
