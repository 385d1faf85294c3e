"""Which values of a graph share memory in PyTorch, and so which steps may write in place."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.step import Step
from opparity.ops.indexing.assign import Assign
from opparity.ops.linear.einsum import Einsum
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.tensor import Array, Tensor
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout

ALWAYS_VIEWS = (Permute, Select, Slice, Split, Unsqueeze)
MAYBE_VIEWS = (Cast, Dropout, Einsum, Flatten, Reshape)
"""Whether these copy depends on dtypes and strides."""


@dataclass(frozen=True)
class Memory:
    """Where a value's elements may lie."""

    root: object
    """Stands for an allocation."""
    base: object
    """Stands for the earliest value of which it is surely a view."""
    offsets: Array
    """Those of its elements in the root."""

    def overlaps(self, other: "Memory") -> bool:
        return self.root == other.root and bool(np.isin(self.offsets, other.offsets).any())

    def is_surely(self, other: "Memory") -> bool:
        return self.base == other.base and np.array_equal(self.offsets, other.offsets)


class Aliases:
    """Follows a graph's steps as they are lowered. A step is known by its index."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.memory = {name: self._allocated(name) for name in graph.inputs}
        self._readers = defaultdict[str, list[tuple[int, int]]](list)
        for index, step in enumerate(graph.steps):
            for position, name in enumerate(step.inputs):
                self._readers[name].append((index, position))

    def _allocated(self, name: str) -> Memory:
        tensor, root = self._graph.tensors[name], object()
        return Memory(root, root, np.arange(tensor.size).reshape(tensor.shape))

    def record(self, index: int, cloned: Sequence[str] | None, as_written: bool) -> None:
        """Note where the step has put its outputs: in its first operand, unless `cloned` is None.

        A layer `as_written` may copy its view.
        """
        step = self._graph.steps[index]
        source, views = self.memory[step.inputs[0]], self._viewed(step)
        is_sure = not as_written and _is_always_view(step)
        for at, name in enumerate(step.outputs):
            if cloned is not None:
                self.memory[name] = source
            elif views:
                self.memory[name] = Memory(source.root, source.base if is_sure else name, views[at])
            else:
                self.memory[name] = self._allocated(name)
        self.memory |= {name: self._allocated(name) for name in cloned or ()}

    def _viewed(self, step: Step) -> Sequence[Array]:
        """The offsets of the step's outputs, if those may be views."""
        op, offsets = step.case.op, self.memory[step.inputs[0]].offsets
        is_flipped = isinstance(op, Slice) and min(op.steps) < 0
        if is_flipped or len(step.inputs) > 1 or not isinstance(op, ALWAYS_VIEWS + MAYBE_VIEWS):
            return []
        return [offsets] if isinstance(op, Cast | Dropout) else step.case.reference([offsets])

    def twin(self, name: str) -> str:
        """The first value that is surely the same view."""
        return next(other for other, its in self.memory.items() if its.is_surely(self.memory[name]))

    def written(self, index: int) -> Memory:
        """The part of its first operand that an `assign` replaces."""
        step = self._graph.steps[index]
        op, x = step.case.op, self.memory[step.inputs[0]]
        assert isinstance(op, Assign)
        return Memory(x.root, x.base, np.asarray(op.region.reference(x.offsets)))

    def spoilt_by(self, index: int) -> list[str]:
        """The values whose old elements are still needed after this `assign`."""
        written, spoilt = self.written(index), []
        for name, memory in self.memory.items():
            later = [(at, position) for at, position in self._readers[name] if at > index]
            is_output = name in self._graph.outputs
            if (later or is_output) and memory.overlaps(written):
                lost = np.intersect1d(memory.offsets, written.offsets)
                if is_output or not all(self._discards(*reader, lost) for reader in later):
                    spoilt.append(name)
        return spoilt

    def _discards(self, index: int, position: int, offsets: Array) -> bool:
        """Whether the reader replaces these elements unread, as when a view is written back."""
        is_target = position == 0 and isinstance(self._graph.steps[index].case.op, Assign)
        return is_target and bool(np.isin(offsets, self.written(index).offsets).all())

    def may_update(self, index: int) -> bool:
        """Whether the step's result is only assigned to its first operand, as in `x += y`."""
        step, *following = self._graph.steps[index : index + 2]
        (target, *others), result = step.inputs, step.outputs[0]
        return (
            [(then.case.op, then.inputs) for then in following] == [(Assign(), (target, result))]
            and step.case.outputs == step.case.inputs[:1]
            and len(self._readers[result]) == 1
            and result not in self._graph.outputs
            and not any(self.memory[name].overlaps(self.memory[target]) for name in others)
        )


def _is_always_view(step: Step) -> bool:
    def squeezed(tensor: Tensor) -> list[int]:
        return [extent for extent in tensor.shape if extent != 1]

    case = step.case
    if isinstance(case.op, Reshape):
        return squeezed(case.inputs[0]) == squeezed(case.outputs[0])
    return isinstance(case.op, ALWAYS_VIEWS)
