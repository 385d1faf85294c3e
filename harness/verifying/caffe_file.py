"""A Caffe net in its TEST phase, with its weights."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opparity.harness.backend import Backend
from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program
from opparity.harness.formats.prototxt.layer import Layer as Written
from opparity.harness.formats.prototxt.losses import divisor
from opparity.harness.formats.prototxt.meanings import RULES
from opparity.harness.formats.prototxt.syntax import Field, Message, Quoted, dumps
from opparity.harness.readers.caffe import net, scanning, sources
from opparity.harness.readers.caffe.entries import LayerEntry, states_of
from opparity.harness.readers.caffe.recording import malformed_is_bad_input
from opparity.harness.readers.document import Axes, Document
from opparity.harness.readers.wiring import WiredLayer
from opparity.harness.verifying import weights
from opparity.harness.verifying.caffemodel import blobs_by_layer, filled, shared_names
from opparity.harness.verifying.inputs import Given, Inputs
from opparity.harness.verifying.model import ModelFile, Single, Values
from opparity.ops.binary.scale import Scale
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.tensor import Array, Shape, Tensor

Top = tuple[int, str]
"""The number of the entry that writes a blob, -1 for an input, and the blob's name."""


class CaffeFile(ModelFile):
    def __init__(self, document: Document, path: Path | None, given: Given, seed: int) -> None:
        super().__init__(document)
        with malformed_is_bad_input(document):
            declared = self._scan()
        inputs = Inputs.of(document, given, declared, seed)
        document.input_shapes = {**document.input_shapes, **inputs.shapes}
        blobs = net.blob_shapes(document)
        if document.lacking_inputs:
            raise BadInput("\n".join(document.lacking_inputs))
        shapes = {name: shape for name, shape in blobs.items() if isinstance(shape, tuple)}
        tensors = {name: Tensor(inputs.require_shape(name, shapes.get(name))) for name in declared}
        self._values = self._wire(declared)
        self._tops = {value: top for top, value in self._values.items()}
        numbers = {name: self._values[-1, name] for name in declared}
        self.feeds = inputs.feeds(tensors, numbers, self.layers)
        self.notes += inputs.notes(tensors)
        self._blobs: dict[str, list[Array]] = {}
        self._absent: list[str] = []
        """The layers with weights that the caffemodel lacks."""
        self._shared: dict[str, Array] = {}
        self._file = path.read_bytes() if path else None
        if path and self._file is not None:
            self._take(path, blobs_by_layer(path, self._file), seed)
        else:
            weights.generate(self, self._store, seed)

    def _scan(self) -> dict[str, Axes | None]:
        """The inputs' axes. Caffe reshapes a net to fit its inputs, so only ranks are fixed."""
        self._net = scanning.scan(self.document.text, self.document.limits.nesting)
        entries = [LayerEntry.of(item) for item in self._net.fields if scanning.is_layer(item)]
        state = states_of(self._net, entries)[0]
        stated = {str(name.text): shape for name, shape in sources.net_inputs(self._net)}
        self._entries: list[LayerEntry] = []
        for entry in (entry for entry in entries if entry.is_in(state)):
            node = entry.node
            if node.reads or node.type in RULES or not node.writes:
                self._entries.append(entry)
            else:
                shapes = sources.SOURCES.get(node.type, lambda _: [])(entry.layer)
                stated |= dict(
                    zip(node.writes, [*shapes, *[None] * len(node.writes)], strict=False)
                )
        # Caffe gives weights only to the first layer of a name, so a later one needs another.
        self._names: dict[LayerEntry, str] = {}
        firsts = {entry.node.name: entry for entry in reversed(self._entries)}
        for at, entry in enumerate(self._entries):
            is_first = entry.node.name and firsts[entry.node.name] is entry
            self._names[entry] = entry.node.name if is_first else f"opparity/layer{at}"
        self._is_old = any(entry.is_old for entry in self._entries)
        return {name: [None] * len(shape) if shape else None for name, shape in stated.items()}

    def _wire(self, inputs: Iterable[str]) -> dict[Top, int]:
        """Finds the layers of this phase, and which blob each of the wiring's values is."""
        wiring, latest = self.document.wiring, {name: (-1, name) for name in inputs}
        read = {(x.case.origins[0].line, x.case.origins[0].name): x for x in wiring.layers}
        self._placed: dict[tuple[int, str], LayerEntry] = {}
        values: dict[Top, int] = {}
        unread: dict[str, None] = {}
        for at, entry in enumerate(self._entries):
            node = entry.node
            if layer := read.get((node.line, node.name)):
                for value in (v for v in layer.reads if v and wiring.names[v] in latest):
                    values.setdefault(latest[wiring.names[value]], value)
                values |= {(at, wiring.names[value]): value for value in layer.writes}
                self.layers.append(self._as_it_runs(layer, entry))
                self._placed[node.line, node.name] = entry
            unread = {name: None for name in unread if name not in node.reads}
            unread |= dict.fromkeys(node.writes)
            latest |= {name: (at, name) for name in node.writes}
        tops = ((at, name) for at, entry in enumerate(self._entries) for name in entry.node.writes)
        for top in (*((-1, name) for name in inputs), *tops):
            values[top] = values.get(top) or wiring.fresh(top[1])
        self.outputs = [(name, values[latest[name]]) for name in unread]
        return values

    def _as_it_runs(self, layer: WiredLayer, entry: LayerEntry) -> WiredLayer:
        """The whole layer. `check` tests a loss's sum, Dropout at inference, Normalize unscaled."""
        case, origin = layer.case, layer.case.origins[0]
        if origin.type == "Dropout" and Written.of(origin.type, entry.layer, ()).training:
            origin = replace(origin, unspecified="in the TRAIN phase it drops at random")
            case = replace(case, origins=(origin,))
        elif origin.type.endswith("Loss") and not (origin.written or case.invalid):
            count = divisor(Written.of(origin.type, entry.layer, ()), *case.inputs)
            sketch = Sketch()
            x, target = (sketch.input(*t.shape, dtype=t.dtype) for t in case.inputs)
            whole = sketch.case(x.then(case.op, target) / count)
            case = replace(whole, origins=case.origins)
        elif origin.type == "Normalize":
            sketch, shape = Sketch(), case.inputs[0].shape
            is_shared = Written.of(origin.type, entry.layer, ()).fields["channel_shared"]
            x, scale = sketch.input(*shape), sketch.weight(*shape[1 : 2 - is_shared])
            whole = sketch.case(x.then(case.op).then(Scale(), scale))
            case = replace(whole, origins=case.origins)
            layer = replace(layer, reads=(*layer.reads, None))
        if case is not layer.case:
            self.document.cases[:] = [case if c is layer.case else c for c in self.document.cases]
        return replace(layer, case=case)

    def written_on(self, lines: Collection[int]) -> list[int]:
        tops = (top for top in self._values if top[0] >= 0)
        return [self._values[top] for top in tops if self._entries[top[0]].node.line in lines]

    def _entry(self, index: int) -> LayerEntry:
        origin = self.layers[index].case.origins[0]
        return self._placed[origin.line, origin.name]

    def _shapes(self, index: int) -> list[Shape]:
        """The shapes of the blobs that a layer stores."""
        layer, entry = self.layers[index], self._entry(index)
        shapes = [layer.case.inputs[at].shape for at in weights.weight_positions(layer)]
        if entry.node.type == "BatchNorm":
            return [*[layer.case.inputs[0].shape[1:2]] * 2, (1,)]
        is_shared = sources.merged(entry.layer, "prelu_param").text("channel_shared") == "true"
        return [()] if is_shared else shapes

    def _take(self, path: Path, stored: Sequence[tuple[str, list[Array]]], seed: int) -> None:
        """Loads the blobs in the file's order, as Caffe does: of shared ones the last stays."""

        def squeezed(shapes: Iterable[Shape]) -> list[list[int]]:
            return [[n for n in shape if n != 1] for shape in shapes]

        entries, own = {name: entry for entry, name in self._names.items()}, dict(stored)
        for name, blobs in (pair for pair in stored if pair[0] in entries):
            self._shared.update(zip(shared_names(entries[name].layer), blobs, strict=False))
        self._shared.pop("", None)
        has_any, rng = any(own.get(name) for name in entries), np.random.default_rng(seed)
        for index, layer in enumerate(self.layers):
            if layer.case.invalid:
                continue
            entry, wanted = self._entry(index), self._shapes(index)
            blobs = own.get(name := self._names[entry], [])
            if wanted and name not in own:
                blobs = filled(entry, wanted, self._shared, rng if has_any else None)
                self._absent.append(name)
            if wanted and squeezed(blob.shape for blob in blobs) != squeezed(wanted):
                has, needs = (
                    [list(s) for s in side] for side in ((b.shape for b in blobs), wanted)
                )
                cause = "the input has another shape" if blobs else "the file is truncated"
                raise BadInput(
                    f"{path}: it has {has or 'no weights'} for the layer {entry.node.name} "
                    f"({self.document.path}:{entry.node.line}), which needs {needs}: "
                    f"these weights belong to another net, or {cause}"
                )
            self._store(index, dict(enumerate(blobs[: len(wanted)])))
        if self._absent:
            self.notes.append(
                f"{path.name} has no weights for {', '.join(self._absent)}. They are the blobs "
                "that the layer shares, or else those of its fillers, as in Caffe."
            )

    def _store(self, index: int, arrays: Mapping[int, Array]) -> None:
        entry, shapes = self._entry(index), self._shapes(index)
        blobs = [*arrays.values(), *(np.ones(shape, np.float32) for shape in shapes[len(arrays) :])]
        blobs = list(map(np.reshape, blobs, shapes))
        for at, name in enumerate(shared_names(entry.layer)[: len(blobs)]):
            if name and self._shared.setdefault(name, blobs[at]).size == blobs[at].size:
                blobs[at] = self._shared[name].reshape(shapes[at])
        self._blobs[self._names[entry]] = blobs

    @property
    def fed(self) -> Values:
        return {self._values[-1, name]: array for name, array in self.feeds.items()}

    def stored(self, index: int) -> Mapping[int, Array]:
        layer = self.layers[index]
        blobs = self._blobs[self._names[self._entry(index)]]
        if layer.case.origins[0].type == "BatchNorm":
            # Its statistics are sums, of as many batches as the third blob says.
            blobs = [blob / blobs[2] if blobs[2].any() else 0 * blob for blob in blobs[:2]]
        pairs = zip(weights.weight_positions(layer), blobs, strict=False)
        own = {at: blob.reshape(layer.case.inputs[at].shape) for at, blob in pairs}
        return {**layer.case.op.literals(), **own}

    def lack(self, backend: Backend) -> str:
        if self._is_old and backend.dialect == "prototxt.extended":
            return "it needs the old `layers` syntax upgraded first, by upgrade_net_proto_text"
        if self._absent and backend.dialect != "prototxt":
            return f"it has neither fillers nor shared blobs, and {self._absent[0]} has no others"
        return super().lack(backend)

    def can_expose(self, value: int) -> bool:
        return value in self._tops

    def exposing(self, values: Sequence[int]) -> Program:
        """The net with a copy of each value. A layer that would overwrite one gets a new top."""
        copies = {self._tops[value]: f"opparity/{value}" for value in values}
        lines = [dumps({"name": Quoted(self._net.text("name"))})]
        lines += [_text(item) for item in self._net.all("state")]
        lines += self._inputs(self.feeds, bool(self._net.all("input")))
        taken = {*self.feeds, *(top for entry in self._entries for top in entry.node.writes)}
        names: dict[str, str] = {}
        copied: set[str] = set()
        for at, entry in enumerate(self._entries):
            node, name = entry.node, self._names[entry]
            bottoms = [names.get(blob, blob) for blob in node.reads]
            for top in node.writes:
                names[top] = names.get(top, top) if top in node.reads else top
                if names[top] in copied:
                    names[top] = f"opparity/top{at}" if name in taken else name
                    taken.add(names[top])
            lines.append(self._layer(entry, bottoms, [names[top] for top in node.writes]))
            for top in (top for top in node.writes if (at, top) in copies):
                lines.append(self._copy(names[top], copies[at, top]))
                copied.add(names[top])
        outputs = [*(names[name] for name, _ in self.outputs), *copies.values()]
        if self._file is None:
            return self._program(lines, self.feeds, outputs, self._blobs)
        program = self._program(lines, self.feeds, outputs, self._absent)
        constants = {**program.constants, "caffemodel": np.frombuffer(self._file, np.uint8)}
        return replace(program, constants=constants)

    def apart(self, singles: Sequence[Single]) -> Program:
        """A net of these layers, with inputs between them so that no importer merges two."""
        lines: list[str] = []
        feeds: dict[str, Array] = {}
        outputs: list[str] = []
        for single in singles:
            layer, entry = self.layers[single.index], self._entry(single.index)
            values = [x for x, value in zip(single.values, layer.reads, strict=True) if value]
            text, shapes = layer.case.origins[0].written, [x.shape for x in single.values]
            shapes = list(Written.from_written(text, shapes).bottoms) if text else shapes
            own = {
                f"opparity/{single.index}.{at}": np.asarray(x, np.float32).reshape(shape)
                for at, (x, shape) in enumerate(zip(values, shapes, strict=False))
            }
            name, count = self._names[entry], max(1, len(entry.node.writes))
            tops = [f"{name}/{at}" for at in range(count)] if count > 1 else [name]
            bottoms = (list(own) * len(entry.node.reads))[: len(entry.node.reads)]
            lines += [*self._inputs(own), self._layer(entry, bottoms, tops)]
            feeds |= own
            outputs += tops[: len(layer.writes)]
        names = [self._names[self._entry(single.index)] for single in singles]
        return self._program(lines, feeds, outputs, names)

    def _program(
        self, lines: list[str], feeds: dict[str, Array], outputs: list[str], layers: Collection[str]
    ) -> Program:
        keys = {name: [f"{name}/{at}" for at in range(len(self._blobs[name]))] for name in layers}
        keys = {name: some for name, some in keys.items() if some}
        constants = {
            k: v for name in keys for k, v in zip(keys[name], self._blobs[name], strict=True)
        }
        return Program("\n".join(lines), constants, feeds, {"outputs": outputs, "blobs": keys})

    def _inputs(self, feeds: Mapping[str, Array], as_fields: bool = False) -> Iterable[str]:
        for name, array in feeds.items():
            top, shape = Quoted(name), {"dim": array.shape}
            layer = {
                "name": Quoted(f"opparity/{name}"),
                "type": Quoted("Input"),
                "top": top,
                "input_param": {"shape": shape},
            }
            is_field = as_fields or self._is_old
            yield dumps({"input": top, "input_shape": shape} if is_field else {"layer": layer})

    def _copy(self, bottom: str, top: str) -> str:
        block, kind = ("layers", "POWER") if self._is_old else ("layer", Quoted("Power"))
        names = {"name": Quoted(top), "bottom": Quoted(bottom), "top": Quoted(top)}
        return dumps({block: {**names, "type": kind}})

    def _layer(self, entry: LayerEntry, bottoms: Sequence[str], tops: Sequence[str]) -> str:
        stated = {"name": [self._names[entry]], "bottom": bottoms, "top": tops}
        fields = [item for item in entry.layer.fields if item.name not in stated]
        for key, names in stated.items():
            fields += [Field(key, Quoted(name), 0) for name in names]
        return _text(Field("layers" if entry.is_old else "layer", Message(fields), 0))


def _text(item: Field) -> str:
    if isinstance(item.value, Message):
        return f"{item.name} {{ {' '.join(map(_text, item.value.fields))} }}"
    return dumps({item.name: item.value})
