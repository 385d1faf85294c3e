"""Writing a graph down, and cutting a part out of one."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opparity.ops.binary import Add, Binary, Div, Mul, Sub
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph, GraphInput
from opparity.ops.graphs.step import Step
from opparity.ops.integers import ends, is_attribute
from opparity.ops.operator import Operator
from opparity.ops.quantised.grid import Quantised
from opparity.ops.reshaping import Reshape
from opparity.ops.tensor import DType, OutOfScope, Shape, Tensor, held, require_scope
from opparity.ops.unary import Abs, Neg
from opparity.ops.unary.cast import Cast


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a sketch. Arithmetic on it adds steps; a number becomes the step's `scalar`."""

    sketch: "Sketch"
    name: str
    tensor: Tensor

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return self.tensor.rank

    def then(self, op: Operator, *others: "Value") -> "Value":
        """The first output of a step whose first input this is."""
        return self.sketch.step(op, self, *others)[0]

    def reshaped(self, *shape: int) -> "Value":
        return self if shape == self.shape else self.then(Reshape(shape))

    def cast(self, dtype: DType) -> "Value":
        return self if dtype == self.tensor.dtype else self.then(Cast(dtype))

    def scaled(self, factor: float) -> "Value":
        return self if factor == 1 else self * factor

    def as_output(self) -> "Value":
        """A graph gives only what a step has made, so an input is copied."""
        return self.then(Reshape(self.shape)) if self.sketch.is_input(self) else self

    def binary(self, kind: type[Binary], other: "Value | float", swapped: bool = False) -> "Value":
        if isinstance(other, Value):
            return self.then(kind(), other)
        dtype = self.tensor.dtype
        if is_attribute(other, dtype):
            return self.then(kind(float(other), swapped))
        if not self.tensor.is_float:
            low, high = ends(dtype)
            require_scope(other % 1 == 0 and low <= other <= high, f"{other} is no {dtype}")
        number = self.sketch.constant(other, dtype)
        return number.then(kind(), self) if swapped else self.then(kind(), number)

    def __add__(self, other: "Value | float") -> "Value":
        return self.binary(Add, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.binary(Sub, other)

    def __rsub__(self, other: float) -> "Value":
        return self.binary(Sub, other, swapped=True)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.binary(Mul, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.binary(Div, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.binary(Div, other, swapped=True)

    def __neg__(self) -> "Value":
        return self.then(Neg())

    def __abs__(self) -> "Value":
        return self.then(Abs())


class Sketch:
    """A graph in the making. Whatever does not fit raises `OutOfScope`."""

    def __init__(self) -> None:
        self._operands: list[GraphInput] = []
        self._steps: list[Step] = []
        self._made = 0

    def operand(self, operand: GraphInput) -> Value:
        self._operands.append(operand)
        return Value(self, f"x{len(self._operands) - 1}", operand.tensor)

    def input(self, *shape: int, dtype: DType = "float32") -> Value:
        return self.operand(GraphInput(Tensor(shape, dtype)))

    def weight(self, *shape: int) -> Value:
        """A stored input whose values are generated."""
        return self.operand(GraphInput(Tensor(shape), stored=True))

    def constant(self, values: ArrayLike, dtype: DType = "float32") -> Value:
        return self.operand(constant(values, dtype))

    def step(self, op: Operator, *inputs: Value) -> list[Value]:
        case = Case.of(op, [value.tensor for value in inputs])
        if case.invalid:
            raise OutOfScope(case.invalid)
        return self.place(case, inputs)

    def place(self, case: Case, inputs: Iterable[Value]) -> list[Value]:
        """Add a valid case as a step. The inputs are taken to fit it."""
        names = [f"v{self._made + index}" for index in range(len(case.outputs))]
        self._made += len(names)
        self._steps.append(Step(case, tuple(value.name for value in inputs), tuple(names)))
        return [Value(self, *pair) for pair in zip(names, case.outputs, strict=True)]

    def inline(self, graph: Graph, inputs: Iterable[Value]) -> list[Value]:
        """Add each of a graph's steps."""
        named = dict(zip(graph.inputs, inputs, strict=True))
        for step in graph.steps:
            made = self.place(step.case, [named[name] for name in step.inputs])
            named.update(zip(step.outputs, made, strict=True))
        return [named[name] for name in graph.outputs]

    def is_input(self, value: Value) -> bool:
        return value.name.startswith("x")

    def is_stored(self, value: Value) -> bool:
        return self.is_input(value) and self._operands[int(value.name[1:])].stored

    def computed(self, like: Tensor) -> list[Value]:
        """The steps' outputs so far that have this shape and dtype."""
        made = (zip(step.outputs, step.case.outputs, strict=True) for step in self._steps)
        return [Value(self, name, like) for some in made for name, t in some if t == like]

    def __len__(self) -> int:
        return len(self._steps)

    def graph(self, *outputs: Value) -> Graph:
        """The graph just as it was written."""
        names = tuple(value.name for value in outputs)
        return Graph(tuple(self._operands), tuple(self._steps), names)

    def case(self, *outputs: Value) -> Case:
        """The graph's case, in a canonical form. Unread values become outputs too."""
        graph = self.graph(*outputs)
        require_scope(graph.steps, "has no step")
        require_scope(set(graph.outputs).isdisjoint(graph.inputs), "gives an input as an output")
        return cut(graph, range(len(graph.steps)), graph.outputs)[0]


def constant(values: ArrayLike, dtype: DType) -> GraphInput:
    array = held(values, dtype)
    require_scope(np.isfinite(array).all(), "has a constant that is not finite")
    # By way of text, which gives a float32 its shortest decimal.
    flat = (
        [float(str(v)) for v in array.flat] if array.dtype.kind == "f" else array.ravel().tolist()
    )
    return GraphInput(Tensor(array.shape, dtype), True, tuple(flat))


def cut(graph: Graph, kept: Iterable[int], shown: Collection[str] = ()) -> tuple[Case, list[str]]:
    """The case of these steps alone, and for each of its inputs, its name in `graph`.

    Its outputs are `shown`, and whatever none of its own steps reads.
    """
    steps = [graph.steps[index] for index in sorted(kept)]
    operands = dict(zip(graph.inputs, graph.operands, strict=True))
    read = {name for step in steps for name in step.inputs}
    sketch, sources, outputs = Sketch(), [], []
    named: dict[str, Value] = {}
    for step in steps:
        for name in step.inputs:
            if name not in named:
                named[name] = sketch.operand(operands.get(name) or GraphInput(graph.tensors[name]))
                sources.append(name)
        made = sketch.place(step.case, [named[name] for name in step.inputs])
        named.update(zip(step.outputs, made, strict=True))
        outputs += [named[name] for name in step.outputs if name in shown or name not in read]
    return as_case(sketch.graph(*outputs), collapse=True), sources


def upstream(graph: Graph, names: Iterable[str]) -> list[int]:
    """The steps that these values need, in order."""
    needed, kept = set(names), []
    for index, step in reversed(list(enumerate(graph.steps))):
        if needed.intersection(step.outputs):
            kept.append(index)
            needed.update(step.inputs)
    return kept[::-1]


def as_case(graph: Graph, collapse: bool = False) -> Case:
    """The graph's case. With `collapse`, that of its one step, if the graph says no more."""
    inputs = tuple(operand.tensor for operand in graph.operands)
    if collapse and len(graph.steps) == 1 and len(graph.steps[0].inputs) == len(inputs):
        only = graph.steps[0].case
        if set(graph.weights(inputs)) <= set(only.op.weights(inputs)) and (
            graph.literals().keys() == only.op.literals().keys()
        ):
            return only
    return Case(graph, inputs, tuple(graph.infer(inputs)))


def as_graph(case: Case) -> Graph:
    """A graph, or else the case as the only step of one."""
    return case.op if isinstance(case.op, Graph) else as_step(case)


def is_quantised(case: Case) -> bool:
    """Whether the case, or one of its steps, has a quantised operator."""
    steps = [step.case for step in case.op.leaves] if isinstance(case.op, Graph) else [case]
    return any(isinstance(step.op, Quantised) for step in steps)


def as_step(case: Case) -> Graph:
    sketch = Sketch()
    bare = Case(case.op, case.inputs, case.outputs, case.invalid, flaw=case.flaw)
    return sketch.graph(*sketch.place(bare, map(sketch.operand, operands_of(case))))


def operands_of(case: Case) -> Sequence[GraphInput]:
    if isinstance(case.op, Graph):
        return case.op.operands
    stored = case.op.weights(case.inputs)
    return [GraphInput(tensor, at in stored) for at, tensor in enumerate(case.inputs)]


def decomposition(case: Case) -> Graph | None:
    """A valid case in simpler steps. Any constants that those need follow the case's inputs."""
    if isinstance(case.op, Graph):
        return case.op
    if case.is_narrow:
        return None  # each further step would round, and could overflow
    sketch = Sketch()
    try:
        outputs: Any = case.op.decomposed(*map(sketch.operand, operands_of(case)))
    except OutOfScope:
        if all(t.dtype == "float32" and t.size for t in case.inputs):
            raise
        return None  # one of the simpler operators does not take such tensors
    if outputs is None:
        return None
    graph = sketch.graph(*(outputs if isinstance(outputs, Sequence) else [outputs]))
    gives = tuple(graph.tensors[name] for name in graph.outputs)
    assert gives == case.outputs, f"the decomposition of {case} gives other tensors"
    return graph
