"""What became of each node of a dump. The walk may pass a node often, but it is listed once."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opparity.harness.readers.document import Document, Node, Skip
from opparity.harness.readers.mindspore.arguments import LAYERS, Layer, read_layer
from opparity.harness.readers.mindspore.folding import PLUMBING, RULES
from opparity.harness.readers.mindspore.syntax import Dump, Statement
from opparity.harness.readers.mindspore.values import Choice, Function, Primitive, Vague
from opparity.ops.case import Case
from opparity.ops.tensor import OutOfScope, Tensor

UNCERTAIN = "the dump leaves open a condition on the way to the node; it is taken to hold"


@dataclass(frozen=True, slots=True)
class Untested:
    type: str
    reason: str
    computes: bool


@dataclass(frozen=True, slots=True)
class Tested:
    type: str
    layer: Layer
    source: Statement
    """The primitive's own node, which is another one if a call stands in for it."""
    assumed: tuple[str, ...]


class Ledger:
    def __init__(self) -> None:
        self.dead = False
        """Whether the graph being read lies on a branch that the model does not take."""
        self.uncertain = 0
        self._entries: dict[Statement, Untested | Tested] = {}
        self._seen: set[tuple[Statement, Layer]] = set()
        self._free_calls: list[Statement] = []
        self._read = functools.cache(_read)

    @contextlib.contextmanager
    def inside(self, call: Statement, uncertain: bool) -> Iterator[None]:
        depth = len(self._free_calls)
        self._free_calls.append(call)
        self.uncertain += uncertain
        yield
        self.uncertain -= uncertain
        del self._free_calls[depth:]

    def plumbing(self, statement: Statement, type: str, reason: str) -> None:
        self._entries.setdefault(statement, Untested(type, reason, computes=False))

    def call(self, statement: Statement, callee: object, operands: Sequence[object]) -> None:
        if (
            statement.enters_graph
            or isinstance(callee, Function | Choice)
            or not _any_tensor(operands)
        ):
            self.plumbing(statement, "call", "calls a graph")
        else:
            self._untested(statement, "call", "the dump does not say what it calls")

    def primitive(
        self, statement: Statement, primitive: Primitive, operands: Sequence[object]
    ) -> object | None:
        """The result of a layer; None for anything else."""
        name = primitive.name
        indexes_tensor = name == "getitem" and _any_tensor(operands[:1], depth=0)
        if (name in PLUMBING and not indexes_tensor) or "check_" in name:
            self.plumbing(statement, name, "computes nothing")
        elif statement.result_type is Vague.PLAIN or not _any_tensor(operands):
            # The primitives that run kernels have names in upper case.
            untyped = Vague.UNKNOWN in operands and statement.result_type is not Vague.PLAIN
            if untyped and (name in LAYERS or (name[0].isupper() and name not in RULES)):
                self._untested(statement, name, "an input has no type, declared or inferred")
            elif untyped:
                self.plumbing(statement, name, "works on values of no known type")
            else:
                self.plumbing(statement, name, "works on Python values")
        else:
            return self._layer(statement, primitive, tuple(operands))
        return None

    def _layer(self, node: Statement, primitive: Primitive, operands: tuple[object, ...]) -> object:
        read = self._read(primitive, operands, node.result_type)
        if isinstance(read, str):
            self._untested(node, primitive.name, read)
            return Vague.UNKNOWN
        layer, outputs = read
        if (node, layer) not in self._seen:
            self._seen.add((node, layer))
            assumed = layer.assumed + (UNCERTAIN,) * bool(self.uncertain)
            self._claim(Tested(primitive.name, layer, node, assumed))
        if not outputs:
            return Vague.UNKNOWN
        return outputs if layer.gives_tuple else outputs[0]

    def _claim(self, tested: Tested) -> None:
        """Cells can share a graph. A node's later shapes go to the nearest call that led to it."""
        node = tested.source
        while isinstance(self._entries.get(node), Tested):
            if not self._free_calls:
                return
            node = self._free_calls.pop()
        self._entries[node] = tested

    def _untested(self, statement: Statement, type: str, reason: str) -> None:
        if self.dead:
            self.plumbing(statement, type, "lies on a branch that the model does not take")
        elif not isinstance(self._entries.get(statement), Tested):
            self._entries[statement] = Untested(type, reason, computes=True)

    def write(self, dump: Dump, document: Document) -> None:
        unreached = Untested("node", "follows code that raises an exception", computes=False)
        for statement in (s for graph in dump.graphs for s in graph.statements if s.target):
            entry = self._entries.get(statement, unreached)
            if isinstance(entry, Untested):
                name = statement.scope if entry.computes else ""
                node = Node(statement.line, entry.type, name)
                document.skip(node, entry.reason, computes=entry.computes)
                continue
            layer, declared = entry.layer, entry.source.result_type
            results = declared if isinstance(declared, tuple) else (declared,)
            document.add(
                Node(statement.line, entry.type, statement.scope or statement.target),
                layer.op,
                layer.inputs,
                declared=[t.shape if isinstance(t, Tensor) else None for t in results],
                assumed=entry.assumed,
                dialect="mindspore",
                written=f"{layer.spelling or 'plain'} graph",
            )


def _read(
    primitive: Primitive, operands: tuple[object, ...], declared: object
) -> tuple[Layer, tuple[Tensor, ...]] | str:
    """The layer and its outputs, or why there is none."""
    try:
        layer = read_layer(primitive, operands, declared)
        return layer, Case.of(layer.op, layer.inputs).outputs
    except (Skip, OutOfScope) as reason:
        return str(reason)


def _any_tensor(values: Sequence[object], depth: int = 1) -> bool:
    return any(
        _any_tensor(value, depth - 1)
        if isinstance(value, tuple) and depth
        else isinstance(value, Tensor) or value is Vague.FOREIGN
        for value in values
    )
