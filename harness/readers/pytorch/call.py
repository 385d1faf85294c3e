"""One call of a PyTorch operator, as a rule of the table sees it in either format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opparity.harness.readers.param.step import Operand, Operation, axis_of, need, tensor_of
from opparity.ops.case import Case
from opparity.ops.graphs.graph import GraphInput
from opparity.ops.graphs.sketch import Sketch, Value, cut, upstream
from opparity.ops.operator import Operator
from opparity.ops.tensor import Array, DType, OutOfScope, Shape, held

REQUIRED: Any = object()
Rule = Callable[["Call"], Operator | Value | Iterable[Value]]
"""It gives the call's results, or else the operator that gives them from the first operand."""


class InvalidCall(OutOfScope):
    """A call's first step has no meaning on its operands."""

    def __init__(self, case: Case, operands: Sequence[Value]) -> None:
        super().__init__(case.invalid)
        self.case, self.operands = case, operands


class CallSketch(Sketch):
    def step(self, op: Operator, *inputs: Value) -> list[Value]:
        if not len(self) and (case := Case.of(op, [x.tensor for x in inputs])).invalid:
            raise InvalidCall(case, inputs)
        return super().step(op, *inputs)


class Call(ABC):
    """Arguments go by PyTorch's names. Where ATen has another, a key has both: "shape|size"."""

    def __init__(self, outputs: int) -> None:
        self.outputs = outputs
        """How many of its results count."""
        self.lacks_batch = False
        """Its input is one sample, to which `x` adds a batch axis."""
        self.sketch = CallSketch()
        self.asked: set[str] = set()
        self.assumed: list[str] = []
        self.untested = ""
        """Why the steps do not compute the call, though they give its shapes."""
        self.known: dict[Operand, Array] = {}
        """The constants that the rule has made."""
        self.updates: dict[str, Value] = {}
        """The new values of the arguments that it changes, other than the first."""
        self.operands: dict[Operand, Value] = {}

    @abstractmethod
    def argument(self, name: str) -> object:
        """None if it is not given, and an `Operand` for a tensor."""

    @property
    @abstractmethod
    def blobs(self) -> list[Operand]:
        """Its tensors, in order."""

    @property
    @abstractmethod
    def dtype(self) -> DType:
        """That of a tensor which it makes or converts."""

    def take(self, blob: Operand) -> Value:
        if blob not in self.operands:
            self.operands[blob] = self.sketch.operand(GraphInput(tensor_of(blob), blob.stored))
        return self.operands[blob]

    def constant(self, values: ArrayLike, dtype: DType, shape: Shape | None = None) -> Value:
        """A stored operand. Its values are the model's, and no part of the layer's case."""
        array = (
            held(values, dtype) if shape is None else np.broadcast_to(held(values, dtype), shape)
        )
        blob = Operand(array.shape, dtype, f"constant {len(self.known)}", stored=True)
        self.known[blob] = array
        return Call.take(self, blob)

    def blob_of(self, value: Value) -> Operand | None:
        """None for a value that a step computes."""
        return next((blob for blob, own in self.operands.items() if own is value), None)

    def step(self, results: Sequence[Value]) -> tuple[Operation, list[str]]:
        """The steps that these computed values need, and the sketch's names of their outputs."""
        graph, names = self.sketch.graph(), [y.name for y in results]
        kept, blobs = upstream(graph, names), {x.name: blob for blob, x in self.operands.items()}
        steps = [graph.steps[at] for at in kept]
        read = {name for step in steps for name in step.inputs}
        made = [
            name for step in steps for name in step.outputs if name in names or name not in read
        ]
        if len(steps) == 1 and read.issubset(blobs):
            return Operation(steps[0].case.op, [blobs[name] for name in steps[0].inputs]), made
        case, sources = cut(graph, kept, names)
        inputs = [blobs.get(name, own) for name, own in zip(sources, case.inputs, strict=True)]
        return Operation(case.op, inputs), made

    @property
    def x(self) -> Value:
        need(self.blobs, "has no input")
        return (
            self.viewed(1, *self.blobs[0].shape) if self.lacks_batch else self.take(self.blobs[0])
        )

    def viewed(self, *shape: int) -> Value:
        """The first operand, with other axes of extent 1."""
        return self.take(self.blobs[0].view(*shape))

    @property
    def inputs(self) -> list[Value]:
        need(self.blobs, "has no input")
        return list(map(self.take, self.blobs))

    def on_inputs(self, op: Operator) -> list[Value]:
        return self.sketch.step(op, *self.inputs)

    def weights(self, *names: str) -> list[Value]:
        """Those that are given: a module stores them, and a function takes them as operands."""
        return [self.take(x) for x in map(self.given, names) if isinstance(x, Operand)]

    def operand(self, key: str, position: int) -> Value | float:
        """A tensor or a number. PNNX does not always name its tensors."""
        given = self.given(key)
        if isinstance(given, int | float):
            return given
        need(isinstance(given, Operand) or position < len(self.blobs), f"has no {key}")
        return self.take(given if isinstance(given, Operand) else self.blobs[position])

    def tensor(self, key: str, position: int, dtype: DType) -> Value:
        """The same, where an operator takes only tensors."""
        given = self.operand(key, position)
        if isinstance(given, Value):
            return given
        is_whole = given % 1 == 0 and abs(given) < 2**63
        need("float" in dtype or is_whole, f"its {key} promotes a dtype")
        self.assumed.append(f"its {key.partition('|')[0]} stands for any number")
        return self.constant(given, dtype)

    def given(self, key: str) -> object:
        self.asked.update(key.split("|"))
        return next((x for x in map(self.argument, key.split("|")) if x is not None), None)

    def has(self, key: str) -> bool:
        return self.given(key) is not None

    def value(self, key: str, default: object = REQUIRED) -> Any:
        value, name = self.given(key), key.partition("|")[0]
        need(not isinstance(value, Operand), f"its {name} is only known at run time")
        need(value is not None or default is not REQUIRED, f"has no {name}")
        return default if value is None else value

    def _typed(self, key: str, default: object, *kinds: type) -> Any:
        value = self.value(key, default)
        need(type(value) in kinds, f"its {key} is not of the type {kinds[0].__name__}")
        return value

    def _several(self, key: str, default: object, count: int, *kinds: type) -> tuple[Any, ...]:
        value = self.value(key, default)
        values = value if isinstance(value, tuple) else (value,)
        need(all(type(v) in kinds for v in values), f"its {key} is not a list of numbers")
        return values * count if len(values) == 1 else values

    def integer(self, key: str, default: int = REQUIRED) -> int:
        return int(self._typed(key, default, int))

    def real(self, key: str, default: float = REQUIRED) -> float:
        return float(self._typed(key, default, float, int, bool))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._typed(key, default, bool))

    def word(self, key: str, default: str = REQUIRED) -> Any:
        return self._typed(key, default, str)

    def axis(self, key: str = "dim", default: int = REQUIRED) -> int:
        return axis_of(self.integer(key, default), self.x.rank)

    def axes(self, key: str = "dim") -> Shape:
        """All of them, unless some are given."""
        rank = self.x.rank
        return tuple(axis_of(axis, rank) for axis in self.integers(key, ()) or range(rank))

    def integers(self, key: str, default: Shape | int = REQUIRED) -> Shape:
        return self._several(key, default, 1, int)

    def per_axis(self, key: str, default: Shape | int = REQUIRED) -> Shape:
        """One integer for each spatial axis; a single one serves them all."""
        return self._several(key, default, max(self.x.rank - 2, 1), int)

    def scales(self, key: str) -> tuple[float, ...]:
        return tuple(map(float, self._several(key, REQUIRED, max(self.x.rank - 2, 1), float, int)))
