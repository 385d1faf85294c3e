"""One ATen node: its arguments, the views that it reads, and the dtype in which it computes."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.step import Operand, need
from opparity.harness.readers.pytorch.call import Call
from opparity.harness.readers.pytorch.elementwise import RELATIONS
from opparity.harness.readers.pytorch.storage import VIEWS, Alias, Storage, along, written
from opparity.harness.readers.pytorch.table import results, rule_name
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
    *("padding_idx", "scale_grad_by_freq", "sparse", "sparse_grad", "path", "physical_layout"),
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


def common_type(blobs: Sequence[Operand], dtype: DType = "bool") -> DType:
    """A tensor of rank 0 widens no others of its kind."""
    dtype = functools.reduce(wider, (x.dtype for x in blobs if x.rank), dtype)
    rest = functools.reduce(wider, (x.dtype for x in blobs if not x.rank), dtype)
    return dtype if "float" in dtype and any(x.rank for x in blobs) else rest


class AtenNode(Call):
    """An `Operand` among its arguments has the name of one of `aliases`."""

    def __init__(
        self,
        operator: str,
        arguments: Mapping[str, object],
        aliases: Mapping[str, Alias],
        declared: Sequence[Operand],
        target: Alias | None = None,
    ) -> None:
        """`declared` has the results that count, and `target` the tensor that it writes into."""
        super().__init__(len(declared))
        self._operator, self._arguments, self._aliases = operator, arguments, aliases
        self._declared, self._target = declared, target
        self._taken: dict[Operand, Value] = {}
        indices = [x for key in INDICES for x in leaves(arguments.get(key))]
        self._numbers = [x for x in self.blobs if x.is_float or x not in indices]
        self._working = self._working_type(rule_name(operator), self._numbers)

    def effects(self) -> tuple[list[Value], list[tuple[Alias, Value]]]:
        """Its results; and each tensor that it changes, with the new value of the whole storage."""
        made = [y.reshaped(*y.shape[self.lacks_batch :]) for y in results(self._operator, self)]
        need(not self.untested, self.untested)
        for key, value in self._arguments.items():
            is_plain = any(x is not None and not isinstance(x, Operand) for x in leaves(value))
            need(not is_plain or key in self.asked | WITHOUT_EFFECT, f"no operator takes its {key}")
        ours, theirs = ([list(y.shape) for y in some] for some in (made, self._declared))
        need(ours == theirs, f"declares the shapes {theirs}, but the oracle gives {ours}")
        made = [y.cast(own.dtype) for y, own in zip(made, self._declared, strict=True)]
        changed = [(self._target, made.pop())] if self._target else []
        for key, y in self.updates.items():
            old = self._arguments[key]
            if isinstance(old, Operand) and "functional" not in self._operator:
                changed.append((self._aliases[old.name], y.cast(old.dtype)))
        return made, [(x, written(self._whole(x.storage), x.path, y)) for x, y in changed]

    def argument(self, name: str) -> object:
        return self._arguments.get(name)

    @property
    def blobs(self) -> list[Operand]:
        given = (x for key, value in self._arguments.items() if key != "out" for x in leaves(value))
        return [x for x in given if isinstance(x, Operand)]

    @property
    def dtype(self) -> DType:
        return self._declared[0].dtype

    def take(self, blob: Operand) -> Value:
        if blob not in self._taken:
            x = self.current(self._aliases[blob.name]).reshaped(*blob.shape)
            converts = any(blob.name == own.name for own in self._numbers)
            self._taken[blob] = x.cast(self._working) if self._working and converts else x
        return self._taken[blob]

    def _whole(self, storage: Storage) -> Value:
        if isinstance(storage.whole, Skip):
            raise storage.whole
        return super().take(storage.whole)

    def current(self, alias: Alias) -> Value:
        """What the tensor holds by now. A layer that writes cuts its own views, with overlaps."""
        is_written = self._target and alias.storage is self._target.storage
        if alias.path is not None and (alias.is_stale or is_written):
            return along(self._whole(alias.storage), alias.path)[-1]
        need(not alias.is_stale, "reads a changed tensor through a view that no operator takes")
        if isinstance(alias.blob, Skip):
            raise alias.blob
        return super().take(alias.blob)

    def _working_type(self, name: str, numbers: Sequence[Operand]) -> DType | None:
        """The file has only the result's dtype, to which a wider computation is rounded."""
        if name in VIEWS:
            return None
        if name in ROUND_FIRST or self._arguments.get("dtype"):
            return self.dtype
        if name in RELATIONS:
            dtype, other = common_type(numbers), self._arguments.get("other")
            if "float" in dtype or isinstance(other, Operand | bool):
                return dtype
            return "float32" if isinstance(other, float) else "int64"
        is_float = any(x.is_float for x in numbers)
        if "float" in self.dtype:
            return common_type(numbers, self.dtype)
        return None if is_float or self.dtype == "bool" else self.dtype
