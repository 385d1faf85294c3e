"""The steps by which compositions compute; like `moves`, they spare the importer where they can."""

from collections.abc import Sequence

from opparity.harness.dialects.prototxt.builder import Blob, NetBuilder
from opparity.harness.dialects.prototxt.moves import around, join, reshape, runs, slide
from opparity.ops.tensor import Shape, with_extent

LONGEST_CONCAT = 16


def pointwise(b: NetBuilder, x: Blob, axis: int, weights: Blob, *bias: Blob) -> Blob:
    """Multiply an axis by a matrix (outputs, inputs), as a 1x1 convolution."""
    outer, extent, inner = around(x.shape, axis)
    count = weights.shape[0]
    y = b.layer(
        "Convolution",
        reshape(b, x, (outer, extent, 1, inner)),
        top=(outer, count, 1, inner),
        blobs=[weights.viewed(count, extent, 1, 1), *bias],
        num_output=count,
        kernel_size=1,
        bias_term=bool(bias),
    )
    return reshape(b, y, with_extent(x.shape, axis, count))


def spread(b: NetBuilder, x: Blob, shape: Shape) -> Blob:
    """Broadcast as NumPy does. Tile would be shorter, but the importer lacks it."""
    x = reshape(b, x, (1,) * (len(shape) - x.rank) + x.shape)
    for axis, extent in enumerate(shape):
        if x.shape[axis] != extent and extent <= LONGEST_CONCAT:
            x = join(b, [x] * extent, axis)
        elif x.shape[axis] != extent:
            x = pointwise(b, x, axis, b.constant(1, (extent, 1)))
    return x


def kept(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


def total(b: NetBuilder, x: Blob, axes: Sequence[int]) -> Blob:
    """Sum over axes, which stay with extent 1."""
    shape = x.shape
    for first, last in runs(axes):
        outer, extent, inner = around(shape, first, last)
        if extent > 1 and inner == 1:
            x = b.layer("Reduction", reshape(b, x, (outer, extent)), top=(outer,), axis=1)
        elif extent > 1:
            x = pointwise(
                b, reshape(b, x, (outer, extent, 1, inner)), 1, b.constant(1, (1, extent))
            )
        shape = kept(shape, range(first, last + 1))
    return reshape(b, x, shape)


def largest(b: NetBuilder, x: Blob, axes: Sequence[int]) -> Blob:
    """The maximum over axes, which stay with extent 1."""
    shape = x.shape
    for first, last in runs(axes):
        outer, extent, inner = around(shape, first, last)
        x = slide(b, reshape(b, x, (outer, 1, extent, inner)), 2, "MAX", extent, 1)
        shape = kept(shape, range(first, last + 1))
    return reshape(b, x, shape)


def power(b: NetBuilder, x: Blob, power: float = 1, scale: float = 1, shift: float = 0) -> Blob:
    """(shift + scale * x) ^ power."""
    if (power, scale, shift) == (1, 1, 0):
        return x
    return b.layer("Power", x, power=power, scale=scale, shift=shift)


def eltwise(b: NetBuilder, operation: str, *parts: Blob, coeff: Sequence[float] = ()) -> Blob:
    """Eltwise, with broadcasting."""
    rank = max(part.rank for part in parts)
    shape = tuple(map(max, zip(*((1,) * (rank - p.rank) + p.shape for p in parts), strict=True)))
    bottoms = [spread(b, part, shape) for part in parts]
    return b.layer("Eltwise", *bottoms, operation=operation, coeff=tuple(coeff))


def add(b: NetBuilder, *terms: Blob) -> Blob:
    return eltwise(b, "SUM", *terms)


def subtract(b: NetBuilder, x: Blob, y: Blob) -> Blob:
    return eltwise(b, "SUM", x, y, coeff=(1, -1))


def multiply(b: NetBuilder, *factors: Blob) -> Blob:
    return eltwise(b, "PROD", *factors)


def maximum(b: NetBuilder, *parts: Blob) -> Blob:
    return eltwise(b, "MAX", *parts)


def absolute(b: NetBuilder, x: Blob) -> Blob:
    return b.layer("ReLU", x, negative_slope=-1)


def matches(b: NetBuilder, indices: Blob, axis: int, classes: Sequence[float]) -> Blob:
    """A new axis that holds 1 where the index equals that class, and 0 elsewhere."""
    column = reshape(b, indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    offsets = b.constant([-value for value in classes])
    distance = pointwise(b, column, axis, b.constant(1, (len(classes), 1)), offsets)
    return b.layer("ReLU", power(b, absolute(b, distance), scale=-1, shift=1))


def affine(b: NetBuilder, x: Blob, axis: int, scale: Blob | None, bias: Blob | None) -> Blob:
    """Apply stored parameters that span x's axes from `axis` on, as one Scale layer."""
    given = scale or bias
    if given is None:
        return x
    blobs = [scale or b.constant(1, given.shape), *([bias] if bias else [])]
    planes = reshape(b, x, (*around(x.shape, axis, axis + given.rank - 1), 1))
    y = b.layer("Scale", planes, blobs=[blob.viewed(-1) for blob in blobs], bias_term=bool(bias))
    return reshape(b, y, x.shape)
