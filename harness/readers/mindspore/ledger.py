"""What became of each node of a dump. The walk may pass a node often, but it is listed once."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opparity.harness.readers.document import Document, Skip, SourceNode
from opparity.harness.readers.mindspore.arguments import LAYERS, Translation, read_layer
from opparity.harness.readers.mindspore.folding import KEEP_TYPE, PLUMBING, RULES, fold
from opparity.harness.readers.mindspore.syntax import Dump, IrNode
from opparity.harness.readers.mindspore.values import (
    Choice,
    Function,
    Primitive,
    Vague,
    is_lost,
    plain,
)
from opparity.ops.case import Case
from opparity.ops.tensor import Array, OutOfScope, Tensor

UNCERTAIN = "the dump leaves open a condition on the way to the node; it is taken to hold"
Owner = tuple[IrNode | None, tuple[Tensor, ...]]


@dataclass(frozen=True, slots=True)
class Untested:
    type: str
    reason: str
    computes: bool
    follows: int | None = None


@dataclass(frozen=True, slots=True)
class Untyped:
    """A node or an input without a type. All that depend on it are skipped for the same reason."""

    line: int
    reason: str


@dataclass(frozen=True, slots=True)
class Tested:
    type: str
    layer: Translation
    source: IrNode
    """The primitive's own node, which is another one if a call stands in for it."""
    assumed: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class NodeRun:
    """One run of a tested node, with the names of its values."""

    node: IrNode
    reads: Sequence[str | None]
    writes: Sequence[str]
    constants: Mapping[int, Array]


class NodeLedger:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.cause: Untyped | None = None
        """Why an operand of the node being read has no type; after it, why its result has none."""
        self.dead = False
        """Whether the graph being read lies on a branch that the model does not take."""
        self.uncertain = 0
        self._entries: dict[IrNode, Untested | Tested] = {}
        self._owners: dict[tuple[IrNode, Translation], Owner] = {}
        self._free_calls: list[IrNode] = []
        self._read = functools.cache(_read)

    @contextlib.contextmanager
    def inside(self, call: IrNode, uncertain: bool) -> Iterator[None]:
        depth = len(self._free_calls)
        self._free_calls.append(call)
        self.uncertain += uncertain
        yield
        self.uncertain -= uncertain
        del self._free_calls[depth:]

    def plumbing(self, statement: IrNode, type: str, reason: str) -> None:
        self._entries.setdefault(statement, Untested(type, reason, computes=False))

    def call(self, statement: IrNode, callee: object, operands: Sequence[object]) -> None:
        may_compute = _any_tensor(operands) or (
            self.cause is not None and is_lost(tuple(operands)) and callee is Vague.UNKNOWN
        )
        if statement.enters_graph or isinstance(callee, Function | Choice) or not may_compute:
            self.plumbing(statement, "call", "calls a graph")
        else:
            self._untested(statement, "call", "the dump does not say what it calls")

    def primitive(
        self, statement: IrNode, primitive: Primitive, operands: Sequence[object]
    ) -> object | None:
        """The result of a layer; None for anything else."""
        name = primitive.name
        indexes_tensor = name == "getitem" and _any_tensor(operands[:1], depth=0)
        if name == "module":  # a name that the dump has yet to resolve
            self.call(statement, Vague.UNKNOWN, operands)
        elif (name in PLUMBING and not indexes_tensor) or "check_" in name:
            self.plumbing(statement, name, "computes nothing")
        elif statement.result_type is Vague.PLAIN or not _any_tensor(operands):
            # The primitives that run kernels have names in upper case.
            untyped = Vague.UNKNOWN in operands and statement.result_type is not Vague.PLAIN
            if untyped and (name in LAYERS or (name[:1].isupper() and name not in RULES)):
                reason = "an input has no type, declared or inferred"
                return self._untested(statement, name, reason)
            what = "values of no known type" if untyped else "Python values"
            self.plumbing(statement, name, f"works on {what}")
        else:
            return self._layer(statement, primitive, tuple(operands))
        return None

    def folded(self, statement: IrNode, name: str, operands: Sequence[object]) -> object:
        """The result of a primitive that is no layer."""
        try:
            return fold(name, operands)
        except Skip as why:
            line = statement.line
            self.cause = self.cause or Untyped(line, f"follows {name} on line {line}, {why}")
            return Vague.UNKNOWN

    def _layer(self, node: IrNode, primitive: Primitive, operands: tuple[object, ...]) -> object:
        read = self._read(primitive, operands, node.result_type)
        if isinstance(read, str):
            result = self._untested(node, primitive.name, read)
            return plain(operands[0]) if primitive.name in KEEP_TYPE else result
        layer, outputs = read
        if (node, layer) not in self._owners:
            assumed = layer.assumed + (UNCERTAIN,) * bool(self.uncertain)
            owner = self._claim(Tested(primitive.name, layer, node, assumed))
            self._owners[node, layer] = owner, outputs
        if not outputs:
            return self._supplied(node, primitive.name, "which is invalid")
        return layer.result(outputs)

    def _claim(self, tested: Tested) -> IrNode | None:
        """Cells can share a graph. A node's later shapes go to the nearest call that led to it."""
        node = tested.source
        while isinstance(self._entries.get(node), Tested):
            if not self._free_calls:
                return None
            node = self._free_calls.pop()
        self._entries[node] = tested
        return node

    def _untested(self, statement: IrNode, type: str, reason: str) -> object:
        """Gives the node's result, if `--input` has it."""
        cause = self.cause if type in LAYERS else None
        if self.dead:
            self.plumbing(statement, type, "lies on a branch that the model does not take")
        elif not isinstance(self._entries.get(statement), Tested):
            reason, follows = (cause.reason, cause.line) if cause else (reason, None)
            self._entries[statement] = Untested(type, reason, True, follows)
        return self._supplied(statement, type, "of unknown type")

    def _supplied(self, node: IrNode, type: str, what: str) -> object:
        """A dump's names recur in every graph, so a node's result goes by its line."""
        name = f"line{node.line}"
        reason = f"follows {type} on line {node.line}, {what}; supply it as --input {name}=SHAPE"
        self.cause = self.cause or Untyped(node.line, reason)
        shape = self._document.value_shape(name)
        return Vague.UNKNOWN if shape is None else Tensor(shape)

    def use_of(
        self, node: IrNode, primitive: Primitive, operands: tuple[object, ...]
    ) -> tuple[IrNode, Translation, tuple[Tensor, ...]] | None:
        """The node that stands for this use, its layer on these very operands, and its outputs."""
        try:
            layer = read_layer(primitive, operands, node.result_type)
        except (Skip, OutOfScope):  # the first walk has given the reason
            return None
        owner, outputs = self._owners.get((node, layer.by_types()), (None, ()))
        return None if owner is None else (owner, layer, outputs)

    def write(self, dump: Dump, uses: Sequence[NodeRun]) -> None:
        """The layers go in as they run, which the wiring needs, and are then sorted by line."""
        document, cases = self._document, dict[IrNode, Case]()
        for use in uses:
            if use.node in cases:
                document.wiring.add(cases[use.node], use.reads, use.writes, use.constants)
            else:
                cases[use.node] = self._add(use)
        unreached = Untested("node", "follows code that raises an exception", computes=False)
        for statement in (s for graph in dump.graphs for s in graph.statements if s.target):
            entry = self._entries.get(statement, unreached)
            if isinstance(entry, Untested):
                name = statement.scope if entry.computes else ""
                node = SourceNode(statement.line, entry.type, name)
                document.skip(node, entry.reason, computes=entry.computes, follows=entry.follows)
            elif statement not in cases:
                self._add(NodeRun(statement, (), (), {}))
        document.cases.sort(key=lambda case: case.origins[0].line)

    def _add(self, use: NodeRun) -> Case:
        statement, entry = use.node, self._entries[use.node]
        assert isinstance(entry, Tested)
        layer, declared = entry.layer, entry.source.result_type
        results = declared if isinstance(declared, tuple) else (declared,)
        name = statement.scope or statement.target
        return self._document.add(
            SourceNode(statement.line, entry.type, name, (), use.writes),
            layer.op,
            layer.inputs,
            declared=[t.shape if isinstance(t, Tensor) else None for t in results],
            assumed=entry.assumed,
            dialect="mindspore",
            written=f"{layer.spelling or 'plain'} graph",
            reads=use.reads,
            constants=use.constants,
        )


def _read(
    primitive: Primitive, operands: tuple[object, ...], declared: object
) -> tuple[Translation, tuple[Tensor, ...]] | str:
    """The layer and its outputs, or why there is none."""
    try:
        layer = read_layer(primitive, operands, declared).by_types()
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
