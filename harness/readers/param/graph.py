"""Walks a param file's layers in order, carrying each blob's shape to the layers that read it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from opparity.harness.readers.document import Document, Skip
from opparity.harness.readers.param.lines import Line, layer_lines
from opparity.ops.operator import Operator
from opparity.ops.tensor import Shape, Tensor


@dataclass(frozen=True)
class Step:
    """What a layer computes."""

    op: Operator
    inputs: Sequence[Tensor | Shape]
    assumed: Sequence[str] = ()
    written: str | None = None
    """The layer as an ncnn file has it, if that text holds at any size of the input."""
    result: Shape | None = None
    """The output blob's shape, where it has other axes of extent 1 than the operator's output."""
    inner: Sequence["Step"] = ()
    """The operations nested in an expression, each of which is a node of its own."""


@dataclass(frozen=True)
class Idle:
    """A layer that leaves nothing to test."""

    reason: str
    output: Tensor | None = None


class Graph(ABC):
    def __init__(self, document: Document) -> None:
        self.document = document
        self.tensors: dict[str, Tensor] = {}
        self._resized = False
        """`--input` has changed a shape, so those that the file declares no longer hold."""

    @abstractmethod
    def declared(self, line: Line) -> dict[str, Tensor]:
        """The shapes that the line states for its blobs."""

    @abstractmethod
    def meaning(self, line: Line) -> Step | Idle:
        """Raises `Skip`."""

    def read(self) -> None:
        for line in layer_lines(self.document):
            declared = {} if self._resized else self.declared(line)
            for name in declared.keys() & line.inputs:
                self.tensors.setdefault(name, declared[name])
            outputs: Sequence[Tensor | None] = ()
            with self.document.reading(line.node):
                outputs = self._record(line, [declared.get(name) for name in line.outputs])
            inferred = dict(zip(line.outputs, outputs, strict=False))
            for name in line.outputs:
                self.tensors.pop(name, None)
                if tensor := (None if self._resized else declared.get(name)) or inferred.get(name):
                    self.tensors[name] = tensor

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise Skip(f"the shape of its input {name} is not known")
        return self.tensors[name]

    def input_shape(self, name: str, line: Line, declared: Shape | None) -> Shape | None:
        shape = self.document.input_shape(name, declared, line.node.line)
        self._resized |= declared is not None and shape != declared
        return shape

    def _record(self, line: Line, declared: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        step = self.meaning(line)
        if isinstance(step, Idle):
            self.document.skip(line.node, step.reason, computes=False)
            return [step.output] * len(line.outputs)
        for number, part in enumerate(step.inner, 1):
            node = dataclasses.replace(line.node, name=f"{line.node.name}/{number}")
            self.document.add(node, part.op, part.inputs)
        case = self.document.add(
            line.node,
            step.op,
            step.inputs,
            declared=[t.shape if t and t.shape != step.result else None for t in declared],
            assumed=step.assumed,
            dialect=step.written and "ncnn",
            written=step.written,
        )
        return case.outputs if step.result is None or case.invalid else [Tensor(step.result)]


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Skip(reason)


def axis_of(axis: int, rank: int) -> int:
    need(-rank <= axis < rank, f"axis {axis} is outside rank {rank}")
    return axis % rank
