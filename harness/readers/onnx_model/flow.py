"""The walk into subgraphs: each branch of an If, and the first iteration of a Loop or a Scan."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.readers.document import Skip
from opparity.harness.readers.onnx_model.control import SUBGRAPHS, Control
from opparity.harness.readers.onnx_model.graph import GraphWalk
from opparity.harness.readers.onnx_model.order import Placed, defined, graphs_of, in_order
from opparity.harness.readers.onnx_model.scope import fits
from opparity.harness.readers.onnx_model.values import ValueInfo, text


class FlowWalk(GraphWalk):
    def visit(self, placed: Placed) -> None:
        if placed.proto.domain or placed.proto.op_type not in SUBGRAPHS:
            return super().visit(placed)
        if not placed.is_nested:
            self.sizes.require_room_inside(placed)
        try:
            control = Control.of(placed, self.scope.values)
            (self.read_if if placed.proto.op_type == "If" else self.read_loop)(control)
        except Skip as reason:
            self.unread[placed.name] = reason
            super().visit(placed)
        return None

    def enter(self, owner: Placed, attribute: str, operands: Sequence[str] = ()) -> list[str]:
        """Walks a subgraph once, and returns the names of its results."""
        graph = graphs_of(owner.proto)[attribute]
        # A body's weights are read once, and not for each iteration.
        fixed = self.fixed.setdefault((owner.line, owner.name, attribute), {})
        names = dict(zip((text(x.name) for x in graph.input), operands, strict=True)) | fixed
        names |= {name: self.fresh(name) for name in sorted(defined(graph) - names.keys())}
        nodes = in_order(self.functions.inside(owner, attribute, names, without=fixed), ())
        if not fixed:
            stored = self.scope.stored_in(graph)
            self.scope.values |= {names[name]: value for name, value in stored.items()}
            constants = (y for x in graph.node if x.op_type == "Constant" for y in x.output)
            fixed |= {name: names[name] for name in (*stored, *constants) if name}
        results = [names.get(name := text(y.name), name) for y in graph.output]
        self.used.update([*results, *(name for placed in nodes for name in placed.reads)])
        self.entered(owner, attribute, names)
        for placed in nodes:
            self.visit(placed)
        for name in results:
            if name not in self.scope.values:
                raise Skip(f"nothing defines {name}, which its {attribute} gives")
            self.document.wiring.output(name)
        return results

    def entered(self, owner: Placed, attribute: str, names: dict[str, str]) -> None:
        """`names` has the walk's name for each value that the subgraph defines."""

    def fresh(self, name: str) -> str:
        """Two branches may use one name, and each iteration does."""
        self.taken[name] += 1
        return name if self.taken[name] == 1 else f"{name} ({self.taken[name]})"

    def named(self, name: str, value: ValueInfo) -> str:
        name = self.fresh(name)
        self.scope.values[name] = value
        return name

    def read_if(self, control: Control) -> None:
        placed, document = control.placed, self.document
        condition, found = self.scope.values[control.node.input[0]].array, []
        for branch, truth in zip(SUBGRAPHS["If"], (True, False), strict=True):
            skipped, warnings, unsure = len(document.skipped), len(document.warnings), self.unsure
            is_taken = None if condition is None else bool(condition.all()) == truth
            self.unsure = unsure if is_taken else f"the {branch} of {placed.name} is taken"
            try:
                results = self.enter(placed, branch)
            finally:
                self.unsure = unsure
            if is_taken is False:  # it was written for other shapes than these
                why = "its branch is not taken with these shapes, and "
                document.skipped[skipped:] = [
                    replace(x, reason=why + x.reason, computes=False) if x.computes else x
                    for x in document.skipped[skipped:]
                ]
            else:
                found.append([self.scope.values[name] for name in results])
            if not is_taken:
                del document.warnings[warnings:]
        alike = list(map(_common, *found)) if found[1:] else found[0]
        at = int(any(y.known_shape is None for y in found[0])) % len(found)
        self.leave(control, alike, found[at], f"takes its {SUBGRAPHS['If'][at]}")

    def read_loop(self, control: Control) -> None:
        values, node, count = self.scope.values, control.node, control.length
        # Whole numbers keep their first values, since the body may take them as settings.
        first = [x if x.is_whole else _varying(x) for x in map(values.__getitem__, control.carried)]
        operands = list(first)
        for x in control.scanned:
            shape = np.delete(values[x.name].shape, x.axis).tolist()
            operands.append(replace(_varying(values[x.name]), axes=tuple(shape)))
        if is_loop := node.op_type == "Loop":
            operands[:0] = (
                ValueInfo.holding(np.array(0, np.int64)),
                ValueInfo.holding(np.array(True)),
            )
        formal = (text(x.name) for x in graphs_of(node)["body"].input)
        names = self.enter(control.placed, "body", list(map(self.named, formal, operands)))
        results = [_varying(values[name]) for name in names[is_loop:]]
        if is_loop:
            count = self.sizes.rounds(control.placed, values[names[0]]) or None
        sure, likely = list(map(_common, first, results)), results[: len(first)]
        for series, y in zip(control.stacked, results[len(first) :], strict=True):
            at = series.axis % (len(axes := y.axes or ()) + 1)
            for found, extent in (sure, count), (likely, count or 1):
                stacked = None if y.axes is None else (*axes[:at], extent, *axes[at:])
                found.append(replace(y, axes=stacked))
        self.leave(control, sure, likely, "runs once")

    def leave(
        self, control: Control, sure: list[ValueInfo], likely: list[ValueInfo], guess: str
    ) -> None:
        """Defines the node's results. One of unknown shape gets the likely one, with a note."""
        placed, values, names = control.placed, self.scope.values, control.node.output
        node = self.source_of(placed)
        self.document.skip(node, "the nodes of its subgraphs stand for it", computes=False)
        outputs = dict(zip(names, sure, strict=True))
        self.scope.define(placed, outputs, all(y.constant for y in sure))
        for name, y in zip(names, likely, strict=True):
            own, shape = values.get(name), y.known_shape
            if own and own.cause and shape is not None and fits(shape, own.axes or shape):
                note = f"{node.type} (node {node.line}) {guess}"
                values[name] = replace(_varying(y), assumed=(*y.assumed, note))


def _varying(value: ValueInfo) -> ValueInfo:
    return replace(value, constant=False, array=None, computed=False)


def _common(one: ValueInfo, other: ValueInfo) -> ValueInfo:
    """What is known of a value that may be either."""
    axes = None
    if one.axes is not None and other.axes is not None and len(one.axes) == len(other.axes):
        axes = tuple(a if a == b else None for a, b in zip(one.axes, other.axes, strict=True))
    return replace(_varying(one), axes=axes)
