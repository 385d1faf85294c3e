"""An ONNX model, with its weights."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program
from opparity.harness.formats.onnx.edges import STORED_AS, cast_at_the_edges
from opparity.harness.formats.onnx.written import Input, Literal, loads
from opparity.harness.readers.document import Document, Skip
from opparity.harness.readers.onnx_model.alone import Alone, Failed
from opparity.harness.readers.onnx_model.graph import parsed
from opparity.harness.readers.onnx_model.scope import head_sizes
from opparity.harness.readers.onnx_model.values import ValueInfo, text, typed
from opparity.harness.readers.onnx_model.values import stored as stored_value
from opparity.harness.readers.wiring import WiredLayer
from opparity.harness.verifying import onnx_bytes
from opparity.harness.verifying.inputs import Given, Inputs
from opparity.harness.verifying.model import Ask, ModelFile, Single, Unknown
from opparity.harness.verifying.onnx_probe import Feeds
from opparity.harness.verifying.onnx_traces import add_traces
from opparity.harness.verifying.onnx_unrolling import UnrollingWalk
from opparity.ops.spatial.detection import NonMaxSuppression
from opparity.ops.tensor import NARROW, Array, in_storage


class OnnxFile(ModelFile):
    keeps_shapes = True
    converts_bfloat16 = True

    def __init__(self, document: Document, given: Given, seed: int, ask: Ask) -> None:
        super().__init__(document)
        model = self._model = parsed(document)
        graph, wiring = model.graph, document.wiring
        self._weights = onnx_bytes.Weights(document, model)
        self.external_files = list(self._weights.files)
        self._bytes = self._message(given, seed)
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        stored = {text(tensor.name) for tensor in (*graph.initializer, *sparse)}
        declared = {text(x.name): typed(x.type) for x in graph.input if text(x.name) not in stored}
        self._axes = {name: x.axes or () for name, x in declared.items()}
        axes = {name: x.axes for name, x in declared.items()}
        self._inputs = Inputs.of(document, given, axes, seed, head_sizes(graph))
        document.input_shapes, self._tensors = self._inputs.shapes, {}
        for name, x in declared.items():
            shape = self._inputs.shapes.get(name, x.known_shape)
            try:
                shape = None if x.container else self._inputs.require_shape(name, shape, x.axes)
                self._tensors[name] = dataclasses.replace(x, axes=shape).tensor
            except Skip as reason:
                raise BadInput(f"{document.path}: the input {name}: {reason}") from None
        run = partial(self._run_piece, ask)
        self._walk = UnrollingWalk(document, model, self._inputs.arrays, self._fed, run)
        self._initializers, self.premises = self._walk.stored, self._walk.premises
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
        self.feeds = self._feeds() | self.feeds
        self.notes[:0] = self._walk.list_untaken()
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
            for number, node in enumerate(random, seed + 1):
                if all(attribute.name != "seed" for attribute in node.attribute):
                    node.attribute.append(helper.make_attribute("seed", float(number)))
            return onnx_bytes.frozen(model).SerializeToString()
        return model.SerializeToString() if is_changed else None

    def _feeds(self) -> dict[str, Array]:
        wiring = self.document.wiring
        values = {name: wiring.value(name) for name in self._tensors}
        return self._inputs.feeds(self._tensors, values, wiring.layers)

    def _fed(self, name: str) -> Array | None:
        """An input's elements. Generated ones suit the layers so far, and then stay."""
        if name in self._tensors and name not in self.feeds:
            self.feeds[name] = self._feeds()[name]
        return self.feeds.get(name)

    def _run_piece(self, ask: Ask, piece: onnx.ModelProto, feeds: Feeds) -> Sequence[Array]:
        piece.ir_version = max(4, self._model.ir_version)
        piece.functions.extend(self._model.functions)
        return ask(self._of_model(onnx_bytes.frozen(piece), feeds))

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
                array = in_storage(self._constant(name, alone.values[name]))
                found[at] = array.reshape(layer.case.inputs[at].shape)
        return found

    def copied(self, value: int) -> Array | None:
        name = self.title(value)
        if value in self.fed or name not in self._walk.exact:
            return self.fed.get(value)
        with contextlib.suppress(Unknown):
            return in_storage(self._constant(name, self._walk.scope.values[name]))
        return None

    def _constant(self, name: str, known: ValueInfo) -> Array:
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
            operands = {k: ValueInfo.holding(self._constant(k, x)) for k, x in maker.values.items()}
            return np.asarray(Alone(maker.placed, operands).evaluated()[name].array)
        except (ValueError, TypeError) as problem:
            raise BadInput(f"{self.document.path}: {name} is damaged: {problem}") from None
        except Failed as problem:
            raise Unknown(f"ONNX cannot work out the constant {name}: {problem}") from None

    def iterations(self) -> Mapping[int, Sequence[int]]:
        rows = defaultdict[tuple[int, str], list[int]](list)
        for index, layer in enumerate(self.layers):
            node = self._nodes.get(layer.writes)  # `compare` adds layers that are no node's
            if node and (node.placed.is_nested or node.placed.stands_for):
                rows[node.placed.line, node.placed.name].append(index)
        return {index: row for row in rows.values() if row[1:] for index in row}

    def runs_alone(self, index: int) -> bool:
        return not self._nodes[self.layers[index].writes].placed.stands_for

    def can_expose(self, value: int) -> bool:
        """False for a value inside a function, and for a sequence."""
        site = self._walk.sites.get(name := self.title(value))
        own = self._walk.scope.values.get(name, ValueInfo())
        is_traceable = own.is_plain and own.known_shape is not None and 0 not in own.shape
        return site is not None and not own.container and (is_traceable or not site.route)

    def is_traced(self, value: int) -> bool:
        return bool(self._walk.sites[self.title(value)].route)

    def exposing(self, values: Sequence[int]) -> Program:
        rows = (x for x in self.layers if isinstance(x.case.op, NonMaxSuppression))
        largest = {layer.writes[0]: layer.case.outputs[0].shape for layer in rows}
        filled = {at: largest[v] for at, v in enumerate(self.given(values)) if v in largest}
        names = list(map(self.title, values))
        program = self._program([] if (has_traces := any(map(self.is_traced, values))) else names)
        if has_traces:
            model = onnx.ModelProto.FromString(program.constants["model"].tobytes())
            sites = {name: self._walk.sites[name] for name in names}
            traced = add_traces(model, sites, self._walk.scope.values)
            parts = [*range(len(self.outputs)), *(traced[name] for name in names)]
            program = dataclasses.replace(self._of_model(model, self.feeds), parts=parts)
        return dataclasses.replace(program, filled=filled)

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

    def _program(self, names: Iterable[str]) -> Program:
        """Protobuf merges a message that follows another, so the file's own bytes stay."""
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        more = onnx.ModelProto(graph=onnx.GraphProto(output=outputs))
        tail = more.SerializeToString() * bool(outputs)
        if self._bytes:
            return self._of_message(np.frombuffer(self._bytes + tail, np.uint8), self.feeds)
        if not tail:
            return self._of_message(np.memmap(self.document.path, mode="r"), self.feeds)
        message = np.empty(self.document.path.stat().st_size + len(tail), np.uint8)
        with self.document.path.open("rb") as file:
            message.data[file.readinto(message.data) :] = tail
        return self._of_message(message, self.feeds)

    def _of_model(self, model: onnx.ModelProto, feeds: Feeds) -> Program:
        return self._of_message(np.frombuffer(model.SerializeToString(), np.uint8), feeds)

    def _of_message(self, message: Array, feeds: Feeds) -> Program:
        """A compiler is told the shapes, as its users tell it."""
        values = self._walk.scope.values
        if any(x.element_type in STORED_AS and not x.is_stored for x in values.values()):
            model = onnx.ModelProto.FromString(message.tobytes())
            for y in (y for y in model.graph.output if y.name in values):
                if values[y.name].element_type in STORED_AS:
                    y.type.tensor_type.elem_type = values[y.name].element_type
            cast_at_the_edges(model.graph)
            message = np.frombuffer(model.SerializeToString(), np.uint8)
        feeds = {name: in_storage(array) for name, array in feeds.items()}
        shapes = {name: array.shape for name, array in feeds.items()}
        return Program("", {"model": message}, feeds, {"shapes": shapes, **self._weights.settings})

    def apart(self, singles: Sequence[Single]) -> Program:
        model = onnx.ModelProto(ir_version=max(4, self._model.ir_version))
        feeds: dict[str, Array] = {}
        stored: dict[str, Array] = {}
        graph, filled, names = model.graph, {}, set[str]()
        for single in singles:
            layer = self.layers[single.index]
            placed, node = self._nodes[layer.writes].placed, graph.node.add()
            node.CopyFrom(placed.proto)
            # Iterations share a name, and ONNX Runtime refuses two nodes of one.
            node.name = "" if node.name in names else node.name
            names.add(node.name)
            for index, operand in enumerate(loads(layer.case.origins[0].written or "").operands):
                if isinstance(operand, Input):
                    array = single.values[operand.position].reshape(operand.shape)
                    dtype = layer.case.inputs[operand.position].dtype
                    is_narrowed = self.narrowed and dtype in ("float64", *NARROW)
                    array = array.astype(np.float32 if is_narrowed else dtype, copy=False)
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
            graph.initializer[-1].name = name
        for name, array in feeds.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        model.opset_import.extend(helper.make_opsetid(*each) for each in placed.opsets.items())
        return dataclasses.replace(self._of_model(model, feeds), filled=filled)


def _operands(layer: WiredLayer, alone: Alone) -> dict[int, str]:
    """The name behind each input of the case."""
    operands = zip(
        loads(layer.case.origins[0].written or "").operands, alone.placed.proto.input, strict=False
    )
    return {x.position: name for x, name in operands if isinstance(x, Input)}
