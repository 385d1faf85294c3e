"""What a rule makes of a layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opparity.harness.readers.document import Skip
from opparity.harness.readers.document import need as need
from opparity.ops.case import Case
from opparity.ops.graphs.graph import GraphInput
from opparity.ops.graphs.sketch import Sketch, Value, as_graph, cut
from opparity.ops.operator import Operator
from opparity.ops.tensor import Shape, Tensor


@dataclass(frozen=True)
class Operand(Tensor):
    """A tensor that one layer hands to another."""

    name: str = ""
    stored: bool = False
    """Whether it is a constant of the model."""

    def view(self, *shape: int) -> "Operand":
        """The same blob with other axes of extent 1."""
        return replace(self, shape=shape)


Input = Tensor | Shape
"""A blob, or else one of the layer's own weights."""


@dataclass(frozen=True)
class Operation:
    """What a layer computes."""

    op: Operator
    inputs: Sequence[Input]
    assumed: Sequence[str] = ()
    result: Shape | None = None
    """The output blob's shape, where it has other axes of extent 1 than the operator's output."""
    untested: str = ""
    """Why the layer is not this operator, though it gives the same shapes."""
    written: str | None = None
    """The layer as an ncnn file has it, or `contiguous` for a view that PyTorch is to copy."""

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor_of(x) for x in self.inputs]

    @property
    def reads(self) -> list[str | None]:
        return [x.name if is_computed(x) and isinstance(x, Operand) else None for x in self.inputs]

    def then(self, write: Callable[..., Value]) -> "Operation":
        """For a layer that goes on from this step's output, as a fused activation does."""
        case = Case.of(self.op, self.tensors)
        if case.invalid or self.untested:
            return self

        def whole(*inputs: Value) -> Value:
            return write(*inputs[0].sketch.inline(as_graph(case), inputs))

        graph = sketched(self.inputs, whole)
        return replace(self, op=graph.op, inputs=graph.inputs)


@dataclass(frozen=True)
class Idle:
    """A layer that leaves nothing to test."""

    reason: str
    output: Tensor | None = None
    stored: bool = False
    source: str | None = None
    """The blob that it hands on."""


def tensor_of(x: Input) -> Tensor:
    return Tensor(x.shape, x.dtype) if isinstance(x, Tensor) else Tensor(x)


def is_computed(x: Input) -> bool:
    return isinstance(x, Operand) and not x.stored


def sketched(inputs: Sequence[Input], write: Callable[..., Value | list[Value]]) -> Operation:
    """A layer of several operations. `write` gets a value for each input."""
    sketch = Sketch()
    values = [sketch.operand(GraphInput(tensor_of(x), not is_computed(x))) for x in inputs]
    result = write(*values)
    results = result if isinstance(result, list) else [result]
    case, sources = cut(sketch.graph(*results), range(len(sketch)), [y.name for y in results])
    named = {value.name: x for value, x in zip(values, inputs, strict=True)}
    return Operation(
        case.op, [named.get(n, own) for n, own in zip(sources, case.inputs, strict=True)]
    )


def require(condition: object, flaw: str) -> None:
    """Where the layer breaks the format's own rules."""
    if not condition:
        raise Skip(flaw, invalid=True)


def axis_of(axis: int, rank: int) -> int:
    need(-rank <= axis < rank, f"axis {axis} is outside rank {rank}")
    return axis % rank
