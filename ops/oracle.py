"""A case's data, the right outputs for it, and how far an honest answer may be from them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.case import Case
from opparity.ops.data import DATA_SETS, DataSet, small_integers
from opparity.ops.operator import Arrays
from opparity.ops.tensor import Array


@dataclass(frozen=True)
class Expected:
    """One right output. Without a bound, it must be met exactly."""

    value: Array
    bound: Array | None

    def widened(self, extra: Array | float) -> "Expected":
        return Expected(
            self.value, (np.zeros_like(self.value) if self.bound is None else self.bound) + extra
        )


def make_data(case: Case, dataset: DataSet, seed: int) -> list[Array]:
    if case.invalid:
        # Zeros are indices in range, and so safe for a runtime that fails to refuse.
        rng = np.random.default_rng(seed)
        return [
            small_integers(t, rng) if t.is_float else np.zeros(t.shape, t.dtype)
            for t in case.inputs
        ]
    rng = np.random.default_rng([seed, zlib.crc32(case.id.encode()), DATA_SETS.index(dataset)])
    values = case.op.data(dataset, case.inputs, rng)
    return [np.asarray(v, t.dtype) for v, t in zip(values, case.inputs, strict=True)]


def as_list(arrays: Arrays) -> list[Array]:
    several = arrays if isinstance(arrays, list | tuple) else [arrays]
    return [np.asarray(array) for array in several]


def expect(case: Case, values: Sequence[Array], dataset: DataSet = "normal") -> list[Expected]:
    precise = [v.astype(np.float64) if v.dtype.kind == "f" else v for v in values]
    with np.errstate(all="ignore"):
        outputs = as_list(case.op.reference(*precise))
        exact = dataset == "integers" and case.op.exact_on_integers
        bounds = None if exact else case.op.bound(precise, outputs)
    if bounds is None:
        return [Expected(output, None) for output in outputs]
    return [
        Expected(output, np.broadcast_to(bound, output.shape))
        for output, bound in zip(outputs, as_list(bounds), strict=True)
    ]
