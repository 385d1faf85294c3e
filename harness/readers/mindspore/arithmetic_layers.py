"""Elementwise primitives, normalisations, products, reductions and losses."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.mindspore.arguments import Arguments, Translation, reads, reads_one
from opparity.harness.readers.mindspore.values import DTYPES, TypeName
from opparity.ops import binary, unary
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, LayerNorm
from opparity.ops.one_hot import OneHot
from opparity.ops.operator import Operator
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.tensor import Tensor
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.prelu import PReLU

UNARY: dict[str, Operator] = {
    "Abs abs": unary.Abs(),
    "Neg negative neg_tensor": unary.Neg(),
    "Exp exp": unary.Exp(),
    "Log log": unary.Log(),
    "Sqrt sqrt": unary.Sqrt(),
    "Square square": binary.Pow(2.0),
    "ReLU relu": piecewise.ReLU(),
    "ReLU6": piecewise.ReLU6(),
    "HSigmoid": piecewise.HardSigmoid(),
    "HSwish": piecewise.HardSwish(),
    "Sigmoid sigmoid": smooth.Sigmoid(),
    "Tanh tanh": smooth.Tanh(),
    "SiLU": smooth.SiLU(),
    "SeLU": smooth.SELU(),
    "Softplus": smooth.Softplus(),
    "Softsign": smooth.Softsign(),
}
BINARY: dict[str, type[binary.Binary]] = {
    "Add TensorAdd add tensor_add": binary.Add,
    "Sub sub tensor_sub": binary.Sub,
    "Mul Muls mul tensor_mul": binary.Mul,
    "Div Divs RealDiv div tensor_div": binary.Div,
    "Pow pow tensor_pow": binary.Pow,
    "Maximum": binary.Maximum,
    "Minimum": binary.Minimum,
}
REDUCTIONS: dict[str, type[reduce.Reduction]] = {
    "ReduceMean MeanExt mean": reduce.ReduceMean,
    "ReduceSum SumExt": reduce.ReduceSum,
    "ReduceMax": reduce.ReduceMax,
}
SOFTMAXES: dict[str, type[SoftmaxFamily]] = {"Softmax": Softmax, "LogSoftmax": LogSoftmax}


def two_operands(kind: type[binary.Binary], a: Arguments) -> Translation:
    tensors = [value for value in a.values.values() if isinstance(value, Tensor)]
    if kind is binary.Div and not all(tensor.is_float for tensor in tensors):
        raise Skip("MindSpore's releases divide integers in different ways")
    for scalar, tensor in ("xy", "yx"):
        if isinstance(a.values.get(scalar), int | float):
            return Translation(kind(a.number(scalar), scalar == "x"), a.tensors(tensor))
    return Translation(kind(), a.tensors("x", "y"))


def reduction(kind: type[reduce.Reduction], a: Arguments) -> Translation:
    axes = a.integers("dim" if a.given("dim") else "axis", ()) or tuple(range(a.x.rank))
    return Translation(kind(axes, any(map(a.flag, ("keep_dims", "keepdims", "keepdim")))), (a.x,))


def softmax(kind: type[SoftmaxFamily], a: Arguments) -> Translation:
    axes = a.integers("axis", (-1,))
    need(len(axes) == 1, "the oracle takes one axis")
    return Translation(kind(axes[0]), (a.x,))


def read_family(table: Mapping[str, Any], signature: str, read: Callable[..., Translation]) -> None:
    for names, entry in table.items():
        reads(names, signature)(functools.partial(read, entry))


read_family(UNARY, "x", lambda op, a: Translation(op, (a.x,)))
read_family(BINARY, "x y", two_operands)
read_family(REDUCTIONS, "x axis keep_dims", reduction)
read_family(SOFTMAXES, "x axis", softmax)
reads_one("PReLU", "x slope", lambda a: PReLU(), on="x slope")
reads_one("Elu", "x alpha", lambda a: smooth.ELU(a.number("alpha", 1.0)))
reads_one("LeakyReLUExt", "x slope", lambda a: piecewise.ReLU(a.number("slope")))


@reads("sum", "x axis dtype keepdims")
def summed(a: Arguments) -> Translation:
    need(not a.given("dtype"), "the oracle sums in the input's own dtype")
    return reduction(reduce.ReduceSum, a)


@reads("Cast cast astype", "x dst_type")
def cast(a: Arguments) -> Translation:
    if isinstance(a.declared, Tensor):
        return Translation(Cast(a.declared.dtype), (a.x,))
    name = a.get("dst_type", TypeName).name
    need(name in DTYPES, f"the oracle lacks the dtype {name}")
    return Translation(Cast(DTYPES[name]), (a.x,))


@reads("MixedPrecisionCast", "dst_type x")
def mixed_precision_cast(a: Arguments) -> Translation:
    return cast(a) if a.x.dtype.startswith("float") else Translation(Cast(a.x.dtype), (a.x,))


@reads("Dropout", "x keep_prob")
def dropout(a: Arguments) -> Translation:
    op = Dropout(1 - a.number("keep_prob", 0.5))
    return Translation(op, (a.x,), ("Dropout runs as at inference",), gives_tuple=True)


@reads("AddN", "tensors")
def add_n(a: Arguments) -> Translation:
    return Translation(Eltwise(), a.tensor_list("tensors"))


@reads("BiasAdd", "x bias format")
def bias_add(a: Arguments) -> Translation:
    a.require_channels_first()
    return Translation(BiasAdd(), a.tensors("x", "bias"))


@reads("BatchNorm", "x scale bias mean variance is_training epsilon momentum format")
def batch_norm(a: Arguments) -> Translation:
    a.require_channels_first()
    op = BatchNorm(a.number("epsilon", 1e-5), a.flag("is_training"))
    return Translation(op, a.tensors("x", *op.parameters), gives_tuple=True)


@reads("FusedBatchNorm FusedBatchNormEx", "x scale bias")
def fused_batch_norm(a: Arguments) -> Translation:
    """MindSpore 1.0's name for training."""
    return batch_norm(Arguments({**a.values, "is_training": True}, a.declared))


@reads("LayerNorm", "x scale bias begin_norm_axis begin_params_axis epsilon")
def layer_norm(a: Arguments) -> Translation:
    axis = a.get("begin_norm_axis", int, 1)
    if (axis - a.get("begin_params_axis", int, 1)) % max(a.x.rank, 1):
        raise Skip("the oracle's parameters span the normalised axes")
    op = LayerNorm(epsilon=a.number("epsilon", 1e-7), axis=axis)
    return Translation(op, a.tensors("x", "scale", "bias"), gives_tuple=True)


@reads("GroupNorm", "x num_groups scale bias eps")
def group_norm(a: Arguments) -> Translation:
    op = GroupNorm(epsilon=a.number("eps", 1e-5), groups=a.get("num_groups", int))
    return Translation(op, a.tensors("x", "scale", "bias"), gives_tuple=True)


@reads("LRN", "x")
def lrn(a: Arguments) -> Translation:
    size = 2 * a.get("depth_radius", int, 5) + 1
    # MindSpore's alpha weighs the sum of the squares, not their mean.
    op = Lrn(size, a.number("alpha", 1.0) * size, a.number("beta", 0.5), a.number("bias", 1.0))
    return Translation(op, (a.x,))


@reads("MatMul BatchMatMul MatMulExt", "x y transpose_a transpose_b")
def matmul(a: Arguments) -> Translation:
    return Translation(Matmul(a.flag("transpose_a"), a.flag("transpose_b")), a.tensors("x", "y"))


@reads("Dense", "x weight bias")
def dense(a: Arguments) -> Translation:
    return Translation(InnerProduct(-1), a.tensors("x", "weight", *["bias"] * a.given("bias")))


@reads("OneHot", "x depth on_value off_value axis")
def one_hot(a: Arguments) -> Translation:
    on, off = a.number("on_value", 1.0), a.number("off_value", 0.0)
    return Translation(OneHot(a.get("depth", int), a.get("axis", int, -1), on, off, "off"), (a.x,))


@reads("SoftmaxCrossEntropyWithLogits", "x labels")
def dense_cross_entropy(a: Arguments) -> Translation:
    op = SoftmaxCrossEntropy("dense", "none")
    return Translation(op, a.tensors("x", "labels"), gives_tuple=True)


@reads("SparseSoftmaxCrossEntropyWithLogits", "x labels")
def sparse_cross_entropy(a: Arguments) -> Translation:
    need(not a.flag("is_grad"), "gives the gradient, which the oracle does not define")
    return Translation(SoftmaxCrossEntropy("sparse", "mean"), a.tensors("x", "labels"))
