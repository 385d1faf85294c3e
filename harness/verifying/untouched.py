"""The outputs of the file as the user runs it, with no value exposed."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from opparity.harness.backend import widening
from opparity.harness.judging.judge import Judgement, judge, misfit
from opparity.harness.judging.results import OutputRow
from opparity.harness.judging.second_looks import with_allowances
from opparity.harness.judging.yardsticks import CHANCE, by_typical, is_within_least_error
from opparity.harness.verifying.executor import ModelExecutor
from opparity.harness.verifying.ledger import LayerLedger
from opparity.harness.verifying.model import Values
from opparity.harness.verifying.windows import Windows
from opparity.ops.graphs.walk import Widen, precise
from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.typical import Typical, least_error
from opparity.ops.tensor import Array, Tensor

MOST_SEARCHES = 40
"""How many builds may go into finding the values whose exposure changes the outputs."""
FRUITLESS = 6
"""The search ends after so many if each has changed them."""
GROSS = 0.25
"""No rounding moves an output by this share of its root mean square."""
FARTHER = 1.2
"""The ratio of two honest runs' errors in a large output stays below this."""
NOISE = np.array([4, 3])
"""Two honest runs differ by less than so many times the distance of one from the oracle: in their
largest difference, and in its root mean square."""


class Untouched:
    def __init__(self, runs: ModelExecutor, windows: Windows, ledger: LayerLedger) -> None:
        self.model, self._runs, self._windows, self._ledger = runs.model, runs, windows, ledger
        self._rights = windows.end_to_end()
        unwritten = (value for _, value in self.model.outputs if value not in windows.writer)
        copies = ((value, self.model.copied(value)) for value in unwritten)
        self._copies = {value: Expected(x, None) for value, x in copies if x is not None}
        self._typicals: dict[bool, Typical] = {}

    def wrong_outputs(self, plain: Values, exposed: Values) -> dict[int, Judgement]:
        """The wrong outputs by value, but for those that come from a layer already blamed."""
        found, backend = {}, self._runs.runtime.backend
        for _, value in self.model.outputs:
            cone = self._windows.cone_of(value)
            if not cone or not self._ledger.blamed.isdisjoint(cone):
                continue
            if value not in self._rights:
                found[value] = contradiction(plain[value], exposed[value])
            elif not self._follows_from_windows(value, cone, plain, exposed):
                judged = partial(self._judged, value, plain)
                # Where a layer needed an allowance, the reruns without it would be in vain.
                has_needed = any(map(self._ledger.allowances.get, cone))
                if not has_needed or judged(widening(backend.allowances)).problem:
                    cases = [self.model.layers[index].case for index in cone]
                    found[value] = with_allowances(judged, backend, cases)
        return {value: judgement for value, judgement in found.items() if judgement.problem}

    def _follows_from_windows(
        self, value: int, cone: Sequence[int], plain: Values, exposed: Values
    ) -> bool:
        """Whether an output is right without the reruns of the whole model, which cost the most.

        So it is if it is that of the run whose windows have all passed, but for the least error,
        and no farther from the oracle's than the least errors of so many windows add up to.
        """
        tensor, right = self._windows.tensor(value), self._rights[value]
        got, other = (self._windows.as_output(run[value], tensor) for run in (plain, exposed))
        is_alike = tensor.is_float and not misfit([tensor] * 2, [got, other])
        if not (is_alike and self._ledger.in_place.issuperset(cone)):
            return False
        windows = len(exposed.keys() & {v for at in cone for v in self.model.layers[at].writes})
        with np.errstate(all="ignore"):
            nearer = right.value + (got - right.value) / math.sqrt(windows)
        rights = [Expected(precise(other), None), right]
        return is_within_least_error([tensor] * 2, rights, [got, nearer], [0, 1])

    def _judged(self, value: int, seen: Values, widen: Widen | None) -> Judgement:
        """Judges an output by its typical error alone, since no bound is of use across a model."""
        tensors, at = list(map(self._windows.tensor, self._rights)), [*self._rights].index(value)
        got = list(map(self._windows.as_output, (seen[v] for v in self._rights), tensors))
        if wrong := misfit([tensors[at]], [got[at]]):
            return wrong
        if is_within_least_error(tensors, [*self._rights.values()], got, [at]):
            return Judgement()
        typical = self._windows.typical([*self._rights], self.model.fed, widen)
        return by_typical(tensors, got, self._typicals.setdefault(bool(widen), typical), [at])[0]

    def miscopied(self, outputs: Sequence[Array]) -> Iterator[str]:
        """The names of the outputs that are inputs or constants, and yet differ from those."""
        for (name, value), got in zip(self.model.outputs, outputs, strict=True):
            copy = None if self.model.narrowed else self._copies.get(value)
            if copy and _gaps(got, copy).any():
                yield name

    def rows(self, outputs: Sequence[Array]) -> Iterator[OutputRow]:
        for (name, value), got in zip(self.model.outputs, outputs, strict=True):
            row = partial(OutputRow, backend=self._ledger.backend, name=name)
            copy = self._copies.get(value)
            if untested := not copy and self._rests_on(value):
                yield row(rests_on=untested)
            else:
                right = copy or self._rights[value]
                is_open = np.isinf(right.tolerance)
                gap = float(_gaps(got, right).max(initial=0))
                error = gap if gap < math.inf else None
                size = _size(right.value[~is_open])
                row = partial(row, open_elements=int(is_open.sum()))
                yield row() if is_open.all() else row(size=size, error=error)

    def _rests_on(self, value: int) -> str:
        """The name of the first node behind the value of which nothing is known."""
        model, cone = self.model, self._windows.cone_of(value)
        reads = (v for index in cone for v in model.layers[index].reads if v)
        for each in (*reads, value):
            if each not in self._windows.writer and each not in model.fed:
                return model.title(each)
        for index in filter(self._ledger.is_untested, cone):
            return model.layers[index].case.origins[0].name or model.title(value)
        return "" if value in self._rights else model.title(value)

    def tolerance(self, exposed: Values) -> Array:
        """The `distance` up to which two runs count as the same."""
        least = least_error(self._runs.precision or "float32")
        noises = [_relative(exposed[value], right) for value, right in self._rights.items()]
        noise = np.max(noises, 0) if noises else np.full(2, least)
        if self._ledger.faults or not np.isfinite(noise).all():
            noise = np.minimum(noise, 8 * least)
        return np.asarray(NOISE * np.maximum(noise, least / 8))

    def is_farther(self, plain: Values, exposed: Values) -> bool:
        """Whether hiding the values moves an output away from the oracle's by more than chance.

        That is no finding, but a reason to look closer: fused kernels seldom round more.
        """
        least = least_error(self._runs.precision or "float32")
        for value, right in self._rights.items():
            own, other = (_relative(run[value], right)[1] for run in (plain, exposed))
            room = FARTHER + CHANCE / math.sqrt(right.value.size or 1)
            if own > max(room * other, least / 4):
                return True
        return False

    def distance(self, some: Values, others: Values) -> Array:
        """The largest difference of two runs' outputs, and its root mean square, by their size."""
        pairs = zip(*map(self._runs.outputs, (some, others)), strict=True)
        found = [_relative(a, Expected(b, None)) for a, b in pairs]
        return np.asarray(np.max(found, 0) if found else np.zeros(2))

    def harmless(
        self,
        shown: Sequence[int],
        always: Sequence[int],
        is_same: Callable[[Values], bool],
        progress: Callable[[str], None],
    ) -> list[int]:
        """Of the values that are `shown`, those that can be exposed without changing the outputs.

        The values in `always` are exposed in any case, and come first.
        """
        kept, rest = list(always), [value for value in shown if value not in always]
        waiting = _halves(rest)
        for searches in range(MOST_SEARCHES):
            if not waiting or (searches == FRUITLESS and len(kept) == len(always)):
                break
            progress(f"exposing less, try {searches + 1}")
            tried = [*kept, *(group := waiting.pop(0))]
            if any(map(is_same, self._runs.seen(tried, self._runs.exposing(tried)))):
                kept = tried
            else:
                waiting += _halves(group)
        return kept


def _halves(values: list[int]) -> list[list[int]]:
    middle = len(values) // 2
    return [values[:middle], values[middle:]] if middle else []


def contradiction(plain: Array, exposed: Array) -> Judgement:
    """Judges two runs of one model against each other, where no right value is known."""
    if plain.shape != exposed.shape:
        shapes = f"{list(plain.shape)}, and {list(exposed.shape)} with values exposed"
        return Judgement(f"wrong shape: {shapes}", kind="shape")
    if plain.dtype.kind != "f":
        return Judgement()
    if GROSS < (gap := _relative(plain, Expected(exposed, None))[1]) < math.inf:
        problem = f"wrong values: exposing values moves them by {gap:.2g} of their size"
        return Judgement(problem, kind="values")
    is_lost = np.isfinite(exposed) & ~np.isfinite(plain)
    tensor = Tensor.of(f"{plain.dtype.name}{list(plain.shape)}")
    return judge([tensor], [Expected(exposed, np.where(is_lost, 0, np.inf))], [plain])


def _size(values: Array) -> float:
    sizes = np.abs(values, dtype=np.float64)
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def _gaps(got: Array, right: Expected) -> Array:
    """Each element's difference, flat. One that is left open has none."""
    if got.size != right.value.size:
        return np.array([np.inf])
    a, b = (np.asarray(x, np.float64).ravel() for x in (got, right.value))
    is_same = (a == b) | (np.isnan(a) & np.isnan(b)) | np.isinf(right.tolerance).ravel()
    with np.errstate(all="ignore"):
        return np.where(is_same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _relative(got: Array, right: Expected) -> Array:
    gaps, size = _gaps(got, right), _size(right.value) or 1
    if not gaps.size:
        return np.zeros(2)
    sizes = np.nan_to_num(np.asarray(right.value / size, np.float64), posinf=0, neginf=0)
    usual = np.sqrt(np.square(sizes).mean()) if sizes.any() else 1
    with np.errstate(all="ignore"):
        return np.array([gaps.max() / size, np.sqrt(np.square(gaps / size).mean()) / usual])
