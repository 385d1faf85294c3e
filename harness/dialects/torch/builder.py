"""The builder that PyTorch lowerings write to."""

from collections.abc import Callable, Sequence
from typing import Any

from opparity.harness.dialects.calls import CallBuilder, Symbol, literal
from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Dialect, Program, Trial, Unsupported
from opparity.harness.dialects.torch.aliases import ALWAYS_VIEWS, MAYBE_VIEWS, Aliases
from opparity.harness.dialects.trial import LAYOUTS
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.indexing.assign import Assign
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.slicing.crop import Crop
from opparity.ops.tensor import Tensor

CHANNELS_LAST, STRIDED, TRANSPOSED = LAYOUTS
INPLACE = "inplace"

MEMORY_FORMATS = {4: "torch.channels_last", 5: "torch.channels_last_3d"}
VIEWS = (*ALWAYS_VIEWS, *MAYBE_VIEWS, Assign, Crop, Pad)
"""The operators whose outputs may share their input's memory."""


class TorchBuilder(CallBuilder):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.torch = self.name("torch")
        self.F = self.name("F")
        self._graph = as_graph(trial.case)
        assigns = any(isinstance(step.case.op, Assign) for step in self._graph.steps)
        self._aliases = Aliases(self._graph) if assigns and not trial.case.invalid else None
        self._handles: dict[str, Symbol] = {}
        self._index = 0
        self._cloned: list[str] | None = None
        """The values that were cloned before the step wrote in place; None if it did not write."""

    def lower_step(self, index: int, lowering: Callable[..., Any], handles: Sequence[Any]) -> Any:
        """A view that is taken again after a write is the earlier one, which must show that."""
        if not self._aliases:
            return super().lower_step(index, lowering, handles)
        step, self._index, self._cloned = self._graph.steps[index], index, None
        self._handles = dict(zip(step.inputs, handles, strict=True)) | self._handles
        made = super().lower_step(index, lowering, [self._handles[name] for name in step.inputs])
        made = map(Symbol.evaluated, made if isinstance(made, list) else [made])
        self._handles.update(zip(step.outputs, made, strict=True))
        self._aliases.record(index, self._cloned, bool(self.trial.written))
        self._handles |= {name: self._handles[self._aliases.twin(name)] for name in step.outputs}
        return [self._handles[name] for name in step.outputs]

    def finish(self, outputs: Sequence[Any]) -> Program:
        pairs = zip(self._graph.outputs, outputs, strict=False)
        return super().finish([self._handles.get(*p) for p in pairs] if self._aliases else outputs)

    def inputs(self) -> Sequence[Symbol]:
        x, *others = super().inputs()
        if self.spelling == CHANNELS_LAST and len(self.shape) in MEMORY_FORMATS:
            x = x.contiguous(memory_format=self.name(MEMORY_FORMATS[len(self.shape)]))
        return [self._view(*pair) for pair in zip([x, *others], self.case.inputs, strict=True)]

    def _view(self, x: Symbol, tensor: Tensor) -> Symbol:
        """Each second element of a larger tensor, or stored with the last two axes swapped."""
        if self.case.invalid or tensor.size < 2:
            return x
        if self.spelling == STRIDED:
            return self.torch.stack([self.torch.ones_like(x), x], -1).select(-1, 1)
        return x.mT.contiguous().mT if self.spelling == TRANSPOSED and tensor.rank > 1 else x

    def compose(self) -> None:
        """Mark the program as composed. Its parts need not refuse what the whole must."""
        if self.case.invalid:
            raise Unsupported("PyTorch has no single operator that could refuse this invalid case")
        self.composed = True

    def in_place(self) -> dict[str, bool]:
        """The keyword, if the spelling asks for it and it can harm no other value."""
        has_views = any(isinstance(step.case.op, VIEWS) for step in self._graph.steps)
        is_safe = self.may_overwrite and not has_views
        return {INPLACE: True} if self._updates() or (self.spelling == INPLACE and is_safe) else {}

    def _updates(self) -> bool:
        """Whether the next step assigns the result to the first operand. Then this one must."""
        if not (self._aliases and self._aliases.may_update(self._index)):
            return False
        self._clone(self._aliases.spoilt_by(self._index + 1))
        return True

    def _clone(self, names: list[str]) -> None:
        self._cloned = names
        self._handles |= {name: self._handles[name].clone() for name in names}

    def call(self, name: str, x: Symbol, *arguments: object) -> Symbol:
        """`torch.name(x, ...)`, or `x.name_(...)` where the graph updates x."""
        if self._updates():
            return self.name(f"{literal(x)}.{name}_")(*arguments)
        return self.name(f"torch.{name}")(x, *arguments)

    def assign(self, x: Symbol, cuts: tuple[slice, ...], values: Symbol) -> Symbol:
        """Write into x itself, after cloning the values whose old elements are still needed."""
        if aliases := self._aliases:
            written = aliases.written(self._index)
            source = aliases.memory[self._graph.steps[self._index].inputs[1]]
            if source.is_surely(written):  # the write has been made through this very view
                self._clone([])
                return x
            self._clone(aliases.spoilt_by(self._index))
            if source.overlaps(written):
                values = values.clone()  # PyTorch does not define an overlapping copy
        (x[cuts] if cuts else x).copy_(values)
        return x

    def spatial(self, stem: str) -> Symbol:
        """The function for the input's spatial rank, such as F.conv2d for "conv"."""
        return self.name(f"F.{stem}{len(self.shape) - 2}d")

    def padded(self, x: Symbol, pairs: Sequence[tuple[int, int]], **options: object) -> Symbol:
        """Pad the last axes; PyTorch lists them from the last to the first."""
        return self.F.pad(x, tuple(pad for pair in reversed(pairs) for pad in pair), **options)


DIALECT = Dialect("torch", TorchBuilder, graph_spellings=[INPLACE, CHANNELS_LAST])
DIALECT.for_every_case = (NEGATIVE_AXIS, *LAYOUTS)
