"""Batch normalisation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Pow
from opparity.ops.binary.scale import affine, aligned
from opparity.ops.data import NO_INFINITY, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.norms.standardise import (
    hard_statistics,
    measured_bound,
    moments,
    standardise,
    standardised,
    standardised_change,
    stored_bound,
)
from opparity.ops.operator import (
    Arrays,
    Errors,
    Example,
    Operator,
    Value,
    at_most_an_empty_batch,
    filled,
)
from opparity.ops.tensor import Array, Tensor, Tensors, require, require_count, require_scope
from opparity.ops.traits import corners

FRESH = {"scale": 1.0, "bias": 0.0, "mean": 0.0, "variance": 1.0}


@dataclass(frozen=True)
class BatchNorm(Operator):
    """y = (x - mean) / sqrt(variance + epsilon) * scale + bias, for each channel of axis 1.

    Inputs: x, then one value per channel for each of scale and bias, where those attributes are
    set, then mean and variance unless `training`. In training, the mean and the biased variance
    are x's own, over all other axes. Running statistics are not an output.
    """

    name = "batch_norm"
    special_values = NO_INFINITY

    epsilon: float = 1e-5
    training: bool = False
    scale: bool = True
    bias: bool = True

    @property
    def parameters(self) -> list[str]:
        """The names of the inputs after x."""
        present = (self.scale, self.bias, not self.training, not self.training)
        return [name for name, given in zip(FRESH, present, strict=True) if given]

    def takes_empty(self, inputs: Tensors) -> bool:
        return at_most_an_empty_batch(inputs)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 1 + len(self.parameters))
        x, *parameters = inputs
        require_scope(2 <= x.rank <= 5, "takes ranks 2 to 5")
        require_scope(self.epsilon >= 0, "has a negative epsilon")
        self.require_dtype(inputs)
        for name, tensor in zip(self.parameters, parameters, strict=True):
            require(tensor.shape == x.shape[1:2], f"the {name} is not one value per channel")
        return [x]

    def per_channel(self, values: Sequence[Array]) -> dict[str, Array]:
        """All four parameters, shaped to broadcast against x."""
        x, *given = values
        named = {name: np.full(1, FRESH[name], x.dtype) for name in FRESH}
        named |= dict(zip(self.parameters, given, strict=True))
        named = {name: v.reshape(-1, *[1] * (x.ndim - 2)) for name, v in named.items()}
        if self.training:
            named["mean"], named["variance"] = moments(x, batch_axes(x.ndim))
        return named

    def reference(self, *values: Array) -> Array:
        return standardise(values[0], epsilon=self.epsilon, **self.per_channel(values))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """`standardise.stored_bound`; in training, `standardise.measured_bound`."""
        x, named = values[0], self.per_channel(values)
        if self.training:
            axes = batch_axes(x.ndim)
            return measured_bound(x, axes, self.epsilon, named["scale"], named["bias"])
        return stored_bound(x, epsilon=self.epsilon, **named)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        if not self.training:
            return corners(self.reference, values, errors, outputs[0], (0,))
        x, each = values[0], filled(values, errors)
        scale, off = self.per_channel(values)["scale"], self.per_channel(each)
        spread = off["scale"] * self.scale, off["bias"]
        return standardised_change(x, each[0], batch_axes(x.ndim), self.epsilon, scale, *spread)

    def magnitudes(self, terms: Sequence[Array], values: Sequence[Array]) -> Arrays:
        sizes = list(map(np.abs, terms))
        named = self.per_channel([*sizes[:-1], values[-1]])
        return standardise(sizes[0], epsilon=self.epsilon, **{**named, "mean": -named["mean"]})

    @property
    def is_linear(self) -> bool:
        return not self.training

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return () if self.training else range(len(inputs) - 2, len(inputs))

    def decomposed(self, x: Value, *given: Value) -> Value:
        named = dict(zip(self.parameters, given, strict=True))
        if self.training:
            y = standardised(x, batch_axes(x.rank), self.epsilon)
        else:
            gain = (named.pop("variance") + self.epsilon).then(Pow(-0.5))
            y = affine(x - aligned(named.pop("mean"), x, 1), 1, gain)
        return affine(y, 1, **named)

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        return {position: FRESH[name] for position, name in enumerate(self.parameters, 1)}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values = super().data(dataset, inputs, rng)
        if not self.training:
            values[-1] = np.abs(values[-1])
            if dataset == "edges":
                values[-1][0] = 0
        elif dataset == "edges":
            values[0] = hard_statistics(inputs[0], batch_axes(inputs[0].rank), rng)
        return values

    def example(self, *shape: int) -> Example:
        return self, [shape, *[shape[1:2]] * len(self.parameters)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        for training in (False, True):
            yield cls(training=training).example(2, 3, 4, 4)
            yield cls(training=training, scale=False, bias=False).example(2, 3, 2, 3)
            yield cls(1e-3, training, bias=False).example(5, 4)
            yield cls(0.5, training, scale=False).example(2, 17, 3)
            yield cls(training=training).example(2, 3, 2, 3, 2)
            yield cls(training=training).example(1, 1, 3, 2)
        yield cls().example(1, 4, 1, 1)
        yield cls(), [(2, 3, 2, 2), (4,), (4,), (4,), (4,)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op = cls(draws.choice(1e-5, 1e-3, 0.5), draws.flag(), draws.flag(), draws.flag())
        return op.example(*draws.shape(2, 5))


def batch_axes(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank))
