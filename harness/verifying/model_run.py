"""One model on one back end: each layer by itself, then in its place, then with nothing exposed.

Whatever is seen past a yardstick is blamed on some layers. Later steps only say on which.
"""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opparity.harness.backend import widening
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.judging.attempt import now_and_then
from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.known import Divergence
from opparity.harness.judging.results import Verdict
from opparity.harness.judging.second_looks import with_allowances, with_optimiser_blamed
from opparity.harness.judging.tally import verdict_of
from opparity.harness.judging.yardsticks import by_both
from opparity.harness.report.wording import listed
from opparity.harness.runtimes.client import Reply
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying import loading
from opparity.harness.verifying.executor import ModelExecutor
from opparity.harness.verifying.fallback import off_device
from opparity.harness.verifying.ledger import MOST_UNJUDGED, Fault, LayerLedger
from opparity.harness.verifying.locating import Locator, can_run_again
from opparity.harness.verifying.model import ModelFile, Single, Unknown, Values
from opparity.harness.verifying.overflow import overflows
from opparity.harness.verifying.progress import Progress
from opparity.harness.verifying.untouched import Untouched, contradiction
from opparity.harness.verifying.windows import Given, Windows, expected_of, step
from opparity.ops.graphs.walk import Widen
from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.typical import Typical
from opparity.ops.tensor import Array
from opparity.ops.unary import Unary

BATCH_BYTES = 192 << 20
"""Of the single layers that go to the runtime at once: their operands, values and bounds."""

TURNED = "it comes after a wrong branch, or a wrong count of iterations"

Batch = Sequence[tuple[Single, list[Expected]]]
Again = Callable[[Mapping[str, Any]], Sequence[Judgement]]
"""The judgements of the same runs with other settings; none if they did not run."""


class ModelRun:
    def __init__(
        self,
        model: ModelFile,
        runtime: Runtime,
        divergences: Callable[[], Sequence[Divergence]],
        status: StatusLine,
    ) -> None:
        self.model, self.runtime = model, runtime
        self._progress = Progress(status, runtime.name, model)
        self.ledger = LayerLedger(runtime.name, model.iterations())
        self.windows = Windows(model)
        self.runs = ModelExecutor(model, runtime)
        self._locator = Locator(model, runtime, divergences)
        self._varies = False
        self._alone: dict[int, Reply] = {}  # of use on a device, where a batch is one layer
        self._rests = set[tuple[int, ...]]()
        self._everything = range(len(model.layers))

    def run(self) -> None:
        try:
            if lack := self.runtime.mode.lack or self.model.lack(self.runtime.mode.record):
                raise Unsupported(lack)
            self._inspect()
        except Exception as failure:
            self.ledger.stopped = dict.fromkeys(self._everything, verdict_of(failure))
        for death in self.runtime.deaths[:1]:
            self._fail_somewhere("crash", now_and_then(death))

    def _inspect(self) -> None:
        document = self.model.document
        if refusal := loading.refusal(document.path, document.limits, self.runtime):
            return self._does_not_load(refusal)
        self._progress("running the model")
        plain = self.runs.exposing([])
        if plain.kind != "outputs":
            return self._does_not_run(plain)
        shown = self.windows.boundaries()
        exposed = self.runs.exposing(shown)
        if any(map(self.model.is_traced, shown)) and self._is_upset(plain, shown, exposed):
            self._note("the nodes that bring values out of subgraphs upset it, and were left out.")
            courses = {premise.value for premise in self.model.premises if premise.problem}
            shown = [
                value for value in shown if value in courses or not self.model.is_traced(value)
            ]
            exposed = self.runs.exposing(shown)
        if exposed.kind != "outputs":
            self._does_not_run_exposed(exposed)
            shown, exposed = [], plain
        self._varies = len(plain.runs) > 1 or len(exposed.runs) > 1
        if self._varies:
            self._note("two runs on the same input give other values.")
        each_run = self.runs.seen(shown, exposed)
        self._judge_singles(each_run[0])
        for index, why in off_device(self.model, self.runtime, plain.on_host, self._alone):
            self.ledger.stopped[index] = "unsupported", why
        keeps_course = all(map(self._keeps_course, each_run))
        for seen in each_run:
            self._judge_windows(shown, seen)
        for overflow in overflows(self.windows, each_run[0]) if self.windows.overflowed else ():
            wrong = Judgement(overflow.problem, kind="overflow")
            self.ledger.blame(self._locator.as_seen(self._locator.single(overflow.single), wrong))
        if keeps_course:
            self._judge_untouched(plain, shown, each_run)
        if plain.earlier_refusal:
            why = f"--dynamic: the build takes no other shape: {plain.earlier_refusal}"
            raise Unsupported(why)
        return None

    def _is_upset(self, plain: Reply, shown: Sequence[int], exposed: Reply) -> bool:
        """Whether the file is refused or wrong only with the nodes that we have added."""
        given, runs = self.runs.seen([], plain), self.runs.seen(shown, exposed)
        if all(np.array_equal(given[0][y], run[y]) for run in runs for _, y in self.model.outputs):
            return exposed.kind == "refused"
        untouched = Untouched(self.runs, self.windows, self.ledger)
        is_wrong = [bool(untouched.wrong_outputs(run, run)) for run in (*given, *runs)]
        return any(is_wrong) and not any(is_wrong[: len(given)])

    def _keeps_course(self, seen: Values) -> bool:
        """Whether a run has the branches, iterations and settings with which the model was read.

        The layers that rest on another value are not judged. Those that give it still are.
        """
        for premise in self.model.premises:
            if np.array_equal(seen.get(premise.value, premise.array), premise.array, True):
                continue
            later = [at for at, x in enumerate(self.model.layers) if max(x.writes) > premise.last]
            why = f"it was read for another {self.model.title(premise.value)} than the runtime's"
            if premise.problem:
                own, why = self.windows.cone_of(premise.value), TURNED
                # A loop's result stands for the value of its last iteration.
                later += (self.windows.writer.get(value, own[0]) for _, value in self.model.outputs)
                cut = self._locator.cut(own, seen)
                self.ledger.blame(self._locator.as_seen(cut, Judgement(premise.problem)))
            # Rounding moves a float, which concerns only the layer that takes it.
            is_float = premise.array.dtype.kind == "f"
            for index in later[:1] if is_float else later:
                self.windows.void.add(index)
                self.ledger.stopped[index] = "unsupported", why
            if not is_float:
                return False
        return True

    def _note(self, text: str) -> None:
        self.ledger.notes.append(f"{self.ledger.backend}: {text}")

    def _does_not_load(self, refusal: loading.Refusal) -> None:
        lines = [layer.case.origins[0].line for layer in self.model.layers]
        for index, line in enumerate(lines):
            is_blamed = line == refusal.line or refusal.line not in lines
            others: tuple[Verdict, str] = "unsupported", "the model does not load"
            self.ledger.stopped[index] = ("refused", refusal.reason) if is_blamed else others
        self.ledger.notes.append(refusal.reason)

    def _does_not_run(self, reply: Reply) -> None:
        """Blames a model that does not run on a few layers, or else on all."""
        assert reply.kind != "outputs"
        is_chosen = self.runs.precision and self.runtime.settings.precisions
        lacks_kernel = self.runtime.backend.means_no_kernel(reply.message)
        if is_chosen and reply.kind == "refused" and lacks_kernel:
            raise Unsupported(f"it has no kernel for the dtype: {reply.message}")
        if self.runtime.backend.means_declined(reply.message):
            raise Unsupported(f"it would not compile the model whole: {reply.message}")
        ledger, what = self.ledger, f"the model does not run ({reply.kind})"
        if reply.kind == "refused" and self._lacks_an_untested_layer(reply.message):
            self._note(f"the model does not load, so each layer ran only alone: {reply.message}")
            return self._judge_singles(self.model.fed)
        if reply.kind != "timeout":
            self._progress("looking for the layers that do not run")
            with contextlib.suppress(Unknown):
                if fault := self._locator.refused(self._everything, reply.kind):
                    ledger.blame(fault)
        verdict = "unsupported" if ledger.faults else reply.kind
        ledger.stopped = dict.fromkeys(self._everything, (verdict, what))
        return self._note(f"{what}: {reply.message}")

    def _lacks_an_untested_layer(self, refusal: str) -> bool:
        """Whether loading stops at a layer that may be a custom one, which its owners plug in."""
        untested = {node.type for node in self.model.document.skipped if node.computes}
        if untested.isdisjoint(re.findall(r"\w+", refusal)):
            return False
        return self.runtime.run(self.model.exposing([]), runs=0, fallback=True).kind == "refused"

    def _does_not_run_exposed(self, reply: Reply) -> None:
        """Records that the runtime refuses added outputs. The whole model is then one window."""
        problem = f"{reply.kind} when values inside the model are exposed: {reply.message}"
        if reply.kind == "crash":
            self._fail_somewhere("crash", problem)
        else:
            self._note(problem)

    def _fail_somewhere(self, verdict: Verdict, problem: str) -> None:
        whole = self._locator.cut(self._everything, self.model.fed)
        self.ledger.blame(self._locator.as_seen(whole, Judgement(problem), verdict=verdict))

    def _blame_as_seen(self, cut: Fault, wrong: Judgement, again: Again) -> None:
        """Records a fault that the layers do not show once they are cut out of the file."""

        def verdict(settings: Mapping[str, Any]) -> Verdict:
            judgements = again(settings)
            if not judgements:
                return "refused"
            return "mismatch" if any(each.problem for each in judgements) else "pass"

        wrong, optimiser = with_optimiser_blamed(wrong, "mismatch", self.runtime.backend, verdict)
        wrong = wrong.remarked("; it shows only in the model's own file" * can_run_again(cut))
        self.ledger.blame(self._locator.as_seen(cut, wrong, optimiser))

    def _judge_singles(self, seen: Values) -> None:
        batch, size, runs_apart = [], 0, self.model.runs_apart
        for single, expected in self.windows.singles(seen, bounds=runs_apart):
            self._progress.at(single.index, "by itself")
            # On undefined values a runtime may do anything, even die.
            is_undefined = all(e.value.size and np.isinf(e.tolerance).all() for e in expected)
            if runs_apart and is_undefined:
                self.ledger.passed([single.index], Judgement(unjudged=1.0), expected[0])
            elif runs_apart and self.model.runs_alone(single.index):
                batch.append((single, expected))
                size += sum(x.nbytes for x in single.values)
                size += 3 * sum(e.value.nbytes for e in expected)
            # Beside others, a layer that the device does not compute could go unnoticed.
            if size > BATCH_BYTES or (batch and self.runtime.backend.device):
                self._judge_batch(batch)
                batch, size = [], 0
        if batch:
            self._judge_batch(batch)

    def _judge_batch(self, batch: Batch) -> bool:
        """Judges each layer alone; True if all ran. One that never runs alone is not blamed."""
        reply = self.runs.of_program(self.model.apart([single for single, _ in batch]), 2)
        self._alone[batch[0][0].index] = dataclasses.replace(reply, runs=())
        counts = [len(self.model.layers[single.index].writes) for single, _ in batch]
        if reply.kind == "outputs" and all(len(run) == sum(counts) for run in reply.runs):
            for outputs in map(iter, reply.runs):
                for (single, expected), count in zip(batch, counts, strict=True):
                    got = [next(outputs) for _ in range(count)]
                    if single.index not in self.ledger.blamed:
                        self._judge_single(single, expected[:count], got)
            return True
        if len(batch) == 1:
            self.windows.unknown[batch[0][0].index] = f"it does not run by itself: {reply.message}"
        elif reply.kind != "timeout":
            halves = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
            if all(list(map(self._judge_batch, halves))) and reply.kind == "crash":
                self.runtime.deaths.append(reply.message)
        return False

    def _judge_single(self, single: Single, expected: list[Expected], got: Sequence[Array]) -> None:
        case = self.model.layers[single.index].case
        tensors = case.outputs[: len(expected)]

        def judged(outputs: Sequence[Array], widen: Widen | None) -> Judgement:
            walked = partial(step, case, single.values, widen)
            rights = list(map(expected_of, walked()[: len(tensors)])) if widen else expected
            typical = Typical(lambda rerun: walked(bounds=False, rerun=rerun)[: len(tensors)])
            actual = list(map(self.windows.as_output, outputs, tensors))
            judgement = by_both(tensors, rights, actual, typical)
            if isinstance(case.op, Unary):
                # Its bound says all that there is to say, also where it saturates at zero.
                lost = np.isnan(rights[0].value * 1.0) | np.isinf(rights[0].tolerance)
                return dataclasses.replace(judgement, unjudged=float(lost.sum() / (lost.size or 1)))
            return judgement

        def allowed(outputs: Sequence[Array]) -> Judgement:
            return with_allowances(partial(judged, outputs), self.runtime.backend, [case])

        def again(settings: Mapping[str, Any]) -> list[Judgement]:
            reply = self.runs.of_program(self.model.apart([single]), **settings)
            return list(map(allowed, reply.runs))

        if not (judgement := allowed(got)).problem:
            self.ledger.passed([single.index], judgement, expected[0])
        elif judgement.kind == "values":
            self._locate(self._locator.single(single), judgement, again)

    def _locate(self, cut: Fault, wrong: Judgement, again: Again) -> None:
        if fault := self._locator.shown_again(cut, like=wrong):
            self.ledger.blame(fault)
        else:
            self._blame_as_seen(cut, wrong, again)

    def _judge_windows(
        self, shown: Sequence[int], seen: Values, is_explained: bool = True
    ) -> set[int]:
        """Judges each window on the runtime's inputs to it, and returns the judged layers.

        A window with a wrong layer counts among them if what it gives `is_explained` by that.
        """
        judged, defined, undefined = set[int](), set[int](), set[int]()
        for value, carried in self.windows.in_place(self._everything, seen):
            index, right = self.windows.writer[value], expected_of(carried)
            self._progress.at(index, "in place")
            cone = self.windows.cone([index], seen)
            if not self.ledger.blamed.isdisjoint(cone):
                self._judge_rest(cone, seen)
                judged.update(cone if is_explained else ())
                continue
            if self.ledger.blamed and self._is_spoilt(cone, seen):
                continue
            judgement = self._of_window(value, seen, right)
            judged.update(cone if judgement.unjudged < MOST_UNJUDGED else ())
            if judgement.problem:
                again = partial(self._of_window_again, value, shown)
                self._locate(self._locator.cut(cone, seen), judgement, again)
            else:
                self.ledger.passed(cone, judgement, right)
            is_open = judgement.unjudged >= MOST_UNJUDGED and self._is_undefined(right, cone)
            (undefined if is_open else defined).add(index)
        # One output may be mostly open by itself, as a cache with rows to spare is.
        for index in undefined - defined:
            why = "in its place it comes after a value that no specification defines"
            self.ledger.stopped[index] = "unsupported", why
        self.ledger.in_place |= judged
        return judged

    def _judge_rest(self, cone: Sequence[int], seen: Values) -> None:
        """A wrong layer must not hide a fault that the others of its window have together."""
        layers, blamed = self.model.layers, self.ledger.blamed
        rest = tuple(at for at in cone if at not in blamed)
        reads = {value for at in rest for value in layers[at].reads}
        if rest in self._rests or not any(reads.intersection(layers[at].writes) for at in rest):
            return
        self._rests.add(rest)
        spoilt = [v for at in blamed.intersection(cone) for v in layers[at].writes if v in reads]
        with contextlib.suppress(KeyError):  # the oracle has no value after an unknown layer
            right = self.windows.computed(spoilt, seen, None)
            given = {**seen, **{value: right[value].value for value in spoilt}}
            if fault := self._locator.shown_again(self._locator.sealed(rest, given)):
                self.ledger.blame(fault)

    def _is_undefined(self, right: Expected, cone: Sequence[int]) -> bool:
        """Whether a window's value may be anything, though its layers pass by themselves."""
        return (
            len(cone) > 1
            and bool(np.isnan(right.value * 1.0).mean() >= MOST_UNJUDGED)
            and bool(np.isinf(right.tolerance).any())
        )

    def _is_spoilt(self, cone: Sequence[int], seen: Values) -> bool:
        """Whether a window reads a NaN that comes from a layer which is known to be wrong."""
        reads = {v for index in cone for v in self.model.layers[index].reads if v and v in seen}
        with_nan = (value for value in reads if np.isnan(seen[value] * 1.0).any())
        return any(not self.ledger.blamed.isdisjoint(self.windows.cone_of(v)) for v in with_nan)

    def _of_window(self, value: int, seen: Values, right: Expected | None = None) -> Judgement:
        windows, tensor = self.windows, self.windows.tensor(value)
        cone, got = windows.cone_of(value, seen), windows.as_output(seen[value], tensor)

        def judged(given: Given, widen: Widen | None) -> Judgement:
            own = right if given is seen and not widen else None
            own = own or expected_of(windows.computed([value], given, widen)[value])
            return by_both([tensor], [own], [got], windows.typical([value], given, widen))

        def allowed(given: Given) -> Judgement:
            cases = [self.model.layers[index].case for index in cone]
            return with_allowances(partial(judged, given), self.runtime.backend, cases)

        judgement = allowed(seen)
        if judgement.kind == "values" and self.model.runs_apart:
            widen = widening(self.runtime.backend.allowances)
            other = allowed(windows.with_copies(cone, seen, self.ledger.blamed, widen))
            return judgement if other.problem or other.unjudged >= MOST_UNJUDGED else other
        return judgement

    def _of_window_again(
        self, value: int, shown: Sequence[int], settings: Mapping[str, Any]
    ) -> list[Judgement]:
        each_run = self.runs.seen(shown, self.runs.exposing(shown, **settings))
        with contextlib.suppress(KeyError):  # another shape leaves the window unknown
            return [self._of_window(value, seen) for seen in each_run]
        return []

    def _judge_untouched(self, reply: Reply, shown: Sequence[int], exposed: list[Values]) -> None:
        self._progress("judging the outputs")
        each_run, seen, faults = self.runs.seen([], reply), exposed[0], len(self.ledger.faults)
        untouched = Untouched(self.runs, self.windows, self.ledger)
        plain = max(each_run, key=lambda run: untouched.distance(run, seen).max())
        self.ledger.outputs += untouched.rows(reply.runs[-1 if each_run[-1] is plain else 0])
        wrong = {v: j for run in each_run for v, j in untouched.wrong_outputs(run, seen).items()}
        tolerance = untouched.tolerance(seen)
        # A runtime may store only an exposed value in the type for which it is too large.
        has_overflow = any(fault.findings[0].kind == "overflow" for fault in self.ledger.faults)
        if not has_overflow and (untouched.distance(plain, seen) > tolerance).any():
            self._judge_less_exposed(untouched, plain, shown, seen, tolerance)
        elif not has_overflow and (wrong or untouched.is_farther(plain, seen)):
            self._judge_stretches(shown, seen)

        def again(value: int, settings: Mapping[str, Any]) -> list[Judgement]:
            runs = self.runs.seen([], self.runs.exposing([], **settings))
            return [untouched.wrong_outputs(run, seen).get(value, Judgement()) for run in runs]

        for value, judgement in wrong.items():
            if self.ledger.blamed.isdisjoint(cone := self.windows.cone_of(value)):
                problem = f"the output {self.model.title(value)} has {judgement.problem}"
                judgement = dataclasses.replace(judgement, problem=problem)
                self._blame_as_seen(self._locator.cut(cone, seen), judgement, partial(again, value))
        for name in [name for run in reply.runs for name in untouched.miscopied(run)][:1]:
            self._fail_somewhere("mismatch", f"the output {name} is not the value that it copies")
        if len(self.ledger.faults) == faults and not has_overflow:
            self._blame_contradictions(plain, exposed)

    def _blame_contradictions(self, plain: Values, exposed: Sequence[Values]) -> None:
        """Blames the layers not yet blamed if exposing values changes an output grossly."""
        for name, value in self.model.outputs:
            rest = [at for at in self.windows.cone_of(value) if at not in self.ledger.blamed]
            judgements = [contradiction(plain[value], run[value]) for run in exposed]
            if rest and all(judgement.problem for judgement in judgements):
                wrong = Judgement(f"the output {name} has {judgements[0].problem}", kind="values")
                self.ledger.blame(self._locator.as_seen(self._locator.cut(rest, exposed[0]), wrong))

    def _judge_stretches(self, hidden: Sequence[int], seen: Values) -> None:
        """Runs neighbouring windows outside the model, with nothing exposed between them."""
        for stretch in self.windows.stretches_over(hidden, seen):
            self._progress(f"layer {stretch[-1] + 1} of {len(self._everything)} with those before")
            if self.ledger.blamed.isdisjoint(stretch) and (
                fault := self._locator.shown_again(self._locator.sealed(stretch, seen))
            ):
                self.ledger.blame(fault)

    def _judge_less_exposed(
        self,
        untouched: Untouched,
        plain: Values,
        shown: Sequence[int],
        seen: Values,
        tolerance: Array,
    ) -> None:
        """Judges the model again with those values hidden whose exposure stops a rewrite."""

        def is_same(run: Values, other: Values) -> bool:
            return bool((untouched.distance(run, other) <= tolerance).all())

        gap, needed = untouched.distance(plain, seen)[0], self.windows.beside_unknown(shown)
        least = self.runs.seen(needed, self.runs.exposing(needed)) if needed else [plain]
        unseen = [] if any(is_same(run, plain) for run in least) else needed
        like = least[0] if unseen and least else plain
        kept = untouched.harmless(shown, needed, partial(is_same, other=like), self._progress)
        hidden = [value for value in shown if value not in kept]
        faults = len(self.ledger.faults)
        self._judge_stretches(hidden, seen)
        is_explained = len(self.ledger.faults) > faults or self._varies
        each_run = self.runs.seen(kept, self.runs.exposing(kept))
        judged = set[int]().union(
            *(self._judge_windows(kept, run, is_explained) for run in each_run)
        )
        titles = listed([self.model.title(value) for value in (*unseen, *hidden)])
        self._note(
            f"exposing {titles} switches a rewrite off, and moves the outputs by {gap:.2g} of "
            "their size. The model was judged again without that."
        )
        for index, layer in enumerate(self.model.layers):
            ends = {*layer.reads, *layer.writes}
            if not ends.isdisjoint(unseen) or not (index in judged or ends.isdisjoint(hidden)):
                why = "it is rewritten unless its value is exposed, and cannot be judged without"
                self.ledger.stopped[index] = "unsupported", why
