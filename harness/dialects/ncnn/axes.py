"""Layers that work along axes, for any axis of any rank.

No layer but Reshape sees the batch axis, so work along axis 0 happens in a view without one.
"""

import itertools
import math
from collections.abc import Sequence

from opparity.harness.dialects.ncnn.builder import Mat
from opparity.harness.formats.ncnn import REDUCTIONS
from opparity.ops.tensor import Shape, with_extent


def around(x: Mat, axis: int) -> Mat:
    """The view (1, before, extent, after), in which the axis is a Mat's height."""
    return x.view(1, math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def exposed(x: Mat, axes: Sequence[int]) -> tuple[Mat, list[int]] | None:
    """x, or x in a batch of one, such that none of `axes` is the batch; and those axes in it."""
    if 0 not in axes and 2 <= x.rank <= 5:
        return x, list(axes)
    return (x.view(1, *x.shape), [axis + 1 for axis in axes]) if 1 <= x.rank <= 4 else None


def along(x: Mat, axis: int) -> tuple[Mat, int]:
    view, (place,) = exposed(x, [axis]) or (around(x, axis), [2])
    return view, place


def cut(x: Mat, spans: dict[int, tuple[int, int]]) -> Mat:
    """x[start:stop] along each axis of `spans`."""
    shape = tuple(len(range(*spans.get(axis, (0, n)))) for axis, n in enumerate(x.shape))
    if found := exposed(x, list(spans)):
        view, places = found
        y = x.net.layer(
            "Crop",
            [view],
            (1, *shape)[-view.rank :],
            starts=[start for start, _ in spans.values()],
            ends=[stop for _, stop in spans.values()],
            axes=[x.net.mat_axis(place, view.rank) for place in places],
        )
        return y.view(*shape)
    for axis, (start, stop) in spans.items():
        x = cut(around(x, axis), {2: (start, stop)}).view(*with_extent(x.shape, axis, stop - start))
    return x


def thinned(x: Mat, axis: int, step: int) -> Mat:
    """x[::step] along the axis, by a pool of one element."""
    view, count = around(x, axis), len(range(0, x.shape[axis], step))
    shape = with_extent(view.shape, 2, count)
    y = x.net.layer("Pooling", [view], shape, kernel=(1, 1), stride=(step, 1), pad_mode=1)
    return y.view(*with_extent(x.shape, axis, count))


def padded(x: Mat, pairs: Sequence[tuple[int, int]], mode: int = 0, value: float = 0.0) -> Mat:
    """A Padding layer reaches a Mat's last three axes; each earlier axis gets one of its own."""
    grown = [axis for axis, pair in enumerate(pairs) if any(pair)]
    for axis in [axis for axis in grown if axis < x.rank - 3 or x.rank > 5]:
        alone = padded(around(x, axis), [(0, 0), (0, 0), pairs[axis], (0, 0)], mode, value)
        x = alone.view(*with_extent(x.shape, axis, alone.shape[2]))
        grown.remove(axis)
    if not grown:
        return x
    view, _ = exposed(x, grown) or (x, grown)
    pads = [pairs[axis] if axis in grown else (0, 0) for axis in range(x.rank)]
    shape = tuple(n + sum(pair) for n, pair in zip(x.shape, pads, strict=True))
    before, after = zip(*pads[grown[0] :], strict=True)
    fields = {"before": before, "after": after, "type": mode, "value": float(value)}
    return x.net.layer("Padding", [view], (1, *shape)[-view.rank :], **fields).view(*shape)


def transposed(x: Mat, order: Shape) -> Mat:
    shape = tuple(x.shape[axis] for axis in order)
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if found := exposed(x, moved):
        view = found[0]
        mat_order = order if view.rank > x.rank else tuple(axis - 1 for axis in order[1:])
        # ncnn numbers the orders of a Mat's axes lexicographically.
        number = list(itertools.permutations(range(len(mat_order)))).index(mat_order)
        y = x.net.layer("Permute", [view], (1, *shape)[-view.rank :], order_type=number)
        return y.view(*shape)
    # Too many axes: bring each one in turn to its place, past all those in between.
    standing = list(range(x.rank))
    for place, axis in enumerate(order):
        now = standing.index(axis)
        if now > place:
            runs = (standing[:place], standing[place:now], [axis], standing[now + 1 :])
            sizes = [math.prod(shape[order.index(a)] for a in run) for run in runs]
            x = transposed(x.view(1, *sizes), (0, 1, 3, 2, 4))
            standing.insert(place, standing.pop(now))
    return x.view(*shape)


def reduced(
    x: Mat, operation: str, axes: Sequence[int], keepdims: bool = True, coeff: float = 1.0
) -> Mat:
    kept = [axis for axis in range(x.rank) if axis not in axes]
    ones = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    shape = ones if keepdims else tuple(x.shape[axis] for axis in kept)
    if not axes or not (found := exposed(x, axes)):
        rows = transposed(x, (*kept, *axes)) if axes and kept else x
        count = math.prod(shape)
        return reduced(rows.view(1, count, x.size // count), operation, [2], True, coeff).view(
            *shape
        )
    view, places = found
    mat = (1, *shape) if view.rank > x.rank else shape
    fields = {"reduce_all": 0, "axes": [x.net.mat_axis(place, view.rank) for place in places]}
    y = x.net.layer(
        "Reduction",
        [view],
        mat if len(mat) > 1 else (*mat, 1),
        operation=REDUCTIONS.index(operation),
        coeff=float(coeff),
        keepdims=keepdims,
        fixbug0=1,
        **({} if len(places) == view.rank - 1 and x.net.spelling == "reduce_all" else fields),
    )
    return y.view(*shape)


def chosen(mask: Mat, where_one: Mat | float, where_zero: Mat | float) -> Mat:
    """Exact for finite values, since one of the two products is zero."""
    return mask * where_one + (1 - mask) * where_zero
