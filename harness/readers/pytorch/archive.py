"""The zip that `torch.export.save` writes: a graph in JSON, and raw tensors.

Its sample inputs, and any tensor that is marked so, are pickles. Those are never opened.
"""

import functools
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import ml_dtypes
import msgspec
import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document, Skip
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.param.step import need
from opparity.ops.tensor import Array, DType, Tensor

T = TypeVar("T")
Union = dict[str, Any]
"""Its one key says what it holds, as in {"as_int": 3}."""

DTYPES: dict[int, DType] = {
    **{1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 12: "bool"},
    **{6: "float16", 7: "float32", 8: "float64", 13: "bfloat16"},
}
MODEL, SCHEMA = "models/model.json", 8
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


class TensorMeta(msgspec.Struct):
    dtype: int
    sizes: list[Union]
    strides: list[Union]
    storage_offset: Union
    device: Any = None


class Argument(msgspec.Struct):
    name: str
    arg: Union
    kind: int | None = None


class FxNode(msgspec.Struct):
    target: str
    inputs: list[Argument]
    outputs: list[Union]
    metadata: dict[str, str] = {}
    name: str | None = None


class FxGraph(msgspec.Struct):
    inputs: list[Union]
    outputs: list[Union]
    nodes: list[FxNode]
    tensor_values: dict[str, TensorMeta]
    sym_int_values: dict[str, Union] = {}
    sym_float_values: dict[str, Union] = {}


class GraphSignature(msgspec.Struct):
    input_specs: list[dict[str, Union]]
    output_specs: list[dict[str, Union]]


class GraphModule(msgspec.Struct):
    graph: FxGraph
    signature: GraphSignature


class Model(msgspec.Struct):
    graph_module: GraphModule
    schema_version: dict[str, int]
    range_constraints: dict[str, dict[str, int | None]] = {}


class Payload(msgspec.Struct):
    path_name: str
    use_pickle: bool
    tensor_meta: TensorMeta | None


def is_pt2(document: Document) -> bool:
    """A truncated one has lost its directory, so there the first entry tells."""
    with document.path.open("rb") as file:
        head = file.read(512)
        try:
            names = zipfile.ZipFile(file).namelist() if head.startswith(b"PK\3\4") else []
        except DAMAGE:
            return b"/data/weights/" in head
    return any(name.endswith(("/archive_format", "exported_program.json")) for name in names)


class Archive:
    def __init__(self, file: Path | BinaryIO, place: str, limits: Limits) -> None:
        self._place, self._limits = place, limits
        # A forked process must not share the file's position.
        self._opened = functools.cache(lambda process: zipfile.ZipFile(file))
        try:
            listed = self._opened(os.getpid()).infolist()
            self._entries = {entry.filename.partition("/")[2]: entry for entry in listed}
        except DAMAGE as problem:
            raise self.damaged(problem) from None
        if MODEL not in self._entries:
            raise BadInput(
                f"{place}: it has no {MODEL}, so it is a compiled package or from an old "
                "PyTorch; save the program with torch.export.save of PyTorch 2.13"
            )
        self.model = self._json(MODEL, Model)
        if (major := self.model.schema_version.get("major")) != SCHEMA:
            raise BadInput(
                f"{place}: its schema is {major}, not {SCHEMA}; save it with PyTorch 2.13"
            )
        self._payloads: dict[str, tuple[str, Payload]] = {}
        for kind in ("weights", "constants"):
            if (index := f"data/{kind}/model_{kind}_config.json") in self._entries:
                some = self._json(index, dict[str, dict[str, Payload]]).get("config", {})
                self._payloads |= {n: (f"data/{kind}/{x.path_name}", x) for n, x in some.items()}

    def damaged(self, problem: object) -> BadInput:
        return BadInput(f"{self._place}: the file is truncated or damaged: {str(problem)[:200]}")

    def typed(self, value: object, kind: type[T]) -> T:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as problem:
            raise self.damaged(problem) from None

    def is_pickled(self, name: str) -> bool:
        """Older releases pickled all the weights together, and wrote no index."""
        return name not in self._payloads or self._payloads[name][1].use_pickle

    def weight(self, name: str, tensor: Tensor) -> Array:
        """Several may share a storage, each with its own offset and strides. Raises `Skip`."""
        need(not self.is_pickled(name), f"{name} is stored as a pickle, which is never opened")
        entry, payload = self._payloads[name]
        if not tensor.size:
            return np.zeros(tensor.shape, tensor.storage)
        if not payload.tensor_meta or not (data := self._read(entry, "file_mb")):
            raise Skip(f"the file has no values for {name}, as after an export on the meta device")
        self._limits.check("file_mb", tensor.size / 2**20, self._place)
        meta = payload.tensor_meta
        dtype = np.dtype(ml_dtypes.bfloat16 if tensor.dtype == "bfloat16" else tensor.dtype)
        try:
            start, *steps = (
                n["as_int"] * dtype.itemsize for n in (meta.storage_offset, *meta.strides)
            )
            return np.ndarray(tensor.shape, dtype, data, start, steps).astype(tensor.storage, "C")
        except (KeyError, TypeError, ValueError, OverflowError):
            raise self.damaged(f"{entry} does not hold {name}, of {tensor}") from None

    def _read(self, entry: str, limit: str) -> bytes:
        """The limit holds for the unpacked size, and zipfile unpacks no more than is declared."""
        if entry not in self._entries:
            raise self.damaged(f"it has no {entry}")
        size = self._entries[entry].file_size
        self._limits.check(limit, size / 2**20, f"{self._place}: {entry}")
        try:
            with self._opened(os.getpid()).open(self._entries[entry]) as file:
                return file.read(size)
        except DAMAGE as problem:
            raise self.damaged(problem) from None

    def _json(self, entry: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self._read(entry, "text_mb"), type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as problem:
            raise self.damaged(f"{entry}: {problem}") from None
