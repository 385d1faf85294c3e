"""MaxPooling, average and Lp pooling over a sliding window."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from opparity.ops.adjoints import places_of, scattered, to_largest
from opparity.ops.binary import Pow
from opparity.ops.data import ALL_SPECIAL, DataSet, Random, normal
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Arrays, Errors, Example, Operator, Value, filled
from opparity.ops.reductions.reduce import norm_error
from opparity.ops.rounding import roundoff, sum_error
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require, require_scope
from opparity.ops.traits import Monotone, Summing, monotone, through_magnitudes
from opparity.ops.windows import Window
from opparity.ops.workload import Workload

Divisor = Literal["input", "padded", "kernel"]


@dataclass(frozen=True)
class Pool(Monotone):
    """A window that slides over the one to three spatial axes of x (N, C, *spatial).

    `pads` holds every leading pad, then every trailing one. An empty attribute means ones, or no
    padding. With `ceil`, a last window may pass the end of the padding, unless it would start
    beyond the input: every window holds at least one element of x.
    """

    special_values = ALL_SPECIAL

    kernel: Shape
    strides: Shape = ()
    pads: Shape = ()
    ceil: bool = False
    dilations: Shape = field(default=(), kw_only=True)

    def canonical(self, inputs: Tensors) -> Self:
        rank = len(self.kernel)
        strides, pads = self.strides or (1,) * rank, self.pads or (0, 0) * rank
        dilations = () if set(self.dilations) == {1} else self.dilations
        return replace(self, strides=strides, pads=pads, dilations=dilations)

    def has_rare_options(self, inputs: Tensors) -> bool:
        return bool(self.dilations)

    @property
    def window(self) -> Window:
        return Window(
            self.kernel, self.strides, self.pads, self.dilations or (1,) * len(self.kernel)
        )

    def floor_window(self, spatial: Shape) -> Window:
        """The same windows without `ceil`: the trailing pads grow by what the last one passes."""
        window, leading = self.window, self.pads[: len(spatial)]
        trailing = []
        axes = zip(spatial, window.slack(spatial), self.strides, window.pad_pairs, strict=True)
        for extent, slack, stride, (before, after) in axes:
            overhang = -slack % stride
            starts_inside = slack + overhang < before + extent
            trailing.append(after + overhang if self.ceil and starts_inside else after)
        return replace(window, pads=(*leading, *trailing))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        shape, window = x.shape, self.window
        window.check(len(shape) - 2)
        axes = zip(shape[2:], window.pad_pairs, window.spans, window.dilations, strict=True)
        require_scope(
            all(max(pads) < span and (n >= step or not pads[0]) for n, pads, span, step in axes),
            "may have a window that holds only padding",
        )
        positions = self.floor_window(shape[2:]).positions(shape[2:])
        require(min(positions) > 0, "the window is larger than the padded input", "window")
        return [Tensor((*shape[:2], *positions))]

    def sums(self, x: Array) -> Array:
        """The sum of each window, with zeros for padding."""
        return functools.reduce(np.add, self.floor_window(x.shape[2:]).taps(x))

    def shrink(self, inputs: Tensors) -> Example:
        batch, channels, *spatial = inputs[0].shape
        shape = (min(batch, 2), channels, *self.window.shrunk(tuple(spatial)))
        return self, [Tensor(shape, inputs[0].dtype)]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        """`overhangs`: `ceil` adds a window. `drops`: it would, but that starts beyond x."""
        spatial = inputs[0].shape[2:]
        grown = self.floor_window(spatial)
        remainders = zip(grown.slack(spatial), self.strides, strict=True)
        return {
            "overhangs": grown.pads != self.pads,
            "drops": self.ceil and any(slack % stride for slack, stride in remainders),
        }

    @classmethod
    def draw_window(cls, draws: Draws, rank: int, **attributes: Any) -> Example:
        kernel = draws.several(rank, lambda: draws.choice(1, 2, 3, 3, 4))
        leading = tuple(draws.integer(0, k // 2) for k in kernel)
        trailing = tuple(draws.integer(0, k - 1) for k in kernel) if draws.flag() else leading
        strides = draws.several(rank, lambda: draws.choice(1, 2, 2, 3))
        op = cls(kernel, strides, leading + trailing, draws.flag(), **attributes)
        needs = zip(op.window.slack((0,) * rank), op.window.dilations, strict=True)
        spatial = [max(step, -slack) + draws.integer(0, 5) for slack, step in needs]
        if draws.choice(False, False, False, True):
            pads = op.window.same_pads(tuple(spatial), draws.flag())
            op = replace(op, pads=pads, ceil=False)
        return op, [(draws.integer(1, 2), draws.channels(), *spatial)]

    def windows(self, shape: Shape) -> Array:
        """For each output, along a last axis, the places of x that it reads."""
        return np.stack(list(self.floor_window(shape[2:]).taps(places_of(shape))), -1)

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        return self.floor_window(inputs[0].shape[2:]).workload(inputs[0], outputs)


class MaxPooling(Operator):
    """What the maximum pools share: they only move data, and padding must lose to any value."""

    mask_value = -np.inf
    chooses = True

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> None:
        """Exact: a maximum is one of the inputs."""

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        if dataset == "edges":
            return [(1 + np.abs(normal(inputs[0], rng))) * -1e30]
        return super().data(dataset, inputs, rng)


@dataclass(frozen=True)
class MaxPool(MaxPooling, Pool):
    """The largest element of x in each window; padding never counts.

    With `indices`, a second output gives where it lies in its own channel's flattened spatial axes.
    No specification breaks ties, so the data then has none. With `column_major`, the first of
    those axes runs fastest.
    """

    name = "max_pool"

    dilations: Shape = ()
    indices: bool = False
    column_major: bool = False

    def has_rare_options(self, inputs: Tensors) -> bool:
        return self.column_major

    def canonical(self, inputs: Tensors) -> Self:
        dilations = self.dilations or (1,) * len(self.kernel)
        return replace(super().canonical(inputs), dilations=dilations)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        [y] = super().infer(inputs)
        return [y, Tensor(y.shape, "int64")] if self.indices else [y]

    def reference(self, x: Array) -> Arrays:
        window = self.floor_window(x.shape[2:])
        y: Array = functools.reduce(np.maximum, window.taps(x, -np.inf))
        if not self.indices:
            return y
        places = np.arange(x[0, 0].size).reshape(
            x.shape[2:], order="F" if self.column_major else "C"
        )
        found = np.zeros(y.shape, np.int64)
        for tap, place in zip(window.taps(x, -np.inf), window.taps(places), strict=True):
            np.copyto(found, place, where=tap == y)
        return [y, found]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        moves = monotone(self, values, errors, outputs)
        if self.indices:
            [x], [e] = values, filled(values, errors)
            taps = self.floor_window(x.shape[2:]).taps(x + e, -np.inf)
            # No specification says which of two equal maxima an index points to.
            rivals = sum(tap >= outputs[0] - moves[0] for tap in taps)
            moves[1] = np.where(rivals > 1, np.inf, 0)
        return moves

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        return [to_largest(dy, inputs[0], self.windows(inputs[0].shape))]

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        [x] = super().data(dataset, inputs, rng)
        if not self.indices:
            return [x]
        planes = x.reshape(*x.shape[:2], -1)
        ranks = planes.argsort(kind="stable").argsort() - planes.shape[2]
        return [ranks.reshape(x.shape)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((3,), (2,), (1, 1)), [(2, 3, 8)]
        yield cls((3, 2), (2, 1), (0, 1, 2, 0)), [(2, 3, 6, 5)]
        yield cls((3, 3), (2, 2), ceil=True), [(1, 17, 6, 7)]
        yield cls((2, 2), pads=(1, 0, 1, 0), dilations=(2, 3)), [(1, 2, 5, 7)]
        yield cls((2, 3, 2), (1, 2, 2), (0, 1, 0, 0, 1, 0)), [(1, 2, 3, 5, 4)]
        yield cls((2, 2), (2, 2), indices=True), [(2, 2, 4, 5)]
        yield cls((2, 2), (2, 2), indices=True, column_major=True), [(1, 2, 4, 6)]
        # Rounding up would start a window beyond x: past its end, and in the padding.
        yield cls((1, 1), (2, 2), ceil=True), [(1, 1, 1, 2)]
        yield cls((2, 2), (2, 2), (1, 1, 1, 1), ceil=True), [(1, 2, 5, 3)]
        # SAME pads, whose formula is negative for the axis that the windows do not use up.
        yield cls((2, 1), (1, 2), (1, 0, 0, 0)), [(1, 1, 3, 4)]
        yield cls((4, 2)), [(1, 2, 2, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        rank = draws.choice(2, 1, 2, 3)
        dilations = draws.several(rank, lambda: draws.choice(1, 1, 1, 2))
        indices = draws.choice(False, False, False, True)
        return cls.draw_window(draws, rank, dilations=dilations, indices=indices)


@dataclass(frozen=True)
class AvgPool(Pool, Summing):
    """The sum of each window, divided by the number of its elements that `divisor` counts.

    "input" counts those of x. "padded" also counts the padding, but not what `ceil` adds beyond
    it, as Caffe and PyTorch do. "kernel" counts them all.
    """

    name = "avg_pool"

    divisor: Divisor = "input"

    def counts(self, spatial: Shape, divisor: Divisor) -> Array:
        """What each window's sum is divided by."""
        window, per_axis = self.floor_window(spatial), []
        axes = zip(window.positions(spatial), self.window.pad_pairs, strict=True)
        for axis, (count, (before, after)) in enumerate(axes):
            counted = {"input": (0, spatial[axis]), "padded": (-before, spatial[axis] + after)}
            low, high = counted.get(divisor, (-np.inf, np.inf))
            offsets = range(0, window.spans[axis], window.dilations[axis])
            places = np.add.outer(np.arange(count) * self.strides[axis] - before, offsets)
            per_axis.append(((places >= low) & (places < high)).sum(1))
        return np.asarray(functools.reduce(np.multiply.outer, per_axis))

    def equal_divisors(self, spatial: Shape) -> list[Divisor]:
        """The conventions that give this case's answer, its own among them."""
        own = self.counts(spatial, self.divisor)
        return [d for d in get_args(Divisor) if np.array_equal(self.counts(spatial, d), own)]

    def reference(self, x: Array) -> Array:
        return np.asarray(self.sums(x) / self.counts(x.shape[2:], self.divisor).astype(x.dtype))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """K u for a sum of K terms, and two roundings for a reciprocal and the product with it."""
        share = sum_error(math.prod(self.kernel)) + 2 * roundoff()
        return share * self.reference(np.abs(values[0]))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        shape = inputs[0].shape
        each = dy / self.counts(shape[2:], self.divisor)
        return [scattered(each[..., None], self.windows(shape), shape)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        for divisor in get_args(Divisor):
            yield cls((3, 3), (2, 2), (1, 1, 1, 1), ceil=True, divisor=divisor), [(1, 3, 6, 5)]
        yield cls((3,), (2,), (1, 1), divisor="padded"), [(2, 3, 8)]
        yield cls((3, 2), (2, 1), (0, 1, 2, 0)), [(2, 17, 6, 5)]
        yield cls((3, 2), (2, 2), ceil=True, divisor="padded"), [(1, 2, 6, 5)]
        yield cls((2, 3, 2), (1, 2, 2), (0, 1, 0, 0, 1, 0)), [(1, 2, 3, 5, 4)]
        yield cls((3, 2), (1, 2), (2, 0, 1, 1), dilations=(2, 3)), [(1, 2, 6, 7)]
        yield cls((1, 1), (2, 2), ceil=True, divisor="padded"), [(1, 1, 1, 2)]
        yield cls((2, 2), (2, 2), (1, 1, 1, 1), ceil=True, divisor="padded"), [(1, 2, 5, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        divisor = draws.choice(*get_args(Divisor))
        rank = draws.choice(2, 1, 2, 3)
        dilations = draws.choice((), (), (), (2,) * rank)
        return cls.draw_window(draws, rank, divisor=divisor, dilations=dilations)


@dataclass(frozen=True)
class LpPool(Pool):
    """(sum of |x|^p)^(1/p) over each window; padding adds nothing."""

    name = "lp_pool"

    p: float = 2.0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(1 <= self.p <= 4, "has an error bound only for p from 1 to 4")
        return super().infer(inputs)

    def reference(self, *values: Array) -> Array:
        return np.asarray(self.sums(np.abs(values[0]) ** self.p) ** (1 / self.p))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """That of a p-norm of K values."""
        return norm_error(expected[0], self.p, math.prod(self.kernel))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return through_magnitudes(self, values[0], errors, outputs[0])

    def differentiable(self, *inputs: Value) -> Value:
        mean = AvgPool(self.kernel, self.strides, self.pads, self.ceil, "kernel")
        mean = replace(mean, dilations=self.dilations)
        total = abs(inputs[0]).then(Pow(self.p)).then(mean) * math.prod(self.kernel)
        return total.then(Pow(1 / self.p))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((3,), (2,)), [(2, 3, 8)]
        yield cls((3, 2), (2, 1), (0, 1, 2, 0), p=3.0), [(1, 3, 6, 5)]
        yield cls((2, 2), (2, 2), ceil=True), [(1, 2, 5, 4)]
        yield cls((2, 1, 2), (1, 2, 2), p=1.0), [(1, 2, 3, 3, 4)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls.draw_window(draws, draws.choice(2, 1, 2, 3), p=draws.choice(2.0, 1.0, 3.0, 1.5))
