"""The Python around the layers: arithmetic on shapes, tuples and flags, folded to constants."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from opparity.harness.readers.document import Skip
from opparity.harness.readers.mindspore.values import (
    DTYPES,
    Choice,
    Cut,
    Function,
    Keywords,
    Primitive,
    TypeName,
    Vague,
    flat_tuple,
)
from opparity.ops.tensor import Tensor

SCALAR_TO_TENSOR = "ScalarToArray scalar_to_array ScalarToTensor"
LONGEST_TUPLE = 64
LARGEST_NUMBER = 2**63


def _on_constants(function: Callable[..., object], *kinds: type) -> Callable[..., object]:
    def fold(*values: object) -> object:
        parts = (part for v in values for part in (v if isinstance(v, tuple) else (v,)))
        known = all(isinstance(value, kinds) for value in values) and not any(
            isinstance(part, Vague | Tensor | tuple) for part in parts
        )
        result = function(*values) if known else Vague.UNKNOWN
        if isinstance(result, tuple) and len(result) > LONGEST_TUPLE:
            return Vague.PLAIN
        return Vague.PLAIN if isinstance(result, int) and abs(result) > LARGEST_NUMBER else result

    return fold


def _arithmetic(function: Callable[..., object]) -> Callable[..., object]:
    return _on_constants(function, int, float)


def _comparison(function: Callable[..., object]) -> Callable[..., object]:
    return _on_constants(function, int, float, str, tuple, type(None), TypeName)


def _switch(condition: object, then: object, otherwise: object) -> object:
    if isinstance(condition, bool):
        return then if condition else otherwise
    if isinstance(then, Function) and isinstance(otherwise, Function):
        return Choice((then, otherwise))
    return Vague.UNKNOWN


def _attribute(value: object, name: object) -> object:
    if not isinstance(name, str):
        return Vague.UNKNOWN
    if isinstance(value, tuple):
        return value if name == "__ms_iter__" else Primitive(name, bound=(value,))
    if isinstance(value, Tensor):
        facts = {"shape": value.shape, "ndim": value.rank, "dtype": TypeName(value.dtype)}
        return facts[name] if name in facts else Primitive(name, bound=(value,))
    if isinstance(value, bool | int):
        return Primitive(name, bound=(value,))
    # A function of a module, such as F.add.
    return Primitive(name) if value == Primitive("module") else Vague.UNKNOWN


def _item(sequence: object, index: Any) -> object:
    if not isinstance(sequence, tuple):
        return Vague.UNKNOWN
    key: Any = slice(index.start, index.end, index.step) if isinstance(index, Cut) else index
    return sequence[key]


def _scalar_tensor(_: object, dtype: object = None) -> object:
    known = DTYPES.get(dtype.name) if isinstance(dtype, TypeName) else "float32"
    return Tensor((), known) if known else Vague.FOREIGN


_PLUMBING: dict[str, Callable[..., object]] = {
    "MakeTuple make_tuple MakeList make_list": lambda *items: flat_tuple(items),
    "Depend depend Load identity Identity StopGradient stop_gradient value": lambda x, *_: x,
    "getitem TupleGetItem tuple_getitem list_getitem": _item,
    "make_dict": lambda keys, values: Keywords(tuple(zip(keys, values, strict=True))),
    "getattr": _attribute,
    "Switch switch": _switch,
    "Shape shape": lambda x: x.shape,
    "Rank rank dim": lambda x: x.rank,
    "DType dtype": lambda x: TypeName(x.dtype),
    SCALAR_TO_TENSOR: _scalar_tensor,
    "inner_len sequence_len tuple_len __len__": len,
    "is_": _comparison(operator.is_),
    "is_not": _comparison(operator.is_not),
}
_RULES: dict[str, Callable[..., object]] = {
    **_PLUMBING,
    "make_slice": _on_constants(Cut, int, type(None)),
    "make_range": lambda *limits: tuple(range(*limits)[:LONGEST_TUPLE]),
    "resolve": lambda *_: Primitive("module"),
    "Cond": lambda value, _: _comparison(bool)(value),
    "__bool__": _comparison(bool),
    "raise": lambda *_: Vague.NEVER,
    "add scalar_add ScalarAdd": _on_constants(operator.add, int, float, tuple),
    "sub scalar_sub ScalarSub": _arithmetic(operator.sub),
    "mul scalar_mul ScalarMul": _arithmetic(operator.mul),
    "floordiv scalar_floordiv ScalarFloorDiv": _arithmetic(operator.floordiv),
    "negative scalar_usub ScalarUsub": _arithmetic(operator.neg),
    "equal scalar_eq": _comparison(operator.eq),
    "not_equal scalar_ne": _comparison(operator.ne),
    "in": _comparison(lambda item, items: item in items),
    "less scalar_lt": _arithmetic(operator.lt),
    "less_equal scalar_le": _arithmetic(operator.le),
    "greater scalar_gt": _arithmetic(operator.gt),
    "greater_equal scalar_ge": _arithmetic(operator.ge),
    "logical_not bool_not": _comparison(operator.not_),
}
RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}

PLUMBING = {name for names in _PLUMBING for name in names.split()}
PLUMBING |= {"UpdateState", "Partial", "UnpackGraph", "Assign", "isinstance", "grad", "J"}
PLUMBING |= {"setattr", "make_keyword_arg", "append"}
"""Primitives that take or give tensors, and compute nothing."""

_KEEP_TYPE = (
    "ACos Asin Atan Ceil CeLU Cos Cosh CumSum Erf Erfc Expm1 FastGeLU Floor GeLU Gelu HShrink "
    "Log1p L2Normalize Mish OnesLike Reciprocal Round Rsqrt Sign Sin Sinh SoftShrink Tan "
    "TensorMove Tril Triu ZerosLike"
)
KEEP_TYPE = frozenset(_KEEP_TYPE.split())
"""Primitives that make no case, but whose result is typed as their first operand."""


def fold(name: str, operands: Sequence[object]) -> object:
    """Raises `Skip` where the operands are not what the rule is for."""
    if name not in RULES:
        return Vague.UNKNOWN
    try:
        return RULES[name](*operands)
    except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError):
        raise Skip("which cannot be worked out from what the dump says") from None
