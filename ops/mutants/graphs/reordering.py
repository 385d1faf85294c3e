"""Graphs in which padding, transposes and activations are absorbed, or change places."""

import operator
from dataclasses import replace

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import Matmul
from opparity.ops.mutants.graphs.rewriting import Term, compute, honest_rewrite, wrong_rewrite
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.reductions.softmax import SoftmaxFamily
from opparity.ops.reshaping import Permute
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.spatial.pool import AvgPool, MaxPool
from opparity.ops.tensor import Array
from opparity.ops.unary import Unary


def absorbed(y: Term, kind: type[Conv | AvgPool | MaxPool], zeros: bool = True) -> Array | None:
    """Adds a pad of the spatial axes, with zeros or with anything else, to the window's own."""
    match y:
        case Term(op, [Term(Pad() as pad, [x]), *weights]) if isinstance(op, kind):
            before, after = zip(*pad.pairs, strict=True)
            is_zeros = (pad.mode, pad.value) == ("constant", 0)
            if is_zeros == zeros and min(pad.pads) >= 0 and not any(before[:2] + after[:2]):
                pads = tuple(map(operator.add, op.pads, before[2:] + after[2:]))
                if isinstance(op, Conv) or max(pads) < min(op.kernel):
                    return compute(replace(op, pads=pads), x, *weights)
    return None


@honest_rewrite
def zeros_folded_into_a_convs_padding(y: Term) -> Array | None:
    return absorbed(y, Conv)


@wrong_rewrite
def any_pad_folded_into_a_convs_padding(y: Term) -> Array | None:
    return absorbed(y, Conv, zeros=False)


@wrong_rewrite
def pad_folded_into_an_average_that_does_not_count_it(y: Term) -> Array | None:
    return absorbed(y, AvgPool)


@wrong_rewrite
def zeros_folded_into_a_max_pools_padding(y: Term) -> Array | None:
    return absorbed(y, MaxPool)


@wrong_rewrite
def any_activation_moved_before_a_max_pool(y: Term) -> Array | None:
    match y:
        case Term(Unary() as activation, [Term(MaxPool(indices=False) as pool, [x])]):
            return compute(pool, compute(activation, x))
    return None


@wrong_rewrite
def transpose_lost_before_a_product(y: Term) -> Array | None:
    match y:
        case Term(Matmul() as op, [Term(Permute(), [x]) as turned, b]):
            return compute(op, x.value.reshape(turned.tensor.shape), b)
    return None


@wrong_rewrite
def transposes_composed_backwards(y: Term) -> Array | None:
    match y:
        case Term(Permute(second), [Term(Permute(first), [x])]):
            return np.transpose(x.value.transpose(second), first)
    return None


@wrong_rewrite
def transpose_sunk_through_a_step_that_keeps_its_axis(y: Term) -> Array | None:
    match y:
        case Term(SoftmaxFamily() | Reduction(keepdims=True) as op, [Term(Permute(order), [x])]):
            return compute(op, x).transpose(order)
    return None
