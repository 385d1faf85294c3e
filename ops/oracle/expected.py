"""A case's data, the right outputs for it, and how far an honest answer may be from them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops import special
from opparity.ops.case import Case
from opparity.ops.data import ALL_DATA_SETS, DataSet, Random, small_integers
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.walk import Widen
from opparity.ops.oracle.graph_data import graph_data
from opparity.ops.oracle.precisions import past_exact_integers, with_large_terms
from opparity.ops.tensor import Array


@dataclass(frozen=True)
class Expected:
    """One right output. Without a bound, it must be met exactly."""

    value: Array
    bound: Array | None
    signed: bool = False
    """Whether a zero must have the right sign."""

    @property
    def tolerance(self) -> Array:
        """The bound, with zeros where the value must be met exactly."""
        return np.zeros(self.value.shape) if self.bound is None else self.bound

    def widened(self, extra: Array | float) -> "Expected":
        """A NaN in `extra`, which a NaN among the inputs gives, adds nothing."""
        own = np.zeros_like(self.value) if self.bound is None else self.bound
        return Expected(self.value, own + np.where(np.isnan(extra), 0, extra))


def make_data(case: Case, dataset: DataSet, seed: int) -> list[Array]:
    if case.invalid:
        # Zeros are indices in range, and so safe for a runtime that fails to refuse.
        rng = np.random.default_rng(seed)
        return [
            small_integers(t, rng) if t.is_float else np.zeros(t.shape, t.storage)
            for t in case.inputs
        ]

    def generator(name: DataSet) -> Random:
        return np.random.default_rng(
            [seed, zlib.crc32(case.id.encode()), ALL_DATA_SETS.index(name)]
        )

    if dataset == "special":
        ordinary = make_data(case, "normal", seed)
        return special.with_special_values(case, ordinary, generator(dataset))
    if dataset == "wide_inputs":
        usual, wide = (make_data(case, name, seed) for name in ("normal", "wide"))
        weights = case.op.weights(case.inputs)
        return [usual[at] if at in weights else value for at, value in enumerate(wide)]
    if not any(tensor.size for tensor in case.outputs):
        dataset = "integers"  # an operator's own edges need elements to stand on
    if isinstance(case.op, Graph):
        return graph_data(case.op, dataset, generator)
    values = case.data(dataset, generator(dataset))
    return with_large_terms(case, values) if dataset == "edges" else values


def expect(case: Case, values: Sequence[Array], dataset: DataSet = "normal") -> list[Expected]:
    if isinstance(case.op, Graph):
        return expect_of_graph(case.op, values)
    precise = [v.astype(np.float64) if v.dtype.kind == "f" else v for v in values]
    with np.errstate(all="ignore"):
        outputs = case.reference(precise)
        # Even small integers can overflow a narrow dtype.
        exact = dataset == "integers" and case.op.exact_on_integers and case.outputs[0].is_float
        if dataset == "special" or not all(np.isfinite(v.sum()) for v in precise):
            bounds = special.bounds(case, precise, outputs)
        elif exact and case.is_narrow:
            bounds = past_exact_integers(case, precise, outputs)
        else:
            bounds = None if exact else case.bounds(precise, outputs)
    signed = dataset == "special" and case.op.keeps_sign_of_zero
    if bounds is None:
        return [Expected(output, None, signed) for output in outputs]
    return [
        Expected(output, np.broadcast_to(bound, output.shape), signed)
        for output, bound in zip(outputs, bounds, strict=True)
    ]


def expect_of_graph(
    graph: Graph, values: Sequence[Array], widen: Widen | None = None
) -> list[Expected]:
    return [Expected(y.value, y.error) for y in graph.walked(values, widen=widen)]


def finite_sizes(value: Array) -> Array:
    """The magnitudes in float64, with 0 for NaN and the infinities."""
    size = np.asarray(np.abs(value, dtype=np.float64))
    return size if np.isfinite(size.max(initial=0)) else np.nan_to_num(size, posinf=0)


def too_wide(expected: Sequence[Expected]) -> float:
    """The share of elements whose bound is as large as they are, and as their tensor's mean.

    A NaN counts too: it must be met, but shows nothing of the arithmetic.
    """
    count = 0
    for right in (right for right in expected if right.value.size):
        is_blunt = right.value != right.value
        if right.bound is not None:
            size = finite_sizes(right.value)
            if not right.bound.max() < (mean := size.mean() or 1):
                is_blunt = is_blunt | (right.bound >= np.maximum(size, mean))
        count += int(np.count_nonzero(is_blunt))
    return count / max(1, sum(right.value.size for right in expected))
