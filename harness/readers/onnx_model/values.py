"""What is known of each value in a graph."""

import math
from dataclasses import dataclass, replace
from typing import cast, get_args

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.formats.onnx.names import element_type
from opparity.harness.readers.document import Axes, Skip
from opparity.ops.quantised.grid import REDUCED
from opparity.ops.tensor import Array, DType, Shape, Tensor

SMALL = 4096
"""The elements of the largest constant that is decoded. Larger ones are weights, not shapes."""

MOST_CHANNELS = 1 << 18
"""A vector is decoded up to this length, since it may hold a scale for each channel."""

DTYPES: dict[int, DType] = {element_type(name): name for name in get_args(DType)}
SHAPE_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL)
PLAIN_TYPES = {helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bBhHiIlLefd"}


@dataclass(frozen=True)
class WhyUnknown:
    """Why something is not known, and the line from which that follows."""

    reason: str
    line: int

    def skip(self) -> Skip:
        return Skip(self.reason, self.line)


@dataclass(frozen=True)
class ValueInfo:
    element_type: int = onnx.TensorProto.UNDEFINED
    axes: Axes | None = None
    """None if even the rank is not known."""
    constant: bool = False
    array: Array | None = None
    """The elements of a small constant."""
    container: onnx.TypeProto | None = None
    """The type of a value that is no tensor, such as a sequence."""
    cause: WhyUnknown | None = None
    """Why its shape, or a constant's elements, are not known."""
    assumed: tuple[str, ...] = ()
    """What its shape and dtype rest on."""
    reduced: bool = False
    """Whether it is stored int8 that keeps to the reduced range."""
    computed: bool = False
    """Whether it is a constant that a layer gives, whose last digits are then the runtime's."""

    @classmethod
    def of(cls, tensor: Tensor) -> "ValueInfo":
        return cls(element_type(tensor.dtype), tensor.shape)

    @classmethod
    def holding(cls, array: Array) -> "ValueInfo":
        return cls(element_type(array.dtype.name), array.shape, True, array)

    @property
    def is_stored(self) -> bool:
        return self.constant and not self.computed

    @property
    def is_whole(self) -> bool:
        """Whether it has one of the types in which exporters compute shapes."""
        return self.element_type in SHAPE_TYPES

    @property
    def is_plain(self) -> bool:
        """Whether NumPy has its type, so that a runtime can hand it back."""
        return self.element_type in PLAIN_TYPES

    @property
    def known_shape(self) -> Shape | None:
        if self.axes is None or not all(isinstance(extent, int) for extent in self.axes):
            return None
        return cast(Shape, tuple(self.axes))

    @property
    def shape(self) -> Shape:
        if (shape := self.known_shape) is None:
            raise self.cause.skip() if self.cause else Skip("an operand is not a tensor")
        return shape

    @property
    def tensor(self) -> Tensor:
        return Tensor(self.shape, dtype_of(self.element_type))

    @property
    def is_small(self) -> bool:
        few = self.known_shape is not None and math.prod(n or 1 for n in self.shape) <= SMALL
        return few and self.element_type in DTYPES

    @property
    def type(self) -> onnx.TypeProto:
        return self.container or helper.make_tensor_type_proto(self.element_type, self.axes)


def dtype_of(element_type: int) -> DType:
    """Raises `Skip` for a type that no tensor of ours has."""
    if element_type not in DTYPES:
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        name = names.get(element_type, "an unknown type").lower()
        raise Skip(f"opparity has no tensors of {name}")
    return DTYPES[element_type]


def stored(tensor: onnx.TensorProto) -> ValueInfo:
    """Raises ValueError if the data does not fit the shape. Never opens external data."""
    value = ValueInfo(tensor.data_type, tuple(tensor.dims), constant=True)
    if min(value.shape, default=0) < 0:
        raise ValueError("it has a negative extent")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return value
    is_vector = len(value.shape) == 1 and value.shape[0] <= MOST_CHANNELS
    if value.is_small or (is_vector and value.element_type in DTYPES):
        value = ValueInfo.holding(numpy_helper.to_array(tensor))
    if tensor.data_type != onnx.TensorProto.INT8:
        return value
    array = numpy_helper.to_array(tensor)
    return replace(
        value, reduced=bool(array.min(initial=0) >= -REDUCED and array.max(initial=0) <= REDUCED)
    )


def dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """Raises ValueError if the indices do not fit. They are flat, or else a row for each value."""
    values, indices = map(numpy_helper.to_array, (sparse.values, sparse.indices))
    array = np.zeros(sparse.dims, values.dtype)
    rows = indices.T if indices.ndim == 2 else np.unravel_index(indices, array.shape)
    array.reshape(-1)[np.ravel_multi_index(tuple(rows), array.shape)] = values
    return numpy_helper.from_array(array, text(sparse.values.name))


def typed(given: onnx.TypeProto, *, inferred: bool = False) -> ValueInfo:
    """Exporters also declare an open axis as -1 or 0. Inferred names mean nothing elsewhere.

    They would do so for the batch, or for all spatial axes. A lone later 0 is an empty axis.
    """
    zeros = [d.HasField("dim_value") and not d.dim_value for d in given.tensor_type.shape.dim]
    least = 0 if inferred or (sum(zeros) == 1 and not zeros[0]) else 1

    def extent(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value") and dim.dim_value >= least:
            return int(dim.dim_value)
        return None if inferred else text(dim.dim_param) or None

    if given.WhichOneof("value") not in ("tensor_type", None):
        return ValueInfo(container=given)
    tensor = given.tensor_type
    axes = tuple(map(extent, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ValueInfo(tensor.elem_type, axes)


def text(name: str | bytes) -> str:
    """Protobuf returns bytes for a name that is not UTF-8."""
    return name.decode(errors="replace") if isinstance(name, bytes) else name
