"""Measuring the judge: which wrong implementations it catches, and which honest ones it rejects."""

import functools
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from opparity.harness.backend import DEFAULT_BACKENDS
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.judge import Judgement
from opparity.harness.running.selection import builtin_cases, choice
from opparity.ops.case import Case, merge
from opparity.ops.data import DATA_SETS, DataSet
from opparity.ops.mutants import Implementation
from opparity.ops.operator import GRAPH, as_list
from opparity.ops.oracle.expected import Expected, expect, make_data
from opparity.ops.oracle.gradients import differentiable, has_bound
from opparity.ops.oracle.precisions import in_float32, needs_one_sign, suite_in
from opparity.ops.quantised.grid import BYTES, Quantised
from opparity.ops.suite.traps import traps
from opparity.ops.tensor import Array, DType, held

INT8 = "int8"
CUSTOMARY_TOLERANCE = 1e-5
CUSTOMARY_RTOL = {"float32": "1e-5", "float16": "1e-3", "bfloat16": "1.6e-2", INT8: "1e-5"}
"""Those of the narrow types are the defaults of `torch.testing.assert_close`."""


def judge_by_bound(sample: Sample, actual: Sequence[Array]) -> Judgement:
    return sample.judge(actual)


def judge_by_tolerance(sample: Sample, actual: Sequence[Array]) -> Judgement:
    rtol = float(CUSTOMARY_RTOL[sample.case.precision])

    def is_close(right: Expected, got: Array) -> bool:
        undefined = right.bound is not None and np.isinf(right.bound)
        is_code = isinstance(sample.case.op, Quantised) and got.dtype.name in BYTES
        close = np.isclose(got, right.value, rtol, 1 if is_code else CUSTOMARY_TOLERANCE, True)
        return bool((close | undefined).all())

    close = len(actual) == len(sample.expected) and all(
        got.shape == right.value.shape and is_close(right, got)
        for right, got in zip(sample.expected, actual, strict=True)
    )
    return Judgement(None if close else "outside the tolerance")


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    uniform_data: bool
    judge: Callable[[Sample, Sequence[Array]], Judgement]


OURS = Method("opparity", "our data sets, derived bounds", False, judge_by_bound)
CUSTOMARY = Method(
    "customary", "uniform [0, 1), rtol = {rtol}, atol = 1e-5", True, judge_by_tolerance
)
HYBRID = Method("hybrid", "our data sets, rtol = {rtol}, atol = 1e-5", False, judge_by_tolerance)
METHODS = (OURS, CUSTOMARY, HYBRID)


@dataclass
class MutantRecord:
    """How one implementation fared."""

    implementation: Implementation
    seeds: Sequence[int]
    rejections: dict[tuple[Method, int], str] = field(default_factory=dict)
    """The first rejection by each method on each seed."""
    raised: str | None = None
    """The first exception. It is no rejection, since no answer was judged."""
    share: float = 0.0
    """The largest accepted error, as a share of its bound."""

    precision: DType = "float32"
    answered: bool = False
    """Whether it gave any answer. A rewrite gives none for a graph that it does not match."""

    @property
    def row(self) -> str:
        """Its row in the table of scores."""
        return INT8 if issubclass(self.implementation.op, Quantised) else self.precision

    def misjudged(self, method: Method) -> list[int]:
        """The seeds on which a mutant survived, or an honest implementation was rejected."""
        honest = self.implementation.is_honest
        return [seed for seed in self.seeds if ((method, seed) in self.rejections) == honest]

    @property
    def fault(self) -> str | None:
        """What this record holds against opparity's own method, or against the implementation."""
        seeds = self.misjudged(OURS)
        if not self.implementation.is_honest and self.precision != "float32":
            return None  # a fault may be smaller than the type's rounding
        if not self.implementation.is_honest:
            note = f"; it {self.raised}" if self.raised else ""
            return f"survives on seed {', '.join(map(str, seeds))}{note}" if seeds else None
        if seeds:
            return f"is honest, but fails on seed {seeds[0]}: {self.rejections[OURS, seeds[0]]}"
        if self.raised or not (self.answered or self.precision != "float32"):
            return f"is honest, but {self.raised or 'applies to no case'}"
        return None


def mutation_cases(names: Sequence[str]) -> list[Case]:
    return merge([*builtin_cases(names), *(traps() if GRAPH in names else ())])


def chosen_cases(cases: Iterable[Case]) -> list[Case]:
    """Those that a default run gives to some back end."""
    return [case for case in cases if not {*DEFAULT_BACKENDS} <= {*choice().get(case.id, ())}]


def narrowed(cases: Sequence[Case], precision: DType) -> list[Case]:
    """Casts are left out: they are exact, and the same in every precision."""
    return [case for case in merge(suite_in(cases, precision)) if case.precision == precision]


def examine(
    implementations: Iterable[Implementation],
    cases: Iterable[Case],
    seeds: Sequence[int],
    methods: Sequence[Method] = METHODS,
) -> list[MutantRecord]:
    """Run one operator's implementations on its valid cases, until each method has its answer."""
    # The implementations measure bounds, and with an empty tensor nothing rounds.
    valid = [case for case in cases if not (case.invalid or case.has_empty)]
    precision = valid[0].precision if valid else "float32"
    records = [MutantRecord(each, seeds, precision=precision) for each in implementations]
    valid.sort(key=lambda case: sum(tensor.size for tensor in case.inputs))
    with np.errstate(all="ignore"):
        for seed in seeds:
            for case in valid:
                applicable = records
                more: list[DataSet] = ["one_sign"] if needs_one_sign(case) else []
                for dataset in (*DATA_SETS, *more, None):
                    applicable = _try_all(applicable, case, dataset, seed, methods)
    return records


def uniform_data(case: Case, seed: int) -> list[Array]:
    """Indices and labels, which must be in range, and a graph's own constants stay as they are."""
    rng = np.random.default_rng([seed, zlib.crc32(case.id.encode())])
    values = [held(rng.random(t.shape, np.float32), t.dtype) for t in case.inputs]
    for position, literal in case.op.literals().items():
        values[position] = literal
    if all(tensor.is_float for tensor in case.inputs):
        return values
    choices = zip(case.inputs, values, make_data(case, "normal", seed), strict=True)
    return [uniform if tensor.is_float else usual for tensor, uniform, usual in choices]


def _try_all(
    records: list[MutantRecord],
    case: Case,
    dataset: DataSet | None,
    seed: int,
    methods: Sequence[Method],
) -> list[MutantRecord]:
    """One data set, or else uniform data, for every question that is still open.

    Returns the records, less those that turn out not to apply to the case.
    """
    methods = [method for method in methods if method.uniform_data == (dataset is None)]
    questions = [
        (record, undecided)
        for record in records
        if (undecided := [m for m in methods if (m, seed) not in record.rejections])
    ]
    if not questions:
        return records
    values = make_data(case, dataset, seed) if dataset else uniform_data(case, seed)
    expected = expect(case, values, dataset or "normal")
    forward = Sample(case, dataset or "normal", values, expected)
    backward = functools.cache(lambda: Backward.after(forward, seed))
    where = f"{case} with {dataset or 'uniform'} data"
    wide = in_float32(case)
    for record, undecided in questions:
        is_backward = record.implementation.is_backward
        if is_backward and not (differentiable(case) and has_bound(case)):
            continue
        sample = backward() if is_backward else forward
        try:
            actual = _run(record.implementation, sample, wide)
        except Exception as failure:
            record.raised = record.raised or f"raises {failure!r} on {where}"
            continue
        if actual is None:
            records = [other for other in records if other is not record]
            continue
        record.answered = True
        for method in undecided:
            judgement = method.judge(sample, actual)
            if judgement.problem:
                record.rejections[method, seed] = f"{where}: {judgement.problem}"
            else:
                record.share = max(record.share, judgement.share or 0.0)
    return records


def _run(implementation: Implementation, sample: Sample, wide: Case) -> list[Array] | None:
    """An implementation's outputs. A narrow case is computed in its `wide` form, then rounded."""
    given = (np.array(x, t.storage) for x, t in zip(sample.values, wide.inputs, strict=True))
    cotangent = sample.cotangents[:1] if isinstance(sample, Backward) else ()
    answer = implementation.run(wide.op, *cotangent, *given)
    if answer is None:
        return None
    outputs = [as_list(answer)[at] for at in sample.wanted] or as_list(answer)
    if len(outputs) != len(sample.declared):
        return outputs
    return [held(y, t.dtype) for y, t in zip(outputs, sample.declared, strict=True)]
