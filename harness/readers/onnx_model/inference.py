"""The outputs of nodes that are not cases: constants, shape arithmetic, and untested operators."""

import dataclasses
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.readers.onnx_model.node import View
from opparity.harness.readers.onnx_model.values import Value, stored, typed

ARITHMETIC = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape Div Equal Expand Flatten Floor
    Gather Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Range
    Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round Slice Split Sqrt Squeeze Sub
    Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
"""What exporters compute shapes with. Each costs no more than its small operands and result."""

RANDOM = ("Random", "Bernoulli", "Multinomial")


def constant(view: View) -> Value | None:
    for attribute in view.proto.attribute:
        if attribute.name == "value":
            return stored(attribute.t)
        if attribute.name.startswith(("value_int", "value_float")):
            dtype = "int64" if "int" in attribute.name else "float32"
            return Value.holding(np.array(view.get(attribute.name), dtype))
    return None


def shape(view: View) -> Value:
    return Value.holding(np.array(view.shape()[view.get("start") : view.get("end")], np.int64))


def size(view: View) -> Value:
    return Value.holding(np.array(view.value(0).tensor.size, np.int64))


SOURCES: dict[str, Callable[[View], Value | None]] = {
    "Constant": constant,
    "Shape": shape,
    "Size": size,
}


def is_constant(view: View) -> bool:
    """Whether the outputs are the same in every run, so that no runtime computes them per run."""
    if view.type in SOURCES:
        return True
    if view.type.startswith(RANDOM) or any(a.HasField("g") for a in view.proto.attribute):
        return False
    return all(value.constant for value in view.values if value)


def constant_outputs(view: View) -> list[Value | None]:
    """Raises ValueError for a damaged constant."""
    if view.type in SOURCES:
        return [SOURCES[view.type](view)]
    if view.type == "Identity":
        return [view.value(0)]
    outputs = [v and dataclasses.replace(v, constant=True) for v in inferred_outputs(view)]
    known = all(value.array is not None for value in view.values if value)
    if view.type in ARITHMETIC and known and all(v and v.is_small for v in outputs):
        return evaluated(view) or outputs
    return outputs


def inferred_outputs(view: View) -> list[Value | None]:
    """By ONNX's own rules, for what the operators' rules do not cover."""
    # Some of ONNX's rules divide by these unchecked, which would end the process.
    if any(min(np.ravel(view.get(name, 1)), default=1) < 1 for name in ("strides", "num_outputs")):
        return [None] * len(view.proto.output)
    given = [(name, v) for name, v in zip(view.proto.input, view.values, strict=True) if v]
    try:
        types = onnx.shape_inference.infer_node_outputs(
            view.schema,
            view.proto,
            {name: helper.make_tensor_type_proto(v.element_type, v.shape) for name, v in given},
            {n: numpy_helper.from_array(v.array, n) for n, v in given if v.array is not None},
            opset_imports=[helper.make_opsetid("", view.opset)],
        )
    except Exception:  # the bindings raise whatever the C++ threw
        types = {}
    return [typed(types[name], empty=True) if name in types else None for name in view.proto.output]


def evaluated(view: View) -> list[Value | None]:
    """Empty if ONNX's evaluator cannot compute the node."""
    # Slow to import, and most models never need it.
    from onnx.reference import ReferenceEvaluator

    feeds = {name: v.array for name, v in zip(view.proto.input, view.values, strict=True) if v}
    try:
        with np.errstate(all="ignore"):
            arrays = ReferenceEvaluator(view.proto, opsets={"": view.opset}).run(None, feeds)
        return [Value.holding(np.asarray(array)) for array in arrays]
    except Exception:
        return []
