"""The operands and results of an If, a Loop or a Scan, by their parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import helper

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.order import Placed, graphs_of
from opparity.harness.readers.onnx_model.values import ValueInfo

SUBGRAPHS = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}
MISFIT = "its subgraphs do not fit its operands and results"


@dataclass(frozen=True)
class Series:
    """A tensor with a slice for each iteration."""

    name: str
    axis: int
    is_reversed: bool


@dataclass(frozen=True)
class Control:
    placed: Placed
    carried: Sequence[str] = ()
    """The first values of what each iteration hands to the next."""
    scanned: Sequence[Series] = ()
    stacked: Sequence[Series] = ()
    """The results that follow the last carried values."""
    length: int | None = None
    """The iterations of a Scan."""

    @property
    def node(self) -> onnx.NodeProto:
        return self.placed.proto

    @classmethod
    def of(cls, placed: Placed, values: Mapping[str, ValueInfo]) -> "Control":
        """Raises `Skip`. ONNX's checker would refuse a whole subgraph for one strange node."""
        if placed.proto.op_type == "Scan" and placed.opset < 9 and placed.proto.input[:1] == [""]:
            placed = replace(placed, proto=_over_the_batch(placed.proto), is_inlined=True)
        node, graphs = placed.proto, graphs_of(placed.proto)
        need(sorted(graphs) == sorted(SUBGRAPHS[node.op_type]) and placed.writes, MISFIT)
        need(all(name in values for name in placed.reads), MISFIT)
        operands, results = list(node.input), list(node.output)
        counts = {(len(graph.input), len(graph.output)) for graph in graphs.values()}
        if node.op_type == "If":
            need(counts == {(0, len(results))} and len(operands) == 1 and operands[0], MISFIT)
            return cls(placed)
        stated = {a.name: list(a.ints) or [a.i] for a in node.attribute}

        def series(names: Sequence[str], side: str) -> list[Series]:
            axes, ways = (
                stated.get(f"scan_{side}_{key}", [0] * len(names)) for key in ("axes", "directions")
            )
            need(len(axes) == len(ways) == len(names), MISFIT)
            return list(map(Series, names, axes, map(bool, ways)))

        is_loop, scans = node.op_type == "Loop", stated.get("num_scan_inputs", [0])[0]
        carried = operands[2 * is_loop : len(operands) - scans]
        need(counts == {(len(operands), len(results) + is_loop)} and all(carried), MISFIT)
        need(len(carried) <= len(results), MISFIT)
        stacked = series(results[len(carried) :], "output")
        if is_loop:
            need(len(operands) > 1, MISFIT)
            return cls(placed, carried, stacked=stacked)
        scanned = series(operands[len(carried) :], "input")
        need(all(x.name for x in scanned), MISFIT)
        shapes = [(values[x.name].shape, x.axis) for x in scanned]
        lengths = {own[axis] if -len(own) <= axis < len(own) else None for own, axis in shapes}
        need(len(lengths) == 1 and None not in lengths, MISFIT)
        return cls(placed, carried, scanned, stacked, lengths.pop())


def _over_the_batch(old: onnx.NodeProto) -> onnx.NodeProto:
    """Opset 8's Scan, all of whose values have a batch axis, as a Scan over that axis."""
    sides = old.input[1:], old.output
    ends = [[f"{name}/sample {at}" for at, name in enumerate(side)] for side in sides]
    inner = helper.make_node("Scan", ends[0], ends[1], old.name)
    inner.attribute.extend(old.attribute)
    for attribute in (each for each in inner.attribute if each.name == "directions"):
        attribute.name = "scan_input_directions"
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in side] for side in ends)
    body = helper.make_graph([inner], "batch", inputs, outputs)
    return helper.make_node("Scan", *sides, body=body, num_scan_inputs=len(inputs))
