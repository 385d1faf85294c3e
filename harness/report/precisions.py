"""A report's results by precision, and those that are wrong in only some precisions or passes."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from opparity.harness.judging.results import Report, Result
from opparity.harness.report import layers, outcomes
from opparity.harness.report.outcomes import only_in_gradient
from opparity.ops.oracle.precisions import in_precision
from opparity.ops.rounding import PRECISIONS
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import DType, OutOfScope, precision_of

NO_GRADIENT = "the forward pass is right"
"""How the detail of a result begins that is unsupported only for its backward pass."""


@dataclass(frozen=True, order=True)
class Difference:
    backend: str
    op: str
    """Of a model, its layers."""
    wrong_in: DType
    right_in: tuple[DType, ...]
    in_gradient: bool = False
    """Whether the forward pass is right, so that the gradients are what is compared."""


def _is_right(result: Result, in_gradient: bool) -> bool:
    """In the backward pass, or else in the forward one."""
    forward = only_in_gradient(result) or result.detail.startswith(NO_GRADIENT)
    return result.verdict == "pass" or (forward and not in_gradient)


class Precisions:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._cases = {case.id: case for case in report.cases}
        self.of = {case.id: precision_of(case.inputs + case.outputs) for case in report.cases}
        self.present = [name for name in PRECISIONS if name in self.of.values()]
        told = [mode.options for mode in report.modes.values()]
        asked = {name for options in told for name in options.precisions or ["float32"]}
        self.are_compared = len(asked) > 1
        self.have_gradients = any(options.grad for options in told)

    def right_in(self, result: Result) -> tuple[DType, ...]:
        """For a result that diverges: the precisions in which that pass of the case is right."""
        others, in_gradient = self._other_forms(result), only_in_gradient(result)
        right = {self.of[other.case] for other in others if _is_right(other, in_gradient)}
        return tuple(name for name in PRECISIONS if name in right)

    def only_in(self, result: Result) -> DType | None:
        """Its precision, if that pass of the case is right in another and wrong in none."""
        in_gradient = only_in_gradient(result)
        diverging = (other for other in self._other_forms(result) if other.diverges)
        is_alone = all(_is_right(other, in_gradient) for other in diverging)
        return self.of[result.case] if is_alone and self.right_in(result) else None

    def differences(self) -> list[tuple[Difference, int]]:
        """The differences between precisions."""
        return [(row, count) for row, count in self.narrow_faults() if row.right_in]

    def narrow_faults(self) -> list[tuple[Difference, int]]:
        """What is right in another precision, or in the forward pass."""
        subject = layers.title if self._report.layers else lambda case: case.op
        found = Counter(
            Difference(
                r.backend,
                subject(self._cases[r.case]),
                self.of[r.case],
                self.right_in(r),
                only_in_gradient(r),
            )
            for r in self._report.results
            if self.right_in(r) or only_in_gradient(r)
        )
        return sorted(found.items())

    def totals(self) -> dict[tuple[str, DType], outcomes.OutcomeCounts]:
        keys = ((name, each) for name in self._report.backends for each in self.present)
        return {key: outcomes.tally(some) for key in keys if (some := self.results(*key))}

    def results(self, backend: str, precision: DType) -> list[Result]:
        results = self._report.results
        return [r for r in results if r.backend == backend and self.of[r.case] == precision]

    def _other_forms(self, result: Result) -> Sequence[Result]:
        forms = self._forms.get(result.key, ()) if result.diverges else ()
        return [other for other in forms if self.of[other.case] != self.of[result.case]]

    @cached_property
    def _forms(self) -> dict[object, list[Result]]:
        """By a result's key, the results of its case in each precision, and otherwise alike."""
        results = self._report.results if self.are_compared else ()
        suspects = {self._outline(result) for result in results if result.diverges}
        near = [result for result in results if self._outline(result) in suspects]
        families: dict[object, list[Result]] = defaultdict(list)
        roots: dict[str, object] = {}
        # Rounding loses a constant's digits, so the widest form names the others.
        for case in sorted({r.case for r in near}, key=lambda c: (self.of[c] != "float32", c)):
            record = self._cases[case]
            if self._report.run.command != "run" and (place := _place(record)):
                roots[case] = place
            elif case not in roots:
                for form in (case, *_ids_of_forms(record)):
                    roots.setdefault(form, case)
        found: dict[object, list[Result]] = {}
        for result in near:
            told = self._report.modes[result.mode].options
            alike = result.backend, told.isa, told.dynamic, told.threads, told.grad
            found[result.key] = families[roots[result.case], alike]
            found[result.key].append(result)
        return found

    def _outline(self, result: Result) -> object:
        """What all forms of a case share. It spares making those of every case."""
        case = self._cases[result.case]
        return result.backend, case.op, tuple(tensor.shape for tensor in case.inputs)


def _place(record: CaseRecord) -> object:
    """Where a model first has it. Its id may rest on values that the report withholds."""
    layers = record.origins[:1] or (record.chains[0] if record.chains else ())
    return tuple((layer.document, layer.line, layer.name) for layer in layers if layer)


def _ids_of_forms(record: CaseRecord) -> list[str]:
    ids = []
    for precision in PRECISIONS:
        with contextlib.suppress(OutOfScope):  # such as an operator of another release
            ids.append(in_precision(record.case(), precision).id)
    return ids
