"""The shapes that PyTorch's untested operators give, for where the file's own do not hold."""

import re
from collections.abc import Callable, Mapping, Sequence

from opparity.harness.readers.param.operations import broadcast_shape, einsum_shape
from opparity.harness.readers.param.step import axis_of, need
from opparity.harness.readers.pytorch.pnnx_fields import PnnxNode
from opparity.ops.tensor import Shape, Tensor

KEEP_THE_SHAPE = """
    acos alphadropout asin atan ceil clamp cos cosh cumprod cumsum dropout erf featurealphadropout
    floor gelu logsigmoid maskedfill multiheadattention rmsnorm roll round rrelu sign sin sinh
    slicescatter softshrink tan trunc
"""
Rule = Callable[[PnnxNode], Sequence[Tensor]]


def one(rule: Callable[[PnnxNode], Shape]) -> Rule:
    """For an operator with one output, of its input's dtype."""
    return lambda node: [Tensor(rule(node), node.x.tensor.dtype)]


def reduced(node: PnnxNode) -> Shape:
    need(len(node.line.inputs) == 1, "is not a reduction of one tensor")
    shape, keep = node.x.shape, node.flag("keepdim")
    axes = {axis_of(axis, len(shape)) for axis in node.integers("dim", tuple(range(len(shape))))}
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if keep or at not in axes)


def attention(node: PnnxNode) -> Shape:
    need(len(node.inputs) > 2, "has no values")
    return (*node.x.shape[:-1], *node.inputs[2].shape[-1:])


def expression(node: PnnxNode) -> Sequence[Tensor]:
    """Every function of tensors that an expression may hold works element by element."""
    text = node.line.fields.get("expr", "")
    need(not re.search(r"\[|\b(size|int)\(", text), "may compute numbers")
    tensors = node.blobs
    need(len({x.dtype for x in tensors}) == 1, "promotes a dtype")
    return [Tensor(broadcast_shape(tensors), tensors[0].dtype)]


SHAPES: Mapping[str, Rule] = {
    **dict.fromkeys(KEEP_THE_SHAPE.split(), lambda node: [node.x.tensor]),
    **dict.fromkeys(("amin", "max", "min", "norm", "prod", "std", "var"), one(reduced)),
    "binaryop": one(lambda node: broadcast_shape(node.blobs)),
    "unaryop": lambda node: [node.x.tensor],
    "scaleddotproductattention": one(attention),
    "gridsample": one(lambda node: (*node.x.shape[:2], *node.inputs[-1].shape[1:-1])),
    "einsum": one(lambda node: einsum_shape(node.word("equation"), [x.shape for x in node.inputs])),
    "pnnx.expression": expression,
}
