"""Which tensors share memory, so that a write through one is seen by the others."""

import itertools
from dataclasses import dataclass

import numpy as np

from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.step import Operand
from opparity.harness.readers.pytorch.archive import TensorMeta
from opparity.harness.readers.pytorch.symbols import Symbols
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.assign import Assign
from opparity.ops.operator import Operator
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.slicing import Select, Slice, Split

VIEWS = """
    alias asstrided broadcastto chunk detach diagonal expand expandas hsplit imag liftfresh movedim
    mt narrow numpyt permute real select slice split splitwithsizes squeeze swapaxes t tensorsplit
    transpose unbind unflatten unfold unsafeview unsqueeze view viewas viewascomplex viewasreal
    vsplit
""".split()  # noqa: SIM905
VIEWS_IF_POSSIBLE = "contiguous dropout flatten reshape reshapeas to typeas".split()  # noqa: SIM905
Path = tuple[tuple[Operator, int], ...]
"""The steps from a storage to a view, each with the output that leads on."""


@dataclass
class Storage:
    name: str
    whole: Operand | Skip
    """What it holds by now, or else why that is not known."""


@dataclass(frozen=True)
class Alias:
    """One of the program's tensors."""

    storage: Storage
    path: Path | None
    """None for a view that we cannot follow."""
    blob: Operand | Skip
    seen: Operand | Skip | None
    """What the storage held when `blob` was taken."""

    @classmethod
    def owning(cls, name: str, blob: Operand | Skip) -> "Alias":
        return cls(Storage(name, blob), (), blob, blob)

    def view(self, blob: Operand | Skip, path: Path | None) -> "Alias":
        path = None if self.path is None or path is None else self.path + path
        return Alias(self.storage, path, blob, self.storage.whole)

    @property
    def is_stale(self) -> bool:
        return self.seen is not self.storage.whole


def layout(meta: TensorMeta) -> object:
    """Equal for two tensors whose elements, in order, lie at the same places."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(
        *(map(Symbols().number, x) for x in (meta.sizes, meta.strides)), strict=False
    ):
        if runs and size and stride is not None and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size and size > 1:
            runs.append((size, stride))
    return meta.dtype, meta.device, runs


def path_between(x: Value, view: Value) -> Path | None:
    makers = {name: step for step in x.sketch.graph().steps for name in step.outputs}
    name, path = view.name, []
    while name != x.name:
        if name not in makers or len((step := makers[name]).inputs) > 1:
            return None
        path.append((step.case.op, step.outputs.index(name)))
        [name] = step.inputs
    return tuple(reversed(path))


def along(whole: Value, path: Path) -> list[Value]:
    """The whole, and each view on the way."""
    return [
        *itertools.accumulate(path, lambda x, to: x.sketch.step(to[0], x)[to[1]], initial=whole)
    ]


def written(whole: Value, path: Path | None, new: Value) -> Value:
    """The whole, once the view at the end of the path holds `new`."""
    if path is None:
        raise Skip("writes through a view that no operator takes")
    views = along(whole, path)
    if not any(isinstance(op, Slice | Select | Split) for op, _ in path[-1:]):
        new = views[-1].then(Assign(), new)
    for (op, output), base in zip(path[::-1], views[-2::-1], strict=True):
        match op:
            case Reshape() | Flatten() | Unsqueeze():
                new = new.reshaped(*base.shape)
            case Permute():
                new = new.then(Permute(tuple(np.argsort(op.order).tolist())))
            case Slice():
                new = base.then(Assign(op.axes, op.starts, op.ends, op.steps), new)
            case Select():
                into = Assign((op.axis,), (op.index,), (op.index + 1,))
                new = base.then(into, new.then(Unsqueeze(op.axis)))
            case Split():
                start = sum(op.sizes[:output])
                new = base.then(Assign((op.axis,), (start,), (start + op.sizes[output],)), new)
            case _:
                raise Skip("writes through an expanded tensor")
    return new
