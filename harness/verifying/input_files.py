"""The files in which users keep a model's inputs. No pickle is ever loaded."""

import base64
import io
import json
import re
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.foreign import LFS_POINTER, what_else
from opparity.harness.readers.limits import Limits
from opparity.ops.tensor import Array

Arrays = dict[str, Array]
"""By the inputs' names. The name "" stands for a model's only input."""

NUMBERED = re.compile(r"input_(\d{1,9})\.pb")
"""ONNX's name for the file of an input. It stands in for the name that the tensor lacks."""
SAFETENSORS = re.compile(rb".{4}\0{4}\{", re.DOTALL)
PICKLE = "a pickle, which is never loaded; write the inputs with numpy.savez"
DAMAGE = (
    *(ValueError, EOFError, MemoryError, RuntimeError, OverflowError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
IN_A_SET = ("input_*.pb", "*.np[yz]", "*.safetensors", "*.json")
"""Of a folder's files, those of the first pattern that any has are read."""


def files_in(path: Path, patterns: Sequence[str] = ("test_data_set_*/", *IN_A_SET)) -> list[Path]:
    """The file itself, or a folder's files of inputs in the order of their numbers."""
    if not path.is_dir():
        return [path]
    for pattern in patterns:
        if found := sorted(path.glob(pattern), key=lambda each: (len(each.name), each.name)):
            return [file for each in found for file in files_in(each, IN_A_SET)]
    raise BadInput(f"{path}: the folder holds none of {', '.join(patterns)}")


def load(path: Path, limits: Limits | None = None) -> list[Arrays]:
    """A file's samples. Only JSON has more than one."""
    try:
        (limits or Limits()).check("file_mb", path.stat().st_size / 2**20, str(path))
        if not path.is_file():
            raise BadInput(f"{path}: not a regular file")
        with path.open("rb") as file:
            return _read(path, file)
    except OSError as failure:
        raise BadInput(f"{path}: {failure.strerror or failure}") from None
    except DAMAGE as problem:
        if "allow_pickle" in str(problem):
            raise BadInput(f"{path}: it holds {PICKLE}") from None
        raise BadInput(f"{path}: the file is truncated or damaged: {problem}") from None


def _read(path: Path, file: BinaryIO) -> list[Arrays]:
    head = file.read(64)
    file.seek(0)
    if LFS_POINTER.match(head):
        raise BadInput(f"{path}: this is {what_else(path)}")
    # A safetensors file begins with a length, which can look like any other signature.
    if SAFETENSORS.match(head):
        return [_safetensors(path)]
    if head.startswith((b"\x93NUMPY", b"PK")):
        return [_numpy(path, file)]
    if head.startswith(b"\x80"):
        raise BadInput(f"{path}: this is {PICKLE}")
    if path.suffix.lower() == ".pb":
        return [_tensor_proto(path, file)]
    if path.suffix.lower() == ".json" or head.lstrip().startswith((b"[", b"{")):
        return _polygraphy(path, file)
    raise BadInput(f"{path}: this is no npy, npz, safetensors, .pb or JSON file of inputs")


def _numpy(path: Path, file: BinaryIO) -> Arrays:
    found = np.load(file, allow_pickle=False)
    arrays = {"": found} if isinstance(found, np.ndarray) else dict(found)
    if any(name.endswith(".pkl") for name in arrays):
        raise BadInput(f"{path}: this is {PICKLE}")
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise BadInput(f"{path}: this archive does not hold NumPy arrays only")
    return arrays


def _safetensors(path: Path) -> Arrays:
    import ml_dtypes  # noqa: F401  (it teaches NumPy the name bfloat16)
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (SafetensorError, TypeError, AttributeError) as problem:
        raise BadInput(f"{path}: safetensors cannot read it: {problem}") from None


def _tensor_proto(path: Path, file: BinaryIO) -> Arrays:
    # Importing onnx takes longer than verifying a small net of another format.
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.TensorProto.FromString(file.read())
        if tensor.data_location:
            raise BadInput(f"{path}: its values are in another file, which is never opened")
        if min(tensor.dims, default=0) < 0:
            raise ValueError("an extent is negative")
        array = onnx.numpy_helper.to_array(tensor)
    except (DecodeError, TypeError, KeyError):
        raise BadInput(f"{path}: this is no ONNX tensor, or it is truncated or damaged") from None
    return {str(tensor.name) or path.name * bool(NUMBERED.fullmatch(path.name)): array}


def _polygraphy(path: Path, file: BinaryIO) -> list[Arrays]:
    """Reads what `--save-inputs` writes. Polygraphy's own loader would open PyTorch's pickles."""

    def array(name: str, value: object) -> Array:
        match value:
            case {"tensor": _}:
                raise BadInput(f"{path}: {name} is a PyTorch tensor, and so {PICKLE}")
            case {"array": str(text)}:
                stored = base64.b64decode(text, validate=True)
                if stored.startswith(b"\x80"):
                    raise BadInput(f"{path}: {name} is {PICKLE}")
                return np.lib.format.read_array(io.BytesIO(stored), allow_pickle=False)
        if (plain := np.array(value)).dtype.kind not in "biuf":
            raise BadInput(f"{path}: {name} is no array; Polygraphy's --save-inputs writes those")
        return plain

    found = json.load(file)
    feeds = found if isinstance(found, list) else [found]
    if not all(isinstance(feed, dict) for feed in feeds):
        raise BadInput(f"{path}: it holds no inputs by name, as Polygraphy's --save-inputs writes")
    return [{name: array(name, value) for name, value in feed.items()} for feed in feeds]
