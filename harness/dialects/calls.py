"""Programs for runtimes with a Python API: the lowering makes the calls, and they are recorded.

The result is the source of `def model(x0, x1, ...)`. Only literals and recorded names reach it,
so nothing that a document says can become code.
"""

import math
from collections.abc import Sequence
from functools import partialmethod
from typing import Any, NamedTuple

from opparity.harness.dialects.dialect import Builder, Decompose, Node, Program, Trial
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod
from opparity.ops.operator import Operator
from opparity.ops.spatial.unfolding import Blocks
from opparity.ops.tensor import Array, Shape


class Record(NamedTuple):
    lines: list[str]
    nodes: list[Node]


class Symbol:
    """A name in the recorded function. Attributes, calls, indexing and + - * / are recorded."""

    def __init__(self, text: str, record: Record) -> None:
        self._text = text
        self._record = record

    def __getattr__(self, name: str) -> "Symbol":
        if name.startswith("__") or not name.isidentifier():
            raise AttributeError(name)
        return Symbol(f"{self._text}.{name}", self._record)

    def __call__(self, *args: object, **keywords: object) -> "Symbol":
        arguments = [*map(literal, args), *(f"{k}={literal(v)}" for k, v in keywords.items())]
        fields = {**{f"arg{at}": value for at, value in enumerate(args)}, **keywords}
        self._record.nodes.append(
            Node(self._text, {k: v for k, v in fields.items() if not isinstance(v, Symbol)})
        )
        return self._assign(f"{self._text}({', '.join(arguments)})")

    def __getitem__(self, index: object) -> "Symbol":
        return Symbol(f"{self._text}[{literal(index)}]", self._record)

    __iter__ = None  # or unpacking would index without end

    def _infix(self, sign: str, other: object) -> "Symbol":
        return self._assign(f"{self._text} {sign} {literal(other)}")

    __add__ = partialmethod(_infix, "+")
    __sub__ = partialmethod(_infix, "-")
    __mul__ = partialmethod(_infix, "*")
    __truediv__ = partialmethod(_infix, "/")

    def evaluated(self) -> "Symbol":
        """A subscript is written out at each use, so each use would make a copy of its own."""
        return self if self._text.isidentifier() else self._assign(self._text)

    def _assign(self, expression: str) -> "Symbol":
        name = f"v{len(self._record.lines)}"
        self._record.lines.append(f"{name} = {expression}")
        return Symbol(name, self._record)


def literal(value: object) -> str:
    match value:
        case Symbol():
            return value._text
        case float():
            return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        case None | bool() | int() | str():
            return repr(value)
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
        case slice():
            return f"slice{literal((value.start, value.stop, value.step))}"
    raise TypeError(f"{type(value).__name__} cannot be written as a literal")


class CallBuilder(Builder):
    """The driver runs the source, and calls `model` with the feeds and constants by name."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._record = Record([], self.nodes)
        self.shape = self.case.inputs[0].shape
        """That of the step's first operand."""
        self._arguments: list[Symbol] = []
        self._constants: dict[str, Array] = {}
        self._feeds: dict[str, Array] = {}
        for position, value in enumerate(trial.values):
            arrays = self._constants if position in trial.constant_inputs else self._feeds
            arrays[f"x{position}"] = value
            self._arguments.append(self.name(f"x{position}"))

    def turn_to(self, trial: Trial, handles: Sequence[Any]) -> None:
        super().turn_to(trial, handles)
        self.shape = self.case.inputs[0].shape

    def name(self, name: str) -> Symbol:
        """Something that the driver defines for the source, such as the runtime's module."""
        return Symbol(name, self._record)

    def number_of(self, value: float) -> float:
        """An attribute as a literal that does not turn the step's integers into floats."""
        return value if self.case.inputs[0].is_float else int(value)

    def constant(self, value: Array) -> Symbol:
        """An array that follows from the attributes and shapes alone, never from the data."""
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        self._arguments.append(self.name(name))
        return self._arguments[-1]

    def inputs(self) -> Sequence[Symbol]:
        return self._arguments[: len(self.whole.values)]

    def finish(self, outputs: Sequence[Any]) -> Program:
        header = f"def model({', '.join(map(literal, self._arguments))}):"
        source = (
            "\n    ".join([header, *self._record.lines, f"return {literal(list(outputs))}"]) + "\n"
        )
        return Program(source, self._constants, self._feeds, composed=self.composed)


def function_name(op: Operator, *, logical: bool = False) -> str:
    """The usual name of a function of elements. `logical` asks for those that take bools."""
    family = "logical" if logical else "bitwise"
    match op:
        case Compare():
            return op.relation
        case Bitwise():
            return f"{family}_{op.operation}"
        case Invert():
            return f"{family}_not"
        case BitShift():
            return f"bitwise_{op.direction}_shift"
        case Mod():
            return "fmod" if op.truncated else "remainder"
        case Classify():
            return f"is{op.kind}"
    return op.name


def block_geometry(op: Blocks) -> list[Shape]:
    """The arguments of `fold` and `unfold`, which take two axes and pad both ends alike."""
    pads = op.window.symmetric_pads
    if pads is None or len(pads) != 2:
        raise Decompose
    return [op.kernel, op.dilations, pads, op.strides]
