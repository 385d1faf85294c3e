"""The typical error: how far rounding moves a result when it is run as an honest runtime would.

docs/judging.md gives the method, and the reasons for these numbers.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opparity.ops.binary import Add, Div, Mul, Sub
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.walk import Carried, Widen, undefined_where
from opparity.ops.inexact import Inexact
from opparity.ops.integers import ends, is_whole
from opparity.ops.narrow import moved_by_attributes
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import FLOAT64, PRECISIONS, SHORT_SUM, TINY, U, likeness, rounding_in
from opparity.ops.tensor import NARROW, Array, DType
from opparity.ops.traits import Arithmetic, Local, SumOfProducts
from opparity.ops.unary.cast import Cast

RUNS = 4
"""The reruns of one batch: two of independent errors, one of an offset, and one of a gain."""
GAINS = (1, 1, 3, 3, 1, 3, 1, 3)
"""For each batch, how much its errors are magnified, and its result scaled back. That changes
nothing where they are small, and else brings out the rare large effects that few reruns miss."""
DEVIATIONS = 3
"""A step's own bound is so many standard deviations of its error; twice as many if it is narrow."""
STORING = 0.6
"""The least standard deviation of a value that is rounded to a narrow type, in roundoffs."""
BEFORE_A_JUMP = 4
"""Errors count so many times where they decide a choice, and two reruns take either side."""


def least_error(dtype: DType) -> float:
    """The share of a value by which it may be off in any case."""
    if dtype in NARROW:
        return 2 * PRECISIONS[dtype].roundoff
    return {"float32": 32 * U, "float64": 32 * U * FLOAT64}.get(dtype, 0.0)


class Typical:
    """The reruns of some outputs. They are made only as far as an answer needs them."""

    def __init__(self, walked: Callable[["Batch"], Sequence[Carried]]) -> None:
        self._walked = walked
        self._envelopes: list[list[Expected]] = []

    @classmethod
    def of(cls, case: Case, values: Sequence[Array], widen: Widen | None = None) -> "Typical":
        graph = as_graph(case)
        return cls(lambda rerun: graph.walked(values, bounds=False, widen=widen, rerun=rerun))

    def __iter__(self) -> Iterator[list[Expected]]:
        """After each batch: the outputs, with each element's largest error so far as its bound."""
        for batch, gain in enumerate(GAINS):
            if batch == len(self._envelopes):
                found = [_envelope(y, gain) for y in self._walked(Batch(batch))]
                for at, earlier in enumerate(self._envelopes[-1] if batch else ()):
                    found[at] = Expected(
                        earlier.value, np.maximum(earlier.tolerance, found[at].tolerance)
                    )
                self._envelopes.append(found)
            yield self._envelopes[batch]


def _envelope(y: Carried, gain: int) -> Expected:
    largest = y.tolerance
    with np.errstate(all="ignore"):
        for run in y.runs:
            is_same = (run == y.value) | ((run != run) & (y.value != y.value))
            gap = np.nan_to_num(np.abs(run - 1.0 * y.value), nan=np.inf, posinf=np.inf)
            largest = np.maximum(largest, np.where(is_same, 0, gap / gain))
    return Expected(y.value, largest)


class Batch:
    """Takes each step of a walk `RUNS` times more, with an error of the size of its rounding."""

    def __init__(self, number: int) -> None:
        self._rng, self._gain = np.random.default_rng(number), GAINS[number]

    def __call__(
        self, case: Case, operands: Sequence[Carried], results: list[Carried], widen: Widen | None
    ) -> list[Carried]:
        op, values, rights = case.op, [x.value for x in operands], [y.value for y in results]
        each_run = list(zip(*(self._runs(case, x) for x in operands), strict=True))
        if not all(case.is_safe_on(given, [None] * len(given)) for given in each_run):
            return [undefined_where(y, True) for y in results]
        alike = (
            0.0
            if isinstance(op, Local | SumOfProducts)
            else max(map(largest_likeness, values[:1] + rights))
        )
        with rounding_in(dataclasses.replace(PRECISIONS[case.precision], likeness=alike)):
            if op.has_stages:
                return self._in_stages(case, each_run, results, widen)
            deviations, sizes = self._deviations(case, operands, rights, widen)
        is_disturbed = any(a is not b for a, b in zip(each_run[0], values, strict=True))
        if not is_disturbed and all(deviation is None for deviation in deviations):
            return [dataclasses.replace(y, size=s) for y, s in zip(results, sizes, strict=True)]
        runs = [case.reference(given) if is_disturbed else rights for given in each_run]
        found = []
        for at, (y, deviation) in enumerate(zip(results, deviations, strict=True)):
            moved = tuple(self.moved(run[at], deviation, way) for way, run in enumerate(runs))
            if deviation is not None and case.outputs[at].is_float:
                # No random error makes a divisor exactly zero, as underflow and cancellation do.
                flushed = np.abs(runs[0][at]) < PRECISIONS[case.precision].tiny
                flushed |= (np.abs(y.value) < deviation) & ~np.isnan(runs[0][at])
                moved = (np.where(flushed, 0, moved[0]), *moved[1:])
            y = dataclasses.replace(y, size=sizes[at], runs=moved)
            found.append(y if deviation is None else undefined_where(y, np.isinf(deviation)))
        return found

    def _runs(self, case: Case, x: Carried) -> Sequence[Array]:
        """An operand in each rerun."""
        deviation = None if x.error is None else x.error / 2
        runs = x.runs or [self.moved(x.value, deviation, way) for way in range(RUNS)]
        if x.value.dtype.kind == "f" and getattr(case.op, "indices", False):
            # No specification says which of two equal maxima an index points to.
            runs = [self.moved(run, U * np.abs(run) + TINY, 0) for run in runs]
        if x.value.dtype.kind != "f" or runs[0] is x.value or not case.jumps:
            return runs
        moves = [BEFORE_A_JUMP * np.where(np.isfinite(x.value), run - x.value, 0) for run in runs]
        farthest = np.abs(moves).max(0)
        moves[0] = np.where(runs[0] == 0, -x.value, moves[0])  # what has underflowed stays zero
        return [x.value + move for move in (*moves[:2], farthest, -farthest)]

    def _deviations(
        self, case: Case, operands: Sequence[Carried], rights: list[Array], widen: Widen | None
    ) -> tuple[list[Array | None], Sequence[Array | None]]:
        """The standard deviation of each output's own error, and its size if nothing cancelled."""
        op, values = case.op, [x.value for x in operands]
        terms, reaches, sizes = values, rights, list[Array | None]([None] * len(rights))
        if op.is_linear and case.outputs[0].is_float:
            # No optimiser folds anything through a product of two computed values.
            if not (
                isinstance(op, (Mul, Div, SumOfProducts))
                and sum(bool(x.runs) for x in operands[:2]) > 1
            ):
                terms = [
                    x.value if x.size is None else np.copysign(x.size, x.value) for x in operands
                ]
            if isinstance(op, SumOfProducts):
                reaches = [self._partial_sums(case, terms, rights[0])]
                sizes = [*reaches]
            elif isinstance(op, Add | Sub):
                # The larger term, since their sum would grow with every block of a residual net.
                a, b = map(np.abs, op.operands(terms))
                sizes = [np.maximum(np.maximum(a, b), np.abs(rights[0]))]
            else:
                own_sizes = as_list(op.magnitudes(terms, values))
                sizes, reaches = [*own_sizes], own_sizes if isinstance(op, Arithmetic) else rights
        own = op.bound(terms, reaches)
        bounds = [None] * len(rights) if own is None else as_list(own)
        pairs = zip(bounds, rights, case.outputs, strict=True)
        deviations = [
            deviation_of(bound, y, t.dtype, isinstance(op, Cast)) for bound, y, t in pairs
        ]
        for at, extra in enumerate(_by_design(case, values, rights, widen)):
            if extra is not None:
                deviations[at] = extra if deviations[at] is None else extra + deviations[at]
        return deviations, sizes

    def _partial_sums(self, case: Case, terms: Sequence[Array], y: Array) -> Array:
        """How large a product's sums get on their way, where a bias or later terms cancel them."""
        a, b = (np.asarray(term, np.float32) for term in terms[:2])
        # A few large terms that cancel may lie between any two of the places that are measured.
        squares = case.reference([np.square(term) for term in terms[:2]])[0]
        largest = np.fmax(np.abs(y), np.sqrt(np.abs(squares)) / 2)
        for axis, extent in enumerate(b.shape):
            if extent > 1:
                part = b.copy()
                part.swapaxes(0, axis)[self._rng.integers(extent // 4, extent) + 1 :] = 0
                largest = np.fmax(largest, np.abs(case.reference([a, part])[0]))
        return np.asarray(largest)

    def _in_stages(
        self,
        case: Case,
        each_run: Sequence[Sequence[Array]],
        results: list[Carried],
        widen: Widen | None,
    ) -> list[Carried]:
        def run(way: int, given: Sequence[Array]) -> list[Array]:
            def rounded(y: Inexact) -> Array:
                return self.moved(y.value, deviation_of(y.error, y.value, dtype), way)

            made = zip(as_list(case.op.in_stages(given, rounded)), extras, strict=True)
            return [self.moved(y, extra, way) for y, extra in made]

        dtype = case.outputs[0].dtype
        extras = _by_design(case, each_run[0], [y.value for y in results], widen)
        runs = zip(*(run(*pair) for pair in enumerate(each_run)), strict=True)
        return [dataclasses.replace(y, runs=own) for y, own in zip(results, runs, strict=True)]

    def moved(self, y: Array, deviation: Array | None, way: int) -> Array:
        """Errors that share a sign do not cancel in a later sum, so two ways in four have such."""
        if deviation is None:
            return y
        deviation = np.where(np.isfinite(deviation), deviation, 0)
        if y.dtype.kind != "f":
            if not deviation.any():
                return y
            signs = self._rng.integers(-1, 2, y.shape) if way < 2 else (1, -1)[way - 2]
            steps = np.ceil(deviation) * signs
            limits = ends(y.dtype) if is_whole(y) else (0, 1)
            return np.where(steps == 0, y, np.clip(y + steps, *limits).astype(y.dtype))
        deviation = self._gain * deviation
        if way < 2:
            return np.asarray(y + deviation * self._rng.standard_normal(y.shape, np.float32))
        shared = self._rng.choice([-1.5, 1.5]) * deviation
        return np.asarray(y + (shared if way == 2 else shared * np.sign(y)))


def deviation_of(
    bound: Array | None, y: Array, dtype: DType, is_cast: bool = False
) -> Array | None:
    """The standard deviation of the error that comes of rounding, given its bound."""
    if y.dtype.kind != "f" or (bound is None and not is_cast):
        return bound
    if dtype in NARROW:
        model = PRECISIONS[dtype]
        stored = STORING * (model.roundoff * np.abs(y) + model.tiny * (y != 0))
        # A runtime may leave a cast's rounding out, and go on in float32.
        own = (
            stored if bound is None else np.maximum(bound / (2 * DEVIATIONS), stored * (bound > 0))
        )
    elif bound is None:
        return None
    else:
        own = (bound + TINY * (y != 0)) * (FLOAT64 if dtype == "float64" else 1) / DEVIATIONS
    return np.where(np.isfinite(y) & ~np.isnan(own), own, 0)


def _by_design(
    case: Case, values: Sequence[Array], rights: Sequence[Array], widen: Widen | None
) -> list[Array | None]:
    """What allowances and rounded attributes add. It is systematic, and may reach its bound."""
    moves = moved_by_attributes(case.op, case.precision, values) if case.is_narrow else None
    found: list[Array | None] = [*moves] if moves else [None] * len(rights)
    if widen:
        with rounding_in(PRECISIONS[case.precision]):
            found = [widen(case, values, y, e) for y, e in zip(rights, found, strict=True)]
    return [None if extra is None else extra / 1.5 for extra in found]


def largest_likeness(x: Array) -> float:
    """The likeness of the most alike row, or channel's image: equal terms all round one way."""
    if x.dtype.kind != "f" or x.size <= SHORT_SUM:
        return 0.0
    tame, found = np.nan_to_num(x, posinf=0, neginf=0), 0.0
    for axes in {(x.ndim - 1,), tuple(range(min(2, x.ndim - 1), x.ndim)), tuple(range(x.ndim))}:
        terms = int(np.prod([x.shape[axis] for axis in axes]))
        if terms > SHORT_SUM:
            found = max(found, float(np.nan_to_num(likeness(tame, axes, terms), nan=1).max()))
    return found
