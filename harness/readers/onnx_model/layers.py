"""Normalisations, reductions, matrix products and losses."""

from opparity.harness.formats.onnx.names import REDUCTIONS
from opparity.harness.readers.onnx_model.node import Operand, Reading, View, converts, require
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.lrn import Lrn
from opparity.ops.matmul import InnerProduct, Matmul
from opparity.ops.nll_loss import NllLoss
from opparity.ops.norms import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.softmax import LogSoftmax, Softmax
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy

REDUCING = {op_type: op for op, op_type in REDUCTIONS.items()}


@converts("BatchNormalization")
def batch_norm(n: View) -> Reading:
    require(n.get("spatial", 1), "it has statistics for each position")
    # ONNX allows it, so it is not the invalid case that the operator would make of it.
    require(len({n.value(i).element_type for i in n.present}) == 1, "it mixes precisions")
    training = bool(n.get("training_mode", len(n.proto.output) > 1))
    return Reading(BatchNorm(n.get("epsilon"), training), range(3 if training else 5))


@converts("InstanceNormalization")
def instance_norm(n: View) -> Reading:
    return Reading(InstanceNorm(epsilon=n.get("epsilon")), n.present)


@converts("GroupNormalization")
def group_norm(n: View) -> Reading:
    require(n.opset >= 21, "before opset 21 its scale is one for each group")
    return Reading(GroupNorm(n.get("num_groups"), epsilon=n.get("epsilon")), n.present)


@converts("LayerNormalization")
def layer_norm(n: View) -> Reading:
    axis = n.axis(n.get("axis"))
    whole = all(n.shape(index) == n.shape()[axis:] for index in n.present[1:])
    require(whole, "it broadcasts its scale or its bias")
    return Reading(LayerNorm(axis, epsilon=n.get("epsilon"), bias=2 in n.present), n.present)


@converts("LpNormalization")
def lp_normalization(n: View) -> Reading:
    return Reading(Normalize((n.get("axis"),), float(n.get("p"))))


@converts("LRN")
def lrn(n: View) -> Reading:
    return Reading(Lrn(n.get("size"), n.get("alpha"), n.get("beta"), n.get("bias")))


@converts("Softmax", "LogSoftmax")
def softmax(n: View) -> Reading:
    op = Softmax if n.type == "Softmax" else LogSoftmax
    return Reading(op(n.axis(n.get("axis")), flatten=n.opset < 13))


@converts(*REDUCING)
def reduction(n: View) -> Reading:
    axes = n.setting("axes", ())
    require(axes or not n.get("noop_with_empty_axes"), "it reduces no axis")
    return Reading(REDUCING[n.type](axes or tuple(range(n.rank)), bool(n.get("keepdims"))))


@converts("MatMul")
def matmul(n: View) -> Reading:
    return Reading(Matmul(), [0, 1])


@converts("Gemm")
def gemm(n: View) -> Reading:
    biased = 2 in n.present
    require(n.rank == len(n.shape(1)) == 2, "its operands are not matrices")
    require(n.get("alpha") == 1 and (n.get("beta") == 1 or not biased), "it scales its terms")
    transpose_a, transpose_b = bool(n.get("transA")), bool(n.get("transB"))
    if not biased:
        return Reading(Matmul(transpose_a, transpose_b), [0, 1])
    units = n.shape(1)[not transpose_b]
    require(not transpose_a, "it has both transA and a bias")
    require(n.shape(2) in ((units,), (1, units)), "its bias is not one value for each output")
    return Reading(InnerProduct(transpose=not transpose_b), [0, 1, Operand(2, (units,))])


@converts("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(n: View) -> Reading:
    require(2 not in n.present, "it weighs its classes")
    return Reading(SoftmaxCrossEntropy("sparse", n.get("reduction"), n.get("ignore_index")), [0, 1])


@converts("NegativeLogLikelihoodLoss")
def nll_loss(n: View) -> Reading:
    return Reading(NllLoss(n.get("reduction"), n.get("ignore_index")), n.present)
