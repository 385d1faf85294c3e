"""Walks an exported program's nodes in order. A node's `line` is its position, counted from 1."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document, Skip, SourceNode
from opparity.harness.readers.param.step import Operand, need, tensor_of
from opparity.harness.readers.pytorch.archive import Archive, FxGraph, FxNode
from opparity.harness.readers.pytorch.aten import AtenNode
from opparity.harness.readers.pytorch.scope import FxScope, operator_of, tensor_names
from opparity.harness.readers.pytorch.storage import Alias, path_between
from opparity.harness.readers.pytorch.symbols import Symbols, symbol_of
from opparity.harness.readers.pytorch.table import RULES, rule_name
from opparity.harness.readers.wiring import SMALL_CONSTANT
from opparity.ops.graphs.sketch import Value
from opparity.ops.reshaping import Reshape
from opparity.ops.tensor import Array, Shape, Tensor

STORED = {"parameter": "parameter", "buffer": "buffer", "tensor_constant": "constant"}
WRAPPERS = ("higher_order.wrap_with_autocast", "higher_order.wrap_with_set_grad_enabled")
CHECKS = re.compile(
    r"aten\.(_assert|sym_|item\b|_local_scalar|promote_types|result_type)|(_operator|math|torch)\."
)
"""Assertions, and arithmetic on extents and dtypes."""
FRAME = re.compile(r'File "(?![^"\n]*[/\\]torch[/\\])(?:[^"\n]*[/\\])?([^"\n/\\]+)", line (\d+)')
"""One that is not PyTorch's own."""


@dataclass(frozen=True)
class ProgramInput:
    kind: str
    """input, parameter, buffer or constant."""
    name: str
    value: str
    """Its name in the wiring."""
    tensor: Tensor
    load: Callable[[], Array]
    """Raises `Skip` where the file does not show its values."""
    position: int | None = None
    """That of a user's input, among the leaves of the arguments."""


def title(fx: FxNode, name: str) -> str:
    """Its module's path, its own name, and the last line of the user's source on the way to it."""
    module = fx.metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")[1:2]
    frames = FRAME.findall(fx.metadata.get("stack_trace", "")[-9999:])
    source = " ({}:{})".format(*frames[-1]) if frames else ""
    return "/".join(filter(None, (*module, name))) + source


class ProgramWalk:
    def __init__(self, document: Document, archive: Archive) -> None:
        self.document, self.archive, self.symbols = document, archive, Symbols()
        self.inputs: list[ProgramInput] = []
        """Those of the file, and then the constants that its nodes make."""
        self.results: dict[int, str] = {}
        """By their position among the leaves of the result."""
        self.mutated: dict[int, str] = {}
        """The last value of each input that changes, by its index in `inputs`."""
        self.detached: set[str] = set()
        """The values through which no gradient flows back."""
        self.operands: list[list[str]] = []
        """For each layer of the wiring, the value behind each input of its case."""
        self._stored: dict[str, ProgramInput] = {}
        self._line = 0

    def read(self) -> None:
        module = self.archive.model.graph_module
        scope = FxScope(module.graph, self.symbols)
        self._take_inputs(scope)
        given = list(self.inputs)
        self._walk(scope)
        owners, position = {x.name: at for at, x in enumerate(given)}, 0
        for output, spec in zip(module.graph.outputs, module.signature.output_specs, strict=False):
            # Core ATen has no writes. An input's new value is an output, which names it.
            named = [x for own in spec.values() for x in own.values() if isinstance(x, str)]
            for name in tensor_names(output):
                if not named:
                    self.results[position] = self._final(scope, name)
                elif named[0] in owners:
                    self.mutated[owners[named[0]]] = self._final(scope, name)
            position += not named
        for at, x in enumerate(given):
            if scope.aliases[x.value].is_stale and x.kind != "constant":
                self.mutated[at] = self._final(scope, x.value)

    def _take_inputs(self, scope: FxScope) -> None:
        specs = self.archive.model.graph_module.signature.input_specs
        rows = [
            (x, *own)
            for x, spec in zip(scope.graph.inputs, specs, strict=False)
            for own in spec.items()
        ]
        fed = (x for x, key, _ in rows if key in ("user_input", "constant_input"))
        positions = {name: at for at, x in enumerate(fed) for name in tensor_names(x)}
        self._resize(scope, [*positions])
        for argument, key, spec in rows:
            for value in tensor_names(argument):
                blob, name = scope.declared(value), str(spec.get(f"{key}_name", value))
                if key in STORED and self.archive.is_pickled(name):
                    self.document.warnings.append(
                        f"{self.document.path}: {name} is stored as a pickle, which is never "
                        "opened, so only its shape and dtype are known"
                    )
                if isinstance(blob, Operand):
                    tensor, kind = tensor_of(blob), STORED.get(key, "input")
                    load = partial(self.archive.weight, name, tensor)
                    blob = self._add(
                        ProgramInput(kind, name, value, tensor, load, positions.get(value))
                    )
                scope.aliases[value] = Alias.owning(value, blob)

    def _add(self, x: ProgramInput) -> Operand:
        self.inputs.append(x)
        if x.kind != "input":
            self._stored[x.value] = x
        return Operand(x.tensor.shape, x.tensor.dtype, x.value, x.kind != "input")

    def _resize(self, scope: FxScope, names: Sequence[str]) -> None:
        """`--input` sets the symbols of its input, and the others keep the example's sizes."""
        self.document.used_inputs.update(names)
        metas = {n: meta for n in names if (meta := scope.graph.tensor_values.get(n))}
        given = {n: shape for n, shape in self.document.input_shapes.items() if n in metas}
        examples = [(n, Symbols().shape(meta) or ()) for n, meta in metas.items()]
        for name, shape in [*examples, *given.items()] if given else ():
            pairs = zip(map(symbol_of, metas[name].sizes), shape, strict=False)
            self.symbols.update((symbol, extent) for symbol, extent in pairs if symbol)
        for name, shape in given.items():
            axes = [str(symbol_of(size) or self.symbols.number(size)) for size in metas[name].sizes]
            ranges = (self.archive.model.range_constraints.get(axis, {}) for axis in axes)
            # PyTorch takes 1 where it says that an extent is at least 2.
            fits = all(
                (own.get("min_val") or 0) <= max(n, 2) and 0 < n <= (own.get("max_val") or n)
                for own, n in zip(ranges, shape, strict=False)
            )
            if not fits or self.symbols.shape(metas[name]) != tuple(shape):
                raise BadInput(
                    f"{self.document.path}: --input {name}: the program takes [{', '.join(axes)}], "
                    f"within the ranges of its export's dynamic_shapes, and not {list(shape)}"
                )

    def _alias(self, scope: FxScope, name: str) -> Alias:
        if name not in scope.aliases:
            raise self.archive.damaged(f"nothing before node {self._line} gives {name}")
        return scope.aliases[name]

    def _walk(self, scope: FxScope) -> None:
        graph = scope.graph
        read = {*tensor_names([*graph.outputs, *(x.arg for fx in graph.nodes for x in fx.inputs)])}
        for fx in graph.nodes:
            self._line += 1
            kind, outputs = fx.target.removeprefix("torch.ops."), [*tensor_names(fx.outputs)]
            aliases = [self._alias(scope, n) for n in tensor_names([x.arg for x in fx.inputs])]
            blobs = (x.storage.whole if x.is_stale else x.blob for x in aliases)
            reads = [x.name for x in blobs if isinstance(x, Operand) and not x.stored]
            name = title(fx, scope.prefix + (fx.name or "".join(outputs[:1])))
            node = SourceNode(self._line, kind, name, reads, [scope.prefix + y for y in outputs])
            if kind in WRAPPERS:
                self.document.skip(node, "holds the nodes that follow it", computes=False)
                scope.aliases.update(zip(outputs, self._enter(scope, fx, aliases), strict=False))
            elif CHECKS.match(kind) and not outputs:
                self.document.skip(node, "computes numbers, not a tensor", computes=False)
            else:
                # A list of results counts whole. Of several results, the last may be of no use.
                used = (at for at, y in enumerate(outputs, 1) if y in read or len(fx.outputs) == 1)
                with self.document.reading(node):
                    self._compute(scope, fx, node, outputs[: max(used, default=1)])
                    continue
                self._pass_over(scope, fx, node, outputs)

    def _enter(self, scope: FxScope, fx: FxNode, aliases: list[Alias]) -> list[Alias]:
        self.document.limits.check("nesting", scope.prefix.count("."), str(self.document.path))
        region = next((x.arg["as_graph"] for x in fx.inputs if "as_graph" in x.arg), None)
        region = self.archive.typed(region, dict[str, Any])
        graph = self.archive.typed(region.get("graph"), FxGraph)
        switch = fx.inputs[0].arg.get("as_bool", scope.has_gradients)
        given = dict(zip(tensor_names(graph.inputs), aliases, strict=False))
        inner = FxScope(graph, self.symbols, f"{scope.prefix}{region.get('name')}.", switch, given)
        self._walk(inner)
        return [self._alias(inner, name) for name in tensor_names(graph.outputs)]

    def _compute(self, scope: FxScope, fx: FxNode, node: SourceNode, outputs: list[str]) -> None:
        name, (base, target) = rule_name(operator_of(fx)), scope.sharing(fx)
        need(name in RULES and outputs, f"no operator computes {node.type}")
        arguments = {x.name: scope.decoded(x.arg) for x in fx.inputs}
        if name == "asstrided":
            arguments["own_strides"] = scope.strides(fx)
        declared = [y for y in map(scope.declared, outputs) if isinstance(y, Operand)]
        need(len(declared) == len(outputs), "no case holds its result's dtype, or its open shape")
        call = AtenNode(operator_of(fx), arguments, scope.aliases, declared, target)
        made, changed = call.effects()
        if detaches := name == "detach" or not scope.has_gradients:
            made = [y.then(Reshape(y.shape)) if self._may_learn(call, y) else y for y in made]
        values = dict(zip(node.writes, made, strict=False))
        values.update((self._written(node, alias, target), y) for alias, y in changed)
        blobs = self._record(node, call, values)
        self.detached.update(blob.name for blob in blobs if detaches and not blob.stored)
        for (alias, _), blob in zip(changed, blobs[len(made) :], strict=False):
            alias.storage.whole = blob
        for y, value, blob in zip(outputs, made, blobs, strict=False):
            own = base and base.view(blob, path_between(call.x, value))
            scope.aliases[y] = own or Alias.owning(scope.prefix + y, blob)
        scope.aliases.update(dict.fromkeys(outputs, target) if target else {})

    def _pass_over(self, scope: FxScope, fx: FxNode, node: SourceNode, outputs: list[str]) -> None:
        """An untested node hands on the shapes that the file declares, and may change a tensor."""
        base, target = scope.sharing(fx)
        for y in outputs:
            blob = scope.declared(y, self.document.skipped[-1].follows or node.line)
            own = base.view(blob, None) if base else Alias.owning(scope.prefix + y, blob)
            scope.aliases[y] = target or own
        if target and isinstance(old := target.storage.whole, Operand):
            target.storage.whole = Operand(
                old.shape, old.dtype, self._written(node, target, target)
            )

    def _written(self, node: SourceNode, alias: Alias, target: Alias | None) -> str:
        """The name of a whole storage after a write: the node's result, if that is all of it."""
        result = node.writes[0] if node.writes else str(node.line)
        return result if alias is target and alias.path == () else f"{alias.storage.name}@{result}"

    def _is_constant(self, blob: Operand) -> bool:
        return blob.name in self._stored and self._stored[blob.name].kind == "constant"

    def _may_learn(self, call: AtenNode, y: Value) -> bool:
        """Whether it is an operand that is only handed on, and could have a gradient."""
        blob = call.blob_of(y)
        return bool(blob and blob not in call.known and not self._is_constant(blob))

    def _source(self, x: Tensor | Shape, values: Array | None) -> Operand:
        """A constant that a rule has made becomes an input of the program."""
        if values is None:
            assert isinstance(x, Operand)
            return x
        name = f"constant {len(self.inputs)}"
        return self._add(ProgramInput("constant", name, name, tensor_of(x), values.view))

    def _record(
        self, node: SourceNode, call: AtenNode, values: Mapping[str, Value]
    ) -> list[Operand]:
        """Adds the layer that computes these values, unless it only hands its operands on."""
        names = {y.name: name for name, y in values.items() if not call.blob_of(y)}
        if names:
            step, made = call.step([values[name] for name in names.values()])
            literals = step.op.literals()
            sources = [
                self._source(x, call.known.get(x) if isinstance(x, Operand) else literals[at])
                for at, x in enumerate(step.inputs)
            ]
            small = {}
            for at, x in enumerate(sources):
                if self._is_constant(x) and x.size <= SMALL_CONSTANT:
                    with contextlib.suppress(Skip):
                        small[at] = self._stored[x.name].load()
            node = replace(node, writes=[names.get(y, f"{node.line} {y}") for y in made])
            self.document.add(
                node, step.op, step.tensors, reads=step.reads, assumed=call.assumed, constants=small
            )
            self.operands.append([x.name for x in sources])
        else:
            reason = "a constant" if call.known else "passes its input on"
            self.document.skip(node, reason, computes=False)
        found = []
        for name, y in values.items():
            blob = call.blob_of(y) or Operand(y.shape, y.tensor.dtype, names[y.name])
            found.append(self._source(blob, call.known.get(blob)))
            self.document.wiring.alias(name, found[-1].name)
        return found

    def _final(self, scope: FxScope, name: str) -> str:
        """A tensor's value at the end. A view of a changed tensor takes one more layer."""
        alias = self._alias(scope, name)
        blob = alias.storage.whole if alias.path == () else alias.blob
        if isinstance(blob, Skip) or (alias.is_stale and alias.path != ()):
            self._line += 1
            node, blob = SourceNode(self._line, "output", name), Operand((), name=f"{name}@output")
            with self.document.reading(node):
                call = AtenNode("alias", {}, {}, [blob])
                [blob] = self._record(node, call, {blob.name: call.current(alias)})
        self.document.wiring.output(blob.name)
        return blob.name


def read_program(document: Document, file: BinaryIO | None = None) -> ProgramWalk:
    """From the document's path, unless `file` has its bytes."""
    archive = Archive(file or document.path, str(document.path), document.limits)
    program = ProgramWalk(document, archive)
    program.read()
    return program
