"""One ncnn layer: its inputs, and its numbered fields by name, with ncnn's defaults."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from opparity.harness.formats.ncnn import ARRAY, KEYS, NUMBER
from opparity.harness.readers.param.graph import ParamGraph
from opparity.harness.readers.param.lines import Line
from opparity.harness.readers.param.ncnn_expression import evaluate
from opparity.harness.readers.param.step import Operand, Operation, axis_of, need
from opparity.ops.operator import Operator
from opparity.ops.tensor import Shape

T = TypeVar("T")
INT32 = re.compile(r"[+-]?[0-9]{1,10}")


class NcnnLayer:
    """Every tensor has a batch axis in front of the Mat's own axes."""

    def __init__(self, graph: ParamGraph, line: Line) -> None:
        self.graph = graph
        self.line = line

    @property
    def x(self) -> Operand:
        need(self.line.inputs, "has no input")
        return self.graph.tensor(self.line.inputs[0])

    @property
    def inputs(self) -> list[Operand]:
        need(self.line.inputs, "has no input")
        return [self.graph.tensor(name) for name in self.line.inputs]

    def image(self, rank: int) -> Operand:
        """The input with `rank` spatial axes. A Mat of fewer axes is one channel, or one row."""
        x = self.x
        need(x.rank <= rank + 2, f"has an input of {x.rank - 1} axes, not {rank + 1}")
        if rank == 3 and x.rank == 4:
            return x.view(*x.shape[:2], 1, *x.shape[2:])
        return x.view(x.shape[0], *[1] * (rank + 2 - x.rank), *x.shape[1:])

    def sizes(self, name: str) -> Shape:
        """The values of a field that holds an expression."""
        text = self.line.fields.get(str(self._key(name)), "")
        return evaluate(text.strip('"'), self.inputs)

    def _key(self, name: str) -> int:
        key = KEYS[self.line.node.type][name]
        assert isinstance(key, int)
        return key

    def _integer(self, key: int, default: int) -> int:
        text = self.line.fields.get(str(key))
        return default if text is None else whole(text)

    def has(self, name: str) -> bool:
        return words(self.line, self._key(name)) not in ([], ['""'])

    def integer(self, name: str, default: int = 0) -> int:
        return self._integer(self._key(name), default)

    def real(self, name: str, default: float) -> float:
        return next(iter(self.reals(name)), default)

    def integers(self, name: str) -> Shape:
        return tuple(map(whole, words(self.line, self._key(name))))

    def reals(self, name: str) -> tuple[float, ...]:
        texts = words(self.line, self._key(name))
        need(all(re.fullmatch(NUMBER, text) for text in texts), f"its {name} is not a number")
        return tuple(map(float, texts))

    def choice(self, name: str, options: Sequence[T], default: int = 0) -> T:
        number = self.integer(name, default)
        need(0 <= number < len(options), f"no operator computes its {name} {number}")
        return options[number]

    def per_axis(self, name: str, rank: int, default: Shape | int, *, linked: bool = True) -> Shape:
        """A field for the last `rank` axes. If `linked`, the others default to the width's."""
        keys = KEYS[self.line.node.type][name]
        assert isinstance(keys, tuple)
        if isinstance(default, int):
            default = (self._integer(keys[-1], default) if linked else default,) * rank
        return tuple(map(self._integer, keys[-rank:], default))

    def pads(self, rank: int) -> Shape:
        before = self.per_axis("pad_before", rank, 0)
        return before + self.per_axis("pad_after", rank, before)

    def tensor_axis(self, axis: int, rank: int | None = None) -> int:
        return 1 + axis_of(axis, (rank or self.x.rank) - 1)

    def axis(self) -> int:
        return self.tensor_axis(self.integer("axis"))


Rule = Callable[[NcnnLayer], Operation | Operator]
"""It gives the layer's step, or else the operator that it applies to its first input."""


def whole(text: str) -> int:
    need(INT32.fullmatch(text) and abs(int(text)) <= 2**31, f"{text[:40]} is not an int32")
    return int(text)


def words(line: Line, key: int) -> list[str]:
    """A field's values, whether or not it is written as an array that starts with its length."""
    if (counted := line.fields.get(str(ARRAY - key))) is None:
        return [word for word in line.fields.get(str(key), "").split(",") if word]
    length, *values = counted.split(",")
    need(whole(length) == len(values), f"its array {ARRAY - key} is not of the length it states")
    return values
