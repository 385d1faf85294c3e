"""Types through a dump's graphs. A failed dump declares few, so the rest are inferred."""

import re
from collections import ChainMap, Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace

from opparity.harness.readers.mindspore.ledger import NodeLedger, Untyped
from opparity.harness.readers.mindspore.syntax import Dump, FuncGraph, IrNode, Parameter
from opparity.harness.readers.mindspore.values import (
    Choice,
    Constant,
    Function,
    Keywords,
    NodeRef,
    Primitive,
    PrimitiveClass,
    Vague,
    flat_tuple,
    is_lost,
    plain,
)
from opparity.ops.tensor import Tensor

VISITS = 20
"""How often the walk may pass each operand on average, which keeps it linear and ends any loop."""

CLASS_NAME = re.compile(r"\b(?:P|ops|operations)\.([A-Z]\w*)")

UNPACKS = re.compile(r"(?:Do)?UnpackCall|unpack_call")

Steps = Generator["Steps", object, object]
"""Evaluates one graph. It yields the calls it makes, so that a deep model needs no deep stack."""


class DumpWalk:
    """Follows the calls whose result has no declared type, then reads each graph that is left."""

    def __init__(self, dump: Dump, ledger: NodeLedger) -> None:
        self._dump = dump
        self._ledger = ledger
        self._graphs = {graph.name: graph for graph in reversed(dump.graphs)}
        self._bound: dict[str, object] = {}
        self._causes: dict[str, Untyped | None] = {}
        """Why a parameter has no type."""
        self._active: Counter[FuncGraph] = Counter()
        self._visited: set[FuncGraph] = set()
        self._passed_over: list[object] = []
        self._dispatched: dict[object, list[object]] = {}
        self._fuel = VISITS * sum(map(_size, dump.graphs))

    def run(self, supplied: Mapping[str, Tensor | Untyped]) -> None:
        """`supplied` is for the entry's inputs to which the dump gives no type."""
        entry = self._dump.graphs[0]
        for p in (*self._dump.parameters, *entry.parameters):
            declared = supplied.get(p.key, p.type)
            if isinstance(declared, Untyped):
                self._causes[p.key] = declared
            elif _is_known(declared):
                self._bound[p.key] = self._start(p, declared)
        lasting = dict(self._bound)
        self._leave(_drive(self._evaluate(entry)))
        self._fuel, self._bound = 0, lasting
        dead = self._dead_graphs()
        for graph in self._dump.graphs:
            if graph not in self._visited:
                self._bound |= {p.key: self._start(p, p.type) for p in graph.parameters}
                self._ledger.dead = graph in dead
                self._leave(_drive(self._evaluate(graph)))

    def _start(self, parameter: Parameter, declared: object) -> object:
        """The value of a parameter that no call binds."""
        return declared

    def _leave(self, *values: object) -> None:
        """Told of values that the walk follows no further."""

    def _dead_graphs(self) -> set[FuncGraph]:
        """The graphs that only a branch not taken leads to."""
        dead, named = set(), self._passed_over
        while named:
            function = named.pop()
            graph = self._graphs.get(function.name) if isinstance(function, Function) else None
            if graph and graph not in self._visited and graph not in dead:
                dead.add(graph)
                named += (v for s in graph.statements for v in (s.callee, *s.operands))
        return dead

    def _evaluate(self, graph: FuncGraph) -> Steps:
        self._visited.add(graph)
        local: dict[str, object] = {}
        causes = ChainMap[str, Untyped | None]({}, self._causes)
        classes: Counter[str] = Counter()

        def value(operand: object, statement: IrNode) -> object:
            if isinstance(operand, NodeRef):
                name = operand.name
                return local[name] if name in local else self._bound.get(name, Vague.UNKNOWN)
            if isinstance(operand, PrimitiveClass):
                names, index = CLASS_NAME.findall(statement.source), classes[statement.source]
                classes[statement.source] += 1
                return PrimitiveClass(names[index % len(names)] if names else "")
            return operand

        for statement in graph.statements:
            callee = value(statement.callee, statement)
            operands = [value(operand, statement) for operand in statement.operands]
            if len(statement.operand_types) == len(operands):
                operands = list(map(self._merge, operands, statement.operand_types))
            given = zip((statement.callee, *statement.operands), (callee, *operands), strict=True)
            lost = (causes.get(o.name) for o, v in given if isinstance(o, NodeRef) and is_lost(v))
            self._ledger.cause = next(filter(None, lost), None)
            if not statement.target:
                return operands[0] if operands else Vague.UNKNOWN
            result = yield from self._apply(statement, callee, operands)
            if result is Vague.NEVER and self._fuel > 0:
                return result
            local[statement.target] = self._merge(result, statement.result_type)
            causes[statement.target] = self._ledger.cause
        return Vague.UNKNOWN

    def _apply(self, statement: IrNode, callee: object, operands: list[object]) -> Steps:
        keywords: dict[object, object] = {}
        if isinstance(callee, Primitive) and UNPACKS.match(callee.name) and operands:
            callee, *packed = operands
            operands = [item for part in packed if isinstance(part, tuple) for item in part]
            keywords = {
                k: v for part in packed if isinstance(part, Keywords) for k, v in part.items
            }
        named = tuple(zip(map(str, keywords), flat_tuple(tuple(keywords.values())), strict=True))
        if isinstance(callee, PrimitiveClass):
            self._ledger.plumbing(statement, "ClassType", "makes a primitive")
            return Primitive(callee.name or "ClassType", named, options=flat_tuple(tuple(operands)))
        if isinstance(callee, Primitive):
            callee = replace(callee, attributes=callee.attributes + named) if named else callee
            operands = [*callee.bound, *self._with_scalars(statement, callee, operands)]
            result = self._ledger.primitive(statement, callee, operands)
            if result is None:
                result = self._ledger.folded(statement, callee.name, operands)
                if callee.name in ("Switch", "switch") and isinstance(result, Function):
                    self._passed_over += operands[1:]
            return result
        self._ledger.call(statement, callee, operands)
        arms, results = self._callees(statement, callee), []
        with self._ledger.inside(statement, uncertain=len(arms) > 1):
            for arm in arms:
                results.append((yield self._call(arm, operands, keywords)))
        return _join(results)

    def _callees(self, statement: IrNode, callee: object) -> Sequence[FuncGraph | None]:
        typed = statement.result_type not in (Vague.UNKNOWN, Vague.PLAIN)
        return [] if typed else self._graphs_of(callee)

    def _graphs_of(self, callee: object) -> list[FuncGraph | None]:
        arms = callee.arms if isinstance(callee, Choice) else (callee,)
        return [self._graphs.get(arm.name) if isinstance(arm, Function) else None for arm in arms]

    def _with_scalars(
        self, statement: IrNode, primitive: Primitive, operands: list[object]
    ) -> list[object]:
        """`x * 0.2` is dumped as `mul`, then as its body, which gives only the scalar's type."""
        name = primitive.name.removeprefix("tensor_")
        key = name, statement.scope, statement.operand_types
        if name != primitive.name and Vague.PLAIN in operands:
            pairs = zip(operands, self._dispatched.get(key, operands), strict=False)
            return [outer if own is Vague.PLAIN else own for own, outer in pairs]
        if name in ("add", "sub", "mul", "div", "pow"):
            self._dispatched[key] = operands
        return operands

    def _call(
        self, graph: FuncGraph | None, given: Sequence[object], named: dict[object, object]
    ) -> Steps:
        # A loop whose condition is open would never end.
        if not graph or self._fuel <= 0 or (self._active[graph] and self._ledger.uncertain):
            self._leave(*given)
            return Vague.UNKNOWN
        self._fuel -= _size(graph) + len(given)
        bound = self._bind(graph, given, named)
        typed = (p for p in graph.parameters if isinstance(p.type, Tensor))
        if any(p.type != plain(bound[p.key]) for p in typed):
            self._leave(*given)
            return Vague.UNKNOWN  # the dump shows this graph as another call made it
        outer = {key: self._bound[key] for key in bound} if self._active[graph] else {}
        self._bound |= bound
        self._causes |= dict.fromkeys(bound, self._ledger.cause)
        self._active[graph] += 1
        result = yield self._evaluate(graph)
        self._active[graph] -= 1
        self._bound |= outer
        return result

    def _bind(
        self, graph: FuncGraph, given: Sequence[object], named: dict[object, object]
    ) -> dict[str, object]:
        values, parameters = list(given), graph.parameters
        if len(values) > len(parameters) > 0:  # the last one is *args
            values[len(parameters) - 1 :] = [flat_tuple(tuple(values[len(parameters) - 1 :]))]
        values += [named.get(p.name, Vague.UNKNOWN) for p in parameters[len(values) :]]
        return {p.key: value for p, value in zip(parameters, values, strict=False)}

    def _merge(self, inferred: object, declared: object) -> object:
        """The dump's word on a tensor stands; of anything else it gives only the type."""
        if isinstance(inferred, Constant):
            return inferred
        if isinstance(declared, Tensor) or declared is Vague.FOREIGN or not _is_known(inferred):
            return declared
        if isinstance(declared, tuple) and any(isinstance(item, Tensor) for item in declared):
            return declared
        return inferred


def _drive(first: Steps) -> object:
    stack, result = [first], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result


def _size(graph: FuncGraph) -> int:
    return 1 + len(graph.parameters) + sum(1 + len(s.operands) for s in graph.statements)


def _is_known(value: object) -> bool:
    return value is not Vague.UNKNOWN


def _join(results: Sequence[object]) -> object:
    """What an open condition's arms agree on. One that raises, or gives no type, has no say."""
    known = [result for result in results if _is_known(result) and result is not Vague.NEVER]
    if not known:
        return Vague.NEVER if set(results) == {Vague.NEVER} else Vague.UNKNOWN
    if len(known) < len(results) and Vague.UNKNOWN in results and not isinstance(known[0], Tensor):
        return Vague.UNKNOWN
    return known[0] if all(result == known[0] for result in known) else Vague.UNKNOWN
