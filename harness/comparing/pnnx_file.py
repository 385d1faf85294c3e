"""A PNNX graph with its weights. No runtime loads one, so only the oracle runs it."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program, Unsupported
from opparity.harness.readers.document import Document
from opparity.harness.readers.param.lines import Line, layer_lines
from opparity.harness.readers.param.step import Idle, Operand, Operation
from opparity.harness.readers.pytorch.pnnx import PnnxGraph
from opparity.harness.readers.pytorch.pnnx_fields import PnnxNode, axes_of, tensor_of
from opparity.harness.verifying.inputs import Given, Inputs
from opparity.harness.verifying.model import ModelFile, Unknown
from opparity.ops.tensor import Array

GATES = {"nn.RNN": [0], "nn.GRU": [1, 0, 2], "nn.LSTM": [0, 3, 1, 2]}
"""Where PyTorch has each of the oracle's gates."""


class _Graph(PnnxGraph):
    """Keeps where each layer's stored operands come from."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.steps: dict[int, tuple[Line, Operation]] = {}
        self.known: dict[int, Mapping[Operand, Array]] = {}

    def meaning(self, line: Line) -> Operation | Idle:
        if isinstance(step := super().meaning(line), Operation):
            self.steps[line.node.line] = line, step
        return step

    def _operation(self, node: PnnxNode) -> Operation | Idle:
        self.known[node.line.node.line] = node.known
        return super()._operation(node)


class PnnxFile(ModelFile):
    def __init__(self, document: Document, path: Path | None, given: Given, seed: int) -> None:
        super().__init__(document)
        lines, wiring = list(layer_lines(document)), document.wiring
        sources = [x for x in lines if x.node.type == "pnnx.Input" and x.outputs]
        stated = {x.node.name: x.fields.get(f"#{x.outputs[0]}", "") for x in sources}
        inputs = Inputs.of(
            document, given, {k: axes_of(x) or None for k, x in stated.items()}, seed
        )
        document.input_shapes = inputs.shapes
        graph = self._graph = _Graph(document)
        graph.read()
        if document.lacking_inputs:
            raise BadInput("\n".join(document.lacking_inputs))
        self.layers = list(wiring.layers)
        self._inputs = {x.node.name: wiring.value(x.outputs[0]) for x in sources}
        tensors = {x.node.name: graph.tensor(x.outputs[0]) for x in sources}
        self.feeds = inputs.feeds(tensors, self._inputs, self.layers)
        self.notes += inputs.notes(tensors)
        self._writers = {name: line for line in lines for name in line.outputs}
        ends = (name for x in lines if x.node.type == "pnnx.Output" for name in x.inputs)
        names = [name for end in ends for name in self._unpacked(end)]
        self.outputs = [(f"out{at}", wiring.value(name)) for at, name in enumerate(names)]
        self._arrays = _weights(document, path, lines)

    def _unpacked(self, name: str) -> list[str]:
        line = self._writers.get(name)
        is_tuple = line and line.node.type == "prim::TupleConstruct"
        return list(line.inputs) if line and is_tuple else [name]

    @property
    def fed(self) -> Mapping[int, Array]:
        return {self._inputs[name]: array for name, array in self.feeds.items()}

    def stored(self, index: int) -> Mapping[int, Array]:
        layer = self.layers[index]
        line, step = self._graph.steps[layer.case.origins[0].line]
        found = dict(layer.case.op.literals())
        places = [at for at, value in enumerate(layer.reads) if value is None and at not in found]
        if line.node.type in GATES:
            arrays = self._of_cells(line)
        else:
            arrays = [self._operand(line, step.inputs[at]) for at in places]
        if [x.size for x in arrays] != [layer.case.inputs[at].size for at in places]:
            raise Unknown("its weights in the file are not those of the operator")
        pairs = zip(places, arrays, strict=True)
        return found | {at: x.reshape(layer.case.inputs[at].shape) for at, x in pairs}

    def _operand(self, line: Line, x: object) -> Array:
        name = x.name if isinstance(x, Operand) else ""
        known = {k.name: v for k, v in self._graph.known.get(line.node.line, {}).items()}
        own = self._arrays[line.node.line]
        if (array := known.get(name, own.get(name.removeprefix("its ")))) is not None:
            return array
        if writer := self._writers.get(name):
            made = self._graph.known.get(writer.node.line) or self._arrays[writer.node.line]
            if made:
                return next(iter(made.values()))
            if writer.inputs:
                return self._operand(writer, Operand((), name=writer.inputs[0]))
        raise Unknown("one of its constants is not in the file")

    def _of_cells(self, line: Line) -> list[Array]:
        """For each layer W, R and the biases of both, with the directions stacked."""
        own, gates, arrays = self._arrays[line.node.line], GATES[line.node.type], []
        for layer in (n for n in range(len(own)) if f"weight_ih_l{n}" in own):
            for keys in ["weight_ih"], ["weight_hh"], ["bias_ih", "bias_hh"]:
                names = (f"{key}_l{layer}{way}" for way in ("", "_reverse") for key in keys)
                parts = [own[name].reshape(len(gates), -1)[gates] for name in names if name in own]
                arrays += [np.stack(parts)] if parts else []
        return arrays

    def exposing(self, values: Sequence[int]) -> Program:
        raise Unsupported("no runtime loads a PNNX file")


def _weights(
    document: Document, path: Path | None, lines: list[Line]
) -> dict[int, dict[str, Array]]:
    """Each line's arrays by name. The bin is a zip of raw tensors."""
    arrays: dict[int, dict[str, Array]] = {line.node.line: {} for line in lines}
    stated = [
        (x.node, k[1:], tensor_of(text))
        for x in lines
        for k, text in x.fields.items()
        if k[:1] == "@"
    ]
    if not stated:
        return arrays
    if path is None:
        raise BadInput(f"{document.path}: give its .pnnx.bin with --weights or --source-weights")
    try:
        with zipfile.ZipFile(path) as archive:
            total = sum(entry.file_size for entry in archive.infolist())
            document.limits.check("file_mb", total / 2**20, str(path))
            for node, key, tensor in ((n, k, t) for n, k, t in stated if t):
                data = np.frombuffer(archive.read(f"{node.name}.{key}"), tensor.dtype)
                arrays[node.line][key] = data.reshape(tensor.shape).astype(tensor.storage)
    except OSError as failure:
        raise BadInput(f"{path}: {failure.strerror}") from None
    except (KeyError, ValueError, zipfile.BadZipFile, NotImplementedError, RuntimeError) as problem:
        raise BadInput(f"{path}: these are not the weights of {document.path}: {problem}") from None
    return arrays
