"""Stand-ins for `onnx.helper`, for a reproducer to carry. They return protobuf's bytes.

Most runtimes that read ONNX are installed without the onnx package.
"""

from __future__ import annotations

import struct
from typing import Any, Sequence

ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6}
ELEMENT_TYPES.update(int64=7, bool=9, float16=10, float64=11, uint32=12, uint64=13, bfloat16=16)
ELEMENT_TYPES.update(float8_e4m3fn=17, float8_e4m3fnuz=18, float8_e5m2=19, float8_e5m2fnuz=20)
ELEMENT_TYPES.update(uint4=21, int4=22, float4_e2m1fn=23, uint2=25, int2=26)


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number: int, *values: Any) -> bytes:
    """A field of a message in onnx.proto, once for each value."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            encoded += varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(content)) + content
    return encoded


def make_attribute(name: str, value: Any) -> bytes:
    if isinstance(value, list):
        number, kind = (7, 6) if value and isinstance(value[0], float) else (8, 7)
        return field(1, name) + field(number, *value) + field(20, kind)
    kind = [float, int, str].index(type(value)) + 1
    return field(1, name) + field(kind + 1, value) + field(20, kind)


def make_node(op_type: str, inputs: list[str], outputs: list[str], **attributes: Any) -> bytes:
    stated = [make_attribute(name, value) for name, value in attributes.items()]
    *domain, op_type = op_type.rsplit(".", 1)
    wiring = field(1, *inputs) + field(2, *outputs)
    return wiring + field(4, op_type) + field(5, *stated) + field(7, *domain)


def make_value_info(name: str, dtype: str, shape: Sequence[int | str | None] | None) -> bytes:
    tensor = field(1, ELEMENT_TYPES[dtype])
    if shape is not None:
        axes = [b"" if n is None else field(2 if isinstance(n, str) else 1, n) for n in shape]
        tensor += field(2, field(1, *axes))
    return field(1, name) + field(2, field(1, tensor))


def from_array(array: Any, name: str, bits_of: str = "", shape: Sequence[int] = ()) -> bytes:
    """For a dtype that NumPy lacks, the array has the bytes of a tensor of that shape."""
    element_type = ELEMENT_TYPES[bits_of or array.dtype.name]
    shape = shape if bits_of else array.shape
    described = field(1, *shape) + field(2, element_type) + field(8, name)
    return described + field(9, array.tobytes())


def make_model(
    opset: int,
    ir_version: int,
    inputs: list[bytes],
    nodes: list[bytes],
    outputs: list[bytes],
    initializers: list[bytes],
    domains: Sequence[str] = (),
) -> bytes:
    graph = field(1, *nodes) + field(2, "case") + field(5, *initializers)
    graph += field(11, *inputs) + field(12, *outputs)
    opsets = [field(1, "") + field(2, opset), *(field(1, name) + field(2, 1) for name in domains)]
    return field(1, ir_version) + field(7, graph) + field(8, *opsets)
