"""ncnn's activations, as layers of their own and fused into others."""

import math
from collections.abc import Callable, Mapping

from opparity.harness.readers.param.ncnn_fields import NcnnLayer, Rule
from opparity.harness.readers.param.operations import clip, mish
from opparity.harness.readers.param.step import Operation, need, require, sketched
from opparity.ops import unary
from opparity.ops.graphs.sketch import Value
from opparity.ops.operator import Operator
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.power import Power


def hard_swish(x: Value, alpha: float, beta: float) -> Value:
    # A sixth printed to six places is too far from one to pass for it.
    if math.isclose(alpha, 1 / 6, rel_tol=2.1e-7) and beta == 0.5:
        return x.then(piecewise.HardSwish())
    return x * x.then(piecewise.HardSigmoid(alpha, beta))


FUSED: Mapping[int, tuple[int, Callable[..., Value]]] = {
    1: (0, lambda x: x.then(piecewise.ReLU())),
    2: (1, lambda x, slope: x.then(piecewise.ReLU(slope))),
    3: (2, lambda x, low, high: x.then(clip(low, high))),
    4: (0, lambda x: x.then(smooth.Sigmoid())),
    5: (0, mish),
    6: (2, hard_swish),
}
"""By `activation_type`: how many parameters it takes, and what it computes."""


def fused(layer: NcnnLayer, step: Operation) -> Operation:
    return step.then(fused_activation(layer)) if layer.integer("activation_type") else step


def fused_activation(layer: NcnnLayer) -> Callable[[Value], Value]:
    kind, parameters = layer.integer("activation_type"), layer.reals("activation_params")
    if not kind:
        return lambda y: y
    need(kind in FUSED, f"has the unknown activation_type {kind}")
    count, activation = FUSED[kind]
    require(len(parameters) >= count, f"its activation_type {kind} lacks its parameters")
    return lambda y: activation(y, *parameters[:count])


def affine(layer: NcnnLayer, x: Value) -> Value:
    scaling = Power(1.0, layer.real("scale", 1), layer.real("shift", 0))
    return x if scaling == Power() else x.then(scaling)


def log_of_base(layer: NcnnLayer) -> float:
    base = layer.real("base", -1)
    need(base == -1 or 0 < base != 1, "has a base that is 1 or not positive")
    return 1.0 if base == -1 else math.log(base)


def exp(layer: NcnnLayer, x: Value) -> Value:
    y, factor = affine(layer, x), log_of_base(layer)
    return y.scaled(factor).then(unary.Exp())


def log(layer: NcnnLayer, x: Value) -> Value:
    y, factor = affine(layer, x).then(unary.Log()), log_of_base(layer)
    return y if factor == 1 else y / factor


def selu(layer: NcnnLayer, x: Value) -> Value:
    stated = layer.real("alpha", smooth.SELU_ALPHA), layer.real("scale", smooth.SELU_SCALE)
    pairs = zip(stated, (smooth.SELU_ALPHA, smooth.SELU_SCALE), strict=True)
    if all(math.isclose(*pair, rel_tol=2.1e-7) for pair in pairs):
        return x.then(smooth.SELU())
    return x.then(smooth.ELU(stated[0])) * stated[1]


def shrink(layer: NcnnLayer) -> Operator:
    need(not layer.real("bias", 0), "no operator computes it with this bias")
    return piecewise.HardShrink(layer.real("lambd", 0.5))


def dropout(layer: NcnnLayer) -> Operator:
    factor = layer.real("scale", 1)
    return Dropout() if factor == 1 else Power(scale=factor)


def formula(write: Callable[[NcnnLayer, Value], Value]) -> Rule:
    """For a layer that may take several operators."""
    return lambda layer: sketched([layer.x], lambda x: write(layer, x))


RULES: Mapping[str, Rule] = {
    "ReLU": lambda layer: piecewise.ReLU(layer.real("slope", 0)),
    "Clip": lambda layer: clip(layer.real("min", -math.inf), layer.real("max", math.inf)),
    "HardSigmoid": lambda layer: piecewise.HardSigmoid(
        layer.real("alpha", 0.2), layer.real("beta", 0.5)
    ),
    "Shrink": shrink,
    "ELU": lambda layer: smooth.ELU(layer.real("alpha", 0.1)),
    "CELU": lambda layer: smooth.CELU(layer.real("alpha", 1)),
    "Sigmoid": lambda layer: smooth.Sigmoid(),
    "Swish": lambda layer: smooth.SiLU(),
    "TanH": lambda layer: smooth.Tanh(),
    **dict.fromkeys(("Softplus", "BNLL"), lambda layer: smooth.Softplus()),
    "AbsVal": lambda layer: unary.Abs(),
    "Power": lambda layer: Power(
        layer.real("power", 1), layer.real("scale", 1), layer.real("shift", 0)
    ),
    "Dropout": dropout,
    "HardSwish": formula(
        lambda layer, x: hard_swish(x, layer.real("alpha", 0.2), layer.real("beta", 0.5))
    ),
    "Mish": formula(lambda layer, x: mish(x)),
    "SELU": formula(selu),
    "Exp": formula(exp),
    "Log": formula(log),
}
