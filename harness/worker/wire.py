"""Messages between host and worker: a JSON header, then raw array bytes.

Nothing is pickled: NumPy 2's pickles do not load in Caffe's NumPy 1.
"""

from __future__ import annotations

import functools
import json
import struct
from typing import Any, Callable, Sequence

import numpy as np

LENGTH = struct.Struct("<Q")
SMALL_MESSAGE = 1 << 16
MARKER = b"\x02opparity\x03"
"""Precedes the greeting, since a login script may have printed before it."""


@functools.lru_cache(maxsize=None)
def dtype_name(dtype: Any) -> str:
    """NumPy works it out anew each time, slowly."""
    return str(dtype.name)


def encode(header: dict[str, Any], arrays: Sequence[Any] = ()) -> list[memoryview]:
    """A small message is one part, so that it wakes the reader once."""
    layout = [[dtype_name(array.dtype), array.shape] for array in arrays]
    text = json.dumps({**header, "arrays": layout}).encode()
    parts = [memoryview(LENGTH.pack(len(text)) + text)]
    parts += [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays]
    return [memoryview(b"".join(parts))] if sum(map(len, parts)) <= SMALL_MESSAGE else parts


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
