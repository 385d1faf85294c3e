"""ncnn nets. A Mat has no batch axis, so each tensor gets one in front: of 1, or `--input`'s."""

import contextlib

from opparity.harness.formats.ncnn import AXIS_NAMES, SHAPE_HINTS
from opparity.harness.readers.document import Skip
from opparity.harness.readers.param import ncnn_layers, ncnn_tensors
from opparity.harness.readers.param.graph import Graph
from opparity.harness.readers.param.lines import Line
from opparity.harness.readers.param.ncnn_fields import NcnnLayer, whole, words
from opparity.harness.readers.param.step import Idle, Step, need
from opparity.ops.tensor import Shape, Tensor

RULES = {**ncnn_layers.RULES, **ncnn_tensors.RULES}


class NcnnGraph(Graph):
    def declared(self, line: Line) -> dict[str, Tensor]:
        """Shape hints: for each output, its rank and then w, h, c or w, h, d, c."""
        hints: list[int] = []
        with contextlib.suppress(Skip):
            hints = [whole(word) for word in words(line, SHAPE_HINTS)]
        step = len(hints) // max(len(line.outputs), 1)
        if step not in (4, 5):
            return {}
        found = {}
        for position, name in enumerate(line.outputs):
            rank, *extents = hints[position * step : (position + 1) * step]
            named = dict(zip("whdc" if step == 5 else "whc", extents, strict=True))
            mat = [named.get(axis, 0) for axis in AXIS_NAMES.get(rank, "")]
            if min(mat, default=0) > 0:
                found[name] = Tensor((1, *mat))
        return found

    def meaning(self, line: Line) -> Step | Idle:
        layer, kind = NcnnLayer(self, line), line.node.type
        match kind:
            case "Input":
                return Idle("an input of the graph", self._input(layer))
            case "MemoryData":
                shape = stated_shape(layer)
                return Idle("a constant", Tensor(shape) if shape else None, stored=True)
            case "Split" | "Noop" | "DeepCopy":
                return Idle("passes its input on", source=next(iter(line.inputs), None))
        need(kind in RULES, f"no operator computes {kind}")
        return RULES[kind](layer)

    def _input(self, layer: NcnnLayer) -> Tensor | None:
        line = layer.line
        need(len(line.outputs) == 1, "has not exactly one output")
        name = line.outputs[0]
        hinted = self.declared(line).get(name)
        shape = self.input_shape(name, line, hinted.shape if hinted else stated_shape(layer))
        if shape is not None and not 2 <= len(shape) <= 5:
            problem = f"--input {name} must have a batch extent, and then one to four others"
            raise self.document.error(line.node.line, problem)
        return Tensor(shape) if shape else None


def stated_shape(layer: NcnnLayer) -> Shape | None:
    extents = {name: layer.integer(name) for name in "whcd"}
    rank = max((rank for rank, name in enumerate(extents, 1) if extents[name]), default=1)
    mat = [extents[name] for name in AXIS_NAMES[rank]]
    return (1, *mat) if min(mat) > 0 else None
