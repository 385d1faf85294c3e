"""Nodes whose outputs are the same in every run: constants, and the arithmetic of shapes."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from opparity.harness.readers.onnx_model.alone import Alone
from opparity.harness.readers.onnx_model.node import View
from opparity.harness.readers.onnx_model.order import subgraphs
from opparity.harness.readers.onnx_model.values import ValueInfo, stored

ARITHMETIC = frozenset(
    """Abs Add And ArgMax ArgMin Cast CastLike Ceil Clip Concat ConstantOfShape CumSum Div Equal Exp
    Expand Flatten Floor Gather GatherElements GatherND Greater GreaterOrEqual IsInf IsNaN Less
    LessOrEqual Log Max Mean Min Mod Mul Neg NonZero Not Or Pad Pow Range Reciprocal ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Round ScatterElements ScatterND Sign
    Slice Split Sqrt Squeeze Sub Sum Tile Transpose Unsqueeze Where Xor""".split()  # noqa: SIM905
)
"""What exporters compute shapes with. Each costs no more than its small operands and result."""

RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
QDQ = ("QuantizeLinear", "DequantizeLinear")
"""Runtimes fuse these with their readers, and do not fold them."""


def constant(view: View) -> ValueInfo | None:
    for attribute in view.proto.attribute:
        if attribute.name == "value":
            return stored(attribute.t)
        if attribute.name.startswith(("value_int", "value_float")):
            dtype = "int64" if "int" in attribute.name else "float32"
            return ValueInfo.holding(np.array(view.get(attribute.name), dtype))
    return None


def shape(view: View) -> ValueInfo | None:
    """The axes that it takes may be known where others are not."""
    axes = view.value(0).axes
    taken = ValueInfo(axes=axes and axes[view.get("start") : view.get("end")]).known_shape
    return None if taken is None else ValueInfo.holding(np.array(taken, np.int64))


def size(view: View) -> ValueInfo | None:
    whole = view.value(0).known_shape
    return None if whole is None else ValueInfo.holding(np.array(math.prod(whole), np.int64))


SOURCES: dict[str, Callable[[View], ValueInfo | None]] = {
    "Constant": constant,
    "Shape": shape,
    "Size": size,
}
"""Each gives None where it cannot know the elements, and raises ValueError if they are damaged."""


def is_constant(view: View) -> bool:
    if view.type in SOURCES:
        return True
    if view.type.startswith(RANDOM) or view.type in QDQ or subgraphs(view.proto):
        return False
    return all(value.constant for value in view.values if value)


def is_bookkeeping(view: View, outputs: Mapping[str, ValueInfo]) -> bool:
    """Whether a node on constants only fills a shape, or is arithmetic on shapes that we fold."""
    operands, made = view.alone.values.values(), outputs.values()
    is_empty = bool(made) and all(0 in (value.axes or ()) for value in made)
    if view.type == "ConstantOfShape" or is_empty:
        return True
    is_folded = bool(made) and all(value.array is not None for value in made)
    is_whole = all(value.is_whole for value in (*operands, *made))
    is_open = any(value.cause for value in operands)
    return (is_whole or view.type == "NonZero") and (is_folded or is_open)


def folded(alone: Alone) -> dict[str, ValueInfo]:
    """The outputs of a node with constant operands, with their elements if they are small."""
    kind, outputs = alone.placed.proto.op_type, alone.inferred()
    known = all(value.array is not None for value in alone.values.values())
    small = kind == "NonZero" or all(value.is_small for value in outputs.values())
    return alone.evaluated() if kind in ARITHMETIC and known and small else outputs
