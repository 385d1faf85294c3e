"""One use of a primitive, and the table of functions that read one as an operator."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.mindspore.values import Constant, Primitive, Vague
from opparity.ops.operator import Operator
from opparity.ops.tensor import Shape, Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Translation:
    op: Operator
    inputs: tuple[Tensor, ...]
    assumed: tuple[str, ...] = ()
    gives_tuple: bool = False
    spelling: str | None = None
    """The spelling of the mindspore dialect in which it was written, unless that is plain."""

    def by_types(self) -> "Translation":
        """A copy without the names and values of its inputs."""
        return replace(self, inputs=tuple(Tensor(t.shape, t.dtype) for t in self.inputs))

    def result(self, outputs: tuple[Tensor, ...]) -> object:
        if not outputs:
            return Vague.UNKNOWN
        return outputs if self.gives_tuple else outputs[0]


@dataclass(frozen=True)
class Arguments:
    """Arguments by name: what MindSpore 1 prints as an attribute, 2 prints as an input."""

    values: Mapping[str, object]
    declared: object
    """The type of the result."""

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self.values.get(name)
        value = default if value is None else value
        if isinstance(value, Constant) and kind is not Tensor:
            value = value.value
        if value is Vague.FOREIGN:
            raise Skip(f"its {name} has a dynamic shape, or a dtype that the oracle lacks")
        if not isinstance(value, kind):
            raise Skip(f"its {name} is neither declared nor inferred")
        return value

    def tensors(self, *names: str) -> tuple[Tensor, ...]:
        return tuple(self.get(name, Tensor) for name in names)

    def tensor_list(self, name: str) -> tuple[Tensor, ...]:
        items = self.get(name, tuple)
        return tuple(Arguments({name: item}, None).get(name, Tensor) for item in items)

    @property
    def x(self) -> Tensor:
        return self.get("x", Tensor)

    def constant(self, name: str) -> object:
        value = self.values.get(name)
        return value.value if isinstance(value, Constant) else value

    def given(self, name: str) -> bool:
        return self.values.get(name) is not None

    def flag(self, name: str) -> bool:
        return bool(self.get(name, int, False))

    def number(self, name: str, default: float | None = None) -> float:
        value = self.constant(name)
        return float(value) if isinstance(value, int | float) else self.get(name, float, default)

    def integers(self, name: str, default: Shape | None = None) -> Shape:
        value = self.constant(name)
        value = (value,) if isinstance(value, int) else value
        items = value if isinstance(value, tuple) else self.get(name, tuple, default)
        if not all(isinstance(item, int) for item in items):
            raise Skip(f"its {name} is neither declared nor inferred")
        return tuple(map(int, items))

    def spatial(self, name: str, rank: int) -> Shape:
        """One value for each spatial axis; a dump may list the batch and channel axes too."""
        items = self.integers(name, (1,))
        need(len(items) in (1, rank, rank + 2), f"its {name} does not fit {rank} spatial axes")
        return (items * rank)[-rank:]

    def choice(self, name: str, options: Sequence[str], default: str) -> str:
        """An enumeration, printed as its name or as its place among `options`."""
        value = self.values.get(name, default)
        word = dict(enumerate(options)).get(value) if isinstance(value, int) else value
        if not isinstance(word, str) or word.lower() not in options:
            raise Skip(f"its {name} is none of {', '.join(options)}")
        return word.lower()

    def require_channels_first(self) -> None:
        for name in ("format", "data_format"):
            if self.values.get(name) in ("NHWC", "NDHWC", 1):
                raise Skip("the oracle has no channels-last layout")

    def result_shape(self) -> Shape | None:
        return self.declared.shape if isinstance(self.declared, Tensor) else None


class Watched(dict[str, object]):
    """Remembers what was asked for, so that the rest is not dropped without a word."""

    def __init__(self, items: Iterable[tuple[str, object]]) -> None:
        super().__init__(items)
        self.asked: set[str] = set()

    def get(self, name: str, default: object = None, /) -> object:
        self.asked.add(name)
        return super().get(name, default)


IDLE = re.compile(
    r"(in|out)put_names|side_effect_\w+|IsFeatureMap\w+|visited|is_load|[Ss]eed[01]|sens|(Src|Dst)T"
    r"|kernel_size|(in|out)_channel|groups|mode|pad|pad_list|offset_a|transpose_x[12]|inputNums|N"
)
"""Attributes that serve the compiler, or repeat what the shapes and other attributes say."""

Read = Callable[[Arguments], Translation]
Make = Callable[[Arguments], Operator]
LAYERS: dict[str, tuple[Sequence[str], Read]] = {}


def reads(names: str, signature: str) -> Callable[[Read], Read]:
    """Register a function for these primitives, whose operands have the names in `signature`."""

    def register(read: Read) -> Read:
        LAYERS.update(dict.fromkeys(names.split(), (signature.split(), read)))
        return read

    return register


def reads_one(names: str, signature: str, op: Make, on: str = "x") -> None:
    """Register primitives that are one operator on the tensors with the names in `on`."""
    reads(names, signature)(lambda a: Translation(op(a), a.tensors(*on.split())))


def read_layer(primitive: Primitive, operands: Sequence[object], declared: object) -> Translation:
    need(primitive.name in LAYERS, f"no operator stands for {primitive.name}")
    names, read = LAYERS[primitive.name]
    if names[0] == "tensors" and operands and not isinstance(operands[0], tuple):
        # Once kernels are chosen, the tuple's items are the first operands.
        listed = tuple(itertools.takewhile(lambda operand: isinstance(operand, Tensor), operands))
        operands = (listed or operands[0], *operands[len(listed) or 1 :])
    if names[-1].startswith("*"):  # x.reshape(2, 3) is x.reshape((2, 3))
        names, rest = [*names[:-1], names[-1][1:]], tuple(operands[len(names) - 1 :])
        operands = (*operands[: len(names) - 1], rest) if len(rest) > 1 else operands
    values = Watched(primitive.attributes)
    values.update(zip(names, (*operands, *primitive.options), strict=False))
    layer = read(Arguments(values, declared))
    unknown = (name for name in values if name not in {*values.asked, *names})
    notes = [f"the attribute {name} is left out" for name in unknown if not IDLE.fullmatch(name)]
    return replace(layer, assumed=(*layer.assumed, *notes))
