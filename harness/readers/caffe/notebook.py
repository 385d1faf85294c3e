"""Reads a notebook or script that tests Caffe layers through helpers, as TVM's own tests do.

A case is a call such as `helper(data, L.Pooling, kernel_size=2)`, made directly or through a
function that wraps one.
"""

import ast
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from opparity.harness.formats.prototxt import vocabulary
from opparity.harness.formats.prototxt.layer import Layer
from opparity.harness.formats.prototxt.schema import Refused, blocks_of
from opparity.harness.formats.prototxt.syntax import Field, Malformed, Message
from opparity.harness.readers.caffe.cells import BuildLog, Statement, cells
from opparity.harness.readers.caffe.recording import record
from opparity.harness.readers.caffe.values import (
    Data,
    Opaque,
    called_name,
    evaluate,
    is_shape,
    keywords,
)
from opparity.harness.readers.document import Document, Skip, SourceNode
from opparity.ops.tensor import Shape

MARK = re.compile(
    r"^[ \t]*from caffe import [\w ,]*\blayers as L\b|, L\.[A-Z]\w+, \"", re.MULTILINE
)
MOST_FIELDS = 10_000


@dataclass(frozen=True)
class Wrapper:
    """A function that passes its first parameter on as the data of one layer."""

    parameters: ast.arguments
    call: ast.Call

    def bind(self, call: ast.Call, names: Mapping[str, Any]) -> dict[str, Any]:
        order = [parameter.arg for parameter in self.parameters.args]
        defaults = zip(reversed(order), reversed(self.parameters.defaults), strict=False)
        nodes = dict(defaults) | dict(zip(order, call.args, strict=False))
        bound = {name: evaluate(node, names) for name, node in nodes.items()}
        given = keywords(call, names)
        bound |= {name: given.pop(name) for name in order if name in given}
        return bound | ({self.parameters.kwarg.arg: given} if self.parameters.kwarg else {})


@dataclass
class BuiltLayer:
    """One layer that the notebook builds, or why that cannot be told."""

    node: SourceNode
    layer: Layer | Exception
    declared: list[Shape] = field(default_factory=list)


def layer_type(call: ast.Call) -> str | None:
    match call.args:
        case [_, ast.Attribute(ast.Name("L"), name), *_]:
            return name
    return None


def fields_of(values: Mapping[Any, Any], line: int, budget: Iterator[int], depth: int) -> Message:
    """The message that NetSpec makes of keywords. Names can nest a value without end."""
    message = Message()
    for name, value in values.items():
        for item in value if isinstance(value, tuple) else [value]:
            if next(budget, None) is None or not depth or isinstance(item, tuple | Data):
                raise Skip(f"the value of {name} is no field of a layer")
            if isinstance(item, int) and item.bit_length() > 64:
                raise Skip(f"the value of {name} is too large")
            nested = fields_of(item, line, budget, depth - 1) if isinstance(item, dict) else None
            message.fields.append(Field(str(name), nested or str(item), line))
    return message


def bottoms_of(data: Any) -> list[Shape]:
    items = data if isinstance(data, tuple) and not is_shape(data) else [data]
    shapes = [item.shape if isinstance(item, Data) else item for item in items]
    if not all(is_shape(shape) and len(shape) <= 32 for shape in shapes):
        raise Skip("its data is neither arrays nor shapes")
    if not all(0 < extent < 1 << 31 for shape in shapes for extent in shape):
        raise Skip("its data has an extent that no blob can have")
    return shapes


def layer_of(node: SourceNode, call: ast.Call, names: Mapping[str, Any]) -> Layer:
    given = keywords(call, names)
    tops = given.pop("ntop", 1)
    if type(tops) is not int or not 0 < tops <= MOST_FIELDS:
        raise Skip("ntop is no count of tops")
    given.pop("in_place", None)
    # NetSpec puts a keyword that is no block into the block named after the layer's type.
    loose = {name: given.pop(name) for name in list(given) if not str(name).endswith("_param")}
    given |= {"top": tuple(f"y{index}" for index in range(tops))}
    if loose and not blocks_of(node.type):
        raise Skip(f"opparity knows no field {next(iter(loose))} of {node.type}")
    for block in blocks_of(node.type)[:1]:
        if not isinstance(stated := given.get(block, {}), dict):
            raise Skip(f"the value of {block} is no field of a layer")
        given[block] = stated | loose
    message = fields_of(given, node.line, iter(range(2 * MOST_FIELDS)), 4)
    vocabulary.check(node.type, message)
    return Layer.of(node.type, message, bottoms_of(evaluate(call.args[0], names)))


@dataclass
class NotebookState:
    names: ChainMap[str, Any] = field(default_factory=lambda: ChainMap({}, {}))
    """The assignments since the last `def`, which a `return` discards, over the earlier ones."""
    function: ast.FunctionDef | None = None
    wrappers: dict[str, Wrapper] = field(default_factory=dict)

    def follow(self, statement: Statement) -> BuiltLayer | None:
        local, earlier = self.names.maps
        match statement.code:
            case ast.FunctionDef() | ast.Return() as code:
                self.function = code if isinstance(code, ast.FunctionDef) else None
                earlier.update(local if self.function else {})
                local.clear()
            case ast.Expr(ast.Call() as call):
                return self.use(statement.line, call)
            case ast.Assign(targets, value):
                use = self.use(statement.line, value) if isinstance(value, ast.Call) else None
                self.assign(targets[0], value)
                return use
        return None

    def assign(self, target: ast.expr, value: ast.expr) -> None:
        assigned = [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
        try:
            result = evaluate(value, self.names) if isinstance(target, ast.Name) else None
        except (Opaque, ValueError, RecursionError):
            result = None
        self.names.update(dict.fromkeys(assigned, result))

    def use(self, line: int, call: ast.Call) -> BuiltLayer | None:
        wrapper = self.wrappers.get(called_name(call))
        inner = wrapper.call if wrapper else call
        if not (kind := layer_type(inner)):
            return None
        if not wrapper and self.function and self.passes_parameter(call):
            self.wrappers[self.function.name] = Wrapper(self.function.args, call)
            return None
        node = SourceNode(line, kind, called_name(call))
        try:
            names = ChainMap(wrapper.bind(call, self.names), self.names) if wrapper else self.names
            return BuiltLayer(node, layer_of(node, inner, names))
        except (Skip, Malformed, ValueError, RecursionError) as reason:
            return BuiltLayer(node, reason)

    def passes_parameter(self, call: ast.Call) -> bool:
        assert self.function
        data = call.args[0]
        return isinstance(data, ast.Name) and data.id in (a.arg for a in self.function.args.args)


def attach(logs: list[BuildLog], unlogged: list[BuiltLayer]) -> None:
    """A run of logs belongs to the calls just before it, in order. Both lists are used up."""
    if not logs:
        return
    for log, use in zip(reversed(logs), reversed(unlogged), strict=False):
        if (
            isinstance(use.layer, Layer)
            and list(use.layer.bottoms) == log.shapes[: -use.layer.tops]
        ):
            use.declared = log.shapes[-use.layer.tops :]
    logs.clear()
    unlogged.clear()


def read(document: Document) -> None:
    reading = NotebookState()
    uses: list[BuiltLayer] = []
    unlogged: list[BuiltLayer] = []
    logs: list[BuildLog] = []
    for cell in cells(document):
        if isinstance(cell, BuildLog):
            logs.append(cell)
            continue
        attach(logs, unlogged)
        if use := reading.follow(cell):
            uses.append(use)
            unlogged.append(use)
    attach(logs, unlogged)
    if not uses:
        raise document.error(document.text.count("\n") + 1, "the notebook ends before any case")
    for use in uses:
        with document.reading(use.node):
            if isinstance(use.layer, Exception):
                raise Skip(str(use.layer), invalid=isinstance(use.layer, Refused))
            try:
                record(document, use.node, use.layer, use.declared)
            except Refused as refusal:
                raise Skip(str(refusal), invalid=True) from None
