"""One ATen node: its arguments, the views that it reads, and the dtype in which it computes."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.step import Blob, need
from opparity.harness.readers.pytorch.call import Call
from opparity.harness.readers.pytorch.elementwise import RELATIONS, as_type
from opparity.harness.readers.pytorch.storage import VIEWS, Alias, Storage, along
from opparity.ops.graphs.sketch import Value
from opparity.ops.tensor import DType

INDICES = ("index", "indices", "mask", "condition", "attn_mask", "target")
"""Integers and bools under these names are not numbers to compute with."""
ROUND_FIRST = """
    addmm addmv baddbmm bmm conv convolution convtranspose copy einsum linear matmul mm mv prelu
    reshapeas scaleddotproductattention to tocopy typeas
""".split()  # noqa: SIM905
"""They convert their operands to the result's dtype. The products do so under autocast."""
WITHOUT_EFFECT = {
    *("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "copy", "out"),
    *("cudnn_enable", "cudnn_enabled", "momentum", "half_to_float", "implicit", "output_size"),
    *("padding_idx", "scale_grad_by_freq", "sparse", "sparse_grad", "path"),
}
"""The result's declared type shows these, or they change no value."""


def leaves(argument: object) -> Iterator[object]:
    yield from argument if isinstance(argument, tuple) else [argument]


def wider(a: DType, b: DType) -> DType:
    if "float" in a and "float" in b:
        return a if a == b else "float64" if "float64" in (a, b) else "float32"
    if "float" in a or "float" in b:
        return a if "float" in a else b
    return a if b in (a, "bool") else b if a == "bool" else "int64"


def common_type(blobs: Sequence[Blob], dtype: DType = "bool") -> DType:
    """A tensor of rank 0 widens no others of its kind."""
    dtype = functools.reduce(wider, (x.dtype for x in blobs if x.rank), dtype)
    rest = functools.reduce(wider, (x.dtype for x in blobs if not x.rank), dtype)
    return dtype if "float" in dtype and any(x.rank for x in blobs) else rest


class AtenNode(Call):
    """A `Blob` among its arguments has the name of one of `aliases`."""

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, object],
        aliases: Mapping[str, Alias],
        outputs: int,
        dtype: DType,
    ) -> None:
        super().__init__(outputs)
        self._arguments, self._aliases, self._dtype = arguments, aliases, dtype
        self._taken: dict[Blob, Value] = {}
        self.changes: Storage | None = None
        """Views of this one are cut afresh, so that the layer shows its overlaps."""
        indices = [x for key in INDICES for x in leaves(arguments.get(key))]
        numbers = [x for x in self.blobs if x.is_float or x not in indices]
        self._numbers, self._working = numbers, self._working_type(name, numbers)

    def unread(self) -> list[str]:
        """The arguments that no rule has asked for, though they may change the result."""
        return [
            key
            for key, value in self._arguments.items()
            if key not in self.asked | WITHOUT_EFFECT
            and not all(x is None or isinstance(x, Blob) for x in leaves(value))
        ]

    def argument(self, name: str) -> object:
        return self._arguments.get(name)

    @property
    def blobs(self) -> list[Blob]:
        given = (x for key, value in self._arguments.items() if key != "out" for x in leaves(value))
        return [x for x in given if isinstance(x, Blob)]

    @property
    def dtype(self) -> DType:
        return self._dtype

    def take(self, blob: Blob) -> Value:
        if blob not in self._taken:
            x = self.current(self._aliases[blob.name]).reshaped(*blob.shape)
            converts = self._working and any(blob.name == own.name for own in self._numbers)
            self._taken[blob] = as_type(x, self._working) if self._working and converts else x
        return self._taken[blob]

    def whole(self, storage: Storage) -> Value:
        if isinstance(storage.whole, Skip):
            raise storage.whole
        return super().take(storage.whole)

    def current(self, alias: Alias) -> Value:
        """What the tensor holds by now."""
        if alias.path is not None and (alias.is_stale or alias.storage is self.changes):
            return along(self.whole(alias.storage), alias.path)[-1]
        need(not alias.is_stale, "reads a changed tensor through a view that no operator takes")
        if isinstance(alias.blob, Skip):
            raise alias.blob
        return super().take(alias.blob)

    def _working_type(self, name: str, numbers: Sequence[Blob]) -> DType | None:
        """The file has only the result's dtype, to which a wider computation is rounded."""
        if name in VIEWS:
            return None
        if name in ROUND_FIRST or self._arguments.get("dtype"):
            return self._dtype
        if name in RELATIONS:
            dtype, other = common_type(numbers), self._arguments.get("other")
            if "float" in dtype or isinstance(other, Blob | bool):
                return dtype
            return "float32" if isinstance(other, float) else "int64"
        is_float = any(x.is_float for x in numbers)
        if "float" in self._dtype:
            return common_type(numbers, self._dtype)
        return None if is_float or self._dtype == "bool" else self._dtype
