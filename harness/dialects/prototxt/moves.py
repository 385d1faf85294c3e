"""The steps by which compositions move data.

The steps keep to the layers and fields that Relay's importer reads rightly, so that a composition
tests the arithmetic; the importer's faults show in the operators whose own layers have them.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from opparity.harness.dialects.prototxt.builder import Blob, NetBuilder
from opparity.ops.tensor import Shape, with_extent


def around(shape: Shape, first: int, last: int | None = None) -> tuple[int, int, int]:
    """The element counts before, within and after the axes from `first` to `last`."""
    stop = (first if last is None else last) + 1
    return math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:])


def runs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each run that counts up by one."""
    grouped = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(group) for _, group in grouped)]


def reshape(b: NetBuilder, x: Blob, shape: Sequence[int]) -> Blob:
    shape = tuple(shape)
    return x if x.shape == shape else b.reshaped(x, shape)


def cut(b: NetBuilder, x: Blob, axis: int, sizes: Sequence[int]) -> list[Blob]:
    if len(sizes) == 1:
        return [x]
    points = tuple(itertools.accumulate(sizes[:-1]))
    tops = [with_extent(x.shape, axis, size) for size in sizes]
    return b.add("Slice", [x], tops, b.blocks("Slice", axis=axis, slice_point=points))


def narrow(b: NetBuilder, x: Blob, axis: int, start: int, length: int) -> Blob:
    sizes = [size for size in (start, length, x.shape[axis] - start - length) if size]
    return cut(b, x, axis, sizes)[start > 0]


def join(b: NetBuilder, parts: Sequence[Blob], axis: int) -> Blob:
    if len(parts) == 1:
        return parts[0]
    top = with_extent(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return b.layer("Concat", *parts, top=top, axis=axis)


def pad(b: NetBuilder, x: Blob, pairs: Sequence[tuple[int, int]], fill: float = 0.0) -> Blob:
    """Pad the last axes with a constant; a negative amount cuts."""
    for axis, (before, after) in enumerate(pairs, x.rank - len(pairs)):
        ends = [
            [b.constant(fill, with_extent(x.shape, axis, amount))] if amount > 0 else []
            for amount in (before, after)
        ]
        length = x.shape[axis] + before + after
        x = narrow(b, join(b, [*ends[0], x, *ends[1]], axis), axis, max(0, -before), length)
    return x


def gather(b: NetBuilder, x: Blob, axis: int, indices: Sequence[int]) -> Blob:
    """The elements at `indices`, from one Slice and one Concat."""
    spans = [(first, last + 1) for first, last in runs(indices)]
    edges = sorted({0, x.shape[axis], *itertools.chain(*spans)})
    sizes = [stop - start for start, stop in itertools.pairwise(edges)]
    pieces = dict(zip(edges, cut(b, x, axis, sizes), strict=False))
    return join(b, [pieces[index] for index in indices if index in pieces], axis)


def slide(b: NetBuilder, x: Blob, axis: int, pool: str, kernel: int, stride: int) -> Blob:
    """Pool along one axis. What no window reaches is cut first, so that rounding has no say."""
    count = (x.shape[axis] - kernel) // stride + 1
    x = narrow(b, x, axis, 0, (count - 1) * stride + kernel)
    if kernel == 1 and count == x.shape[axis]:
        return x
    outer, extent, inner = around(x.shape, axis)
    window: dict[str, Any] = {"kernel_h": kernel, "kernel_w": 1, "stride_h": stride, "stride_w": 1}
    column = reshape(b, x, (outer, 1, extent, inner))
    y = b.layer("Pooling", column, top=(outer, 1, count, inner), pool=pool, **window)
    return reshape(b, y, with_extent(x.shape, axis, count))


def swap(b: NetBuilder, x: Blob, outer: int, first: int, second: int, inner: int) -> Blob:
    """View x with these four extents, and exchange the middle two."""
    if 1 in (first, second):
        return x
    x = reshape(b, x, (outer, first, second, inner))
    if first <= second:
        rows = cut(b, x, 1, [1] * first)
        return join(b, [reshape(b, row, (outer, second, 1, inner)) for row in rows], 2)
    columns = cut(b, x, 2, [1] * second)
    return join(b, [reshape(b, column, (outer, 1, first, inner)) for column in columns], 1)


def permute(b: NetBuilder, x: Blob, order: Sequence[int]) -> Blob:
    top = tuple(x.shape[axis] for axis in order)
    axes, extents = list(range(x.rank)), x.shape
    if b.extended and list(order) != axes:
        return b.layer("Permute", x, top=top, order=tuple(order))
    for place, axis in enumerate(order):
        found = axes.index(axis)
        now = tuple(extents[a] for a in axes)
        outer, passed, _ = around(now, place, found - 1)
        x = swap(b, x, outer, passed, now[found], math.prod(now[found + 1 :]))
        axes.insert(place, axes.pop(found))
    return reshape(b, x, top)
