"""Implementations of the channel shuffle."""

import numpy as np

from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.mutants import honest, mutant, wrong_formulas, wrong_inputs
from opparity.ops.tensor import Array


def sources(op: ChannelShuffle, x: Array) -> Array:
    """The channel of x that output i * groups + g takes, at [i, g]."""
    return np.arange(x.shape[1]).reshape(op.groups, -1).T


@honest(ChannelShuffle)
def gathered(op: ChannelShuffle, x: Array) -> Array:
    return x[:, sources(op, x).ravel()]


@mutant(ChannelShuffle)
def two_groups_wherever_they_fit(op: ChannelShuffle, x: Array) -> Array:
    return (op if x.shape[1] % 2 else ChannelShuffle(2)).reference(x)


@mutant(ChannelShuffle)
def batch_folded_into_channels(op: ChannelShuffle, x: Array) -> Array:
    return op.reference(x.reshape(1, -1, *x.shape[2:])).reshape(x.shape)


@mutant(ChannelShuffle)
def whole_vectors_shuffled(op: ChannelShuffle, x: Array) -> Array:
    lanes = 1 if x.shape[1] % (4 * op.groups) else 4
    return op.reference(x.reshape(len(x), x.shape[1] // lanes, -1)).reshape(x.shape)


@mutant(ChannelShuffle)
def shuffled_in_place(op: ChannelShuffle, x: Array) -> Array:
    for target, source in enumerate(sources(op, x).ravel()):
        x[:, target] = x[:, source]
    return x


wrong_inputs(ChannelShuffle, float16_storage=lambda x: [x.astype(np.float16)])
wrong_formulas(
    ChannelShuffle,
    inverse_shuffle=lambda op, x: ChannelShuffle(x.shape[1] // op.groups).reference(x),
    reshaped_but_not_transposed=lambda op, x: x,
    groups_reversed=lambda op, x: x[:, sources(op, x)[:, ::-1].ravel()],
    read_as_channels_last=lambda op, x: op.reference(x.reshape(-1, x.shape[1])).reshape(x.shape),
)
