"""The sizes of what a model computes, held against the limits before any runtime is asked."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from opparity.harness.readers.document import Skip
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.onnx_model.alone import Alone, Failed
from opparity.harness.readers.onnx_model.constants import SOURCES, folded, is_constant
from opparity.harness.readers.onnx_model.form import check
from opparity.harness.readers.onnx_model.node import View
from opparity.harness.readers.onnx_model.order import Functions, Placed, graphs_of, in_order
from opparity.harness.readers.onnx_model.scope import Scope
from opparity.harness.readers.onnx_model.values import ValueInfo, text, typed

GROWING = (
    *("Expand", "Tile", "ConstantOfShape", "Range", "Resize", "Upsample", "Pad", "OneHot"),
    *("CenterCropPad", "AffineGrid", "RandomNormal", "RandomUniform", "Loop"),
)
"""A few bytes of a file make what these give as large as they like."""

NODE_STEPS = 1000
"""What a runtime takes for the smallest node."""


@dataclasses.dataclass(frozen=True)
class Sizes:
    """Its methods raise `BadInput`."""

    scope: Scope
    functions: Functions
    runs_whole: bool
    """Otherwise layers run apart, and only one that is `GROWING` has the file refused."""

    def forecast(
        self, nodes: Iterable[Placed], given: Mapping[str, ValueInfo]
    ) -> dict[str, ValueInfo]:
        """What ONNX's inference makes of the nodes. The scope stays as it is."""
        inner = dataclasses.replace(self, scope=copy.copy(self.scope))
        known = inner.scope.values = {**self.scope.values, **given}
        for placed in nodes:
            values = {name: known[name] for name in placed.reads if name in known}
            inner.scope.define(placed, *_outputs(Alone(placed, values)))
            inner.require_room(placed)
        return known

    def require_room(self, placed: Placed) -> None:
        """Requires room for a node's defined outputs. It is not blamed for an operand's size."""
        values = self.scope.values
        largest = max((_size(values[name]) for name in placed.reads if name in values), default=0)
        for name in placed.writes:
            is_stored = not placed.reads and any(a.name == "value" for a in placed.proto.attribute)
            if _size(values[name]) > largest and not is_stored:
                self._require(placed, "elements", _size(values[name]))
        self.require_room_inside(placed)

    def require_room_inside(self, owner: Placed) -> None:
        for attribute, graph in graphs_of(owner.proto).items():
            self._follow(owner, graph, self.functions.inside(owner, attribute, {}))

    def _require(self, placed: Placed, limit: str, amount: int) -> None:
        document, kind = self.scope.document, text(placed.proto.op_type)
        # Apart, a limit that the user has lowered only leaves layers out.
        is_huge = kind in GROWING and amount > getattr(Limits(), limit)
        if self.runs_whole or (is_huge and document.will_run):
            place = f"{document.path}:{placed.line}: {kind} {placed.name}"
            document.limits.check(limit, amount, place)

    def _follow(self, owner: Placed, graph: onnx.GraphProto, nodes: Sequence[Placed]) -> None:
        given = {text(x.name): typed(x.type) for x in graph.input}
        names, given = list(given), given | self.scope.stored_in(graph)
        operands = [self.scope.values.get(name, ValueInfo()) for name in owner.proto.input]
        is_loop = owner.proto.op_type == "Loop" and len(operands) == len(names) > 1
        if is_loop:
            given |= zip(names[1:], [ValueInfo.holding(np.array(True)), *operands[2:]], strict=True)
        elif owner.proto.op_type == "Scan":
            count = next((a.i for a in owner.proto.attribute if a.name == "num_scan_inputs"), 0)
            given |= dict(zip(names[: len(names) - count], operands, strict=False))
        known = self.forecast(in_order(nodes, {*self.scope.values, *given}), given)
        results = [known.get(text(y.name), ValueInfo()) for y in graph.output]
        if is_loop and results and (rounds := self.rounds(owner, results[0])):
            self._require(owner, "work", rounds * max(len(nodes), 1) * NODE_STEPS // 10**6)
            for each in results[len(names) - 1 :]:
                self._require(owner, "elements", rounds * _size(each))

    def rounds(self, loop: Placed, goes_on: ValueInfo) -> int:
        """A Loop's iterations; 0 where a condition may end it early."""
        count, starts = (self.scope.values.get(x, ValueInfo()).array for x in loop.proto.input[:2])
        holds = all(each is not None and each.all() for each in (starts, goes_on.array))
        if count is None or count.dtype != "int64" or (loop.proto.input[1] and not holds):
            return 0
        return int(np.max(count, initial=0))


def _size(value: ValueInfo) -> int:
    """The least that it can be, if it is not empty."""
    return math.prod(extent for extent in value.axes or () if isinstance(extent, int))


def _outputs(alone: Alone) -> tuple[Mapping[str, ValueInfo], bool]:
    """The node's outputs, and whether they are constant."""
    with contextlib.suppress(Skip, Failed, ValueError, TypeError, OverflowError):
        check(alone)
        view, first = View(alone, ()), alone.placed.proto.output[0]
        if view.type == "Identity":
            return {first: view.value(0)}, view.value(0).constant
        if not is_constant(view):
            return alone.inferred(), False
        value = SOURCES[view.type](view) if view.type in SOURCES else None
        return {first: value} if value else folded(alone), True
    return {}, False
