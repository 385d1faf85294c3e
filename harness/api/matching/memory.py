"""Tensors in marked memory, which shows what a kernel writes beside them and what it leaves out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opparity.ops.tensor import Array

NAN = 0xFF
"""A byte of which every float type makes a NaN."""
MARGIN, LARGEST_MARGIN = 1 << 12, 1 << 20
"""In bytes. The margin before a tensor keeps its alignment."""
EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
ZEROS = ("zeros", "zeros_like", "new_zeros")


def as_array(tensor: torch.Tensor) -> Array:
    """A copy on the host, which waits for the device. Float32 holds bfloat16."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    dense = tensor.detach().to_dense().to("cpu", dtype, memory_format=torch.contiguous_format)
    return np.array(dense.numpy(force=True))


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    first, second = (t.detach().flatten().contiguous().view(torch.uint8) for t in (a, b))
    return a.shape == b.shape and a.device == b.device and bool(torch.equal(first, second))


class Guarded:
    """A tensor with the layout of another, between margins. Every byte starts as `mark`."""

    def __init__(self, like: torch.Tensor, mark: int = NAN, before: int = MARGIN) -> None:
        shape, strides = like.shape, like.stride()
        offset, item = like.storage_offset(), like.itemsize
        last = sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True))
        size = (offset + last + 1) * item
        total = before + size + min(max(MARGIN, 4 * size), LARGEST_MARGIN)
        self._bytes = torch.full((total,), mark, dtype=torch.uint8, device=like.device)
        self._mark, self._shape = mark, shape
        self._own = (
            (*shape, item),
            (*(stride * item for stride in strides), 1),
            before + offset * item,
        )
        # A storage of its own hides the margin from the kernel, but cannot be resized.
        storage = self._bytes.untyped_storage()
        storage = storage[before : before + size] if before else storage
        self.tensor = like.new_empty(0).set_(storage, offset, shape, strides)

    def write(self, values: Array) -> None:
        """An expanded axis gets the first of its values."""
        once = tuple(slice(None if stride else 1) for stride in self.tensor.stride())
        with torch.no_grad():
            self.tensor[once] = torch.from_numpy(np.array(values[once])).to(self.tensor)

    def has_stray_writes(self) -> bool:
        rest = self._bytes.clone()
        rest.as_strided(*self._own).fill_(self._mark)
        return self.tensor.shape == self._shape and bool((rest != self._mark).any())


class Allocations(TorchDispatchMode):  # type: ignore[misc]
    """Guards what a kernel allocates, so that no unwritten element is right by chance."""

    supports_higher_order_operators = True

    def __init__(self, mark: int) -> None:
        super().__init__()
        self._mark = mark
        self.made: list[Guarded] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or else `torch.compile` would run a kernel without compiling it."""
        return True

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if op.namespace != "aten":
            return _with_empty_filled(lambda: op(*args, **kwargs or {}))
        made, name = op(*args, **kwargs or {}), op.overloadpacket.__name__
        if name not in EMPTY + ZEROS or not _is_plain(made):
            return made
        self.made.append(guarded := Guarded(made, self._mark, before=0))
        return guarded.tensor if name in EMPTY else guarded.tensor.zero_()


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return is_dense and tensor.numel() > 0 and not (tensor.is_meta or tensor.is_pinned())


def _with_empty_filled(call: Callable[[], Any]) -> Any:
    """No mode sees into a custom operator, but PyTorch's deterministic one fills with NaN too."""
    if torch.are_deterministic_algorithms_enabled():
        return call()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        return call()
    finally:
        torch._C._set_deterministic_algorithms(False)
