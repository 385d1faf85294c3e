"""Whether a witness ran in every form that its entry is about. Only then can the entry be stale."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from opparity.harness.dialects.dialect import Program, Trial, Unsupported
from opparity.harness.formats.onnx import OPSET
from opparity.harness.judging import trials
from opparity.harness.judging.attempt import Attempt, Sample
from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.known import Divergence
from opparity.harness.runtimes.runtime import Runtime

Form = tuple[object, ...]


class WitnessCoverage:
    """One case on one back end, and the entries whose witness it is."""

    def __init__(self, entries: Sequence[Divergence], runtime: Runtime) -> None:
        self._entries, self._runtime = entries, runtime
        self._needed: dict[int, set[Form]] = defaultdict(set)
        self._ran: set[Form] = set()

    def expect(self, sample: Sample) -> None:
        """Note the forms that the entries need of this data set, if nothing were in the way."""
        if not self._entries:
            return
        opset = self._runtime.opset and max(self._runtime.opset, OPSET)
        for each in planned_attempts(sample, self._runtime, opset):
            for index, entry in enumerate(self._entries):
                if entry.concerns(each):
                    self._needed[index].add(_form(sample, each.program, opset))

    def note(self, tried: Attempt) -> None:
        """Records a form that ran. A refusal or a crash does not count: it may hide the fault."""
        if self._entries and tried.verdict in ("pass", "mismatch"):
            self._ran.add(_form(tried.sample, tried.program, self._runtime.opset))

    def fully_run(self) -> list[Divergence]:
        return [self._entries[at] for at, forms in self._needed.items() if forms <= self._ran]


def planned_attempts(sample: Sample, runtime: Runtime, opset: int | None) -> Iterator[Attempt]:
    """Each trial that can be written at this opset, as if it had passed. Nothing runs."""
    for variant in trials.variants(sample.case, runtime):
        if not trials.takes(variant.weights, sample.dataset, sample.case, runtime):
            continue
        is_constant = variant.weights == "constant"
        trial = Trial(sample.case, variant.spelling, sample.values, is_constant, opset)
        try:
            program = sample.lowered(trial, runtime.dialect, runtime.program_of)
            yield Attempt(sample, variant, program, "pass", Judgement())
        except Unsupported:
            continue


def _form(sample: Sample, program: Program, opset: int | None) -> Form:
    """What tells two trials apart. The same nodes are one form, whichever opset is the newest."""
    source = program.source.removeprefix(f"opset {opset}\n")
    return sample.dataset, source, str(program.settings), tuple(program.feeds)
