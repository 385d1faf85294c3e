"""IR dumps: `analyze_fail.dat`, `analyze_fail.ir`, and the files of `save_graphs`.

The edges come from a second walk, which follows every call and names each computed tensor.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from opparity.harness.readers.document import Document, lacks_shape
from opparity.harness.readers.mindspore.folding import SCALAR_TO_TENSOR, fold
from opparity.harness.readers.mindspore.ledger import NodeLedger, NodeRun, Untyped
from opparity.harness.readers.mindspore.syntax import Dump, DumpParser, FuncGraph, IrNode, Parameter
from opparity.harness.readers.mindspore.values import (
    Constant,
    NodeRef,
    Primitive,
    Vague,
    Wire,
    plain,
)
from opparity.harness.readers.mindspore.walk import DumpWalk, Steps
from opparity.harness.readers.wiring import SMALL_CONSTANT
from opparity.ops.tensor import Array, Tensor


def read(document: Document) -> None:
    for dump in DumpParser(document).dumps():
        if dump.graphs:
            ledger, inputs = NodeLedger(document), _inputs(dump, document)
            DumpWalk(dump, ledger).run(inputs)
            edges = Edges(document, ledger, label=str(dump.graphs[0].line))
            Trace(dump, edges).run(inputs)
            ledger.write(dump, edges.uses)
            for name in edges.read_elsewhere:
                document.wiring.output(name)


def _inputs(dump: Dump, document: Document) -> dict[str, Tensor | Untyped]:
    """The entry's untyped parameters: typed where a node uses them, or else by `--input`."""
    listed = dump.parameters or dump.graphs[0].parameters
    untyped = {p.key: p for p in listed if p.type is Vague.UNKNOWN}
    found: dict[str, Tensor | Untyped] = {}
    for statement in (s for graph in dump.graphs for s in graph.statements if untyped):
        for operand, declared in zip(statement.operands, statement.operand_types, strict=False):
            if isinstance(operand, NodeRef) and operand.name in untyped:
                if declared is not Vague.UNKNOWN:
                    del untyped[operand.name]
                if isinstance(declared, Tensor):
                    found[operand.name] = declared
    for key, parameter in untyped.items():
        name = parameter.name or key[1:]
        shape = document.input_shape(name, None, parameter.line)
        found[key] = Untyped(parameter.line, lacks_shape(name)) if shape is None else Tensor(shape)
    return found


class Edges(NodeLedger):
    """Notes each use of a layer that the first walk found. Cells can share one, so it may recur."""

    def __init__(self, document: Document, found: NodeLedger, label: str) -> None:
        super().__init__(document)
        self._found = found
        self._names = (f"{label}:{count}" for count in itertools.count())
        self.uses: list[NodeRun] = []
        self.read_elsewhere: list[str] = []

    def wire(self, tensor: Tensor) -> Wire:
        return Wire(tensor.shape, tensor.dtype, next(self._names))

    def leave(self, *values: object) -> None:
        """Notes values that go where no layer that is tested reads them."""
        self.read_elsewhere += _names(values)

    def primitive(
        self, statement: IrNode, primitive: Primitive, operands: Sequence[object]
    ) -> object | None:
        match primitive.name, operands:
            case name, [float(value), *dtype] if name in SCALAR_TO_TENSOR.split():
                if isinstance(tensor := fold(name, [value, *dtype[:1]]), Tensor):
                    return Constant((), tensor.dtype, value)
        return super().primitive(statement, primitive, operands)

    def _layer(self, node: IrNode, primitive: Primitive, operands: tuple[object, ...]) -> object:
        found = self._found.use_of(node, primitive, operands)
        if found is None:
            self.leave(*operands)
            result = super()._layer(node, primitive, tuple(map(plain, operands)))
            return self.wire(result) if isinstance(result, Tensor) else Vague.UNKNOWN
        owner, layer, outputs = found
        wires = tuple(map(self.wire, outputs))
        reads = [tensor.name if isinstance(tensor, Wire) else None for tensor in layer.inputs]
        known = {at: _values(tensor) for at, tensor in enumerate(layer.inputs)}
        constants = {at: values for at, values in known.items() if values is not None}
        self.uses.append(NodeRun(owner, reads, [wire.name for wire in wires], constants))
        return layer.result(wires)


class Trace(DumpWalk):
    """A tensor that is no `Wire` is stored: a weight or a constant."""

    def __init__(self, dump: Dump, edges: Edges) -> None:
        super().__init__(dump, edges)
        self._edges = edges
        self._by_address = {graph.address: graph for graph in dump.graphs if graph.address}

    def _start(self, parameter: Parameter, declared: object) -> object:
        return declared if parameter.stored else self._merge(Vague.UNKNOWN, declared)

    def _leave(self, *values: object) -> None:
        self._edges.leave(*values)

    def _merge(self, inferred: object, declared: object) -> object:
        if isinstance(declared, tuple):
            items = inferred if isinstance(inferred, tuple) else ()
            padded = itertools.chain(items, itertools.repeat(Vague.UNKNOWN))
            return tuple(map(self._merge, padded, declared))
        if isinstance(declared, Tensor) and not isinstance(inferred, Constant):
            return inferred if plain(inferred) == declared else self._edges.wire(declared)
        return super()._merge(inferred, declared)

    def _callees(self, statement: IrNode, callee: object) -> Sequence[FuncGraph | None]:
        if statement.address in self._by_address:
            return [self._by_address[statement.address]]
        return self._graphs_of(callee)

    def _bind(
        self, graph: FuncGraph, given: Sequence[object], named: dict[object, object]
    ) -> dict[str, object]:
        """Every copy of a graph refers to its parameters by the numbers of the first copy."""
        first = dataclasses.replace(graph, parameters=self._graphs[graph.name].parameters)
        return super()._bind(first, given, named) | super()._bind(graph, given, named)

    def _call(
        self, graph: FuncGraph | None, given: Sequence[object], named: dict[object, object]
    ) -> Steps:
        """A graph that only hands its parameter on is dumped once, whatever types it is given."""
        match graph.statements if graph else ():
            case [IrNode(target="", operands=[NodeRef(name)])] if graph:
                return self._bind(graph, given, named).get(name, Vague.UNKNOWN)
        return (yield from super()._call(graph, given, named))


def _names(values: Sequence[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, Wire):
            yield value.name
        elif isinstance(value, tuple):
            yield from _names(value)


def _values(tensor: Tensor) -> Array | None:
    if not isinstance(tensor, Constant) or tensor.size > SMALL_CONSTANT:
        return None
    items = tensor.value if isinstance(tensor.value, tuple) else (tensor.value,)
    if len(items) != tensor.size or not all(isinstance(item, int | float) for item in items):
        return None
    with np.errstate(all="ignore"):
        return np.array(items).astype(tensor.dtype).reshape(tensor.shape)
