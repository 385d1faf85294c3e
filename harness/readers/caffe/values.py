"""What a notebook's expressions stand for, worked out from their syntax and never run."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opparity.harness.readers.document import Skip
from opparity.ops.tensor import Shape

RANDOM = ("rand", "randn")
SHAPED = ("zeros", "ones", "empty", "random", "random_sample")
COPIES = ("array", "asarray", "list", "astype", "copy")


@dataclass(frozen=True)
class Data:
    """An array, of which only the shape matters."""

    shape: Shape


class Opaque(Skip):
    def __init__(self, node: ast.AST) -> None:
        super().__init__(f"cannot tell what {ast.unparse(node)[:60]} is without running it")


def is_shape(value: object) -> bool:
    return isinstance(value, tuple) and all(type(extent) is int for extent in value)


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def evaluate(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """A number, a string, `Data`, or a tuple or dictionary of them. Raises `Opaque`."""
    match node:
        case ast.Constant(bool() | int() | float() | str() as value):
            return value
        case ast.Name(name) if names.get(name) is not None:
            return names[name]
        case ast.UnaryOp(ast.USub(), operand):
            if isinstance(number := evaluate(operand, names), int | float):
                return -number
        case ast.Tuple(items) | ast.List(items):
            return sequence(items, names)
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            pairs = zip(keys, values, strict=True)
            return {evaluate(key, names): evaluate(value, names) for key, value in pairs if key}
        case ast.Subscript(container, ast.Constant(key)):
            if isinstance(table := evaluate(container, names), dict) and key in table:
                return table[key]
        case ast.Attribute(ast.Attribute(ast.Name("P" | "params")), name):
            return name  # an enum's value, such as P.Pooling.MAX
        case ast.GeneratorExp(_, [loop]) | ast.ListComp(_, [loop]) if not loop.ifs:
            if isinstance(looped := evaluate(loop.iter, names), Data) and is_scalar(node.elt):
                return Data(looped.shape[:1])
        case ast.Call():
            return call_value(node, names)
    raise Opaque(node)


def is_scalar(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.Constant)


def sequence(items: list[ast.expr], names: Mapping[str, Any]) -> tuple[Any, ...]:
    values: list[Any] = []
    for item in items:
        if not isinstance(item, ast.Starred):
            values.append(evaluate(item, names))
        elif is_shape(spread := evaluate(item.value, names)) and len(spread) <= 32:
            values += spread
        else:
            raise Opaque(item)
    return tuple(values)


def keywords(call: ast.Call, names: Mapping[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for keyword in call.keywords:
        value = evaluate(keyword.value, names)
        if keyword.arg is None and not isinstance(value, dict):
            raise Opaque(keyword.value)
        given |= {keyword.arg: value} if keyword.arg else value
    return given


def call_value(call: ast.Call, names: Mapping[str, Any]) -> Any:
    name, operands = called_name(call), call.args
    if name == "dict" and not operands:
        return keywords(call, names)
    # x.reshape(s) is np.reshape(x, s).
    if isinstance(call.func, ast.Attribute) and name in ("astype", "copy", "reshape"):
        receiver = call.func.value
        if not (isinstance(receiver, ast.Name) and receiver.id in ("np", "numpy")):
            operands = [receiver, *operands]
    if name in COPIES and operands:
        return evaluate(operands[0], names)
    match name, sequence(operands, names):
        case _, extents if name in RANDOM and is_shape(extents):
            return Data(extents)
        case _, (shape,) if name in SHAPED and is_shape(shape):
            return Data(shape)
        case (("range" | "arange"), (int(length),)):
            return Data((length,))
        case "reshape", (Data(old), *rest):
            new = rest[0] if len(rest) == 1 and is_shape(rest[0]) else tuple(rest)
            if is_shape(new) and math.prod(new) == math.prod(old):
                return Data(new)
    raise Opaque(call)
