"""The loss of connectionist temporal classification."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opparity.ops.data import MASK_VALUES, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.losses.pointwise import reductions
from opparity.ops.losses.sample_losses import SampleLoss
from opparity.ops.operator import Example
from opparity.ops.rounding import function_error, roundoff
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require_count,
    require_indices,
    require_scope,
)


@dataclass(frozen=True)
class CtcLoss(SampleLoss):
    """Each sample's loss is minus the log of the probability of all paths that spell its labels.

    Inputs: log-probabilities (T, N, C), and integer labels (N, S) from 1 on. A path's repeats
    merge, and then its blanks, of class 0, go. Sample n has `frames[n]` steps and `lengths[n]`
    labels. The mean first divides each loss by its length.
    """

    name = "ctc_loss"
    special_values = MASK_VALUES
    may_skip_zero_factors = True

    frames: Shape
    lengths: Shape

    def samples(self, inputs: Tensors) -> Shape:
        require_count(inputs, 2)
        x, labels = inputs
        self.require_dtype([x])
        require_indices(labels)
        require_scope((x.rank, labels.rank) == (3, 2), "takes (T, N, C) and (N, S)")
        counts = {x.shape[1], labels.shape[0], len(self.frames), len(self.lengths)}
        require_scope(len(counts) == 1 and x.shape[2] > 1, "needs labels for each sample")
        for frames, length in zip(self.frames, self.lengths, strict=True):
            fits = 0 < length <= labels.shape[1] and 2 * length - 1 <= frames <= x.shape[0]
            require_scope(fits, "has too few frames for some labels, or lengths past its inputs")
        return labels.shape[:1]

    def losses(self, x: Inexact, labels: Inexact) -> Inexact:
        losses = []
        for n, (frames, length) in enumerate(zip(self.frames, self.lengths, strict=True)):
            states = with_blanks(labels.value[n, :length])
            emitted = x[:frames, n][:, states]
            # No step magnifies an error. Each rounds a path's sum, and takes exps and a log.
            largest = np.cumsum(emitted.reach.max(1) + np.log(3))
            error = (
                emitted.error.max(1).sum() + (4 * roundoff() * largest + 3 * function_error()).sum()
            )
            loss = Inexact.of(-np.logaddexp(*log_paths(emitted.value, states)[-1, -2:]), error)
            losses.append(loss / length if self.reduction == "mean" else loss)
        return stacked(losses)

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact | None]:
        """Minus the share of the paths that emit each class at each frame."""
        (x, labels), losses = inputs, replace(self, reduction="none").losses(*inputs)
        dy = dy / (np.array(self.lengths) * len(self.lengths)) if self.reduction == "mean" else dy
        shares = np.zeros(x.shape)
        for n, (frames, length) in enumerate(zip(self.frames, self.lengths, strict=True)):
            states = with_blanks(labels.value[n, :length])
            emitted = x.value[:frames, n][:, states]
            onward = log_paths(emitted[::-1, ::-1], states[::-1])[::-1, ::-1]
            through = np.exp(log_paths(emitted, states) + onward - emitted + losses.value[n])
            shares[:frames, n] = through @ np.eye(x.shape[2])[states]
        error = np.expm1(4 * losses.error)[:, None] * shares
        return [-dy[..., None] * Inexact(shares, error), None]

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {1: (1, inputs[0].shape[2])}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, labels = inputs
        logits = activation(dataset, x, rng)
        drawn = rng.integers(1, x.shape[2], labels.shape)
        drawn[0, :2] = drawn[0, 0]  # a repeat needs a blank between
        return [logits - np.logaddexp.reduce(logits, 2, keepdims=True), drawn]

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs

    def example(self, *shape: int) -> Example:
        """A case with so many classes."""
        count = len(self.frames)
        labels = Tensor((count, max(self.lengths)), "int64")
        return self, [(max(self.frames), count, *shape), labels]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean", (6, 6), (3, 2)).example(5)
        yield cls("none", (7, 1, 4), (3, 1, 2)).example(3)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        lengths = draws.several(draws.integer(1, 3), lambda: draws.integer(1, 4))
        frames = tuple(2 * length - 1 + draws.integer(0, 4) for length in lengths)
        return cls(reductions(draws), frames, lengths).example(1 + draws.channels())

    def read_together(self, rank: int) -> Shape:
        return 0, 2

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return shapes[0][0] * 2 * shapes[-1][1], shapes[0][0] * shapes[0][1]


def with_blanks(labels: Array) -> Array:
    states = np.zeros(2 * len(labels) + 1, int)
    states[1::2] = labels
    return states


def log_paths(emitted: Array, states: Array) -> Array:
    """For each frame and state, the log of the probability of all paths that have come there."""
    may_skip = np.append([False, False], states[2:] != states[:-2])
    paths = [np.where(np.arange(len(states)) < 2, emitted[0], -np.inf)]
    for frame in emitted[1:]:
        earlier = np.append([-np.inf, -np.inf], paths[-1])
        skipped = np.where(may_skip, earlier[:-2], -np.inf)
        paths.append(frame + np.logaddexp.reduce([paths[-1], earlier[1:-1], skipped]))
    return np.array(paths)
