"""The graphs of a dump, in the `.dat` syntax (`funcgraph`) or the `.ir` syntax (`subgraph`)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from opparity.harness.readers.document import Document
from opparity.harness.readers.mindspore import literals
from opparity.harness.readers.mindspore.values import Vague

MARK = re.compile(
    r"^[-\t \xa0]*(?:funcgraph\s+fg_\d|subgraph\s+@|#\s?IR\sentry\s*:|#\s\[No\.1\]\s)",
    re.MULTILINE,
)
START = re.compile(r"# \[No\.1\] |# ?IR entry ?:")
TOTAL = re.compile(r"# ?(?:Total subgraphs?|num of total function graphs) ?: (\d{1,18})")
END = re.compile(r"# ?num of function graphs in stack|No more function graphs")
"""Later versions dump only the graphs that led to the failure."""
HEADER = re.compile(r"funcgraph (fg_\d+)|subgraph @([^ (]+)")
PARAMETER = re.compile(r"(?:, )?(%para\d++)(\S*?)(?: ?: (.*))?")
TARGET = re.compile(r"(%\d+)(?:\([^ ]*\))?(?: : ([^=]*))? = (?:\$\([^ ]*?\):)?")
RETURN = re.compile(r"(?=(?:Primitive::)?[Rr]eturn[({])")
CALLEE = re.compile(r"%\d+(?:\([^()]*\)(?=\())?|(?:call )?[^[({]+")
SCOPE = re.compile(r"# ?(?:[Ss]cope|[Ff]ullname with scope): \(?([^ )]*)")
ADDRESS = re.compile(r"(?<!\()@ctx\.addr=(\w+)")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
SOURCE = re.compile(r"\d\)?/(.*)")


@dataclass(slots=True, eq=False)
class IrNode:
    line: int
    target: str
    """Empty for the graph's return, which is no node."""
    callee: object
    operands: tuple[object, ...]
    operand_types: tuple[object, ...] = ()
    result_type: object = Vague.UNKNOWN
    scope: str = ""
    enters_graph: bool = False
    """Whether the dump shows that the callee is a graph, though maybe not which."""
    source: str = ""
    """The line of Python that the dump quotes for it."""
    address: str = ""
    """That of the graph which it calls, where the dump tells a graph's copies apart so."""


@dataclass(frozen=True, slots=True)
class Parameter:
    key: str
    name: str
    type: object
    line: int
    stored: bool


@dataclass(slots=True, eq=False)
class FuncGraph:
    name: str
    line: int
    address: str = ""
    parameters: list[Parameter] = field(default_factory=list)
    statements: list[IrNode] = field(default_factory=list)


@dataclass
class Dump:
    """Its first graph is the entry. A graph's name recurs for each set of types it ran with."""

    graphs: list[FuncGraph] = field(default_factory=list)
    parameters: list[Parameter] = field(default_factory=list)
    """The entry's inputs and weights, where they are listed ahead of the graphs."""


class DumpParser:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._dump = Dump()
        self._graph: FuncGraph | None = None
        self._started = False
        self._total: int | None = None
        self._nodes = 0
        self._line = 0
        self._address = ""

    def dumps(self) -> Iterator[Dump]:
        """The dumps one at a time, since a log or a page may hold several."""
        for number, found in enumerate(re.finditer(r"([^\n]*)\n?", self._document.text), 1):
            # Copied from a web page, each line of a dump is an item of a list.
            text = " ".join(COLOUR.sub("", found[1]).split()).removeprefix("- ")
            if not text:
                continue
            self._line = number
            if self._graph:
                self._inside(self._graph, text)
            elif START.match(text):
                yield self._finished()
                self._started, self._address = True, _address(text)
            else:
                self._outside(text)
        yield self._finished()

    def _finished(self) -> Dump:
        dump, count = self._dump, len(self._dump.graphs)
        if self._graph:
            problem = f"the graph of line {self._graph.line} is not closed"
        elif self._started and self._total is None:
            problem = "the count of its graphs is missing"
        elif self._total is not None and count < self._total:
            problem = f"it has {count} of its {self._total} graphs"
        else:
            self._dump, self._started, self._total = Dump(), False, None
            return dump
        raise self._document.error(self._line, f"the dump is truncated: {problem}")

    def _outside(self, text: str) -> None:
        if total := TOTAL.match(text):
            self._total = int(total[1])
        elif END.match(text):
            self._total = 0
        elif text.startswith("# [No."):
            self._address = _address(text)
        elif header := HEADER.match(text):
            self._graph = FuncGraph(header[1] or header[2], self._line, self._address)
            self._dump.graphs.append(self._graph)
            listed = text.rpartition("(")[2].rpartition(")")[0]
            for item in literals.split(listed):
                self._parameter(self._graph.parameters, item)
        else:
            self._parameter(self._dump.parameters, text)

    def _parameter(self, parameters: list[Parameter], text: str) -> None:
        text, _, comment = text.partition(" # ")
        if found := PARAMETER.fullmatch(text):
            declared = literals.declared_type((found[3] or "").partition(" : ")[0])
            name, stored = found[2][1:] or comment, "Ref[" in text or "has_default" in text
            key = literals.parameter_key(found[1] + found[2])
            parameters.append(Parameter(key, name, declared, self._line, stored))

    def _inside(self, graph: FuncGraph, text: str) -> None:
        if text.startswith(("#", ":")):
            if graph.statements:
                _annotate(graph.statements[-1], text)
        elif text == "}":
            self._graph = None
        elif head := TARGET.match(text):
            self._nodes += 1
            self._within("nodes", self._nodes)
            statement = self._statement(head[1], text[head.end() :])
            statement.result_type = literals.declared_type(head[2] or "")
            graph.statements.append(statement)
        elif RETURN.match(text):
            graph.statements.append(self._statement("", text))
        elif text.startswith(("%para", ", %para")):
            self._parameter(graph.parameters, text)
        elif text.startswith("%"):
            raise self._document.error(self._line, "this is not a node like `%1 = Op(%2, %3)`")
        elif HEADER.match(text):
            raise self._document.error(self._line, f"the graph of line {graph.line} is not closed")

    def _statement(self, target: str, text: str) -> IrNode:
        text, _, scope = text.partition(" #scope: ")
        parsed = _call(text)
        if parsed is None:
            raise self._document.error(self._line, "the node is cut short: a bracket is missing")
        depth, callee, operands, types = parsed
        self._within("nesting", depth)
        statement = IrNode(self._line, target, callee, operands, types)
        statement.scope = scope.partition(" ")[0]
        statement.address = _address(scope)
        statement.enters_graph = "@ctx.addr" in scope or text.startswith("%para")
        return statement

    def _within(self, limit: str, amount: int) -> None:
        if amount > getattr(self._document.limits, limit):
            self._document.limits.check(limit, amount, f"{self._document.path}:{self._line}")


def _address(text: str) -> str:
    return found[1] if (found := ADDRESS.search(text)) else ""


@literals.remembered
def _call(text: str) -> tuple[int, object, tuple[object, ...], tuple[object, ...]] | None:
    """The nesting depth, callee, operands and their types of `Op{..}[attributes](operands) ...`."""
    name = CALLEE.match(text)
    if name is None:
        return None
    at, groups = name.end(), {"[": ""}
    while "(" not in groups:
        inner = literals.enclosed(text, at) if text.startswith(("{", "[", "("), at) else None
        if inner is None:
            return None
        groups[text[at]] = inner
        at += len(inner) + 2

    def after(label: str) -> str:
        start = text.find(label, at)
        return (start >= 0 and literals.enclosed(text, start + len(label) - 1)) or ""

    operand = literals.operand_or_word if name[0] == "getattr" else literals.operand
    return (
        literals.nesting(text),
        literals.callee(name[0].strip(), groups["["] or after(" primitive_attrs: {")),
        tuple(map(operand, literals.split(groups["("]))),
        literals.declared_types(after(" #(")),
    )


def _annotate(statement: IrNode, text: str) -> None:
    """Later lines of the same kind hold device formats and outer stack frames."""
    if text.startswith(": (") and not statement.operand_types:
        operands, _, result = text[len(": (") : -1].partition(") -> (")
        statement.operand_types = literals.declared_types(operands)
        statement.result_type = literals.declared_type(result)
    elif text.startswith("# In file "):
        if not statement.source and (source := SOURCE.search(text)):
            statement.source = source[1]
    elif scope := SCOPE.match(text):
        statement.scope = statement.scope or scope[1]
