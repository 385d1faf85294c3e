"""What a node may look like in each opset, from ONNX's own schemas."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from opparity.harness.formats.onnx.names import element_type

FILLED_WITH = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
"""The defaults that depend on the rank, which the schemas give only in prose."""


@dataclass(frozen=True)
class Signature:
    """A schema in plain values, since each look into ONNX's own object copies it."""

    defaults: Mapping[str, onnx.AttributeProto]
    """Every attribute; an empty one where it has no default."""
    inputs: range
    outputs: range
    takes: Sequence[tuple[str, frozenset[str]]]
    """Each input's type variable, and the types that it may be."""
    gives: Sequence[tuple[str, frozenset[str]]]

    def misfit(self, types: Sequence[str | None], outputs: int) -> str | None:
        """What it lacks for a node with these inputs and this many outputs."""
        if len(types) not in self.inputs or outputs not in self.outputs:
            return f"form with {len(types)} inputs and {outputs} outputs"
        for given, (_, allowed) in zip(types, self.takes, strict=False):
            if given and given not in allowed:
                return f"input of type {given}"
        return None

    def result(self, index: int, types: Sequence[str | None]) -> str | None:
        """An output's type, where the inputs or the schema settle it."""
        variable, allowed = self.gives[min(index, len(self.gives) - 1)]
        if len(allowed) == 1:
            return min(allowed)
        pairs = zip(types, self.takes, strict=False)
        return next((given for given, (own, _) in pairs if own == variable), None)


@functools.cache
def signature(op_type: str, opset: int) -> Signature | None:
    """The signature, or None if the opset lacks the operator or has only a withdrawn form."""
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    if schema.deprecated:
        return None
    return Signature(
        {name: attribute.default_value for name, attribute in schema.attributes.items()},
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        [(each.type_str, frozenset(each.types)) for each in schema.inputs],
        [(each.type_str, frozenset(each.types)) for each in schema.outputs],
    )


@functools.cache
def type_name(dtype: str) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"


def is_default(op_type: str, opset: int, attribute: onnx.AttributeProto) -> bool:
    if attribute.name in FILLED_WITH:
        return set(attribute.ints) == {FILLED_WITH[attribute.name]}
    known = signature(op_type, opset)
    return known is not None and bool(known.defaults.get(attribute.name) == attribute)
