"""PyTorch's reductions, scans, ranking, distances and losses."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from opparity.harness.readers.param.step import need
from opparity.harness.readers.pytorch.call import Call, Rule
from opparity.harness.readers.pytorch.elementwise import binary
from opparity.harness.readers.pytorch.movement import broadcast, stacked
from opparity.ops.binary import Maximum, Minimum
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.ranking import ArgMax, TopK
from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance
from opparity.ops.logic import Compare, Where
from opparity.ops.losses import distance_losses, probability_losses
from opparity.ops.losses.margin_losses import TripletMarginLoss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.operator import Operator
from opparity.ops.reductions import reduce
from opparity.ops.reductions.cumulative import CumProd, CumSum, Cumulative, LogCumSumExp
from opparity.ops.reductions.min_prod_l2 import ReduceL2, ReduceMin, ReduceProd
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, Softmin
from opparity.ops.reshaping import Unsqueeze
from opparity.ops.slicing import Slice
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.unary import Sqrt
from opparity.ops.unary.power import Power


def reduced(kind: type[reduce.Reduction], node: Call, x: Value | None = None) -> Value:
    x, axes, keepdims = x or node.x, node.axes(), node.flag("keepdim")
    is_wide = x.tensor.is_float or x.tensor.dtype == "int64"
    need(is_wide or kind not in (reduce.ReduceSum, ReduceProd), "no operator sums into int64")
    return x.then(kind(axes, keepdims)) if axes else x.reshaped(1).then(kind((0,)))


def of_truths(kind: type[reduce.Reduction], node: Call) -> Value:
    return reduced(kind, node, node.x.cast("bool").cast("int32")).cast("bool")


def extreme(smallest: bool, node: Call) -> Iterator[Value]:
    if len(node.blobs) == 2:
        yield binary(Minimum if smallest else Maximum, node)
    else:
        yield reduced(ReduceMin if smallest else reduce.ReduceMax, node)
        yield argmax(smallest, node)


def argmax(smallest: bool, node: Call) -> Value:
    x, keepdims = node.x, node.flag("keepdim")
    if node.has("dim"):
        return x.then(ArgMax(node.axis(), keepdims, smallest))
    place = x.reshaped(x.tensor.size).then(ArgMax(0, False, smallest))
    return place.reshaped(*[1] * x.rank * keepdims)


def variance(x: Value, axes: tuple[int, ...], keepdims: bool, correction: float = 0) -> Value:
    count = math.prod(x.shape[at] for at in axes)
    centred = x - x.then(reduce.ReduceMean(axes, True))
    need(count > correction, "has no degrees of freedom")
    mean = centred.then(Power(2.0)).then(reduce.ReduceMean(axes, keepdims))
    return mean.scaled(count / (count - correction))


def spread(root: bool, node: Call) -> Iterator[Value]:
    y = variance(node.x, node.axes(), node.flag("keepdim"), node.real("correction|unbiased", 1))
    yield y.then(Sqrt()) if root else y
    yield reduced(reduce.ReduceMean, node)


def norm(node: Call) -> Value:
    p = 2.0 if node.given("p|ord") == "fro" else node.real("p|ord", 2)
    if p in (1, 2):
        return reduced(ReduceL2 if p == 2 else reduce.ReduceAsum, node)
    if math.isinf(p):
        return reduced(reduce.ReduceMax if p > 0 else ReduceMin, node, abs(node.x))
    need(p, "counts what is not zero, which no operator does")
    return reduced(reduce.ReduceSum, node, abs(node.x).then(Power(p))).then(Power(1 / p))


def matrix_or_vector_norm(node: Call) -> Value:
    need(len(node.axes()) == 1 or not node.has("ord"), "no operator computes a matrix's norm")
    return norm(node)


def cumulative(kind: type[Cumulative], node: Call) -> Operator:
    x = node.x.tensor
    need(x.is_float or x.dtype == "int64", "no operator sums into int64")
    return kind(node.axis())


def running_extreme(kind: type[Maximum | Minimum], node: Call) -> list[Value]:
    """Each round doubles how far back it has looked. Of equal values, the last one counts."""
    y, axis, count = node.x, node.axis(), node.x.shape[node.axis()]
    places = node.constant(np.indices(y.shape, sparse=True)[axis], "int64", y.shape)
    for back in (2**n for n in range(max(count - 1, 0).bit_length())):
        cuts = [Slice((axis,), (a,), (b,)) for a, b in ((0, back), (back, count), (0, -back))]
        (done, late, early), (known, *either) = (map(x.then, cuts) for x in (y, places))
        y = done.then(Concat(axis), late.binary(kind, early))
        wins = late.then(Compare("greater_equal" if kind is Maximum else "less_equal"), early)
        places = known.then(Concat(axis), wins.then(Where(), *either))
    return [y, places]


def top_k(node: Call) -> Operator:
    need(node.flag("sorted", True), "may give its values in any order")
    return TopK(node.axis(default=-1), node.integer("k"), node.flag("largest", True))


def sort(node: Call) -> list[Value]:
    axis, is_stable = node.axis(default=-1), node.flag("stable")
    op = TopK(axis, node.x.shape[axis], node.flag("descending"), "first" if is_stable else "open")
    return node.sketch.step(op, node.x)


def softmax(kind: type[Softmax | Softmin | LogSoftmax], node: Call) -> Operator:
    """Without a `dim`, PyTorch goes by the rank."""
    return kind(node.integer("dim", int(node.x.rank not in (0, 1, 3))))


def pairwise_distance(node: Call) -> Value:
    [y] = node.on_inputs(PairwiseDistance(node.real("p", 2.0), node.real("eps", 1e-6)))
    return y.reshaped(*y.shape, 1) if node.flag("keepdim") else y


def cdist(node: Call) -> Value:
    """Past 25 rows, PyTorch expands the square, which rounds more."""
    (a, b), p, mode = node.inputs, node.real("p", 2), node.integer("compute_mode", 0)
    a, b = a.then(Unsqueeze(-2)), b.then(Unsqueeze(-3))
    if p == 2 and (mode == 1 or (mode == 0 and max(a.shape[-3], b.shape[-2]) > 25)):
        aa, bb, ab = ((x * y).then(reduce.ReduceSum((-1,))) for x, y in ((a, a), (b, b), (a, b)))
        return (aa + bb - ab * 2).binary(Maximum, 0).then(Sqrt())
    need(0 < p < math.inf, "no operator computes it with this p")
    return abs(a - b).then(Power(p)).then(reduce.ReduceSum((-1,))).then(Power(1 / p))


def reduction_of(node: Call) -> Any:
    """ATen numbers them."""
    given = node.value("reduction", 1)
    return {0: "none", 1: "mean", 2: "sum"}.get(given, given)


def loss(kind: Any, node: Call, **defaults: object) -> list[Value]:
    """`defaults` has the further arguments, which our operator names as PyTorch does."""
    stated = {key: node.value(key, default) for key, default in defaults.items()}
    return node.on_inputs(kind(reduction=reduction_of(node), **stated))


def nll_loss(node: Call, x: Value | None = None) -> Value:
    op = NllLoss(reduction_of(node), node.integer("ignore_index", -100))
    return (x or node.x).then(op, *node.inputs[1:])


def cross_entropy(node: Call) -> Value:
    x, share, is_dense = node.x, node.real("label_smoothing", 0), node.blobs[1].is_float
    need(not (node.has("weight") and (share or is_dense)), "no operator weighs soft labels")
    if is_dense:
        node.given("ignore_index")  # only for labels that are integers
        labels = node.inputs[1] * (1 - share) + share / x.shape[1] if share else node.inputs[1]
        return x.then(SoftmaxCrossEntropy("dense", reduction_of(node)), labels)
    y = x.then(LogSoftmax(1))
    return nll_loss(
        node, y * (1 - share) + y.then(reduce.ReduceMean((1,), True)) * share if share else y
    )


def triplet_margin_loss(node: Call) -> list[Value]:
    need(node.real("eps", 1e-6) == 1e-6, "no operator computes it with this eps")
    return loss(TripletMarginLoss, node, margin=1.0, p=2.0, swap=False)


RULES: Mapping[str, Rule] = {
    "sum": partial(reduced, reduce.ReduceSum),
    "mean": partial(reduced, reduce.ReduceMean),
    "prod": partial(reduced, ReduceProd),
    "amax": partial(reduced, reduce.ReduceMax),
    "amin": partial(reduced, ReduceMin),
    "logsumexp": partial(reduced, reduce.ReduceLogsumexp),
    "logaddexp": lambda node: stacked(broadcast(node.inputs), 0).then(reduce.ReduceLogsumexp((0,))),
    "any": partial(of_truths, reduce.ReduceMax),
    "all": partial(of_truths, ReduceMin),
    "max": partial(extreme, False),
    "min": partial(extreme, True),
    "aminmax": lambda node: [reduced(kind, node) for kind in (ReduceMin, reduce.ReduceMax)],
    "argmax": partial(argmax, False),
    "argmin": partial(argmax, True),
    "var varmean": partial(spread, False),
    "std stdmean": partial(spread, True),
    "norm frobeniusnorm linalgvectornorm": norm,
    "linalgnorm": matrix_or_vector_norm,
    "cumsum": partial(cumulative, CumSum),
    "cumprod": partial(cumulative, CumProd),
    "logcumsumexp": partial(cumulative, LogCumSumExp),
    "cummax": partial(running_extreme, Maximum),
    "cummin": partial(running_extreme, Minimum),
    "topk": top_k,
    "sort": sort,
    "argsort": lambda node: sort(node)[1],
    "softmax": partial(softmax, Softmax),
    "softmin": partial(softmax, Softmin),
    "logsoftmax": partial(softmax, LogSoftmax),
    "cdist cdistforward": cdist,
    "pairwisedistance": pairwise_distance,
    "cosinesimilarity": lambda node: node.on_inputs(
        CosineSimilarity(node.axis(default=1), node.real("eps", 1e-8))
    ),
    "mseloss": partial(loss, distance_losses.MseLoss),
    "l1loss": partial(loss, distance_losses.L1Loss),
    "smoothl1loss": partial(loss, distance_losses.SmoothL1Loss, beta=1.0),
    "huberloss": partial(loss, distance_losses.HuberLoss, delta=1.0),
    "kldiv": partial(loss, probability_losses.KlDiv, log_target=False),
    "binarycrossentropy": lambda node: loss(
        partial(probability_losses.BinaryCrossEntropy, weighted=node.has("weight")), node
    ),
    "binarycrossentropywithlogits": lambda node: loss(
        partial(
            probability_losses.BinaryCrossEntropyWithLogits,
            weighted=node.has("weight"),
            pos_weighted=node.has("pos_weight"),
        ),
        node,
    ),
    "nllloss nlllossnd": nll_loss,
    "crossentropyloss": cross_entropy,
    "tripletmarginloss": triplet_margin_loss,
}
