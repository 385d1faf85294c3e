"""Operands, attributes and types, as the dumps of MindSpore 1.0 to 2.x print them."""

import functools
import re

from opparity.harness.readers.mindspore.values import (
    DTYPES,
    Constant,
    Function,
    NodeRef,
    Primitive,
    PrimitiveClass,
    TypeName,
    Vague,
)
from opparity.ops.tensor import Tensor

PUNCTUATION = re.compile(r'"[^"]*"|[][(){}<>,]')
NUMBER = re.compile(r"(?:([IUF])\d+\()?(-?\d{1,19}(\.\d*)?(e[-+]?\d+)?)\)?")
PARAMETER = re.compile(r"%para\d+")
TYPE_NAME = re.compile(r"(?:BF|[IUF]|B?Float|U?Int|Complex)\d+|Bool")
CONSTANT_TENSOR = re.compile(
    r"Tensor\(shape ?= ?\[([^]]*)\], ?dtype ?= ?(\w+)(?:, ?value ?= ?(.*)\))?"
)
TENSOR_TYPE = re.compile(
    r"<?(?:Ref\[)?(?:Tensor|Array)[(\[](\w+)[)\]]\]?"
    r"(?:x(?:\[const vector\])?|, *)?(?:[(\[]([^])]*)[])])?"
)
EXTENTS = re.compile(r"(?:\d{1,18}(?:, *|$))*")
PRIMITIVE = re.compile(r"(?:\w+::)?(?:S[-_]Prim[-_])?(?:PrimFunc_|MultitypeFuncGraph_)?([\w-]+)")
ATTRIBUTE = re.compile(r"(\w+) ?[=:] ?(.*)")
WORDS: dict[str, object] = {
    "None": None,
    "ClassType": PrimitiveClass(),
    **dict.fromkeys(["Bool(1)", "true", "True"], True),
    **dict.fromkeys(["Bool(0)", "false", "False"], False),
}

# A dump repeats a few hundred texts many thousand times.
remembered = functools.lru_cache(maxsize=8192)


def split(text: str) -> list[str]:
    """The items between the commas that no bracket encloses."""
    items, start, depth = [], 0, 0
    for mark in PUNCTUATION.finditer(text):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [item for item in (*items, text[start:].strip()) if item]


def enclosed(text: str, start: int) -> str | None:
    """What the bracket at `start` encloses; None if it never closes."""
    depth = 0
    for mark in PUNCTUATION.finditer(text, start):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth == 0:
            return text[start + 1 : mark.start()]
    return None


def nesting(text: str) -> int:
    depth = deepest = 0
    for mark in PUNCTUATION.findall(text):
        depth += (mark in "([{") - (mark in ")]}")
        deepest = max(deepest, depth)
    return deepest


def parameter_key(text: str) -> str:
    """The number identifies it, and the name varies within a dump; but some number them all 0."""
    number = PARAMETER.match(text)
    return number[0] if number and number[0] != "%para0" else text.replace("ф", "")


@remembered
def operand(text: str, depth: int = 0) -> object:
    if text in WORDS:
        return WORDS[text]
    if text.startswith("$(@") and ":para" in text:  # a parameter of an enclosing graph
        text = "%" + text.rpartition(":")[2]
    if text.startswith("%"):
        return NodeRef(parameter_key(text) if PARAMETER.match(text) else text.partition("(")[0])
    if re.fullmatch(r"Parameter_\d+", text):  # one that is called
        return NodeRef(f"%para0_{text}")
    if text.startswith(("@", "FuncGraph::", "call @")):
        return Function(text.removeprefix("call ").removeprefix("@").removeprefix("FuncGraph::"))
    if text.startswith('"'):
        return text.strip('"')
    if text.startswith(("(", "[")) and depth < 2:
        return tuple(operand(item, depth + 1) for item in split(text[1:-1]))
    if number := NUMBER.fullmatch(text):
        return float(number[2]) if number[1] == "F" or number[3] or number[4] else int(number[2])
    if constant := CONSTANT_TENSOR.match(text):
        tensor = _tensor(constant[2], constant[1])
        if not isinstance(tensor, Tensor):
            return tensor
        items = [NUMBER.fullmatch(item) for item in (constant[3] or "").strip("[] ").split()]
        values = tuple(operand(item[0]) if item else Vague.UNKNOWN for item in items)
        scalar = tensor.rank == 0 and len(values) == 1
        return Constant(tensor.shape, tensor.dtype, values[0] if scalar else values)
    return TypeName(text) if TYPE_NAME.fullmatch(text) else Vague.UNKNOWN


def operand_or_word(text: str) -> object:
    """Some dumps leave the quotes off strings."""
    parsed = operand(text)
    return text if parsed is Vague.UNKNOWN and text.isidentifier() else parsed


@remembered
def attributes(text: str) -> tuple[tuple[str, object], ...]:
    pairs = filter(None, map(ATTRIBUTE.fullmatch, split(text)))
    return tuple((pair[1], operand_or_word(pair[2])) for pair in pairs)


@remembered
def callee(text: str, attribute_text: str) -> object:
    value = operand(text)
    if isinstance(value, NodeRef | Function | PrimitiveClass):
        return value
    name = PRIMITIVE.match(text)
    return Primitive(name[1], attributes(attribute_text)) if name else Vague.UNKNOWN


@remembered
def declared_type(text: str) -> object:
    if tensor := TENSOR_TYPE.match(text):
        return _tensor(tensor[1], tensor[2] or "")
    if text in ("", "Undefined", "<null>"):
        return Vague.UNKNOWN
    if "Tensor" not in text:
        return Vague.PLAIN
    parts = split(text[1:-1]) if text.startswith("<Tuple[") else []
    if len(parts) < 2 or "(" not in parts[1] or "Tuple" in parts[0][len("Tuple") :]:
        return Vague.UNKNOWN
    kinds = split(parts[0].partition("[")[2][:-1])
    shapes = split(parts[1].partition("(")[2][:-1])
    if len(kinds) == 1:  # Tuple[Tensor[Float32]*3]
        kinds = [kinds[0].partition("*")[0]] * len(shapes)
    return tuple(
        declared_type(f"<{kind}, {shape}>") for kind, shape in zip(kinds, shapes, strict=False)
    )


@remembered
def declared_types(text: str) -> tuple[object, ...]:
    return tuple(map(declared_type, split(text)))


def _tensor(dtype: str, extents: str) -> object:
    if dtype not in DTYPES or not EXTENTS.fullmatch(extents):
        return Vague.FOREIGN
    return Tensor(tuple(map(int, re.findall(r"\d+", extents))), DTYPES[dtype])
