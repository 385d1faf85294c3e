"""Transposed convolution."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opparity.ops.conv import Conv, Convolution, alike_products, per_channel, transposed_conv
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Example, shrink_tensor
from opparity.ops.rounding import long_sum_error, sum_error
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_groups,
    require_scope,
)
from opparity.ops.workload import LOOP_STEPS, PRODUCTS_PER_STEP, Workload


@dataclass(frozen=True)
class ConvTranspose(Convolution):
    """The adjoint of `conv` over one to three spatial axes: Caffe's Deconvolution.

    Inputs: x (N, C, *spatial), weight (C, M / groups, *kernel), and optionally bias (M).
    Each x[n, c, p] * weight[c, m, k] is added to y[n, g + m, p * stride + k * dilation - leading
    pad], where g is the first filter of the group that c belongs to. So `pads`, every leading one
    and then every trailing one, crop the output, and `output_padding` lengthens its trailing end.
    An empty attribute means ones, or no padding.
    """

    name = "conv_transpose"

    output_padding: Shape = ()

    def canonical(self, inputs: Tensors) -> Self:
        extra = self.output_padding or (0,) * (inputs[0].rank - 2)
        return replace(super().canonical(inputs), output_padding=extra)

    def extents(self, x_shape: Shape, weight_shape: Shape) -> Shape:
        """The output's spatial extents."""
        window = self.window(weight_shape)
        axes = (x_shape[2:], self.strides, window.spans, self.output_padding, window.pad_pairs)
        return tuple(
            (extent - 1) * stride + span + extra - sum(pads)
            for extent, stride, span, extra, pads in zip(*axes, strict=True)
        )

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (2, 3), "takes x, a weight and optionally a bias")
        x, weight, *bias = inputs
        rank = x.rank - 2
        require_scope(weight.rank == x.rank, "needs a weight of x's rank")
        self.window(weight.shape).check(rank)
        require_scope(len(self.output_padding) == rank, f"needs output padding for {rank} axes")
        require_scope(self.groups > 0, "has no groups")
        steps = zip(self.output_padding, self.strides, self.dilations, strict=True)
        require_scope(
            all(0 <= extra < max(stride, dilation) for extra, stride, dilation in steps),
            "has output padding that is negative, or reaches both the stride and the dilation",
        )
        self.require_dtype(inputs)
        channels, filters = x.shape[1], weight.shape[1] * self.groups
        require(
            channels == weight.shape[0],
            f"x has {channels} channels, the weight needs {weight.shape[0]}",
        )
        require_groups(self.groups, channels, "channels")
        require(all(b.shape == (filters,) for b in bias), "the bias is not one value per filter")
        extents = self.extents(x.shape, weight.shape)
        require_scope(min(extents) > 0, "has padding that crops the whole output")
        return [Tensor((x.shape[0], filters, *extents))]

    def reference(self, x: Array, weight: Array, *bias: Array) -> Array:
        extents = self.extents(x.shape, weight.shape)
        y = transposed_conv(x, weight, self.window(weight.shape), self.groups, extents)
        if bias:
            y += bias[0].reshape(-1, *[1] * len(extents))
        return y

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """As for `conv`, with at most K = C / groups * prod(kernel) products in a sum."""
        (x, weight, *_), [y] = values, expected
        size = self.reference(*(np.abs(value, dtype=np.float32) for value in values))
        terms = weight[:, 0].size // self.groups
        by_filter = weight.reshape(self.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        alike = alike_products(x, by_filter.reshape(self.groups, -1, terms), y)
        return long_sum_error(terms, y, size, alike, more=2)

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        (x, weight, *_), (y,) = inputs, outputs
        uncropped = self.window(weight.shape).padded_size(y.shape)
        reached, products = x.size // x.shape[1] * y.shape[1], x.size * weight.shape[1]
        each_tap = (x.shape[0] + 2) * LOOP_STEPS + 2 * reached + products // PRODUCTS_PER_STEP
        work = uncropped + math.prod(weight.shape[2:]) * each_tap
        return Workload(work, uncropped, reached // x.shape[0])

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        x, weight, *bias = inputs
        conv = Conv(self.strides, self.pads, self.dilations, self.groups)
        dx = dy.product(weight, conv.reference, sum_error(weight.value[0].size + 2))
        of_weight = conv.of_weight(x, dy, weight.shape)
        return [dx[tuple(map(slice, x.shape))], of_weight, *(per_channel(dy) for _ in bias)]

    def shrink(self, inputs: Tensors) -> Example:
        return self, [shrink_tensor(inputs[0]), *inputs[1:]]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((2,), (1, 0), output_padding=(1,)), [(2, 3, 4), (3, 2, 3), (2,)]
        yield cls((2, 2), (1, 1, 1, 1)), [(2, 3, 4, 5), (3, 17, 4, 4), (17,)]
        yield cls((2, 3), (0, 1, 2, 0), output_padding=(1, 2)), [(1, 2, 3, 4), (2, 3, 3, 2), (3,)]
        yield cls(dilations=(2, 2)), [(1, 2, 3, 4), (2, 3, 2, 3)]
        yield cls(groups=2), [(1, 4, 3, 3), (4, 3, 2, 2)]
        yield cls((2, 2), groups=3), [(2, 3, 3, 4), (3, 1, 2, 2), (3,)]
        # A stride past the kernel leaves outputs that only the bias reaches.
        yield cls((3, 3)), [(1, 2, 2, 3), (2, 2, 1, 2), (2,)]
        yield cls((1, 2, 1), (1, 0, 0, 1, 0, 0)), [(1, 2, 3, 2, 3), (2, 3, 3, 2, 2), (3,)]
        yield cls(), [(1, 3, 2, 2), (2, 3, 2, 2)]

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls(), [(1, 1, 33, 33), (1, 1, 33, 33)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        rank = draws.choice(2, 1, 2, 3)
        kernel = draws.several(rank, lambda: draws.choice(1, 2, 3, 4))
        strides = draws.several(rank, lambda: draws.choice(1, 2, 2, 3))
        dilations = draws.several(rank, lambda: draws.choice(1, 1, 1, 2))
        leading = draws.several(rank, lambda: draws.integer(0, 2))
        trailing = draws.several(rank, lambda: draws.integer(0, 2)) if draws.flag() else leading
        extra = tuple(draws.integer(0, stride - 1) for stride in strides) if draws.flag() else ()
        op = cls(strides, leading + trailing, dilations, draws.choice(1, 1, 2, 3), extra)
        if draws.choice(False, False, False, True):
            # SAME padding, which multiplies each extent by its stride.
            pads = op.window((0, 0, *kernel)).same_pads(strides, draws.flag())
            op = replace(op, pads=pads)
        channels, filters = draws.several(
            2, lambda: draws.integer(1, 3) if op.groups > 1 else draws.channels()
        )
        spatial = [
            math.ceil(max(0, 1 + slack) / stride) + draws.integer(1, 4)
            for slack, stride in zip(
                op.window((0, 0, *kernel)).slack((0,) * rank), strides, strict=True
            )
        ]
        x = (draws.integer(1, 2), channels * op.groups, *spatial)
        weight, bias = (x[1], filters, *kernel), (filters * op.groups,)
        return op, [x, weight, bias] if draws.flag() else [x, weight]
