"""ncnn's expressions of extents, such as -1,*(0w,2),1h. A digit names an input blob."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from opparity.harness.formats.ncnn import AXIS_NAMES, NUMBER
from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.step import need
from opparity.ops.tensor import Shape, Tensor

EXTENT = re.compile(r"([0-9])([whdcn])")
ON_ONE: Mapping[str, Callable[[float], float]] = {
    "abs": abs,
    "neg": operator.neg,
    "square": lambda a: a * a,
    "sqrt": math.sqrt,
    "trunc": math.trunc,
    "ceil": math.ceil,
    "floor": math.floor,
    "round": lambda a: math.trunc(a + math.copysign(0.5, a)),
}
ON_TWO: Mapping[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    # As in C, integers are divided towards zero.
    "//": lambda a, b: math.trunc(a / b) if isinstance(a + b, int) else a // b,
    "max": max,
    "min": min,
    "fmod": math.fmod,
    "remainder": operator.mod,
}


def evaluate(text: str, blobs: Sequence[Tensor]) -> Shape:
    stack: list[float] = []
    for token in reversed(re.findall(r"[^(),]+", text)):
        try:
            if token in ON_ONE:
                stack.append(ON_ONE[token](stack.pop()))
            elif token in ON_TWO:
                stack.append(ON_TWO[token](stack.pop(), stack.pop()))
            else:
                stack.append(_leaf(token, blobs))
        except (IndexError, ValueError, ArithmeticError):
            raise Skip(f"{token[:40]} in its expression cannot be worked out") from None
        need(abs(stack[-1]) <= 2**31, "a number in its expression is too large")
    return tuple(map(int, reversed(stack)))


def _leaf(token: str, blobs: Sequence[Tensor]) -> float:
    if match := EXTENT.fullmatch(token):
        shape = blobs[int(match[1])].shape
        return dict(zip("n" + AXIS_NAMES[len(shape) - 1], shape, strict=True)).get(match[2], 1)
    need(re.fullmatch(NUMBER, token), f"{token[:40]} in its expression is not understood")
    return int(number) if (number := float(token)).is_integer() else number
