"""The formulas in a model of a wrong answer: restricted expressions over NumPy arrays."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes

from opparity.ops.graphs.walk import precise
from opparity.ops.tensor import Array, DType, held

FROM_NUMPY = (
    "broadcast_to ceil clip concatenate exp flip floor indices isfinite isinf isnan log "
    "maximum minimum moveaxis repeat reshape rint roll sign signbit sqrt swapaxes take transpose "
    "trunc where"
)


def cast(x: Array, dtype: DType) -> Array:
    return precise(held(x, dtype))


def shape(x: Array) -> tuple[int, ...]:
    return np.shape(x)


def _plain(name: str) -> Callable[..., Any]:
    """A NumPy function without `out`, by which a formula could change the trial's own values."""
    function = getattr(np, name)
    return lambda *given, **keys: function(
        *(x.copy() if isinstance(x, np.ndarray) else x for x in given),
        **{key: value for key, value in keys.items() if key != "out"},
    )


def bfloat16_bits(x: Array) -> Array:
    """The bfloat16 bits of each element as a number, so that 1 gives 16,256."""
    return (held(x, "bfloat16").view(np.uint32) >> 16).astype(np.float64)


ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _plain(name) for name in FROM_NUMPY.split()},
    **{f.__name__: f for f in (bfloat16_bits, cast, shape, slice)},
}
CONSTANTS = {"inf": math.inf, "nan": math.nan}
OF_ARRAYS = frozenset({"x", "y", "dy", "at", "generated"})


def _on_arrays(kind: type[ast.operator], plain: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """An operation past the interpreter's guard against long lists, which refuses arrays."""
    guarded = DEFAULT_OPERATORS[kind]
    arrays = np.ndarray, np.generic
    return lambda a, b: (plain if isinstance(a, arrays) or isinstance(b, arrays) else guarded)(a, b)


_GUARDED = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}
OPERATORS = DEFAULT_OPERATORS | {kind: _on_arrays(kind, f) for kind, f in _GUARDED.items()}


@functools.cache
def parse(text: str) -> ast.expr:
    return ast.parse(f"({text}\n)", mode="eval").body


def evaluate(parsed: ast.expr, names: Mapping[str, object], functions: Mapping[str, object]) -> Any:
    with np.errstate(all="ignore"):
        interpreter = EvalWithCompoundTypes(OPERATORS, dict(functions), {**CONSTANTS, **names})
        return interpreter.eval("", parsed)
