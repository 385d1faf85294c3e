"""The walk through a model's graph, node by node."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.modules import import_members
from opparity.harness.formats.onnx import CONTRIBUTED
from opparity.harness.readers.document import Document, Skip, SourceNode, need
from opparity.harness.readers.onnx_model import order
from opparity.harness.readers.onnx_model.alone import Alone, Failed
from opparity.harness.readers.onnx_model.bodies import converter
from opparity.harness.readers.onnx_model.constants import (
    SOURCES,
    folded,
    is_bookkeeping,
    is_constant,
)
from opparity.harness.readers.onnx_model.form import adopted, check, despite_its_form, foreign
from opparity.harness.readers.onnx_model.node import CONVERTERS, Converter, View
from opparity.harness.readers.onnx_model.scope import Scope
from opparity.harness.readers.onnx_model.sizes import Sizes
from opparity.harness.readers.onnx_model.values import ValueInfo, text
from opparity.ops.case import Case
from opparity.ops.spatial.detection import NonMaxSuppression
from opparity.ops.tensor import Array

OLDEST_OPSET = 7
"""The meaning of an older node is that of its conversion to this. A runtime gets it as it is."""

DOMAINS = ("", CONTRIBUTED, "ai.onnx.preview")

Outputs = Mapping[str, ValueInfo]


def parsed(document: Document) -> onnx.ModelProto:
    try:
        # From bytes, so that nothing opens the files that a model names as its external data.
        mapped = np.memmap(document.path, mode="r").data
        model = onnx.ModelProto.FromString(cast(bytes, mapped))
    except (DecodeError, UnicodeDecodeError):
        raise BadInput(f"{document.path}: the ONNX model is truncated or damaged") from None
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise BadInput(f"{document.path}: the ONNX model is truncated: it has no {missing}")
    opset, newest = order.opsets_of(model).get("", 1), onnx.defs.onnx_opset_version()
    if not 1 <= opset <= newest:
        raise BadInput(
            f"{document.path}: the model has ONNX opset {opset}, and the installed onnx package "
            f"knows 1 to {newest}"
        )
    order.require_few_nodes(document, model)
    return model


class GraphWalk:
    def __init__(
        self, document: Document, model: onnx.ModelProto, runs_whole: bool = False
    ) -> None:
        self.document = document
        self.scope = Scope(document, model.graph)
        self.functions = order.Functions(document, model)
        self.sizes = Sizes(self.scope, self.functions, runs_whole)
        self.nodes = order.in_order(list(order.inlined(self.functions, model)), self.scope.values)
        self.results = [text(output.name) for output in model.graph.output]
        self.used = Counter(name for placed in self.nodes for name in placed.reads)
        """How often each value is read or returned."""
        self.used.update(self.results)
        self.taken = Counter({*self.scope.values, *(y for x in self.nodes for y in x.writes)})
        """How often each name has been given to a value."""
        self.fixed: dict[tuple[int, str, str], dict[str, str]] = {}
        """For each subgraph that has been entered, the names that its constants have got."""
        self.unread: dict[str, Skip] = {}
        """By a control node's name, why its subgraphs were not followed."""
        self.unsure = ""
        """In a branch that may be meant for other shapes, what must hold for it to run."""

    def run(self) -> None:
        for placed in self.nodes:
            self.visit(placed)
        for name in self.results:
            self.document.wiring.output(name)

    def visit(self, placed: order.Placed) -> None:
        known, node = self.scope.values, self.source_of(placed)
        values = {name: known[name] for name in placed.reads if name in known}
        self.scope.define(placed, *self.read_node(node, Alone(placed, values)))
        self.sizes.require_room(placed)
        for attribute in order.graphs_of(placed.proto):
            reason = f"it is in a subgraph of {node.type} (node {node.line}), which is untested"
            self.list_subgraph(placed, attribute, reason, computes=True)

    def source_of(self, placed: order.Placed) -> SourceNode:
        known, kind = self.scope.values, placed.stands_for or text(placed.proto.op_type)
        fed = [name for name in placed.reads if name in known and not known[name].is_stored]
        return SourceNode(placed.line, kind, placed.name, fed, placed.writes, placed.module)

    def list_subgraph(
        self, owner: order.Placed, attribute: str, reason: str, computes: bool
    ) -> int:
        """Skips a subgraph's nodes, and counts them."""
        count = len(nodes := self.functions.inside(owner, attribute, {}))
        for inner in nodes:
            node = SourceNode(
                inner.line, text(inner.proto.op_type), inner.name, module=inner.module
            )
            is_layer = computes and node.type not in (*SOURCES, "Identity")
            self.document.skip(node, reason, computes=is_layer)
            count += sum(
                self.list_subgraph(inner, x, reason, computes) for x in order.graphs_of(inner.proto)
            )
        return count

    def observed(self, name: str) -> Array | None:
        """The elements of a setting that the file does not store."""
        return None

    def read_node(self, node: SourceNode, alone: Alone) -> tuple[Outputs, bool]:
        """Account for the node. Gives what is known of its outputs, and if they are constant."""
        infer: Callable[[Alone], Outputs] = despite_its_form
        with self.document.reading(node):
            check(adopted(alone))
            infer = Alone.inferred
            view = self.view(alone)
            alone = view.alone  # the oldest opsets have no rules for shapes
            if is_constant(view) and view.type != "Identity":
                return self.read_constant(node, view), True
            if view.type != "Identity" and (nothing := self.of_an_empty_past(alone)):
                self.document.skip(node, "it only moves an empty past", computes=False)
                return nothing, True
            if view.type != "Identity":
                return self.read_case(node, view), False
            self.document.skip(node, "it passes its input on", computes=False)
            self.document.wiring.alias(view.proto.output[0], view.proto.input[0])
            return {view.proto.output[0]: view.value(0)}, view.value(0).constant
        return self.attempt(node, infer, alone), False

    def of_an_empty_past(self, alone: Alone) -> Outputs:
        """A node's outputs, if it reads an empty past and gives no element either."""
        placed, made = alone.placed, dict[str, ValueInfo]()
        if self.scope.empty_pasts & {*placed.reads} and not {*placed.writes} & {*self.results}:
            with contextlib.suppress(Failed):
                made |= alone.inferred()
        if not all(y.known_shape and 0 in y.shape for y in made.values()):
            return {}
        return {n: replace(y, array=np.zeros(y.shape, y.tensor.storage)) for n, y in made.items()}

    def view(self, alone: Alone) -> View:
        placed = alone.placed
        if (moved := adopted(alone)) is not alone:
            return View(moved, self.used, original=alone, observe=self.observed)
        if placed.proto.domain or placed.opset >= OLDEST_OPSET:
            return View(alone, self.used, observe=self.observed)
        try:
            newer = alone.converted(OLDEST_OPSET)
        except Failed as problem:
            raise next(
                (value.cause.skip() for value in alone.values.values() if value.cause),
                Skip(f"ONNX cannot convert it from opset {placed.opset}: {problem}"),
            ) from None
        return View(newer, self.used, original=alone)

    def attempt(self, node: SourceNode, infer: Callable[[Alone], Outputs], alone: Alone) -> Outputs:
        try:
            return infer(alone)
        except Failed as problem:
            said = f"ONNX cannot work out what {node.type} (node {node.line}) gives: {problem}"
            # An operand that is not known has been reported, and is reason enough.
            if not any(value.cause for value in alone.values.values()):
                self.document.warnings.append(f"{self.document.path}:{node.line}: {said}")
            return {}

    def read_constant(self, node: SourceNode, view: View) -> Outputs:
        """A layer on constants is folded too, since a later node may take it as a setting."""
        try:
            value = SOURCES[view.type](view) if view.type in SOURCES else None
        except (ValueError, TypeError, OverflowError) as problem:
            raise self.document.error(node.line, f"{node.type} is damaged: {problem}") from None
        outputs = {view.proto.output[0]: value} if value else self.attempt(node, folded, view.alone)
        is_result = view.type != "ConstantOfShape" and set(node.writes) & set(self.results)
        if view.type in SOURCES or (is_bookkeeping(view, outputs) and not is_result):
            self.document.skip(node, "it yields a constant or a shape", computes=False)
            return outputs
        known = {name: y for name, y in outputs.items() if y.array is not None}
        with self.document.reading(node):
            outputs = {**outputs, **self.read_case(node, view), **known}
        made = {name: outputs.get(name, ValueInfo()) for name in node.writes}
        return {name: replace(y, computed=True) for name, y in made.items()}

    def converter(self, view: View) -> Converter:
        return converter(view)

    def read_case(self, node: SourceNode, view: View) -> Outputs:
        if order.subgraphs(view.proto):
            raise self.unread.get(node.name) or Skip("opparity does not read its subgraph")
        is_known = view.proto.domain in DOMAINS or f"{view.proto.domain}.{view.type}" in CONVERTERS
        need(is_known, foreign(view.proto))
        reading = view.read(self.converter(view))
        inputs = view.tensors(reading)
        writes = [view.proto.output[position] for position in reading.outputs]
        doubts = [note for value in view.values if value for note in value.assumed]
        doubt = next(iter(doubts), self.unsure)
        if doubt and (flaw := Case.of(reading.op, inputs).invalid):
            raise Skip(f"{flaw}, if {doubt}")
        declared = [self.scope.declared(name).known_shape for name in writes]
        case = self.document.add(
            replace(node, writes=writes),
            reading.op,
            inputs,
            declared=()
            if view.open_points or isinstance(reading.op, NonMaxSuppression)
            else declared,
            assumed=dict.fromkeys([*view.assumed, *doubts]),
            dialect="onnx",
            written=view.written(reading),
            unspecified="; ".join(view.open_points) or None,
            reads=view.reads(reading),
            constants=view.constants(reading),
        )
        outputs = dict(zip(writes, map(ValueInfo.of, case.outputs), strict=False))
        if isinstance(reading.op, NonMaxSuppression):
            return self.kept_rows(node, outputs[writes[0]])
        if not view.open_points:
            return outputs
        note = f"{node.type} (node {node.line}), which ONNX leaves open, gives the usual shape"
        return {
            name: replace(value, axes=stated or value.axes, assumed=(note,))
            for (name, value), stated in zip(outputs.items(), declared, strict=False)
        }

    def kept_rows(self, node: SourceNode, filled: ValueInfo) -> Outputs:
        """The case gives its rows filled up. Later nodes read another value: only the kept ones."""
        (name,), wiring = node.writes, self.document.wiring
        wiring.output(name)
        if self.used[name] <= self.results.count(name):
            return {name: filled}
        wiring.fresh(name)
        if self.sizes.runs_whole or self.document.value_shape(name):
            return {name: ValueInfo(filled.element_type, (None, 3))}
        note = f"{node.type} (node {node.line}) keeps as many boxes as it can"
        return {name: replace(filled, assumed=(note,))}


# Each registers its converters. Last, since one of them extends the walk.
import_members(__package__)
