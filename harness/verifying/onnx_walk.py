"""The ONNX reader's walk, for a model that can be run."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from opparity.harness.readers.document import Document, SourceNode, need
from opparity.harness.readers.onnx_model.alone import Alone
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.flow import FlowWalk
from opparity.harness.readers.onnx_model.graph import Outputs
from opparity.harness.readers.onnx_model.movement import gather
from opparity.harness.readers.onnx_model.node import Converter, Reading, View
from opparity.harness.readers.onnx_model.order import Placed
from opparity.harness.readers.onnx_model.values import ValueInfo, dense, text
from opparity.harness.verifying.model import Premise
from opparity.harness.verifying.onnx_probe import Feeds, Probe, RunPiece
from opparity.harness.verifying.onnx_traces import Site
from opparity.ops.indexing.gather import Gather
from opparity.ops.indexing.ranking import TopK
from opparity.ops.logic import Mod
from opparity.ops.tensor import Array
from opparity.ops.unary.cast import Cast

KEEP_SIGNS = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


class ObservingWalk(FlowWalk):
    """Keeps the node behind each layer and constant. What depends on data is observed."""

    def __init__(
        self,
        document: Document,
        model: onnx.ModelProto,
        given: Mapping[str, Array],
        fed: Callable[[str], Array | None],
        run: RunPiece,
    ) -> None:
        super().__init__(document, model, runs_whole=True)
        self.alones: list[Alone] = []
        tensors = (*model.graph.initializer, *map(dense, model.graph.sparse_initializer))
        self.stored = {text(tensor.name): tensor for tensor in tensors}
        self.exact: dict[str, Alone | None] = dict.fromkeys(self.stored)
        """The constants that need no runtime, each with the node that makes it."""
        self.sites = {y: Site(name=y) for node in model.graph.node for y in node.output}
        """The values that the file's nodes give, but for those inside functions."""
        self.premises: list[Premise] = []
        self.probe = Probe(fed, self._run_with_room, self.scope.values, self.used, self.stored)
        self._given = given
        self._truncated: set[str] = set()
        """The constants that rest on a float cast to an integer, which rounding can change."""
        self._natural = {text(x.name) for x in model.graph.input}
        """The values that hold no negative index. Generated inputs have none."""
        self._natural -= {n for n, x in given.items() if x.dtype.kind in "if" and (x < 0).any()}
        self._run, self._is_forecast = run, False

    def observed(self, name: str) -> Array | None:
        value = self.scope.values[name]
        array = self.probe.arrays([name]).get(name) if value.array is None else value.array
        if array is not None and not value.is_stored:
            self.rely_on(name, array)
        return array

    def rely_on(self, name: str, array: Array, problem: str = "") -> None:
        wiring = self.document.wiring
        wiring.output(name)
        self.premises.append(Premise(wiring.value(name), array, len(wiring.names), problem))

    def converter(self, view: View) -> Converter:
        own = {"NonZero": self._non_zero, "Gather": self._gather}
        return own.get(view.type) or super().converter(view)

    def _gather(self, n: View) -> Reading:
        """Reads a Gather. It is an embedding only if no index can be negative."""
        if n.value(1).array is not None or n.proto.input[1] in self._natural:
            return gather(n)
        return Reading(Gather(n.axis(n.get("axis")), from_end=True), [0, 1])

    def _non_zero(self, n: View) -> Reading:
        """Reads a NonZero of known count as the places of the largest truth values."""
        seen = self.completed(n.alone.placed, {}).get(n.proto.output[0])
        count = seen.shape[-1] if seen else 0
        need(count and n.rank, "it finds no element, or their count was not seen")
        c, shape = Composition(n), n.shape()
        truth = c.operand(0).reshaped(1, math.prod(shape)).then(Cast("bool")).then(Cast("float32"))
        ones, places = c.sketch.step(TopK(1, count, True, "first"), truth)
        places = places * ones.then(Cast("int64"))
        strides = [[math.prod(shape[axis + 1 :])] for axis in range(n.rank)]
        extents = c.sketch.constant([[extent] for extent in shape], "int64")
        wiring = self.document.wiring
        wiring.read_elsewhere.add(wiring.value(n.proto.input[0]))
        return c.reading((places / c.sketch.constant(strides, "int64")).then(Mod(), extents))

    def read_case(self, node: SourceNode, view: View) -> Outputs:
        outputs = super().read_case(node, view)
        self.alones.append(view.original or view.alone)
        return outputs

    def read_node(self, node: SourceNode, alone: Alone) -> tuple[Outputs, bool]:
        kind, operands = alone.placed.proto.op_type, alone.placed.reads
        self.probe.passed(alone.placed, node.writes)
        for name in alone.values if kind == "ConstantOfShape" else ():
            if (shape := self.observed(name)) is not None:
                alone = Alone(alone.placed, {name: ValueInfo.holding(shape)})
        outputs, is_constant = super().read_node(node, alone)
        is_invalid = self.alones[-1:] == [alone] and self.document.cases[-1].invalid
        if not is_invalid:
            outputs = {**outputs, **self.completed(alone.placed, outputs)}
        if kind in KEEP_SIGNS and self._natural.intersection(operands[:1]):
            self._natural.update(node.writes)
        truncated, wiring = self._truncated.intersection(node.reads), self.document.wiring
        if not is_constant:
            # An index that is in doubt would leave all later windows without a bound.
            wiring.read_elsewhere.update(map(wiring.value, truncated))
        elif truncated or (node.type == "Cast" and _truncates(alone, outputs)):
            self._truncated.update(node.writes)
        is_filled = kind in ("Constant", "ConstantOfShape", "Identity")
        is_filled &= all(name in self.exact or _is_exact(x) for name, x in alone.values.items())
        for name, value in outputs.items() if is_constant else ():
            if is_filled or _is_exact(value):
                self.exact[name] = alone
        return outputs, is_constant

    def _run_with_room(self, piece: onnx.ModelProto, feeds: Feeds) -> Sequence[Array]:
        """Refuses huge tensors before the first run of any nodes, with the inputs' values."""
        if not self._is_forecast:
            self._is_forecast, given = True, {}
            for name, array in self._given.items():
                if (value := self.scope.values[name]).is_small and array.dtype.kind in "biuf":
                    with np.errstate(all="ignore"):
                        given[name] = ValueInfo.holding(array.astype(value.tensor.storage))
            self.sizes.forecast(self.nodes, given)
        return self._run(piece, feeds)

    def completed(self, placed: Placed, outputs: Outputs) -> Outputs:
        """Those of a node's outputs whose shapes only a run shows."""
        inferred = {name: outputs.get(name, ValueInfo()) for name in placed.writes}
        unknown = {n: y for n, y in inferred.items() if y.known_shape is None and not y.container}
        seen = self.probe.arrays(
            [n for n, y in unknown.items() if y.is_plain or not y.element_type]
        )
        return {
            name: ValueInfo(helper.np_dtype_to_tensor_dtype(y.dtype), y.shape)
            for name, y in seen.items()
        }


def _is_exact(value: ValueInfo) -> bool:
    return value.array is not None and not value.computed


def _truncates(cast: Alone, outputs: Outputs) -> bool:
    is_rounded = any(x.computed and not x.is_whole for x in cast.values.values())
    return is_rounded and any(y.is_whole for y in outputs.values())
