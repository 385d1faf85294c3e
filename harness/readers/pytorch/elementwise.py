"""PyTorch's arithmetic, activations and logic."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from opparity.harness.readers.param.operations import FUNCTIONS, clip, mish
from opparity.harness.readers.param.step import need
from opparity.harness.readers.pytorch.call import Call, Rule
from opparity.ops import unary
from opparity.ops.binary import Add, Binary, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.graphs.sketch import Value
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Relation, Where
from opparity.ops.operator import Operator
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.elementary import Floor, Round, Sign
from opparity.ops.unary.gaussian import GELU, Erf
from opparity.ops.unary.glu import GLU

RELATIONS: Mapping[str, Relation] = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
ON_BOOLS: Mapping[type[Binary], Any] = {Add: "or", Maximum: "or", Mul: "and", Minimum: "and"}


def arithmetic(node: Call, kind: type[Binary], a: Value | float, b: Value | float) -> Value:
    if not isinstance(a, Value):
        assert isinstance(b, Value)
        return b.binary(kind, a, swapped=True)
    if not isinstance(b, Value) and (a.tensor.dtype == "bool" or not math.isfinite(b)):
        b = node.constant(b, a.tensor.dtype)
    if isinstance(b, Value):
        need(a.tensor.dtype == b.tensor.dtype, "promotes a dtype, which no operator does")
        if a.tensor.dtype == "bool" and kind in ON_BOOLS:
            return a.then(Bitwise(ON_BOOLS[kind]), b)
    return a.binary(kind, b)


def binary(kind: type[Binary], node: Call, swapped: bool = False) -> Value:
    need(node.blobs, "has no input")
    a, b = node.operand("input|self", 0), node.operand("other|exponent", 1)
    a, b, alpha = *((b, a) if swapped else (a, b)), node.real("alpha", 1)
    return arithmetic(node, kind, a, b.scaled(alpha) if isinstance(b, Value) else b * alpha)


def truncated(x: Value) -> Value:
    return abs(x).then(Floor()) * x.then(Sign()) if x.tensor.is_float else x


def divide(node: Call, rounding: str = "") -> Value:
    rounding, x = node.word("rounding_mode", rounding), node.x
    need(rounding or x.tensor.is_float, "divides integers into floats, which no operator does")
    if rounding == "floor" and not x.tensor.is_float:
        return (x - remainder(False, node)) / node.operand("other", 1)
    y = binary(Div, node)
    return y.then(Floor()) if rounding == "floor" else truncated(y) if rounding else y


def pair(node: Call) -> tuple[Value, Value]:
    dtype = node.x.tensor.dtype
    return node.tensor("input|self", 0, dtype), node.tensor("other", 1, dtype)


def on_pair(op: Operator, node: Call) -> Value:
    return node.sketch.step(op, *pair(node))[0]


def remainder(truncates: bool, node: Call) -> Value:
    return on_pair(Mod(truncates), node)


def logical(op: Operator, node: Call) -> list[Value]:
    return node.sketch.step(op, *(x.cast("bool") for x in node.inputs))


def where(node: Call) -> Value:
    dtype = node.inputs[1].tensor.dtype if len(node.blobs) > 1 else node.dtype
    choices = node.tensor("input|self", 1, dtype), node.tensor("other", 2, dtype)
    return node.x.then(Where(), *choices)


def masked_fill(node: Call) -> Value:
    fill = node.tensor("value", 2, node.x.tensor.dtype)
    return node.tensor("mask", 1, "bool").then(Where(), fill, node.x)


def clamp(node: Call) -> Operator | Value:
    x, low, high = node.x, node.given("min"), node.given("max")
    if isinstance(low, int | float) and isinstance(high, int | float) and x.tensor.is_float:
        return clip(min(low, high), high)
    for kind, key in ((Maximum, "min"), (Minimum, "max")):
        x = arithmetic(node, kind, x, node.operand(key, 1)) if node.has(key) else x
    return x


def nan_to_num(node: Call) -> Value:
    y = x = node.x
    dtype = x.tensor.dtype
    largest = {"float16": 65504.0, "bfloat16": 3.3895314e38}.get(dtype, 3.4028235e38)
    kinds: dict[Any, float] = {"nan": 0, "posinf": largest, "neginf": -largest}
    for kind, default in kinds.items():
        y = x.then(Classify(kind)).then(Where(), node.constant(node.real(kind, default), dtype), y)
    return y


def fused(kind: type[Binary], node: Call) -> Value:
    x, a, b = node.inputs
    return x + a.binary(kind, b).scaled(node.real("value", 1))


def beside_zero(node: Call, x: Value, relation: Relation) -> Value:
    return x.then(Compare(relation), node.constant(0, x.tensor.dtype))


def atan2(node: Call) -> Value:
    """Undefined where the sign of a zero decides."""
    y, x = pair(node)
    angle, half_turn = (y / x).then(FUNCTIONS["atan"]), y / abs(y) * math.pi
    angle = beside_zero(node, x, "less").then(Where(), angle + half_turn, angle)
    return beside_zero(node, x, "equal").then(Where(), half_turn / 2, angle)


def xlogy(node: Call) -> Value:
    x, y = pair(node)
    is_void = beside_zero(node, x, "equal").then(Bitwise("and"), beside_zero(node, y, "less_equal"))
    return x * is_void.then(Where(), node.constant(1, y.tensor.dtype), y).then(unary.Log())


def lerp(node: Call) -> Value:
    return node.x + (node.inputs[1] - node.x) * node.operand("weight", 2)


def elu(node: Call) -> Value:
    """ATen also writes SELU and CELU so."""
    x, inner, op = node.x, node.real("input_scale", 1), smooth.ELU(node.real("alpha", 1))
    if inner == 1:
        return x.then(op).scaled(node.real("scale", 1))
    return (x.then(piecewise.ReLU()) + (x.binary(Minimum, 0) * inner).then(op)) * node.real("scale")


def dropout(node: Call) -> Operator:
    ratio = node.real("p", 0.5)
    need(not (node.flag("training|train") and ratio), "drops at random")
    return Dropout(ratio)


def rrelu(node: Call) -> Operator:
    need(not node.flag("training"), "draws its slopes at random")
    return piecewise.ReLU((node.real("lower", 1 / 8) + node.real("upper", 1 / 3)) / 2)


RULES: Mapping[str, Rule] = {
    **{name: partial(lambda op, node: op, op) for name, op in FUNCTIONS.items()},
    "add": partial(binary, Add),
    "sub subtract": partial(binary, Sub),
    "rsub": partial(binary, Sub, swapped=True),
    "mul multiply": partial(binary, Mul),
    "div divide truedivide": divide,
    "floordivide": partial(divide, rounding="floor"),
    "pow": partial(binary, Pow),
    "maximum": partial(binary, Maximum),
    "minimum": partial(binary, Minimum),
    "remainder": partial(remainder, False),
    "fmod": partial(remainder, True),
    "addcmul": partial(fused, Mul),
    "addcdiv": partial(fused, Div),
    "lerp": lerp,
    "atan2 arctan2": atan2,
    "xlogy specialxlogy": xlogy,
    "trunc": lambda node: truncated(node.x),
    "frac": lambda node: node.x - truncated(node.x),
    "round": lambda node: Round() if node.x.tensor.is_float else node.x,
    "erfc": lambda node: 1 - node.x.then(Erf()),
    "exp2": lambda node: node.x.binary(Pow, 2, swapped=True),
    "log2": lambda node: node.x.then(unary.Log()) / math.log(2),
    "log10": lambda node: node.x.then(unary.Log()) / math.log(10),
    "to tocopy typeas": lambda node: node.x.cast(node.dtype),
    "clamp clip clampmin clampmax": clamp,
    "nantonum": nan_to_num,
    **{name: partial(on_pair, Compare(relation)) for name, relation in RELATIONS.items()},
    "where": where,
    "maskedfill": masked_fill,
    "isnan": lambda node: Classify("nan"),
    "isfinite": lambda node: (
        node.x.then(Classify("nan"))
        .then(Bitwise("or"), node.x.then(Classify("inf")))
        .then(Invert())
    ),
    "isinf": lambda node: Classify("inf"),
    "bitwiseand and iand": partial(on_pair, Bitwise("and")),
    "bitwiseor or ior": partial(on_pair, Bitwise("or")),
    "bitwisexor xor ixor": partial(on_pair, Bitwise("xor")),
    "bitwiseleftshift lshift": partial(on_pair, BitShift("left")),
    "bitwiserightshift rshift": partial(on_pair, BitShift("right")),
    "bitwisenot": lambda node: Invert(),
    "logicaland": partial(logical, Bitwise("and")),
    "logicalor": partial(logical, Bitwise("or")),
    "logicalxor": partial(logical, Bitwise("xor")),
    "logicalnot": partial(logical, Invert()),
    "softshrink": lambda node: node.x - node.x.then(clip(-(edge := node.real("lambd", 0.5)), edge)),
    "relu": lambda node: piecewise.ReLU(),
    "leakyrelu": lambda node: piecewise.ReLU(node.real("negative_slope", 0.01)),
    "rrelu rreluwithnoisefunctional": rrelu,
    "relu6": lambda node: piecewise.ReLU6(),
    "hardtanh": lambda node: clip(node.real("min_val", -1), node.real("max_val", 1)),
    "threshold": lambda node: piecewise.Threshold(node.real("threshold"), node.real("value")),
    "hardshrink": lambda node: piecewise.HardShrink(node.real("lambd", 0.5)),
    "hardsigmoid": lambda node: piecewise.HardSigmoid(),
    "hardswish": lambda node: piecewise.HardSwish(),
    "elu": elu,
    "selu": lambda node: smooth.SELU(),
    "celu": lambda node: smooth.CELU(node.real("alpha", 1)),
    "gelu": lambda node: GELU(node.word("approximate", "none")),
    "sigmoid": lambda node: smooth.Sigmoid(),
    "logsigmoid": lambda node: -(-node.x).then(smooth.Softplus()),
    "silu": lambda node: smooth.SiLU(),
    "mish": lambda node: mish(node.x),
    "tanhshrink": lambda node: smooth.TanhShrink(),
    "softsign": lambda node: smooth.Softsign(),
    "softplus": lambda node: smooth.Softplus(node.real("beta", 1), node.real("threshold", 20)),
    "glu": lambda node: GLU(node.integer("dim", -1)),
    "dropout featuredropout alphadropout featurealphadropout": dropout,
}
