"""How a value inside a subgraph becomes an output of the user's file.

It leaves each subgraph as one more result: flat, and cut or filled with zeros to a fixed length, so
that the model still runs if a runtime takes another branch or miscounts a loop. The outermost of
these vectors, its trace, has a place for the value of each iteration.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.dialects.trial import OutputSlice
from opparity.harness.readers.onnx_model.order import graphs_of, opsets_of
from opparity.harness.readers.onnx_model.values import ValueInfo

INT64 = onnx.TensorProto.INT64

Route = tuple[tuple[str, str], ...]
"""From the main graph inwards: a result of the node that has the subgraph, and its attribute."""


@dataclass(frozen=True)
class Site:
    """Where the file has a value."""

    route: Route = ()
    iterations: tuple[int, ...] = ()
    """One for each subgraph of the route."""
    name: str = ""
    """Empty for a 1, which shows that the subgraph ran."""


def add_traces(
    model: onnx.ModelProto, sites: Mapping[str, Site], values: Mapping[str, ValueInfo]
) -> dict[str, int | OutputSlice]:
    """Adds outputs to the model, and returns where in them each value is."""
    groups, parts = defaultdict(list), dict[str, int | OutputSlice]()
    writer = NodeWriter(opsets_of(model)[""])
    for name, site in sites.items():
        if site.route:
            groups[site.route, site.name].append(name)
        else:  # OpenVINO refuses an output that a branch reads, so this is a copy
            parts[name] = len(model.graph.output)
            model.graph.output.add(name=writer.add(model.graph, "Identity", name))
    for (route, own), names in groups.items():
        kind, graphs, owners = values[names[0]].element_type, [model.graph], []
        for result, attribute in route:
            owners.append(next(node for node in graphs[-1].node if result in node.output))
            graphs.append(graphs_of(owners[-1])[attribute])
        counts = np.max([sites[name].iterations for name in names], 0) + 1
        length = max(math.prod(values[name].shape) for name in names)
        lengths = np.cumprod([length, *counts[::-1]])[::-1].tolist()
        trace = own or writer.constant(graphs[-1], 1)
        for depth in reversed(range(len(graphs))):
            graph, length = graphs[depth], lengths[depth]
            writer.give(graph, writer.fitted(graph, trace, kind, length), kind, length)
            if depth:
                trace = writer.hand_out(owners[depth - 1], route[depth - 1][1], kind, length)
        for name in names:
            start = int(np.dot(sites[name].iterations, lengths[1:]))
            parts[name] = OutputSlice(len(model.graph.output) - 1, start, values[name].shape)
    return parts


class NodeWriter:
    def __init__(self, opset: int) -> None:
        self._opset, self._names = opset, (f"opparity/trace/{n}" for n in itertools.count())

    def add(self, graph: onnx.GraphProto, kind: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(kind, inputs, [name := next(self._names)], **attributes))
        return name

    def constant(self, graph: onnx.GraphProto, value: object, kind: int = INT64) -> str:
        array = np.array(value, helper.tensor_dtype_to_np_dtype(kind))
        return self.add(graph, "Constant", value=numpy_helper.from_array(array))

    def zeros(self, graph: onnx.GraphProto, kind: int, length: int) -> str:
        zero, shape = self.constant(graph, [0], kind), self.constant(graph, [length])
        return self.add(graph, "Tile", zero, shape)

    def fitted(self, graph: onnx.GraphProto, x: str, kind: int, length: int) -> str:
        flat = self.add(graph, "Reshape", x, self.constant(graph, [-1]))
        longer = self.add(graph, "Concat", flat, self.zeros(graph, kind, length), axis=0)
        if self._opset < 10:
            return self.add(graph, "Slice", longer, starts=[0], ends=[length])
        return self.add(graph, "Slice", longer, *(self.constant(graph, [n]) for n in (0, length)))

    def give(self, graph: onnx.GraphProto, name: str, kind: int, length: int) -> None:
        graph.output.append(helper.make_tensor_value_info(name, kind, [length]))

    def hand_out(self, owner: onnx.NodeProto, attribute: str, kind: int, length: int) -> str:
        """The node's new result, for the one that this subgraph of it has got."""
        for other in owner.attribute:
            if other.HasField("g") and other.name != attribute:
                self.give(other.g, self.zeros(other.g, kind, length), kind, length)
            elif other.name in ("scan_output_axes", "scan_output_directions"):
                other.ints.append(0)
        owner.output.append(name := next(self._names))
        return name
