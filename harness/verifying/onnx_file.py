"""An ONNX model, with its weights."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program
from opparity.harness.formats.onnx.written import Input, Literal, loads
from opparity.harness.readers.document import Document, Skip
from opparity.harness.readers.onnx_model.alone import Alone, Failed
from opparity.harness.readers.onnx_model.graph import parsed
from opparity.harness.readers.onnx_model.order import domain
from opparity.harness.readers.onnx_model.values import Value, text, typed
from opparity.harness.readers.onnx_model.values import stored as stored_value
from opparity.harness.readers.wiring import WiredLayer
from opparity.harness.verifying import onnx_bytes
from opparity.harness.verifying.inputs import Given, Inputs
from opparity.harness.verifying.model import Ask, ModelFile, Single, Unknown
from opparity.harness.verifying.onnx_walk import ObservingWalk
from opparity.ops.spatial.detection import NonMaxSuppression
from opparity.ops.tensor import Array

MAY_BE_NO_TENSOR = ("Sequence", "SplitToSequence", "Optional", "ZipMap", "String", "Loop")


class OnnxFile(ModelFile):
    keeps_shapes = True

    def __init__(self, document: Document, given: Given, seed: int, ask: Ask) -> None:
        super().__init__(document)
        model = self._model = parsed(document)
        graph, wiring = model.graph, document.wiring
        self._weights = onnx_bytes.Weights(document, model)
        self.external_files = list(self._weights.files)
        self._bytes = self._message(given, seed)
        self._initializers = {text(tensor.name): tensor for tensor in graph.initializer}
        stored = {*self._initializers, *(text(t.values.name) for t in graph.sparse_initializer)}
        declared = {text(x.name): typed(x.type) for x in graph.input if text(x.name) not in stored}
        self._axes = {name: x.axes or () for name, x in declared.items()}
        self._inputs = Inputs.of(
            document, given, {name: x.axes for name, x in declared.items()}, seed
        )
        document.input_shapes, self._tensors = self._inputs.shapes, {}
        for name, x in declared.items():
            shape = self._inputs.shapes.get(name, x.known_shape)
            try:
                shape = None if x.container else self._inputs.require_shape(name, shape, x.axes)
                self._tensors[name] = dataclasses.replace(x, axes=shape).tensor
            except Skip as reason:
                raise BadInput(f"{document.path}: the input {name}: {reason}") from None
        self._own = {text(name) for node in graph.node for name in node.output}
        self._walk = ObservingWalk(
            document, model, self._inputs.arrays, lambda: self._observed(ask)
        )
        for name, tensor in self._initializers.items():
            if tensor.data_location and tensor.data_type == tensor.INT8:  # for its range
                self._walk.scope.values[name] = stored_value(self._weights.whole(tensor))
        self._walk.run()
        # Of a suppression's two values, the one that its layer writes.
        written = {wiring.names[value]: value for x in wiring.layers for value in x.writes}
        self.outputs = [(y, written.get(y) or wiring.value(y)) for y in self._walk.results]
        pairs = list(zip(wiring.layers, self._walk.alones, strict=True))
        self._nodes = {layer.writes: alone for layer, alone in pairs}
        self.layers = [self._with_sources(*pair) for pair in pairs]
        self.feeds = self.feeds or self._feeds()
        self.notes += self._inputs.notes(self._tensors)

    def _message(self, given: Given, seed: int) -> bytes | None:
        """The serialised model, if something in it must change. Otherwise the file will do."""
        model, graph, is_changed = self._model, self._model.graph, bool(self.external_files)
        fed = given.keys() & {text(x.name) for x in graph.input}
        for default in [tensor for tensor in graph.initializer if text(tensor.name) in fed]:
            # Only ONNX Runtime lets a feed override a default, so the default goes.
            graph.initializer.remove(default)
            is_changed = True
        others = [y for y in graph.output if typed(y.type).container]
        if 0 < len(others) < len(graph.output):
            self.notes += [
                f"The output {text(y.name)} is no tensor, and was left out." for y in others
            ]
            for output in others:
                graph.output.remove(output)
            is_changed = True
        if random := onnx_bytes.random_nodes(model):
            names = ", ".join(text(node.name or node.output[0]) for node in random)
            self.notes.append(f"Random by definition, and so given fixed values: {names}.")
            return onnx_bytes.frozen(model, seed).SerializeToString()
        return model.SerializeToString() if is_changed else None

    def _feeds(self) -> dict[str, Array]:
        wiring = self.document.wiring
        values = {name: wiring.value(name) for name in self._tensors}
        return self._inputs.feeds(self._tensors, values, wiring.layers)

    def _observed(self, ask: Ask) -> dict[str, Value]:
        """The shape of each value in one run, and the dtype too where ONNX cannot infer it."""
        self.feeds = self._feeds()
        whole: list[str] = []
        shaped: list[str] = []
        for node in self._model.graph.node:
            if not text(node.op_type).startswith((*MAY_BE_NO_TENSOR, "Constant")):
                known = not domain(node.domain) and onnx.defs.has(text(node.op_type))
                (shaped if known else whole).extend(text(name) for name in node.output if name)
            elif node.op_type == "ConstantOfShape":
                shaped.append(text(node.output[0]))
        shaped = [name for name in shaped if name not in self._walk.scope.values]
        # Relax cannot hand back what a Shape node gives.
        return self._shown(ask, whole, shaped) or self._shown(ask, [*whole, *shaped], [])

    def _shown(self, ask: Ask, whole: Sequence[str], shaped: Sequence[str]) -> dict[str, Value]:
        """What one run shows of these values and shapes. Empty if no runtime runs it."""
        nodes = [helper.make_node("Shape", [name], [f"{name}/its shape"]) for name in shaped]
        added = [name for name in whole if name not in self._walk.results]
        added += [node.output[0] for node in nodes]
        arrays = ask(self._program(added, nodes))
        if not (seen := dict(zip([*self._walk.results, *added], arrays, strict=False))):
            return {}
        found = {name: Value(axes=tuple(seen[f"{name}/its shape"].tolist())) for name in shaped}
        for name in whole:
            found[name] = Value(helper.np_dtype_to_tensor_dtype(seen[name].dtype), seen[name].shape)
        return found

    def _with_sources(self, layer: WiredLayer, alone: Alone) -> WiredLayer:
        """The layer, reading as values those constants whose elements only the runtime knows."""
        reads = list(layer.reads)
        for at, name in _operands(layer, alone).items():
            is_known = alone.values[name].array is not None and name not in self._walk.scope.values
            is_known |= name in self._walk.exact or at in layer.case.op.literals()
            if reads[at] is None and not is_known:
                reads[at] = self.document.wiring.value(name)
        return dataclasses.replace(layer, reads=tuple(reads))

    def stored(self, index: int) -> Mapping[int, Array]:
        layer = self.layers[index]
        alone, found = self._nodes[layer.writes], dict(layer.case.op.literals())
        for at, name in _operands(layer, alone).items():
            if layer.reads[at] is None:
                found[at] = self._constant(name, alone.values[name]).reshape(
                    layer.case.inputs[at].shape
                )
        return found

    def copied(self, value: int) -> Array | None:
        name = self.title(value)
        if value in self.fed or name not in self._walk.exact:
            return self.fed.get(value)
        with contextlib.suppress(Unknown):
            return self._constant(name, self._walk.scope.values[name])
        return None

    def _constant(self, name: str, known: Value) -> Array:
        """A constant's elements. Large ones are worked out anew each time, to save memory."""
        if (array := known.array) is not None:
            return array
        maker = self._walk.exact[name]
        tensor = self._initializers[name] if maker is None else None
        if maker and maker.placed.proto.op_type == "Constant":
            tensor = next((a.t for a in maker.placed.proto.attribute if a.name == "value"), None)
        try:
            if tensor is not None:
                return self._weights.array(tensor)
            assert maker
            operands = {k: Value.holding(self._constant(k, x)) for k, x in maker.values.items()}
            return np.asarray(Alone(maker.placed, operands).evaluated()[name].array)
        except (ValueError, TypeError) as problem:
            raise BadInput(f"{self.document.path}: {name} is damaged: {problem}") from None
        except Failed as problem:
            raise Unknown(f"ONNX cannot work out the constant {name}: {problem}") from None

    def can_expose(self, value: int) -> bool:
        """False for a value inside a function, and for a sequence."""
        name = self.title(value)
        return name in self._own and not self._walk.scope.values[name].container

    def exposing(self, values: Sequence[int]) -> Program:
        rows = (x for x in self.layers if isinstance(x.case.op, NonMaxSuppression))
        largest = {layer.writes[0]: layer.case.outputs[0].shape for layer in rows}
        filled = {at: largest[v] for at, v in enumerate(self.given(values)) if v in largest}
        return dataclasses.replace(self._program(map(self.title, values)), filled=filled)

    def opened(self, program: Program) -> Program:
        """The model with open extents, first fed each input doubled along its first open axis."""
        earlier = dict(program.feeds)
        for name, array in program.feeds.items():
            if places := [at for at, n in enumerate(self._axes[name]) if not isinstance(n, int)]:
                earlier[name] = np.concatenate([array, array], places[0])
        extents = {
            name: [n if isinstance(n, int) else "open" for n in self._axes[name]]
            for name, array in earlier.items()
            if array is not program.feeds[name]
        }
        if not extents:
            return super().opened(program)
        settings = {key: value for key, value in program.settings.items() if key != "shapes"}
        return dataclasses.replace(program, settings={**settings, "open": extents}, earlier=earlier)

    def _program(self, names: Iterable[str], nodes: Sequence[onnx.NodeProto] = ()) -> Program:
        """Protobuf merges a message that follows another, so the file's own bytes stay."""
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        more = onnx.ModelProto(graph=onnx.GraphProto(node=nodes, output=outputs))
        tail = more.SerializeToString() * bool(outputs)
        if self._bytes:
            return self._of_message(np.frombuffer(self._bytes + tail, np.uint8), self.feeds)
        message = np.empty(self.document.path.stat().st_size + len(tail), np.uint8)
        with self.document.path.open("rb") as file:
            message.data[file.readinto(message.data) :] = tail
        return self._of_message(message, self.feeds)

    def _of_message(self, message: Array, feeds: Mapping[str, Array]) -> Program:
        """A compiler is told the shapes, as its users tell it."""
        shapes = {name: array.shape for name, array in feeds.items()}
        folder = {"folder": self._weights.folder} if self._weights.folder else {}
        return Program("", {"model": message}, feeds, {"shapes": shapes, **folder})

    def apart(self, singles: Sequence[Single]) -> Program:
        model = onnx.ModelProto(ir_version=max(4, self._model.ir_version))
        feeds: dict[str, Array] = {}
        stored: dict[str, Array] = {}
        graph, filled = model.graph, {}
        for single in singles:
            layer = self.layers[single.index]
            placed, node = self._nodes[layer.writes].placed, graph.node.add()
            node.CopyFrom(placed.proto)
            for index, operand in enumerate(loads(layer.case.origins[0].written or "").operands):
                if isinstance(operand, Input):
                    array = single.values[operand.position].reshape(operand.shape)
                    is_narrowed = self.narrowed and array.dtype.kind == "f"
                    array = array.astype(np.float32) if is_narrowed else array
                    is_stored = layer.reads[operand.position] is None
                elif isinstance(operand, Literal):
                    array, is_stored = operand.array(), True
                else:
                    continue
                name, held = node.input[index], stored if is_stored else feeds
                if not (
                    name in self._initializers
                    and tuple(self._initializers[name].dims) == array.shape
                ):
                    name = node.input[index] = f"{name}/given as {list(array.shape)}"
                held[name] = array
            if isinstance(layer.case.op, NonMaxSuppression):
                filled[len(graph.output)] = layer.case.outputs[0].shape
            graph.output.extend(onnx.ValueInfoProto(name=self.title(y)) for y in layer.writes)
        graph.name = "apart"
        for name, array in stored.items():
            own = None if self.narrowed else self._initializers.get(name)
            graph.initializer.add().CopyFrom(own or numpy_helper.from_array(array, name))
        for name, array in feeds.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        model.opset_import.append(helper.make_opsetid("", placed.opset))
        message = np.frombuffer(model.SerializeToString(), np.uint8)
        return dataclasses.replace(self._of_message(message, feeds), filled=filled)


def _operands(layer: WiredLayer, alone: Alone) -> dict[int, str]:
    """The name behind each input of the case."""
    operands = zip(
        loads(layer.case.origins[0].written or "").operands, alone.placed.proto.input, strict=False
    )
    return {x.position: name for x, name in operands if isinstance(x, Input)}
