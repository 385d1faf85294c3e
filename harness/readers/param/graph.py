"""Walks a param file's layers in order, carrying each blob's shape to the layers that read it."""

import dataclasses
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from opparity.harness.readers.document import Axes, Document, Skip
from opparity.harness.readers.param.lines import Line, layer_lines
from opparity.harness.readers.param.step import Idle, Operand, Operation, need
from opparity.ops.case import Case
from opparity.ops.tensor import OutOfScope, Shape, Tensor

NO_SHAPE = "the shape of its input is not known"


@dataclasses.dataclass(frozen=True)
class Known:
    """What is known of a blob."""

    tensor: Tensor | None
    cause: int
    """The line that is to blame, if it has no shape."""
    stored: bool = False
    resized: bool = False
    """`--input` may have changed it, so the shapes that the file declares after it do not hold."""


class ParamGraph(ABC):
    dialect: ClassVar[str]
    """The one that can run a layer as it is written."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.constants: dict[str, object] = {}
        """The blobs that hold numbers worked out from shapes."""
        self._blobs: dict[str, Known] = {}
        self._warned: set[object] = set()

    @abstractmethod
    def declared(self, line: Line) -> dict[str, Tensor]:
        """The shapes that the line states for its blobs."""

    @abstractmethod
    def meaning(self, line: Line) -> Operation | Idle:
        """Raises `Skip`."""

    @abstractmethod
    def untested_outputs(self, line: Line) -> Sequence[Tensor]:
        """The outputs of a layer that is skipped, if a rule gives them. Raises `Skip`."""

    def read(self) -> None:
        unread: dict[str, Line] = {}
        for line in layer_lines(self.document):
            self._read(line)
            for name in line.inputs:
                self._ask_for(name, unread.get(name))
                unread.pop(name, None)
            unread.update(dict.fromkeys(line.outputs, line))
        for name in unread:
            self.document.wiring.output(name)

    def tensor(self, name: str) -> Operand:
        need(name in self._blobs, f"names {name[:40]}, which is none of its inputs")
        known = self._blobs[name]
        if known.tensor is None:
            raise Skip(NO_SHAPE, follows=known.cause)
        return Operand(known.tensor.shape, known.tensor.dtype, name, known.stored)

    def input_shape(
        self, line: Line, name: str, declared: Tensor | None, axes: Axes | None = None
    ) -> Shape | None:
        """`--input` may name the layer or its blob; `name` is the one that messages give."""
        own = () if line.inputs else (*line.outputs, line.node.name)
        given = (n for n in (name, *own) if n in self.document.input_shapes)
        shape = declared.shape if declared else None
        return self.document.input_shape(next(given, name), shape, line.node.line, axes)

    def supplied(self, line: Line, name: str) -> Shape | None:
        """What `--input` gives for a blob."""
        return self.document.value_shape(name)

    def warn(self, line: Line, problem: str) -> None:
        """Once for each kind of layer."""
        if (key := (line.node.type, problem)) not in self._warned:
            self._warned.add(key)
            place = f"{self.document.path}:{line.node.line}"
            self.document.warnings.append(f"{place}: {line.node.type} {problem}")

    def with_unknown_fields(self, line: Line, step: Operation, keys: Sequence[str]) -> Operation:
        for key in keys:
            self.warn(line, f"has the field {key[:40]}, which opparity does not know")
        notes = [f"the field {key[:40]} of {line.node.type} changes nothing" for key in keys]
        return dataclasses.replace(step, assumed=[*step.assumed, *notes])

    def _ask_for(self, name: str, writer: Line | None) -> None:
        """Say how to get past a layer whose output has no shape."""
        known = self._blobs[name]
        is_cause = writer and writer.inputs and writer.node.line == known.cause
        if writer and is_cause and known.tensor is None and name not in self.constants:
            option = shlex.quote(f"{name}=1x3x224x224")
            self.warn(writer, f"gives an unknown shape; supply it as in --input {option}")

    def _read(self, line: Line) -> None:
        declared = self.declared(line)
        for name in line.inputs:
            self._meet(line, name, declared.get(name))
        resized = any(self._blobs[name].resized for name in line.inputs)
        made = None
        with self.document.reading(line.node):
            made = self._record(line, {} if resized else declared)
        if made is None:
            made = self._after_skip(line)
        for position, name in enumerate(line.outputs):
            known = made[position] if position < len(made) else Known(None, line.node.line)
            stated, tensor = declared.get(name), known.tensor
            changed = resized or known.resized
            if (shape := self.supplied(line, name)) is not None:
                tensor, changed = Tensor(shape, (tensor or stated or Tensor(())).dtype), True
            self._blobs[name] = dataclasses.replace(
                known,
                tensor=tensor if changed else stated or tensor,
                resized=changed and (stated is None or stated != tensor),
            )

    def _meet(self, line: Line, name: str, declared: Tensor | None) -> None:
        known = self._blobs.get(name)
        if known is None:
            # No layer writes it, so the caller has to.
            self.supplied(line, name)
            shape = self.input_shape(line, name, declared)
            tensor = None if shape is None else Tensor(shape, (declared or Tensor(())).dtype)
            self._blobs[name] = Known(tensor, line.node.line, resized=tensor != declared)
        elif known.tensor is None and not known.resized:
            self._blobs[name] = dataclasses.replace(known, tensor=declared)

    def _record(self, line: Line, declared: dict[str, Tensor]) -> Sequence[Known]:
        step = self.meaning(line)
        if isinstance(step, Idle):
            self.document.skip(line.node, step.reason, computes=False)
            return [self._idle(line, step)] * len(line.outputs)
        if step.untested:
            case = Case.of(step.op, step.tensors)
            self.document.skip(line.node, step.untested)
        else:
            stated = map(declared.get, line.outputs)
            case = self.document.add(
                line.node,
                step.op,
                step.tensors,
                reads=step.reads,
                declared=[t.shape if t and t.shape != step.result else None for t in stated],
                assumed=step.assumed,
                dialect=step.written and self.dialect,
                written=step.written,
            )
        shapes = (Tensor(step.result or y.shape, y.dtype) for y in case.outputs)
        return [Known(tensor, line.node.line) for tensor in shapes]

    def _idle(self, line: Line, idle: Idle) -> Known:
        if idle.source is not None:
            for name in line.outputs:
                self.document.wiring.alias(name, idle.source)
            return self._blobs[idle.source]
        lost = (
            known.cause for known in map(self._blobs.__getitem__, line.inputs) if not known.tensor
        )
        given = not line.inputs and line.node.name in self.document.input_shapes
        return Known(idle.output, next(lost, line.node.line), idle.stored, given)

    def _after_skip(self, line: Line) -> Sequence[Known]:
        cause = self.document.skipped[-1].follows or line.node.line
        try:
            if tensors := self.untested_outputs(line):
                return [Known(Tensor(t.shape, t.dtype), cause) for t in tensors]
        except (Skip, OutOfScope) as lack:
            # The layer is already listed with its reason; this only leaves its shapes unknown.
            cause = getattr(lack, "follows", None) or cause
        return [Known(None, cause)] * len(line.outputs)
