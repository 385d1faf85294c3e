"""Normalisations, reductions, matrix products and losses."""

from opparity.harness.formats.onnx.names import REDUCTIONS
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CONVERTERS, CaseInput, Reading, View, converts
from opparity.ops.batch_norm import BatchNorm, batch_axes
from opparity.ops.binary import Pow
from opparity.ops.graphs.sketch import Value
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.reductions.reduce import ReduceMean
from opparity.ops.reductions.softmax import LogSoftmax, Softmax
from opparity.ops.rounding import TINY
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.tensor import NARROW, Shape
from opparity.ops.unary import Abs, Sqrt

REDUCING = {op_type: op for op, op_type in REDUCTIONS.items()}


def moments(x: Value, axes: Shape) -> tuple[Value, Value]:
    """The mean and the biased variance, with the axes kept."""
    mean = x.then(ReduceMean(axes, keepdims=True))
    centred = x - mean
    return mean, (centred * centred).then(ReduceMean(axes, keepdims=True))


def require_float32_statistics(n: View) -> None:
    need(n.get("stash_type", 1) == 1, "its stash_type is not float32")


@converts("BatchNormalization")
def batch_norm(n: View) -> Reading:
    # ONNX allows it, so it is not the invalid case that the operator would make of it.
    need(len({n.value(i).element_type for i in n.present}) == 1, "it mixes precisions")
    training, momentum = bool(n.get("training_mode", n.output_count > 1)), n.get("momentum")
    op, taken = BatchNorm(n.get("epsilon"), training), range(3 if training else 5)
    c = Composition(n)
    if not n.get("spatial", 1) and n.rank > 2:
        fits = all(n.shape(index) == n.shape()[1:] for index in n.present[1:])
        need(fits, "without `spatial` it needs statistics for each position")
        x, *others = map(c.operand, taken)
        count = others[0].tensor.size
        y = x.reshaped(x.shape[0], count).then(op, *(each.reshaped(count) for each in others))
        return c.reading(y.reshaped(*x.shape))
    if not (training and n.opset >= 14 and (n.uses(1) or n.uses(2))):
        return Reading(op, taken)
    y = c.operand(0).then(op, c.operand(1), c.operand(2))
    running = [
        c.operand(index) * momentum + own.reshaped(y.shape[1]) * (1 - momentum)
        for index, own in enumerate(moments(c.operand(0), batch_axes(n.rank)), 3)
    ]
    return c.reading(y, *running)


@converts("GroupNormalization")
def group_norm(n: View) -> Reading:
    require_float32_statistics(n)
    return Reading(GroupNorm(n.get("num_groups"), epsilon=n.get("epsilon")), n.present)


@converts("LayerNormalization")
def layer_norm(n: View) -> Reading:
    require_float32_statistics(n)
    axis, epsilon, c = n.axis(n.get("axis")), n.get("epsilon"), Composition(n)
    op = LayerNorm(axis, epsilon=epsilon, bias=2 in n.present)
    whole = all(n.shape(index) == n.shape()[axis:] for index in n.present[1:])
    if whole and not n.uses(1) and not n.uses(2):
        return Reading(op, n.present)
    x, scale, *bias = map(c.operand, n.present)
    if whole:
        y = x.then(op, scale, *bias)
    else:
        y = sum(bias, x.then(LayerNorm(axis, epsilon=epsilon, scale=False, bias=False)) * scale)
        need(y.shape == x.shape, "its scale or its bias does not broadcast to its input")
    is_narrow = x.tensor.dtype in NARROW and (n.uses(1) or n.uses(2))
    need(not is_narrow, "it gives its statistics in another precision than its result")
    mean, variance = moments(x, tuple(range(axis, n.rank)))
    return c.reading(y, mean, 1 / (variance + epsilon).then(Sqrt()))


@converts("LpNormalization")
def lp_normalization(n: View) -> Reading:
    """ONNX has no epsilon. The smallest one gives its zeros for a norm of zero, and no more."""
    return Reading(Normalize((n.get("axis"),), float(n.get("p")), TINY))


@converts("Softmax", "LogSoftmax")
def softmax(n: View) -> Reading:
    op = Softmax if n.type == "Softmax" else LogSoftmax
    return Reading(op(n.axis(n.get("axis")), flatten=n.opset < 13))


@converts(*REDUCING)
def reduction(n: View) -> Reading:
    every = () if n.get("noop_with_empty_axes") else tuple(range(n.rank))
    axes, keepdims = n.integers("axes") or every, bool(n.get("keepdims"))
    is_void = n.type == "ReduceMean" and not all(n.shape()[n.axis(axis)] for axis in axes)
    n.leaves_open(is_void, "ONNX leaves the mean of no values undefined")
    if axes:
        return Reading(REDUCING[n.type](axes, keepdims))
    # Each element is a group of its own.
    own = {
        "ReduceL1": Reading(Abs()),
        "ReduceL2": Reading(Abs()),
        "ReduceSumSquare": Reading(Pow(2.0)),
    }
    return own.get(n.type) or n.unchanged()


@converts("Gemm")
def gemm(n: View) -> Reading:
    # Opset 29 takes an A of any rank, and leaves a vector as it is.
    fits = len(n.shape(1)) == 2 and (n.rank == 2 or n.opset >= 29)
    need(fits, "its operands are not matrices")
    op = Matmul(bool(n.get("transA")) and n.rank > 1, bool(n.get("transB")))
    alpha, beta, units = n.get("alpha"), n.get("beta"), n.shape(1)[not op.transpose_b]
    # As in BLAS and in ONNX's reference, a C that counts for nothing may hold anything.
    adds = 2 in n.present and beta != 0
    if alpha == 1 and not adds:
        return Reading(op, [0, 1])
    is_plain = alpha == beta == 1 and n.rank == 2 and not op.transpose_a
    if is_plain and n.shape(2) in ((units,), (1, units)):
        return Reading(InnerProduct(transpose=not op.transpose_b), [0, 1, CaseInput(2, (units,))])
    c = Composition(n)
    product = c.operand(0).then(op, c.operand(1))
    y = product.scaled(alpha) + c.operand(2).scaled(beta) if adds else product.scaled(alpha)
    need(y.shape == product.shape, "its C does not broadcast to the product")
    return c.reading(y)


@converts("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(n: View) -> Reading:
    settings = n.get("reduction"), n.get("ignore_index")
    if 2 not in n.present and not n.uses(1):
        return Reading(SoftmaxCrossEntropy("sparse", *settings), [0, 1])
    c = Composition(n)
    logs = c.operand(0).then(LogSoftmax(1))
    return c.reading(logs.then(NllLoss(*settings), *map(c.operand, n.present[1:])), logs)


@converts("NegativeLogLikelihoodLoss")
def nll_loss(n: View) -> Reading:
    return Reading(NllLoss(n.get("reduction"), n.get("ignore_index")), n.present)


CONVERTERS.update(
    InstanceNormalization=lambda n: Reading(InstanceNorm(epsilon=n.get("epsilon")), n.present),
    LRN=lambda n: Reading(Lrn(n.get("size"), n.get("alpha"), n.get("beta"), n.get("bias"))),
    MatMul=lambda n: Reading(Matmul(), [0, 1]),
)
