"""IR dumps: `analyze_fail.dat`, `analyze_fail.ir`, and the files of `save_graphs`."""

from opparity.harness.readers.document import Document, lacks_shape
from opparity.harness.readers.mindspore.edges import Edges, Trace
from opparity.harness.readers.mindspore.ledger import NodeLedger, Untyped
from opparity.harness.readers.mindspore.syntax import Dump, DumpParser
from opparity.harness.readers.mindspore.values import NodeRef, Vague
from opparity.harness.readers.mindspore.walk import DumpWalk
from opparity.ops.tensor import Tensor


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
