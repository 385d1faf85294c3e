"""What is known of each value in a graph."""

import math
from dataclasses import dataclass
from typing import get_args

import onnx
from onnx import numpy_helper

from opparity.harness.formats.onnx.names import element_type
from opparity.harness.readers.document import Skip
from opparity.ops.tensor import Array, DType, Shape, Tensor

SMALL = 4096
"""The elements of the largest constant that is decoded. Larger ones are weights, not shapes."""

DTYPES: dict[int, DType] = {element_type(name): name for name in get_args(DType)}


@dataclass(frozen=True)
class Value:
    element_type: int
    shape: Shape
    constant: bool = False
    array: Array | None = None
    """The elements of a small constant."""

    @classmethod
    def of(cls, tensor: Tensor) -> "Value":
        return cls(element_type(tensor.dtype), tensor.shape)

    @classmethod
    def holding(cls, array: Array) -> "Value":
        return cls(element_type(array.dtype.name), array.shape, True, array)

    @property
    def tensor(self) -> Tensor:
        if self.element_type not in DTYPES:
            names = {number: name for name, number in onnx.TensorProto.DataType.items()}
            name = names.get(self.element_type, "an unknown type").lower()
            raise Skip(f"opparity has no tensors of {name}")
        return Tensor(self.shape, DTYPES[self.element_type])

    @property
    def is_small(self) -> bool:
        return self.element_type in DTYPES and math.prod(n or 1 for n in self.shape) <= SMALL


def stored(tensor: onnx.TensorProto) -> Value:
    """Raises ValueError if the data does not fit the shape. Never opens external data."""
    value = Value(tensor.data_type, tuple(tensor.dims), constant=True)
    if min(value.shape, default=0) < 0:
        raise ValueError("it has a negative extent")
    if tensor.data_location == onnx.TensorProto.EXTERNAL or not value.is_small:
        return value
    return Value.holding(numpy_helper.to_array(tensor))


def typed(declared: onnx.TypeProto, *, empty: bool = False) -> Value | None:
    """None if any extent is symbolic. Exporters also write one as -1, or as 0 unless `empty`."""
    tensor = declared.tensor_type
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    if not tensor.HasField("shape") or min(shape, default=1) < (0 if empty else 1):
        return None
    return Value(tensor.elem_type, shape)
