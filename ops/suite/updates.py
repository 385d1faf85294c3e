"""Programs that update a tensor in place, also through its views. Each gives its last value."""

from opparity.ops.binary import Add, Mul, Sub
from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.assign import Assign
from opparity.ops.indexing.scatter import ScatterND
from opparity.ops.reshaping import Permute, Reshape, Unsqueeze
from opparity.ops.slicing import Select, Slice
from opparity.ops.suite import blocks as b
from opparity.ops.suite.blocks import Block
from opparity.ops.tensor import require_scope

REWRITES = "Functionalization reinplace_inplaceable_ops remove_noop_ops"


def in_place(block: Block) -> Block:
    """As `x += y` does it."""
    return lambda x, d: x.then(Assign(), block(x, d))


def _axis(x: Value, d: Draws) -> int:
    """A drawn axis, by first choice the first."""
    require_scope(x.rank and x.tensor.size, "needs an axis")
    return d.axis(x.rank)


def _part(x: Value, axis: int, start: int, end: int, step: int = 1) -> Assign:
    return Assign((axis,), (start,), (end or x.shape[axis],), (step,))


def in_slice(update: Block) -> Block:
    def block(x: Value, d: Draws) -> Value:
        part = _part(x, _axis(x, d), *d.choice((1, 0, 1), (0, -1, 1), (0, 0, 2), (1, 0, 2)))
        return x.then(part, update(x.then(part.region), d))

    return block


def in_transpose(update: Block) -> Block:
    def block(x: Value, d: Draws) -> Value:
        reverse = Permute(tuple(reversed(range(x.rank))))
        return update(x.then(reverse), d).then(reverse)

    return in_place(block)


def in_flat_view(update: Block) -> Block:
    def block(x: Value, d: Draws) -> Value:
        return update(x.then(Reshape((x.tensor.size,))), d).then(Reshape(x.shape))

    return in_place(block)


def shifted(x: Value, d: Draws) -> Value:
    """x[1:] = x[:-1].clone()"""
    axis, by = _axis(x, d), d.choice(1, 1, 2)
    later, earlier = _part(x, axis, by, 0), _part(x, axis, 0, -by)
    target, source = d.choice((later, earlier), (earlier, later))
    return x.then(target, x.then(source.region))


def swapped(x: Value, d: Draws) -> Value:
    """The first and the last row change places."""
    axis = _axis(x, d)
    first, last = _part(x, axis, 0, 1), _part(x, axis, -1, 0)
    old = x.then(first.region)
    return x.then(first, x.then(last.region)).then(last, old)


def row_added(x: Value, d: Draws) -> Value:
    """x[0] += x[-1]"""
    axis = _axis(x, d)
    row = x.then(Select(axis, 0))
    row = row.then(Assign(), row + x.then(Select(axis, -1)))
    return x.then(_part(x, axis, 0, 1), row.then(Unsqueeze(axis)))


def stored(x: Value, d: Draws) -> Value:
    """x with new rows at some indices."""
    _axis(x, d)
    count = min(d.choice(2, 1), x.shape[0])
    indices = x.sketch.input(count, 1, dtype="int64")
    op = ScatterND(reduction=d.choice("none", "none", "add"))
    return x.then(op, indices, x.sketch.input(count, *x.shape[1:]))


def flipped(x: Value, d: Draws) -> Value:
    axis = _axis(x, d)
    return x.then(Slice((axis,), (-1,), (-x.shape[axis] - 1,), (-1,)))


def seen_twice(update: Block) -> Block:
    """A view is read before its base is updated, and afterwards."""

    def block(x: Value, d: Draws) -> Value:
        view = Select(_axis(x, d), 0)
        return x.then(view) * 3 - update(x, d).then(view)

    return block


scaled, added = in_place(b.by_number(Mul)), in_place(b.each(b.same, b.other, join=Add()))
overwritten, mirrored = in_place(b.other), in_place(b.each(b.same, flipped, join=Add()))

PROGRAMS: dict[str, Block] = {
    "shift": shifted,
    "store_then_mirror": b.series(in_place(stored), mirrored),
    "swap": swapped,
    "row_update": row_added,
    "transposed_update": in_transpose(in_slice(scaled)),
    "flat_update": in_flat_view(in_slice(overwritten)),
    "view_after_update": seen_twice(added),
    "clone_before_update": b.each(in_place(b.activation), b.same, join=Sub()),
    "symmetrised": in_place(b.each(b.same, b.transpose, join=Add())),
    # A computed value has no buffer until the compiler gives it one.
    "inner_shift": b.series(b.by_number(Mul), shifted),
    "inner_store": b.series(b.activation, in_place(stored), mirrored),
    "inner_view": b.series(b.activation, seen_twice(in_slice(added))),
}
UPDATES = (*PROGRAMS.values(), in_place(stored), in_place(flipped), in_slice(shifted), added)
"""What in-place programs are drawn from at random."""
