"""The builder that PyTorch lowerings write to."""

from collections.abc import Sequence

from opparity.harness.dialects.calls import CallBuilder, Symbol
from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Dialect, Trial, Unsupported
from opparity.harness.dialects.trial import LAYOUTS
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.tensor import Tensor
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout

CHANNELS_LAST, STRIDED, TRANSPOSED = LAYOUTS
INPLACE = "inplace"

MEMORY_FORMATS = {4: "torch.channels_last", 5: "torch.channels_last_3d"}
VIEWS = (Cast, Crop, Dropout, Flatten, Pad, Permute, Reshape, Select, Slice, Split, Unsqueeze)
"""The operators whose outputs may share their input's memory."""


class TorchBuilder(CallBuilder):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.torch = self.name("torch")
        self.F = self.name("F")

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
        has_views = any(isinstance(step.case.op, VIEWS) for step in as_graph(self.whole.case).steps)
        is_safe = self.may_overwrite and not has_views
        return {INPLACE: True} if self.spelling == INPLACE and is_safe else {}

    def spatial(self, stem: str) -> Symbol:
        """The function for the input's spatial rank, such as F.conv2d for "conv"."""
        return self.name(f"F.{stem}{len(self.shape) - 2}d")

    def padded(self, x: Symbol, pairs: Sequence[tuple[int, int]], **options: object) -> Symbol:
        """Pad the last axes; PyTorch lists them from the last to the first."""
        return self.F.pad(x, tuple(pad for pair in reversed(pairs) for pad in pair), **options)


DIALECT = Dialect("torch", TorchBuilder, graph_spellings=[INPLACE, CHANNELS_LAST])
DIALECT.for_every_case = (NEGATIVE_AXIS, *LAYOUTS)
