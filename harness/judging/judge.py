"""Comparing a runtime's outputs with the oracle's: dtype, then shape, then values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opparity.harness.judging.results import Element, Evidence, Kind, Yardstick
from opparity.ops.integers import distance, is_whole
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import TINY
from opparity.ops.tensor import Array, Tensor, Tensors

CHUNK = 1 << 16
SHOWN_ELEMENTS = 8
MAP_ROWS, MAP_COLUMNS = 16, 48


@dataclass(frozen=True)
class Judgement:
    problem: str | None = None
    share: float | None = None
    """The largest error as a share of its bound; None where that is no finite number."""
    evidence: Evidence | None = None
    kind: Kind | None = None
    gradient: tuple[int, ...] = ()
    """The inputs whose gradients are wrong."""
    yardstick: Yardstick = "bound"
    unjudged: float = 0.0
    """Of a pass by both yardsticks, the share of elements for which both were too wide."""
    allowances: tuple[str, ...] = ()
    """Those without which it would not have passed."""

    def remarked(self, remark: str) -> "Judgement":
        return replace(self, problem=f"{self.problem}{remark}")


def judge(declared: Tensors, expected: Sequence[Expected], actual: Sequence[Array]) -> Judgement:
    if wrong := misfit(declared, actual):
        return wrong
    largest = 0.0
    for position, (right, got) in enumerate(zip(expected, actual, strict=True)):
        shares = error_shares(right, got)
        largest = max(largest, float(shares.max(initial=0)))
        if largest > 1:
            return wrong_values(declared, position, right, got, shares)
    return Judgement(share=largest)


def misfit(declared: Tensors, actual: Sequence[Array]) -> Judgement | None:
    """What is wrong with the outputs' count, dtypes or shapes."""
    if len(actual) != len(declared):
        problem = f"wrong output count: {len(actual)}, expected {len(declared)}"
        return Judgement(problem, kind="count")
    for position, (tensor, got) in enumerate(zip(declared, actual, strict=True)):
        where = f" in output {position}" if len(declared) > 1 else ""
        if got.dtype != tensor.storage:
            problem = f"wrong dtype{where}: {got.dtype}, expected {tensor.dtype}"
            return Judgement(problem, kind="dtype")
        if got.shape != tensor.shape:
            problem = f"wrong shape{where}: {list(got.shape)}, expected {list(tensor.shape)}"
            return Judgement(problem, kind="shape")
    return None


def wrong_values(
    declared: Tensors, position: int, right: Expected, got: Array, shares: Array
) -> Judgement:
    tensor, largest = declared[position], float(shares.max())
    where = f" in output {position}" if len(declared) > 1 else ""
    evidence = gather_evidence(position, tensor, right, got, shares)
    worst = evidence.elements[0]
    problem = (
        f"wrong values{where}: {evidence.wrong} of {tensor.size}; at {list(worst.index)} "
        f"expected {worst.expected}, got {worst.actual}, bound {worst.bound}"
    )
    return Judgement(problem, largest if math.isfinite(largest) else None, evidence, "values")


def error_shares(expected: Expected, actual: Array) -> Array:
    """Each element's error over its bound, flat. The correctly rounded value is always right."""
    right, got = expected.value.reshape(-1), actual.reshape(-1)
    bound = None if expected.bound is None else expected.bound.reshape(-1)
    shares = np.empty(got.size, np.float32)
    with np.errstate(all="ignore"):
        # In chunks, which stay in the processor's cache and keep the temporaries small.
        for start in range(0, got.size, CHUNK):
            part = slice(start, start + CHUNK)
            shares[part] = _shares(right[part], got[part], None if bound is None else bound[part])
    if expected.signed:
        shares[(right == 0) & (got == 0) & (np.signbit(right) != np.signbit(got))] = np.inf
    return shares


def _shares(right: Array, got: Array, bound: Array | None) -> Array:
    if bound is None:
        equal = got == right.astype(got.dtype)
        return np.where(equal | ((got != got) & (right != right)), 0.0, np.inf)
    error = distance(got, right) if is_whole(got) and is_whole(right) else np.abs(got - right)
    shares: Array = error / (bound + TINY)
    if not shares.max() <= 1:
        equal = got == right.astype(got.dtype)
        shares[np.isnan(shares)] = np.inf
        shares[np.isinf(bound) | (np.isnan(got) & np.isnan(right))] = 0
        if got.dtype.kind == "f":
            equal |= np.isneginf(got) & np.isneginf((right - bound).astype(got.dtype))
        shares[equal & (shares > 1)] = 0
    return shares


def gather_evidence(
    position: int, tensor: Tensor, expected: Expected, actual: Array, shares: Array
) -> Evidence:
    wrong = np.flatnonzero(shares > 1)
    worst = int(shares.argmax())
    spread = wrong[:: -(-wrong.size // SHOWN_ELEMENTS)]
    elements = tuple(
        Element(
            index=tuple(map(int, np.unravel_index(flat, tensor.shape))),
            expected=shown(expected.value.flat[flat], tensor),
            actual=shown(actual.flat[flat], tensor),
            bound="0" if expected.bound is None else f"{float(expected.bound.flat[flat]):.3g}",
        )
        for flat in list(dict.fromkeys([worst, *map(int, spread)]))[:SHOWN_ELEMENTS]
    )
    return Evidence(position, tensor.shape, int(wrong.size), elements, error_map(tensor, shares))


def shown(value: Any, tensor: Tensor) -> str:
    """A value as text, with enough digits to tell any two values of the dtype apart."""
    if not tensor.is_float and math.isfinite(value):
        return str(int(value))
    return repr(float(value)) if tensor.dtype == "float64" else f"{float(value):.9g}"


def error_map(tensor: Tensor, shares: Array) -> tuple[str, ...]:
    rows = math.prod(tensor.shape[: min(2, tensor.rank - 1)]) if tensor.rank else 1
    grid = (shares > 1).reshape(rows, -1).astype(np.float32)
    for axis, cells in enumerate((MAP_ROWS, MAP_COLUMNS)):
        extent = grid.shape[axis]
        starts = np.unique(np.arange(cells) * extent // cells)
        sizes = np.diff(starts, append=extent)
        grid = np.add.reduceat(grid, starts, axis) / np.expand_dims(sizes, 1 - axis)
    return tuple("".join(str(min(9, math.ceil(9 * cell))) for cell in row) for row in grid)
