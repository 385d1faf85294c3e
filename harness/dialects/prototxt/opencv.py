"""The dialect for OpenCV's importer, which has the SSD fork's schema."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opparity.harness.dialects import prototxt
from opparity.harness.dialects.prototxt.builder import Blob, NetBuilder
from opparity.harness.dialects.trial import Program, Unsupported
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.tensor import Shape


class OpenCvBuilder(NetBuilder):
    extended = True
    roundings = ("round_mode", "ceil_mode")
    repeats_for = 2  # it reads a third from beyond its list, and then any answer may come
    _raised = frozenset[str]()

    def reshaped(self, blob: Blob, shape: Shape) -> Blob:
        """OpenCV 4 has no rank below 2: it holds a vector as a column, and a number as 1 x 1."""
        return self.layer("Reshape", blob, top=shape, shape={"dim": (*shape, 1, 1)[:2] + shape[2:]})

    def layer(self, layer_type: str, *bottoms: Blob, **rest: Any) -> Blob:
        is_pair = len(self.nodes) == 1 and len(as_graph(self.whole.case).steps) == 2
        if layer_type in ("Power", "Scale") and bottoms[0].name in self._raised and not is_pair:
            # The two would be fused wrongly, which a graph of just that pair shows.
            bottoms = (super().layer("Dropout", bottoms[0]), *bottoms[1:])
        top = super().layer(layer_type, *bottoms, **rest)
        if rest.get("power", 1) != 1:
            self._raised |= {top.name}
        return top

    def axis(self, axis: int, rank: int | None = None) -> int:
        spelt = super().axis(axis, rank)
        if spelt < 0 and (rank or self.case.inputs[0].rank) < 2:
            raise Unsupported("OpenCV 4 holds a vector as a column, whose last axis is another")
        if spelt == -1 and self.case.op.name == "scale":
            raise Unsupported("with axis -1, OpenCV's Scale may write past its result")
        return spelt

    def finish(self, outputs: Sequence[Any]) -> Program:
        """The driver needs the ranks, to take off the axes that OpenCV adds."""
        program = super().finish(outputs)
        return replace(program, settings={**program.settings, "ranks": [y.rank for y in outputs]})


DIALECT = prototxt.DIALECT.built_by(OpenCvBuilder)
