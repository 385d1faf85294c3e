"""Messages between host and worker: a JSON header, then raw array bytes.

Nothing is pickled: NumPy 2's pickles do not load in Caffe's NumPy 1.
"""

from __future__ import annotations

import json
import struct
from typing import Any, Callable, Iterator, Sequence

import numpy as np

LENGTH = struct.Struct("<Q")


def encode(header: dict[str, Any], arrays: Sequence[Any] = ()) -> Iterator[memoryview]:
    layout = [[array.dtype.name, array.shape] for array in arrays]
    text = json.dumps({**header, "arrays": layout}).encode()
    yield memoryview(LENGTH.pack(len(text)) + text)
    for array in arrays:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def decode(fill: Callable[[memoryview], None]) -> tuple[dict[str, Any], list[Any]]:
    """`fill` reads until its buffer is full, or raises."""

    def read(count: int) -> bytearray:
        buffer = bytearray(count)
        fill(memoryview(buffer))
        return buffer

    header = json.loads(read(LENGTH.unpack(read(LENGTH.size))[0]))
    arrays = [np.empty(shape, dtype) for dtype, shape in header.pop("arrays")]
    for array in arrays:
        fill(array.reshape(-1).view(np.uint8).data)
    return header, arrays
