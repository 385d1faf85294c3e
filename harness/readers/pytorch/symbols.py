"""The symbolic extents of an exported program, and the arithmetic that it does on them."""

import ast
import contextlib
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from opparity.harness.readers.pytorch.archive import TensorMeta, Union
from opparity.ops.tensor import Shape

SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
LONGEST = 4000
UNKNOWN = (LookupError, ValueError, TypeError, ArithmeticError)
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **dict.fromkeys(("Integer", "TruncToInt"), int),
    **dict.fromkeys(("Float", "ToFloat"), float),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv", "Rational"), operator.truediv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, power: int(math.pow(base, power)),
    "FloatPow": math.pow,
    "OpaqueUnaryFn_sqrt": math.sqrt,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    "Max": max,
    "Min": min,
}
"""By the names that SymPy's `srepr` gives them."""


def symbol_of(size: Union) -> str | None:
    match size:
        case {"as_expr": {"expr_str": str(text)}} if found := SYMBOL.fullmatch(text):
            return found[1]
    return None


class Symbols(dict[str, int]):
    """Their values. While it is empty, the example's sizes hold."""

    def number(self, size: Union) -> Any:
        """None if it depends on the data."""
        match size:
            case {"as_int": int(value)} | {"as_float": float(value)}:
                return value
            case {"as_expr": {"hint": {"as_int": int(value)}}} if not self:
                return value
            case {"as_expr": {"expr_str": str(text)}} if len(text) < LONGEST:
                with contextlib.suppress(SyntaxError, RecursionError, MemoryError, *UNKNOWN):
                    value = self._computed(ast.parse(text, mode="eval").body)
                    return value if abs(value) < 2**63 else None
        return None

    def shape(self, meta: TensorMeta) -> Shape | None:
        shape = tuple(map(self.number, meta.sizes))
        return shape if all(type(n) is int and n >= 0 for n in shape) else None

    def _computed(self, term: ast.expr) -> Any:
        match term:
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return self[name]
            case ast.Call(ast.Name(name), arguments):
                return FUNCTIONS[name](*map(self._computed, arguments))
        return float(value) if isinstance(value := ast.literal_eval(term), str) else +value
