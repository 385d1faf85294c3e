"""A PyTorch program, with its weights."""

from collections.abc import Mapping, Sequence

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program
from opparity.harness.readers.document import Axes, Document, Skip
from opparity.harness.readers.pytorch.archive import DTYPES, Archive, TensorMeta
from opparity.harness.readers.pytorch.exported import ProgramWalk
from opparity.harness.readers.pytorch.scope import tensor_names
from opparity.harness.readers.pytorch.symbols import symbol_of
from opparity.harness.verifying.inputs import Given, Inputs
from opparity.harness.verifying.model import ModelFile, Single
from opparity.harness.verifying.pt2_calls import Statements, function
from opparity.harness.verifying.windows import as_input
from opparity.ops.tensor import Array


class Pt2File(ModelFile):
    converts_bfloat16 = True
    keeps_shapes = True

    def __init__(self, document: Document, given: Given, seed: int) -> None:
        super().__init__(document)
        archive = Archive(document.path, str(document.path), document.limits)
        wiring = document.wiring
        graph, signature = archive.model.graph_module.graph, archive.model.graph_module.signature
        specs = zip(graph.inputs, signature.input_specs, strict=False)
        names = tensor_names([x for x, spec in specs if "user_input" in spec])
        declared = {name: _axes(graph.tensor_values.get(name)) for name in names}
        inputs = Inputs.of(document, given, declared, seed)
        document.input_shapes = inputs.shapes
        program = self._read = ProgramWalk(document, archive)
        program.read()
        self._statements, self.layers = Statements(program), list(wiring.layers)
        self._operands = dict(zip((x.writes for x in self.layers), program.operands, strict=True))
        self._lines = {y: n for n, x in self._statements.by_line.items() for y in x.writes}
        for name, meta in self._statements.metas.items():
            size = np.prod(program.symbols.shape(meta) or (), dtype=float)
            document.limits.check("elements", size, f"{document.path}: {name}")
        tensors = {x.value: x.tensor for x in program.inputs if x.kind == "input"}
        feeds = inputs.feeds(tensors, {name: wiring.value(name) for name in tensors}, self.layers)
        self.feeds = {name: as_input(array, tensors[name]) for name, array in feeds.items()}
        self.notes += inputs.notes(tensors)
        try:
            self._stored = {x.value: x.load() for x in program.inputs if x.kind != "input"}
        except Skip as reason:
            raise BadInput(f"{document.path}: {reason}; check needs no weights") from None
        for name in tensor_names(graph.inputs):
            if name not in self.feeds and name not in self._stored:
                raise BadInput(f"{document.path}: verify cannot pass {name} on, for its type")
        self._results: list[str] = []
        self._take_outputs()

    def _take_outputs(self) -> None:
        """The program's results, and then the inputs and buffers that it changes."""
        program, wiring = self._read, self.document.wiring
        module = program.archive.model.graph_module
        specs = zip(module.graph.outputs, module.signature.output_specs, strict=False)
        own = [y for y, spec in specs if {"user_output", "loss_output"} & spec.keys()]
        for name, value in zip(tensor_names(own), program.results.values(), strict=False):
            self.outputs.append((name, wiring.value(value)))
            self._results.append(self._statements.names[name])
        for at, value in program.mutated.items():
            if value not in program.results.values():
                self.outputs.append((program.inputs[at].name, wiring.value(value)))
                # Core ATen computes the new value as a tensor of its own.
                is_functional = len(own) < len(module.graph.outputs)
                self._results.append(value if is_functional else program.inputs[at].value)

    def copied(self, value: int) -> Array | None:
        return self.fed.get(value, self._stored.get(self.title(value)))

    def stored(self, index: int) -> Mapping[int, Array]:
        layer = self.layers[index]
        named = enumerate(zip(self._operands[layer.writes], layer.case.inputs, strict=True))
        return {at: self._stored[x].reshape(t.shape) for at, (x, t) in named if x in self._stored}

    def _place(self, value: int) -> tuple[str, int | None]:
        """The tensor that holds a value, and the line after which it does; see the reader."""
        tensor, _, node = self.title(value).partition("@")
        return tensor, int(node) if node.isdecimal() else self._lines.get(node or tensor)

    def can_expose(self, value: int) -> bool:
        tensor, line = self._place(value)
        meta = self._statements.metas.get(tensor)
        return bool(line and meta and meta.dtype in DTYPES)

    def exposing(self, values: Sequence[int]) -> Program:
        """Each value is cloned as it is made, since a later node may overwrite it."""
        variable, lines = self._statements.variable, []
        clones: dict[int | None, list[str]] = {}
        for value in values:
            tensor, line = self._place(value)
            clones.setdefault(line, []).append(f"shown{value} = {variable(tensor)}.clone()")
        for line, statement in self._statements.by_line.items():
            lines += [statement.text, *clones.get(line, ())]
        results = [*map(variable, self._results), *(f"shown{value}" for value in values)]
        weights = {variable(x): a for x, a in self._stored.items() if x in self._statements.metas}
        feeds = {variable(name): array for name, array in self.feeds.items()}
        given = [x for x in (*self._stored, *self.feeds) if x in self._statements.metas]
        settings = {"tensors": {variable(name): self._form(name) for name in given}}
        return Program(function([*weights, *feeds], lines, results), weights, feeds, settings)

    def _form(self, name: str) -> tuple[str, list[int]]:
        """A tensor's dtype, and its axes in the order of their strides."""
        meta = self._statements.metas[name]
        strides = [self._read.symbols.number(stride) or 0 for stride in meta.strides]
        axes = list(range(len(meta.sizes)))
        is_dense = len(strides) == len(axes) and all(strides)
        return DTYPES[meta.dtype], sorted(axes, key=lambda at: -strides[at]) if is_dense else axes

    def _positions(self, index: int) -> dict[str, int] | None:
        """Where the case has each tensor that the node reads. None if it takes or gives others."""
        layer, value = self.layers[index], self.document.wiring.value
        statement = self._statements.by_line.get(layer.case.origins[0].line)
        if not statement or not {*map(self.title, layer.writes)} <= {*statement.writes}:
            return None
        operands = {value(name): at for at, name in enumerate(self._operands[layer.writes])}
        fits = {*filter(None, layer.reads)} <= {*map(value, statement.reads)} <= operands.keys()
        return {name: operands[value(name)] for name in statement.reads} if fits else None

    def runs_alone(self, index: int) -> bool:
        """Not a node that writes through a view, or reads one whose base has changed."""
        return self._positions(index) is not None

    def apart(self, singles: Sequence[Single]) -> Program:
        statements, feeds, forms = self._statements, dict[str, Array](), {}
        lines, results = list[str](), list[str]()
        for single in singles:
            layer = self.layers[single.index]
            for name, at in (self._positions(single.index) or {}).items():
                fed, shape = f"x{len(feeds)}", self._read.symbols.shape(statements.metas[name])
                feeds[fed], forms[fed] = single.values[at].reshape(shape or ()), self._form(name)
                lines.append(f"{statements.variable(name)} = {fed}")
            lines.append(statements.by_line[layer.case.origins[0].line].text)
            for value in layer.writes:
                results.append(f"y{value}")
                lines.append(f"y{value} = {statements.variable(self.title(value))}")
        return Program(function(feeds, lines, results), {}, feeds, {"tensors": forms})


def _axes(meta: TensorMeta | None) -> Axes | None:
    return [symbol_of(size) or size.get("as_int") for size in meta.sizes] if meta else None
