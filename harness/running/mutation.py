"""Measuring the judge: which wrong implementations it catches, and which honest ones it rejects."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from opparity.harness.judging.judge import Judgement, judge
from opparity.harness.running.selection import builtin_cases
from opparity.ops.case import Case, merge
from opparity.ops.data import DATA_SETS, DataSet
from opparity.ops.graphs.traps import traps
from opparity.ops.mutants import Implementation
from opparity.ops.operator import GRAPH
from opparity.ops.oracle import Expected, as_list, expect, make_data
from opparity.ops.tensor import Array, Tensors

CUSTOMARY_TOLERANCE = 1e-5


def judge_by_tolerance(
    declared: Tensors, expected: Sequence[Expected], actual: Sequence[Array]
) -> Judgement:
    def is_close(right: Expected, got: Array) -> bool:
        undefined = right.bound is not None and np.isinf(right.bound)
        close = np.isclose(got, right.value, CUSTOMARY_TOLERANCE, CUSTOMARY_TOLERANCE, True)
        return bool((close | undefined).all())

    close = len(actual) == len(declared) and all(
        got.shape == right.value.shape and is_close(right, got)
        for right, got in zip(expected, actual, strict=True)
    )
    return Judgement(None if close else "outside the tolerance")


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    uniform_data: bool
    judge: Callable[[Tensors, Sequence[Expected], Sequence[Array]], Judgement]


OURS = Method("opparity", "five data sets, derived bounds", False, judge)
CUSTOMARY = Method("customary", "uniform [0, 1), rtol = atol = 1e-5", True, judge_by_tolerance)
HYBRID = Method("hybrid", "five data sets, rtol = atol = 1e-5", False, judge_by_tolerance)
METHODS = (OURS, CUSTOMARY, HYBRID)


@dataclass
class Record:
    """How one implementation fared."""

    implementation: Implementation
    seeds: Sequence[int]
    rejections: dict[tuple[Method, int], str] = field(default_factory=dict)
    """The first rejection by each method on each seed."""
    raised: str | None = None
    """The first exception. It is no rejection, since no answer was judged."""
    share: float = 0.0
    """The largest accepted error, as a share of its bound."""

    answered: bool = False
    """Whether it gave any answer. A rewrite gives none for a graph that it does not match."""

    def misjudged(self, method: Method) -> list[int]:
        """The seeds on which a mutant survived, or an honest implementation was rejected."""
        honest = self.implementation.is_honest
        return [seed for seed in self.seeds if ((method, seed) in self.rejections) == honest]

    @property
    def fault(self) -> str | None:
        """What this record holds against opparity's own method, or against the implementation."""
        seeds = self.misjudged(OURS)
        if not self.implementation.is_honest:
            note = f"; it {self.raised}" if self.raised else ""
            return f"survives on seed {', '.join(map(str, seeds))}{note}" if seeds else None
        if seeds:
            return f"is honest, but fails on seed {seeds[0]}: {self.rejections[OURS, seeds[0]]}"
        if self.raised or not self.answered:
            return f"is honest, but {self.raised or 'applies to no case'}"
        return None


def mutation_cases(names: Sequence[str]) -> list[Case]:
    return merge([*builtin_cases(names), *(traps() if GRAPH in names else ())])


def examine(
    implementations: Iterable[Implementation], cases: Iterable[Case], seeds: Sequence[int]
) -> list[Record]:
    """Run one operator's implementations on its valid cases, until each method has its answer."""
    records = [Record(implementation, seeds) for implementation in implementations]
    # The implementations measure bounds, and with an empty tensor nothing rounds.
    valid = [case for case in cases if not (case.invalid or case.has_empty)]
    valid.sort(key=lambda case: sum(tensor.size for tensor in case.inputs))
    with np.errstate(all="ignore"):
        for seed in seeds:
            for case in valid:
                applicable = records
                for dataset in (*DATA_SETS, None):
                    applicable = _try_all(applicable, case, dataset, seed)
    return records


def uniform_data(case: Case, seed: int) -> list[Array]:
    """Indices and labels, which must be in range, and a graph's own constants stay as they are."""
    rng = np.random.default_rng([seed, zlib.crc32(case.id.encode())])
    values = [np.asarray(rng.random(t.shape, np.float32), t.dtype) for t in case.inputs]
    for position, literal in case.op.literals().items():
        values[position] = literal
    if all(tensor.is_float for tensor in case.inputs):
        return values
    choices = zip(case.inputs, values, make_data(case, "normal", seed), strict=True)
    return [uniform if tensor.is_float else usual for tensor, uniform, usual in choices]


def _try_all(records: list[Record], case: Case, dataset: DataSet | None, seed: int) -> list[Record]:
    """One data set, or else uniform data, for every question that is still open.

    Returns the records, less those that turn out not to apply to the case.
    """
    methods = [method for method in METHODS if method.uniform_data == (dataset is None)]
    questions = [
        (record, undecided)
        for record in records
        if (undecided := [m for m in methods if (m, seed) not in record.rejections])
    ]
    if not questions:
        return records
    values = make_data(case, dataset, seed) if dataset else uniform_data(case, seed)
    expected = expect(case, values, dataset or "normal")
    where = f"{case} with {dataset or 'uniform'} data"
    for record, undecided in questions:
        try:
            actual = _run(record.implementation, case, values)
        except Exception as failure:
            record.raised = record.raised or f"raises {failure!r} on {where}"
            continue
        if actual is None:
            records = [other for other in records if other is not record]
            continue
        record.answered = True
        for method in undecided:
            judgement = method.judge(case.outputs, expected, actual)
            if judgement.problem:
                record.rejections[method, seed] = f"{where}: {judgement.problem}"
            else:
                record.share = max(record.share, judgement.share or 0.0)
    return records


def _run(implementation: Implementation, case: Case, values: Sequence[Array]) -> list[Array] | None:
    answer = implementation.run(case.op, *(value.copy() for value in values))
    if answer is None:
        return None
    outputs = as_list(answer)
    if len(outputs) != len(case.outputs):
        return outputs
    return [y.astype(t.dtype, copy=False) for y, t in zip(outputs, case.outputs, strict=True)]
