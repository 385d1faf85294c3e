"""Whether ONNX defines a node as it is written."""

import dataclasses

import onnx

from opparity.harness.formats.onnx import CONTRIBUTED, UNOFFICIAL
from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.onnx_model.alone import Alone, Failed
from opparity.harness.readers.onnx_model.node import schema_name
from opparity.harness.readers.onnx_model.order import Placed, subgraphs
from opparity.harness.readers.onnx_model.values import ValueInfo, text

REINSTATED = {"GroupNormalization": 21}
"""Where a withdrawn operator returns. The others get their shapes from the opset before."""


def foreign(proto: onnx.NodeProto) -> str:
    return f"it belongs to the domain {proto.domain}, not to standard ONNX"


def schema_of(placed: Placed) -> onnx.defs.OpSchema | None:
    kind, domain = text(placed.proto.op_type), placed.proto.domain
    known = 0 < placed.opset < 2**31 and onnx.defs.has(kind, placed.opset, domain)
    return onnx.defs.get_schema(kind, placed.opset, domain) if known else None


def adopted(alone: Alone) -> Alone:
    """A node of ONNX Runtime's, with the domain and the name under which it is declared."""
    placed, kind, node = alone.placed, text(alone.placed.proto.op_type), onnx.NodeProto()
    is_own = placed.proto.domain == CONTRIBUTED or (kind in UNOFFICIAL and not placed.proto.domain)
    if not is_own or schema_of(placed):
        return alone
    node.CopyFrom(placed.proto)
    node.op_type, node.domain = schema_name(kind), CONTRIBUTED
    opsets = {**placed.opsets, CONTRIBUTED: 1}
    return Alone(dataclasses.replace(placed, proto=node, opsets=opsets), alone.values)


def check(alone: Alone) -> None:
    """Skips a node that ONNX does not define."""
    placed, proto = alone.placed, alone.placed.proto
    kind, schema = text(proto.op_type), schema_of(placed)
    for name in placed.reads:
        if name not in alone.values:
            raise Skip(f"nothing before it defines {name}", invalid=True)
    if schema is None:
        # Runtimes keep operators of their own in ONNX's domain too, so it may well run.
        raise Skip(foreign(proto) if proto.domain else f"opset {placed.opset} has no {kind}")
    need(not schema.deprecated, f"ONNX has withdrawn the {kind} of opset {placed.opset}")
    if alone.has_external_data:
        is_sound = kind == "Constant" and len(proto.output) == len(proto.attribute) == 1
        return need(is_sound, "an attribute is stored outside the model file")
    try:
        alone.check()
    except Failed as problem:
        # A newer ONNX Runtime may have given one of its own operators more attributes.
        need(proto.domain != CONTRIBUTED, f"opparity does not know this form of it: {problem}")
        raise Skip(f"not valid ONNX: {problem}", invalid=not subgraphs(proto)) from None


def despite_its_form(alone: Alone) -> dict[str, ValueInfo]:
    """The outputs of a node that `check` skipped as withdrawn, or for a strange attribute."""
    placed, schema = alone.placed, schema_of(alone.placed)
    if schema is None or alone.has_external_data or set(placed.reads) - set(alone.values):
        return {}
    strange = [a for a in placed.proto.attribute if a.name not in schema.attributes]
    if not strange and not schema.deprecated:
        return {}
    for attribute in strange:
        placed.proto.attribute.remove(attribute)
    if schema.deprecated:
        opset = REINSTATED.get(schema.name, schema.since_version - 1)
        opsets = {**placed.opsets, placed.proto.domain: opset}
        alone = Alone(dataclasses.replace(placed, opsets=opsets), alone.values)
    alone.check()
    return alone.inferred()
