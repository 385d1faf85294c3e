"""The nodes that a model runs, in an order in which they can run."""

import copy
import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx

from opparity.harness.readers.document import Document
from opparity.harness.readers.onnx_model.values import text

Opsets = Mapping[str, int]
DEEPEST_CALL = 50


@dataclass(frozen=True)
class Placed:
    """A node of the graph, or of the body of a function, which has the line of its call."""

    line: int
    name: str
    proto: onnx.NodeProto
    opsets: Opsets
    is_inlined: bool = False
    """Whether it comes from the body of a function."""
    is_nested: bool = False
    """Whether it comes from a subgraph."""
    stands_for: str = ""
    """The type of the control node of whose work it is a part, if the file does not have it."""

    @cached_property
    def reads(self) -> list[str]:
        return reads(self.proto)

    @property
    def writes(self) -> list[str]:
        return list(filter(None, self.proto.output))

    @property
    def module(self) -> str:
        """The path of the module in which PyTorch's exporter met it, if the file says so."""
        said = {entry.key: text(entry.value) for entry in self.proto.metadata_props}
        # Each lists the modules from the outermost in, and then the node itself.
        scopes = re.findall(r"""['"]([^'"]*)['"]""", said.get("pkg.torch.onnx.name_scopes", ""))
        scopes = scopes or [x.partition(":")[0] for x in said.get("namespace", "").split("/")]
        return "".join(scopes[-2:-1])

    @property
    def opset(self) -> int:
        return self.opsets.get(self.proto.domain, 0)


def domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> Opsets:
    return {domain(each.domain): each.version for each in owner.opset_import}


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_of(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {text(a.name): a.g for a in node.attribute if a.HasField("g")}


def defined(graph: onnx.GraphProto) -> set[str]:
    """The names that a subgraph does not take from around it."""
    stored = (*graph.initializer, *(tensor.values for tensor in graph.sparse_initializer))
    written = (name for node in graph.node for name in node.output if name)
    return set(map(text, [*written, *(x.name for x in graph.input), *(x.name for x in stored)]))


def nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and all those in its subgraphs."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from nested(inner)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its operands, then what its subgraphs take from around it."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = defined(graph)
        taken = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in taken + [y.name for y in graph.output] if name not in own]
    return list(filter(None, names))


def rename(node: onnx.NodeProto, new: Callable[[str], str]) -> None:
    for each in nested(node):
        for names in (each.input, each.output):
            names[:] = [name and new(text(name)) for name in names]
        for graph in subgraphs(each):
            for value in (*graph.input, *graph.output, *graph.value_info):
                value.name = new(text(value.name))
            for tensor in graph.initializer:
                tensor.name = new(text(tensor.name))


def substitute(node: onnx.NodeProto, new: Mapping[str, str]) -> None:
    """Renames a node's values. Those that its subgraphs define keep their names."""
    for names in (node.input, node.output):
        names[:] = [new.get(name, name) for name in names]
    for graph in subgraphs(node):
        outer = {name: new[name] for name in new.keys() - defined(graph)}
        for inner in graph.node:
            substitute(inner, outer)
        for y in graph.output:
            y.name = outer.get(y.name, y.name)


def name_of(node: onnx.NodeProto) -> str:
    return text(node.name or next(iter(node.output), ""))


def body(call: Placed, function: onnx.FunctionProto) -> Iterator[Placed]:
    """The function's nodes, with the call's values and attributes."""
    actual = dict.fromkeys(map(text, function.input), "")
    actual.update(zip(map(text, function.input), call.proto.input, strict=False))
    results = zip(map(text, function.output), call.proto.output, strict=False)
    actual.update(pair for pair in results if pair[1])
    scope = next(iter(call.writes), call.name)
    given = {a.name: a for a in (*function.attribute_proto, *call.proto.attribute)}
    # ONNX demands that both opsets give a node the same meaning, and a chain needs one opset.
    opsets = {**opsets_of(function), **call.opsets}
    for original in function.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        for each in nested(node):
            for attribute in [a for a in each.attribute if a.ref_attr_name]:
                if (source := given.get(attribute.ref_attr_name)) is None:
                    each.attribute.remove(attribute)
                else:
                    name = text(attribute.name)
                    attribute.CopyFrom(source)
                    attribute.name = name
        rename(node, lambda name: actual.get(name, f"{scope}/{name}"))
        name = f"{call.name}/{name_of(original)}"
        yield replace(call, name=name, proto=node, opsets=opsets, is_inlined=True)


class Functions:
    """A model's local functions."""

    def __init__(self, document: Document, model: onnx.ModelProto) -> None:
        self._document = document
        self._bodies = {
            (domain(f.domain), f.name, f.overload): f for f in model.functions if f.node
        }
        self._sizes: dict[int, tuple[int, int]] = {}

    def _called(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._bodies.get((domain(node.domain), node.op_type, node.overload))

    def size(self, node: onnx.NodeProto, line: int, depth: int = 0) -> tuple[int, int]:
        """The nodes that it comes to, and the bytes of the bodies copied. Nothing is expanded."""
        count = copied = 0
        for each in nested(node):
            function = self._called(each)
            if function and id(function) not in self._sizes:
                self._require_shallow(each, line, depth)
                sizes = [self.size(inner, line, depth + 1) for inner in function.node]
                nodes, inner_bytes = map(sum, zip(*sizes, strict=True))
                self._sizes[id(function)] = nodes, inner_bytes + function.ByteSize()
            nodes, size = self._sizes[id(function)] if function else (1, 0)
            count, copied = count + nodes, copied + size
        return count, copied

    def _require_shallow(self, call: onnx.NodeProto, line: int, depth: int) -> None:
        if depth == DEEPEST_CALL:
            problem = f"calls of the function {text(call.op_type)} nest more than {depth} deep"
            raise self._document.error(line, problem)

    def inlined(self, placed: Placed, depth: int = 0) -> Iterator[Placed]:
        """A call gives way to the function's body."""
        placed.proto.domain = domain(placed.proto.domain)
        if function := self._called(placed.proto):
            self._require_shallow(placed.proto, placed.line, depth)
            for inner in body(placed, function):
                yield from self.inlined(inner, depth + 1)
        else:
            yield placed

    def inside(
        self, owner: Placed, attribute: str, names: Mapping[str, str], without: Collection[str] = ()
    ) -> list[Placed]:
        """A subgraph's nodes, with their owner's line and with new `names` for some values.

        Those that give the values `without` are left out.
        """
        found: list[Placed] = []
        for node in graphs_of(owner.proto)[attribute].node:
            if any(y in without for y in node.output):
                continue
            name = f"{owner.name}/{attribute}/{name_of(node)}"
            if names:
                substitute(node := copy.copy(node), names)
            found += self.inlined(replace(owner, name=name, proto=node, is_nested=True))
        return found


def require_few_nodes(document: Document, model: onnx.ModelProto) -> None:
    """Limits the count of nodes, with those in subgraphs and a function's body for each call."""
    document.limits.check("nodes", len(model.graph.node), str(document.path))
    functions, count, copied = Functions(document, model), 0, 0
    for line, node in enumerate(model.graph.node, 1):
        nodes, size = functions.size(node, line)
        count, copied = count + nodes, copied + size
        place = f"{document.path}:{line}: {text(node.op_type)} {name_of(node)}, written out"
        document.limits.check("nodes", count, place)
        document.limits.check("file_mb", copied / 2**20, place)


def inlined(functions: Functions, model: onnx.ModelProto) -> Iterator[Placed]:
    opsets = opsets_of(model)
    for line, node in enumerate(model.graph.node, 1):
        rename(node, str)
        yield from functions.inlined(Placed(line, name_of(node), node, opsets))


def in_order(nodes: Sequence[Placed], given: Collection[str]) -> list[Placed]:
    """The file's order, but a node waits for those that it reads. Cycles come last."""
    written = {name for node in nodes for name in node.writes}.difference(given)
    awaited = [written.intersection(node.reads) for node in nodes]
    waiting = defaultdict(list)
    for index, names in enumerate(awaited):
        for name in names:
            waiting[name].append(index)
    ready, ordered = [index for index, names in enumerate(awaited) if not names], []
    while ready:
        ordered.append(nodes[heapq.heappop(ready)])
        for name in ordered[-1].writes:
            for index in waiting.pop(name, ()):
                awaited[index].remove(name)
                if not awaited[index]:
                    heapq.heappush(ready, index)
    return ordered + [node for node, names in zip(nodes, awaited, strict=True) if names]
