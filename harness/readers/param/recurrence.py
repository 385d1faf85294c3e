"""Recurrent layers as PyTorch and ncnn arrange their tensors."""

import dataclasses
from collections.abc import Sequence

from opparity.harness.readers.param.step import Input, Operand, Operation, need, sketched
from opparity.ops.graphs.sketch import Value
from opparity.ops.reshaping import Permute, Reshape
from opparity.ops.sequence.recurrent import Recurrent, joined, parts

MOST_LAYERS = 16


def swapped(x: Value, axis: int = 0) -> Value:
    """This axis and the next."""
    order = (*range(axis), axis + 1, axis, *range(axis + 2, x.rank))
    if 1 in x.shape[axis : axis + 2]:
        return x.reshaped(*(x.shape[at] for at in order))
    return x.then(Permute(order))


def stack(
    cell: Recurrent,
    blobs: Sequence[Operand],
    outputs: int,
    units: int,
    layers: int = 1,
    batch_first: str = "",
) -> Operation:
    """`batch_first` has an x if the sequences have their batch in front, and an h for the states.

    Each layer reads the outputs of both directions of the one before, side by side.
    """
    counts = (1, 1 + len(cell.states))
    need(len(blobs) in counts and outputs in counts, "has neither all of its states nor none")
    need(all(blob.rank == 3 for blob in blobs), "has no batch of sequences")
    need(units > 0 and 0 < layers <= MOST_LAYERS, f"needs units, in 1 to {MOST_LAYERS} layers")
    op = dataclasses.replace(cell, initial=len(blobs) > 1, gives=tuple(range(outputs)))
    width, each = len(op.backwards) * units, 2 + op.bias
    weights: list[Input] = []
    for features in [blobs[0].shape[2], *[width] * (layers - 1)]:
        weights += op.example(1, 1, features, units)[1][1 : 1 + each]

    def write(x: Value, *others: Value) -> list[Value]:
        return layered(op, x, others[: len(blobs) - 1], others[len(blobs) - 1 :], batch_first)

    return sketched([*blobs, *weights], write)


def layered(
    op: Recurrent, x: Value, first: Sequence[Value], stored: Sequence[Value], batch_first: str
) -> list[Value]:
    """`first` has the first states, and `stored` each layer's weights in turn."""
    each = 2 + op.bias
    layers = len(stored) // each
    states = [parts(swapped(h) if "h" in batch_first else h, 0, layers) for h in first]
    x, lasts = swapped(x) if "x" in batch_first else x, []
    for at in range(layers):
        own = stored[at * each : (at + 1) * each]
        every, *last = x.sketch.step(op, x, *own, *(state[at] for state in states))
        x = swapped(every, 1).reshaped(*x.shape[:2], every.shape[1] * every.shape[3])
        lasts.append(last)
    ends = [joined(state, 0) for state in zip(*lasts, strict=True)]
    made = [swapped(x) if "x" in batch_first else x]
    made += [swapped(h) if "h" in batch_first else h for h in ends]
    # A graph gives its outputs in the order of their steps.
    return [y.then(Reshape(y.shape)) for y in made] if ends else made
