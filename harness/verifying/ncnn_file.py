"""An ncnn net, with its weights."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program
from opparity.harness.formats.ncnn import KEYS, WrittenLayer
from opparity.harness.readers.document import Axes, Document, Skip
from opparity.harness.readers.param.lines import Line, layer_lines
from opparity.harness.readers.param.ncnn import PASSING_ON, RULES, NcnnGraph, stated_axes
from opparity.harness.readers.param.ncnn_fields import NcnnLayer
from opparity.harness.readers.param.ncnn_shapes import SHAPES
from opparity.harness.verifying import weights
from opparity.harness.verifying.inputs import Given, Inputs
from opparity.harness.verifying.model import ModelFile, Unknown
from opparity.harness.verifying.ncnn_bin import GATES, Bin, Chunk, encoded, layout
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import as_graph, is_quantised
from opparity.ops.quantised.quantize import Affine
from opparity.ops.tensor import Array, Tensor

GATE_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 1, 3]}
"""Where ncnn has each of the oracle's gates."""
BATCH_NORM_ORDER = (0, 3, 1, 2)
"""Where ncnn has the scale, the bias, the mean and the variance."""
FOR_NO_VARIANCE = 1e-8
"""What ncnn puts in place of a variance of zero."""


class NcnnFile(ModelFile):
    runs_apart = False

    def __init__(self, document: Document, path: Path | None, given: Given, seed: int) -> None:
        super().__init__(document)
        graph, wiring = NcnnGraph(document), document.wiring
        self._lines = {line.node.line: NcnnLayer(graph, line) for line in layer_lines(document)}
        lines = [layer.line for layer in self._lines.values()]
        sources = [x for x in self._lines.values() if x.line.node.type == "Input"]
        declared = {x.line.outputs[0]: self._axes(x) for x in sources if len(x.line.outputs) == 1}
        inputs = Inputs.of(document, given, declared, seed)
        document.input_shapes = {**document.input_shapes, **inputs.shapes}
        graph.read()
        if document.lacking_inputs:
            raise BadInput("\n".join(document.lacking_inputs))
        self.layers = list(wiring.layers)
        read = {name for line in lines for name in line.inputs}
        made = (name for line in lines if line.inputs for name in line.outputs)
        self.outputs = [(name, wiring.value(name)) for name in made if name not in read]
        numbers = {name: wiring.value(name) for name in declared}
        # ncnn takes a blob's bytes for whatever the layer that reads it expects.
        dtypes = {
            v: t.dtype for x in self.layers for v, t in zip(x.reads, x.case.inputs, strict=True)
        }
        tensors = {
            name: Tensor(graph.tensor(name).shape, dtypes.get(value, "float32"))
            for name, value in numbers.items()
        }
        self.feeds = inputs.feeds(tensors, numbers, self.layers)
        self.notes += inputs.notes(tensors)
        constants = (x for x in lines if x.node.type == "MemoryData")
        self._constants = {wiring.value(name): x.node.line for x in constants for name in x.outputs}
        self._arrays: dict[int, list[Array]] = {}
        self._file = self._take(path) if path else self._generated(seed)
        for layer in self._lines.values():
            self._note_float16(layer)

    def _note_float16(self, layer: NcnnLayer) -> None:
        node, arrays = layer.line.node, self._arrays[layer.line.node.line]
        if node.type == "InnerProduct" and arrays and arrays[0].dtype == "float32":
            largest, half = np.abs(arrays[0]).max(), np.finfo(np.float16)
            if largest > half.max or 0 < largest < half.smallest_normal:
                self.notes.append(
                    f"{node.name} has weights that float16 cannot hold, and by default ncnn stores "
                    "them so. The field 31=2 on the layer keeps float32."
                )

    def written_on(self, lines: Collection[int]) -> list[int]:
        names = (name for n, x in self._lines.items() if n in lines for name in x.line.outputs)
        return list(map(self.document.wiring.value, names))

    def _axes(self, layer: NcnnLayer) -> Axes | None:
        """An input's axes. ncnn takes any extents, so only a rank that the file states is fixed."""
        try:
            axes = stated_axes(layer)
        except Skip as flaw:
            raise self.document.error(layer.line.node.line, str(flaw)) from None
        return [None] * len(axes) if any(axes[1:]) else None

    def _parts(self, line: int) -> list[Chunk]:
        try:
            return layout(self._lines[line])
        except Skip as flaw:
            raise self.document.error(line, str(flaw)) from None

    def _has_sure_layout(self, line: int) -> bool:
        """False for a custom layer, and for packed weights, which older builds tagged."""
        kind = self._lines[line].line.node.type
        is_known = kind in KEYS or kind in RULES or kind in SHAPES or kind in PASSING_ON
        return is_known and not any(part.is_packed for part in self._parts(line))

    def _take(self, path: Path) -> Array:
        file, net = Bin(path), self.document.path
        for number, layer in self._lines.items():
            try:
                self._arrays[number] = list(map(file.read, self._parts(number)))
            except EOFError:
                raise BadInput(
                    f"{path}: it ends within the weights of {layer.line.node.name} "
                    f"({net}:{number}): the file is truncated, or belongs to another net"
                ) from None
        if (left := file.data.size - file.position) > 0:
            problem = f"{left:,} bytes are left after the last layer of {net}"
            if all(map(self._has_sure_layout, self._lines)):
                raise BadInput(f"{path}: {problem}: these weights belong to another net")
            self.notes.append(f"{path.name}: {problem}. It may be for another build of ncnn.")
        return file.data

    def _generated(self, seed: int) -> Array:
        """A bin of generated weights. Those of unknown layers need only be harmless."""
        rng, parts = np.random.default_rng(seed), {n: self._parts(n) for n in self._lines}
        self.document.limits.check(
            "file_mb",
            sum(p.size for ps in parts.values() for p in ps) / 2**18,
            str(self.document.path),
        )
        for line, some in parts.items():
            self._arrays[line] = [
                rng.standard_normal(part.size, np.float32) / 16
                if part.is_tagged
                else rng.uniform(0.5, 1.5, part.size).astype(np.float32)
                for part in some
            ]
        weights.generate(self, self._store, seed)
        pieces = (piece for n in parts for piece in map(encoded, parts[n], self._arrays[n]))
        return np.frombuffer(b"".join(pieces), np.uint8)

    def _store(self, index: int, arrays: Mapping[int, Array]) -> None:
        """Keeps a layer's generated arrays. Being random, they need not be in ncnn's order."""
        origin, blobs = self.layers[index].case.origins[0], self._blobs(index)
        own = [array.ravel() for at, array in arrays.items() if at not in blobs]
        if origin.type == "BatchNorm":
            own = [own[BATCH_NORM_ORDER.index(at)] for at in range(4)]
        if is_quantised(self.layers[index].case):
            self._arrays[origin.line] = [8 * array for array in self._arrays[origin.line]]
        elif [x.size for x in own] == [x.size for x in self._arrays[origin.line]]:
            self._arrays[origin.line] = own

    def _blobs(self, index: int) -> dict[int, Array]:
        """The operands that a MemoryData gives the layer."""
        layer = self.layers[index]
        origin = layer.case.origins[0]
        written = WrittenLayer.of(origin.written or "")
        stored = layer.case.op.weights(layer.case.inputs)
        usual = [at for at in range(len(layer.reads)) if at not in stored]
        positions = [x.position for x in written.reads] if written and written.reads else usual
        values = map(self.document.wiring.value, self._lines[origin.line].line.inputs)
        return {
            at: self._arrays[self._constants[value]][0]
            for at, value in zip(positions, values, strict=False)
            if at is not None and value in self._constants
        }

    def stored(self, index: int) -> Mapping[int, Array]:
        layer, found = self.layers[index], self._blobs(index)
        line, tensors = self._lines[layer.case.origins[0].line], layer.case.inputs
        positions = [at for at in weights.weight_positions(layer) if at not in found]
        arrays = self._arrays[line.line.node.line]
        if is_quantised(layer.case):
            return _in_int8(layer.case, line.line.node.type, arrays, positions)
        arrays = [np.asarray(array, np.float32) for array in arrays]
        if isinstance(op := layer.case.op, BatchNorm):
            scale, bias, mean, variance = (arrays[at] for at in BATCH_NORM_ORDER)
            if not line.real("eps", 0):
                scale, variance = _without_epsilon(scale, variance, op.epsilon)
            arrays = [scale, bias, mean, variance]
        elif line.line.node.type in GATES:
            arrays = _cell(line.line, arrays, tensors[positions[1]])
        if [array.size for array in arrays] != [tensors[at].size for at in positions]:
            raise Unknown("its weights in the file are not those of the operator")
        if line.line.node.type.startswith("Deconvolution"):
            channels, filters, *kernel = tensors[positions[0]].shape
            groups = line.integer("group", 1) if "DepthWise" in line.line.node.type else 1
            grouped = arrays[0].reshape(groups, filters, channels // groups, *kernel)
            arrays[0] = grouped.swapaxes(1, 2)
        found |= zip(positions, arrays, strict=True)
        shaped = {
            at: np.asarray(x, np.float32).reshape(tensors[at].shape) for at, x in found.items()
        }
        return {**layer.case.op.literals(), **shaped}

    def given(self, values: Sequence[int]) -> list[int]:
        """The values in the order in which they are made, since ncnn frees a blob once read."""
        order = {name: n for n, layer in self._lines.items() for name in layer.line.outputs}
        return sorted(super().given(values), key=lambda value: order.get(self.title(value), 0))

    def exposing(self, values: Sequence[int]) -> Program:
        outputs = [{"blob": self.title(value), "layout": None} for value in self.given(values)]
        return Program(
            self.document.text, {"weights": self._file}, self.feeds, {"outputs": outputs}
        )


def _without_epsilon(scale: Array, variance: Array, epsilon: float) -> tuple[Array, Array]:
    """A BatchNorm's scale and variance, less the epsilon that the reader has assumed.

    A variance smaller than that is first raised by a power of 4, and its scale by that of 2.
    """
    variance = np.where(variance, variance, np.float32(FOR_NO_VARIANCE))
    powers = np.where(variance < 2 * epsilon, -np.frexp(variance)[1] // 2, 0)
    return np.ldexp(scale, powers), np.ldexp(variance, 2 * powers) - epsilon


def _in_int8(case: Case, kind: str, arrays: list[Array], positions: list[int]) -> dict[int, Array]:
    """An int8 layer's operands. A file has the inverse of most scales, the weights' first."""
    graph = as_graph(case)
    names = (step.inputs[1] for step in graph.leaves if isinstance(step.case.op, Affine))
    places = [graph.inputs.index(name) for name in dict.fromkeys(names)]
    others = [at for at in positions if at not in places]
    with np.errstate(all="ignore"):
        if kind.endswith("uantize"):
            scales = [1 / scale for scale in arrays[: len(places)]]
            scales[0] = scales[0] if kind == "Quantize" else arrays[0]
            stored = arrays[len(places) :]
        else:
            (w, *bias), (of_w, of_x, *of_y) = arrays[: len(others)], arrays[len(others) :]
            if w.dtype != np.int8:
                steps = w.reshape(of_w.size, -1).astype(np.float32) * of_w[:, None]
                w = np.clip(np.trunc(steps + np.copysign(0.5, steps, dtype=float)), -127, 127)
            scales = [np.where(scale, 1 / scale, 0) for scale in (of_x, of_w, *of_y)]
            stored = [w, *bias]
    found = dict(case.op.literals())
    for at, array in zip((*places, *others), (*scales, *stored), strict=True):
        tensor = case.inputs[at]
        each = np.repeat(array.ravel(), tensor.size // array.size)
        found[at] = each.astype(tensor.dtype).reshape(tensor.shape)
    return found


def _cell(line: Line, arrays: Sequence[Array], r: Tensor) -> list[Array]:
    """W, R and the biases of both. A GRU's fourth bias is that of R's last gate."""
    (directions, _, units), order = r.shape, GATE_ORDER[line.node.type]
    w, bias, recurrent = arrays[:3]
    w, recurrent = (x.reshape(directions, len(order), -1)[:, order] for x in (w, recurrent))
    bias = bias.reshape(directions, -1, units)
    of_r = np.zeros_like(bias[:, order])
    if line.node.type == "GRU":
        of_r[:, 2] = bias[:, 3]
    return [w, recurrent, np.concatenate([bias[:, order], of_r], 1)]
