"""Writing elements at their indices."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from opparity.ops.adjoints import gathered, joined, places_of, products_of_others, shares_of_largest
from opparity.ops.data import ALL_SPECIAL, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.indexing.gather import GatherElements, Gathering, GatherND, flat_places, longs
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Errors, Example, Operator, filled
from opparity.ops.reductions.factors import factors_in_range
from opparity.ops.rounding import roundoff
from opparity.ops.tensor import (
    NUMBERS,
    WIDE_NUMBERS,
    Array,
    Tensor,
    Tensors,
    require_alike,
    require_count,
    require_scope,
    with_extent,
)

Usual = Literal["none", "add", "mul", "max", "min"]
COMBINE: dict[str, np.ufunc] = {
    "add": np.add,
    "mean": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True, kw_only=True)
class Scattering(Operator):
    """y = x, with each update put where the gather of the same name would take it from.

    Inputs: x, indices and updates. A `reduction` combines an element of x with all its updates.
    The mean of integers is rounded down.
    """

    special_values = ALL_SPECIAL

    reduction: Literal[Usual, "mean"] = "none"
    from_end: bool = False

    @property
    @abstractmethod
    def gathering(self) -> Gathering:
        """The gather that reads back what it writes."""

    @abstractmethod
    def distinct(self, x: Tensor, indices: Tensor, rng: Random) -> Array:
        """Indices that name no place twice, if there are enough places."""

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 3)
        x, indices, updates = inputs
        rounds = self.reduction in ("add", "mul", "mean")
        require_alike([x, updates], WIDE_NUMBERS if rounds else (*NUMBERS, "float16", "bool"))
        require_scope(
            self.gathering.infer([x, indices]) == [updates], "has updates that do not fit"
        )
        return [x]

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        y, places = x.flatten(), flat_places(self.gathering, x.shape, indices)
        if self.reduction == "none":
            y[places] = updates
        else:
            COMBINE[self.reduction].at(y, places, updates)
        if self.reduction == "mean":
            counts = (1 + np.bincount(places.ravel(), minlength=x.size)).astype(x.dtype)
            y = y / counts if x.dtype.kind == "f" else y // counts
        return y.reshape(x.shape)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """K u of the magnitudes' sum or product, for K updates of an element; else exact.

        Without a reduction, nothing is demanded of an element that has two updates.
        """
        x, indices, updates = values
        places = flat_places(self.gathering, x.shape, indices)
        counts = np.bincount(places.ravel(), minlength=x.size).reshape(x.shape)
        if self.reduction == "none":
            return np.where(counts > 1, np.inf, 0.0) if (counts > 1).any() else None
        if self.reduction in ("max", "min") or x.dtype.kind != "f":
            return None
        counts = counts + 2 * (counts > 0) * (self.reduction == "mean")
        return np.asarray(counts * roundoff() * self.reference(np.abs(x), indices, np.abs(updates)))

    def has_rare_options(self, inputs: Tensors) -> bool:
        return self.reduction == "mean"

    @property
    def chooses(self) -> bool:
        return self.reduction in ("max", "min")

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact | None]:
        x, indices, updates = inputs
        own, hit = places_of(x.shape), flat_places(self.gathering, x.shape, indices.value) + 1
        groups, both = np.append(own, hit), joined([x, updates])
        if self.reduction in ("max", "min"):
            slopes = shares_of_largest(both if self.reduction == "max" else -both, groups)
        elif self.reduction == "mul":
            slopes = products_of_others(both, groups)
        elif self.reduction == "mean":
            slopes = Inexact.of(np.ones(groups.size)) / np.bincount(groups)[groups]
        else:
            is_kept = ~np.isin(own, hit) | (self.reduction == "add")
            slopes = Inexact.of(np.concatenate([is_kept.ravel(), np.ones(hit.size)]))
        each = gathered(dy, groups) * slopes
        return [each[: own.size].reshape(*x.shape), None, each[own.size :].reshape(*updates.shape)]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        (x, indices, updates), (of_x, _, of_updates) = values, filled(values, errors)
        if self.reduction == "mul":
            x, updates = np.abs(1.0 * x), np.abs(1.0 * updates)
            grown = self.reference(x + of_x, indices, updates + of_updates)
            return np.asarray(grown - self.reference(x, indices, updates))
        if self.reduction == "min":
            return -self.reference(-of_x, indices, -of_updates)
        return self.reference(1.0 * of_x, indices, of_updates)

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[Array | int, Array | int]]:
        return self.gathering.index_ranges(inputs)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        _, indices = self.gathering.data(dataset, inputs[:2], rng)
        x, updates = (activation(dataset, inputs[at], rng) for at in (0, 2))
        if self.reduction == "none":
            extents = self.gathering.extents(x.shape, indices.shape)
            distinct = self.distinct(inputs[0], inputs[1], rng)
            indices = self.gathering.some_from_end(dataset, distinct, extents, rng)
        if self.reduction == "mul":
            updates = factors_in_range(updates, tuple(range(updates.ndim)))
        return [x, indices, updates]

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs


@dataclass(frozen=True)
class ScatterElements(Scattering):
    """The indices and the updates have one shape, and each index is one along `axis`."""

    name = "scatter_elements"

    axis: int = 0

    @property
    def gathering(self) -> GatherElements:
        return GatherElements(self.axis, from_end=self.from_end)

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return self.gathering.facts(inputs[:2])

    def distinct(self, x: Tensor, indices: Tensor, rng: Random) -> Array:
        orders = rng.random(with_extent(indices.shape, self.axis, x.shape[self.axis]))
        return orders.argsort(self.axis).take(
            range(indices.shape[self.axis]), self.axis, mode="wrap"
        )

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1, from_end=True), [(3, 4, 4), longs(2, 3, 4), (2, 3, 4)]
        yield cls(1, reduction="add"), [(2, 5), Tensor((2, 19), "int32"), (2, 19)]
        yield cls(0, reduction="max"), [(4, 4), longs(3, 4), (3, 4)]
        yield cls(0, reduction="mul"), [(3, 2), longs(4, 2), (4, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        x, reduction = draws.shape(1, 4), draws.choice(*get_args(Usual))
        op = cls(draws.axis(len(x)), reduction=reduction, from_end=draws.flag())
        shape = tuple(draws.choice(n, n, draws.integer(1, n)) for n in x)
        return op, [x, Tensor(shape, draws.choice("int64", "int32")), shape]


class ScatterND(Scattering):
    """Each row of the indices names a slice of x by its leading axes."""

    name = "scatter_nd"

    @property
    def gathering(self) -> GatherND:
        return GatherND(from_end=self.from_end)

    def distinct(self, x: Tensor, indices: Tensor, rng: Random) -> Array:
        *rows, depth = indices.shape
        if not depth:
            return np.zeros(indices.shape, np.int64)
        places = np.resize(rng.permutation(math.prod(x.shape[:depth])), rows)
        return np.stack(np.unravel_index(places, x.shape[:depth]), -1)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(from_end=True), [(4, 4, 3), longs(2, 3, 2), (2, 3, 3)]
        yield cls(reduction="add"), [(3, 17), longs(5, 1), (5, 17)]
        yield cls(reduction="min"), [(3, 3), longs(7, 2), (7,)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        x = draws.shape(1, 4)
        depth = draws.integer(1, len(x))
        rows = draws.integer(1, min(7, math.prod(x[:depth])))
        op = cls(reduction=draws.choice(*get_args(Usual)), from_end=draws.flag())
        return op, [x, longs(rows, depth), (rows, *x[depth:])]
