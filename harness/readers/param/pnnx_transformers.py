"""PyTorch's attention, comparisons, gathering and ranking, as PNNX writes them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opparity.harness.readers.param.pnnx_fields import PnnxNode
from opparity.harness.readers.param.pnnx_tensors import reduction
from opparity.harness.readers.param.step import Step, need, sketched
from opparity.ops.indexing.gather import Gather, GatherElements
from opparity.ops.indexing.ranking import ArgMax, TopK
from opparity.ops.indexing.scatter import ScatterElements
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.linear.einsum import Einsum
from opparity.ops.logic import Bitwise, Compare, Invert, Relation, Where
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.operator import Operator
from opparity.ops.reductions.cumulative import CumProd, CumSum, Cumulative, LogCumSumExp
from opparity.ops.reductions.min_prod_l2 import ReduceMin, ReduceProd
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.sequence.attention import Attention
from opparity.ops.tensor import Tensor
from opparity.ops.unary.gaussian import GELU

RELATIONS: Mapping[str, Relation] = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def of_operands(make: Callable[[PnnxNode], Operator]) -> Callable[[PnnxNode], Step]:
    return lambda node: Step(make(node), node.inputs)


def with_number(node: PnnxNode, key: str, op: Operator, places: tuple[int, ...]) -> Step:
    """`places` lists the operator's inputs: each an operand of the node, or -1 for the number."""
    number, x = node.real(key), node.x
    need(x.is_float or (number % 1 == 0 and abs(number) < 2**31), f"its {key} promotes a dtype")
    need(len(node.inputs) == len(places) - 1, "has another count of operands")
    # Infinite fills are common. To the operator, one number is like another.
    with np.errstate(over="ignore"):
        fits = np.array(number).astype(x.dtype) == number or x.is_float
    need(fits, f"its {key} is no {x.dtype}")
    operands: list[Tensor] = [*node.inputs, Tensor((), x.dtype)]
    return Step(op, [operands[at] for at in places], [f"its {key} stands for any number"])


def compare(relation: Relation, node: PnnxNode) -> Step:
    if len(node.line.inputs) == 2:
        return Step(Compare(relation), node.inputs)
    return with_number(node, "other", Compare(relation), (0, -1))


def masked_fill(node: PnnxNode) -> Step:
    if len(node.line.inputs) == 3:
        return Step(Where(), [node.inputs[at] for at in (1, 2, 0)])
    return with_number(node, "value", Where(), (1, -1, 0))


def logical(op: Operator, node: PnnxNode) -> Step:
    need(all(x.dtype == "bool" for x in node.inputs), "takes numbers for bools")
    return Step(op, node.inputs)


def gelu(node: PnnxNode) -> Operator:
    approximate: Any = node.word("approximate", "none")
    return GELU(approximate)


def cumulative(kind: type[Cumulative], node: PnnxNode) -> Operator:
    need(node.x.is_float or node.x.dtype == "int64", "sums into int64, which no operator does")
    return kind(node.axis())


def reduced(kind: type[Reduction], node: PnnxNode) -> Operator:
    widens = kind is ReduceProd and not node.x.is_float and node.x.dtype != "int64"
    need(not widens, "multiplies into int64, which no operator does")
    return reduction(kind, node)


def argmax(smallest: bool, node: PnnxNode) -> Step:
    keepdims = node.flag("keepdim")
    if node.has("dim"):
        return Step(ArgMax(node.axis(), keepdims, smallest), [node.x])
    need(not keepdims, "keeps the axes that it flattens")
    return sketched([node.x], lambda x: x.reshaped(x.tensor.size).then(ArgMax(0, False, smallest)))


def top_k(node: PnnxNode) -> Operator:
    need(node.flag("sorted", True), "may give its values in any order")
    return TopK(node.axis(default=-1), node.integer("k"), node.flag("largest", True))


def rms_norm(node: PnnxNode) -> Step:
    epsilon = node.real("eps", float(np.finfo(np.float32).eps))
    op = RmsNorm(-len(node.integers("normalized_shape")), epsilon)
    return Step(op, [node.x, *node.weights("weight")])


def attention(node: PnnxNode) -> Operator:
    need(not node.real("dropout_p", 0), "drops weights at random")
    node.flag("enable_gqa")  # the shapes show it
    return Attention(
        scale=node.real("scale") if node.has("scale") else None,
        masked=len(node.line.inputs) > 3,
        after=0 if node.flag("is_causal") else None,
    )


OPERATORS: Mapping[str, Callable[[PnnxNode], Operator]] = {
    "gelu": gelu,
    "where": lambda node: Where(),
    "bitwiseand": lambda node: Bitwise("and"),
    "bitwiseor": lambda node: Bitwise("or"),
    "bitwisexor": lambda node: Bitwise("xor"),
    "bitwisenot": lambda node: Invert(),
    "gather": lambda node: GatherElements(node.axis()),
    "indexselect": lambda node: Gather(node.axis()),
    "scatter": lambda node: ScatterElements(node.axis()),
    "scatteradd": lambda node: ScatterElements(node.axis(), reduction="add"),
    "cumsum": functools.partial(cumulative, CumSum),
    "cumprod": functools.partial(cumulative, CumProd),
    "logcumsumexp": functools.partial(cumulative, LogCumSumExp),
    "amin": functools.partial(reduced, ReduceMin),
    "prod": functools.partial(reduced, ReduceProd),
    "topk": top_k,
    "triu": lambda node: Trilu(True, node.integer("diagonal", 0)),
    "tril": lambda node: Trilu(False, node.integer("diagonal", 0)),
    "einsum": lambda node: Einsum(node.word("equation")),
    "scaleddotproductattention": attention,
}

RULES: Mapping[str, Callable[[PnnxNode], Step]] = {
    **{name: of_operands(make) for name, make in OPERATORS.items()},
    **{name: functools.partial(compare, relation) for name, relation in RELATIONS.items()},
    "logicaland": functools.partial(logical, Bitwise("and")),
    "logicalor": functools.partial(logical, Bitwise("or")),
    "logicalxor": functools.partial(logical, Bitwise("xor")),
    "logicalnot": functools.partial(logical, Invert()),
    "maskedfill": masked_fill,
    "argmax": functools.partial(argmax, False),
    "argmin": functools.partial(argmax, True),
    "rmsnorm": rms_norm,
}
