"""Walks a param file's layers in order, carrying each blob's shape to the layers that read it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from opparity.harness.readers.document import Document, Skip
from opparity.harness.readers.param.lines import Line, layer_lines
from opparity.harness.readers.param.step import Blob, Idle, Step
from opparity.ops.tensor import Shape, Tensor


class Graph(ABC):
    def __init__(self, document: Document) -> None:
        self.document = document
        self.tensors: dict[str, Tensor] = {}
        self._stored: set[str] = set()
        self._unread: dict[str, None] = {}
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
            for name in line.inputs:
                self._unread.pop(name, None)
            self._unread.update(dict.fromkeys(line.outputs))
        for name in self._unread:
            self.document.wiring.output(name)

    def tensor(self, name: str) -> Blob:
        if name not in self.tensors:
            raise Skip(f"the shape of its input {name} is not known")
        tensor = self.tensors[name]
        return Blob(tensor.shape, tensor.dtype, name, name in self._stored)

    def input_shape(self, name: str, line: Line, declared: Shape | None) -> Shape | None:
        shape = self.document.input_shape(name, declared, line.node.line)
        self._resized |= declared is not None and shape != declared
        return shape

    def _record(self, line: Line, declared: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        step = self.meaning(line)
        if isinstance(step, Idle):
            self.document.skip(line.node, step.reason, computes=False)
            if step.stored or step.source in self._stored:
                self._stored.update(line.outputs)
            if step.source is None:
                return [step.output] * len(line.outputs)
            for name in line.outputs:
                self.document.wiring.alias(name, step.source)
            return [self.tensors.get(step.source)] * len(line.outputs)
        self._stored.difference_update(line.outputs)
        case = self.document.add(
            line.node,
            step.op,
            step.tensors,
            reads=step.reads,
            declared=[t.shape if t and t.shape != step.result else None for t in declared],
            assumed=step.assumed,
            dialect=step.written and "ncnn",
            written=step.written,
        )
        return case.outputs if step.result is None or case.invalid else [Tensor(step.result)]
