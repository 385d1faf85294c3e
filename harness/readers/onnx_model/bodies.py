"""A node that ONNX defines by a function body, read as the graph of that body."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import onnx

from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.onnx_model.alone import Alone, Failed, failing
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.constants import SOURCES, folded, is_constant
from opparity.harness.readers.onnx_model.node import CONVERTERS, Converter, Reading, View
from opparity.harness.readers.onnx_model.order import Placed, body
from opparity.harness.readers.onnx_model.values import ValueInfo
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.gather import Gathering

NOT_NUMERIC = {
    "its output is random": ("Random", "Bernoulli", "Multinomial"),
    "opparity has no sequences": ("Sequence", "SplitToSequence", "ConcatFromSequence", "Optional"),
    "opparity has no strings": ("String", "RegexFullMatch"),
}
"""By the beginnings of the nodes' types."""


def converter(n: View) -> Converter:
    if found := CONVERTERS.get(f"{n.proto.domain}.{n.type}") or CONVERTERS.get(n.type):
        return found
    for reason, beginnings in NOT_NUMERIC.items():
        need(not n.type.startswith(beginnings), reason)
    need(_versions(n), f"opparity has no operator for {n.type}")
    return by_body


def _versions(n: View) -> list[int]:
    schema: Any = n.schema  # ONNX's stubs lack what concerns functions
    stated = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return [version for version in stated if version <= n.opset]


def _function(n: View) -> onnx.FunctionProto:
    schema: Any = n.schema
    version = max(_versions(n))
    types = [(value.type if value else onnx.TypeProto()).SerializeToString() for value in n.values]
    n.alone.inferred()  # the builders of bodies trust what they are given
    with failing():
        if version in schema.function_opset_versions:
            text = schema.get_function_with_opset_version(version)
        else:
            node = n.proto.SerializeToString()
            text = schema.get_context_dependent_function_with_opset_version(version, node, types)
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise Failed("ONNX has no body for these operands")
    function.attribute_proto.extend(
        a.default_value for a in schema.attributes.values() if a.default_value.type
    )
    return function


def by_body(n: View) -> Reading:
    n.ignore(*n.attributes)  # the body heeds them
    inside = Body(n)
    try:
        # The body of an operator of another domain names no opset of the standard's.
        opsets = n.alone.placed.opsets if n.proto.domain else {}
        inside.run(body(replace(n.alone.placed, opsets=opsets), _function(n)))
        outputs = [inside.value(name or n.proto.output[0]).as_output() for name in n.proto.output]
    except (Failed, Skip) as problem:
        raise Skip(f"in ONNX's definition of {n.type}: {problem}") from None
    return inside.composition.reading(*outputs)


class Body:
    """Small constants keep their values, since the body may take them as settings too."""

    def __init__(self, call: View) -> None:
        self.composition = Composition(call)
        self.known: dict[str, ValueInfo] = {}
        self.computed: dict[str, Value] = {}
        for index in call.present:
            if call.value(index).is_whole and len(call.shape(index)) < 2:
                call.known(index)  # it may be a setting
            name, value = call.proto.input[index], call.value(index)
            self.known[name] = value if value.array is not None else ValueInfo.of(value.tensor)
            if value.array is None:
                self.computed[name] = self.composition.operand(index)

    def run(self, nodes: Iterable[Placed]) -> None:
        for placed in nodes:
            need(set(placed.reads) <= set(self.known), "it reads an operand that is left out")
            values = {name: self.known[name] for name in placed.reads}
            self.read(View(Alone(placed, values), placed.writes))

    def read(self, n: View) -> None:
        first = n.proto.output[0]
        if n.type == "Identity":
            self.alias(first, n.proto.input[0])
        elif n.type == "If":
            self.branch(n)
        elif n.type == "CastLike" and (array := n.value(0).array) is not None:
            self.known[first] = ValueInfo.holding(array.astype(n.value(1).tensor.dtype))
        elif is_constant(n):
            value = SOURCES[n.type](n) if n.type in SOURCES else None
            outputs = {first: value} if value else folded(n.alone)
            self.known |= {k: replace(v, constant=True) for k, v in outputs.items()}
        else:
            self.compute(n)

    def alias(self, name: str, source: str) -> None:
        self.known[name] = self.known[source]
        if source in self.computed:
            self.computed[name] = self.computed[source]

    def branch(self, n: View) -> None:
        taken = "then_branch" if n.array(0).all() else "else_branch"
        graph = next(attribute.g for attribute in n.proto.attribute if attribute.name == taken)
        self.run(replace(n.alone.placed, proto=node) for node in graph.node)
        for name, output in zip(n.proto.output, graph.output, strict=True):
            self.alias(name, output.name)

    def compute(self, n: View) -> None:
        reading = n.read(converter(n))
        need(not n.open_points, "; ".join(n.open_points))
        if isinstance(reading.op, Gathering) and not n.value(1).constant:
            # That the body takes negative indices does not mean that the operator does.
            reading = replace(reading, op=replace(reading.op, from_end=False))
        made = self.composition.steps_of(n, reading, lambda at: self.value(n.proto.input[at]))
        for at, y in zip(reading.outputs, made, strict=False):
            self.known[n.proto.output[at]] = ValueInfo.of(y.tensor)
            self.computed[n.proto.output[at]] = y

    def value(self, name: str) -> Value:
        if name not in self.computed:
            known = self.known.get(name)
            if known is None or known.array is None:
                raise Skip("it makes a constant that opparity cannot work out")
            return self.composition.sketch.constant(known.array, known.tensor.dtype)
        return self.computed[name]
