"""Implementations that round to a narrow type on the way. They mean nothing in float32."""

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.mutants import Implementation
from opparity.ops.mutants.arithmetic import terms_first, total
from opparity.ops.mutants.conv import accumulate, matrix_product
from opparity.ops.mutants.linear import one_feature_after_another
from opparity.ops.reductions.reduce import ReduceMean, ReduceSum, Reduction
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.tensor import Array, DType, held
from opparity.ops.unary.smooth import Sigmoid


def in_dtype(dtype: DType) -> list[Implementation]:
    def stored(x: Array) -> Array:
        return held(x, dtype).astype(np.float32)

    def narrow_total(terms: Array) -> Array:
        return np.asarray(np.cumsum(terms.astype(dtype), 0, dtype)[-1], np.float32)

    def reduction(op: Reduction, x: Array) -> Array:
        y = op.coeff * narrow_total(terms_first(x, op.axes))
        y = y / op.terms(x.shape) if isinstance(op, ReduceMean) else y
        return np.expand_dims(y, op.axes) if op.keepdims else y

    def convolution(op: Conv, *values: Array) -> Array:
        def product(filters: Array, columns: Array, bias: Array) -> Array:
            terms = np.moveaxis(filters[..., None] * columns[:, None], 2, 0)
            return np.asarray(narrow_total(terms) + bias)

        return accumulate(op, values, product)

    def before_the_bias(op: Conv | InnerProduct, x: Array, weight: Array, *bias: Array) -> Array:
        if isinstance(op, Conv):
            shifts = (b.reshape(-1, *[1] * (x.ndim - 2)) for b in bias)
            return np.asarray(stored(matrix_product(op, x, weight)) + sum(shifts))
        return np.asarray(stored(one_feature_after_another(op, x, weight)) + sum(bias))

    def sigmoid(op: Sigmoid, x: Array) -> Array:
        return np.asarray(1 / stored(1 + stored(np.exp(-x))))

    def softmax(op: Softmax, x: Array) -> Array:
        powers = stored(np.exp(stored(x - x.max(op.group_axes(x.ndim), keepdims=True))))
        return np.asarray(powers / stored(total(powers, op.group_axes(x.ndim))))

    return [
        Implementation(ReduceSum, "narrow_accumulator", reduction, False),
        Implementation(ReduceMean, "narrow_accumulator", reduction, False),
        Implementation(Conv, "narrow_accumulator", convolution, False),
        Implementation(Conv, "stored_before_the_bias", before_the_bias, True),
        Implementation(InnerProduct, "stored_before_the_bias", before_the_bias, True),
        Implementation(Sigmoid, "each_step_stored", sigmoid, True),
        Implementation(Softmax, "each_step_stored", softmax, True),
    ]
