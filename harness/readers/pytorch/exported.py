"""Walks an exported program's nodes in order. A node's `line` is its position, counted from 1."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document, Node, Skip
from opparity.harness.readers.param.step import Blob, need, tensor_of
from opparity.harness.readers.pytorch.archive import DTYPES, Archive, FxGraph, FxNode
from opparity.harness.readers.pytorch.aten import AtenNode
from opparity.harness.readers.pytorch.elementwise import as_type
from opparity.harness.readers.pytorch.storage import (
    VIEWS,
    VIEWS_IF_POSSIBLE,
    Alias,
    Path,
    layout,
    path_between,
    written,
)
from opparity.harness.readers.pytorch.symbols import Symbols, symbol_of
from opparity.harness.readers.pytorch.table import RULES, results, rule_name
from opparity.harness.readers.wiring import SMALL_CONSTANT
from opparity.ops.graphs.sketch import Value
from opparity.ops.reshaping import Reshape
from opparity.ops.tensor import Array, Tensor

STORED = {"parameter": "parameter", "buffer": "buffer", "tensor_constant": "constant"}
WRAPPERS = ("higher_order.wrap_with_autocast", "higher_order.wrap_with_set_grad_enabled")
CHECKS = re.compile(r"aten\.(_assert|sym_|item\b|_local_scalar_dense)|(_operator|math|torch)\.")
"""Assertions, and arithmetic on extents."""
IN_PLACE = re.compile(r".*[^_]_|__i(and|or|xor)__")
FRAME = re.compile(r'File "(?![^"\n]*[/\\]torch[/\\])(?:[^"\n]*[/\\])?([^"\n/\\]+)", line (\d+)')
"""One that is not PyTorch's own."""
NO_SHAPE = "the shape or dtype of its input is not known"


@dataclass(frozen=True)
class Input:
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


@dataclass
class Scope:
    """The program's graph, or that of a region under autocast or no_grad."""

    graph: FxGraph
    prefix: str = ""
    has_gradients: bool = True
    aliases: dict[str, Alias] = dataclasses.field(default_factory=dict)


def tensor_names(argument: object) -> Iterator[str]:
    match argument:
        case {"as_tensor": {"name": str(name)}} | {"name": str(name)}:
            yield name
        case {"as_tensors": [*some]} | {"as_optional_tensors": [*some]} | [*some]:
            for each in some:
                yield from tensor_names(each)


def title(fx: FxNode, name: str) -> str:
    """Its module's path, its own name, and the last line of the user's source on the way to it."""
    module = fx.metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")[1:2]
    source = [
        f" ({file}:{n})" for file, n in FRAME.findall(fx.metadata.get("stack_trace", "")[-9999:])
    ]
    return "/".join(filter(None, (*module, name))) + "".join(source[-1:])


class Program:
    def __init__(self, document: Document, archive: Archive) -> None:
        self.document, self.archive, self.symbols = document, archive, Symbols()
        self.inputs: list[Input] = []
        """Those of the file, and then the constants that its nodes make."""
        self.results: dict[int, str] = {}
        """By their position among the leaves of the result."""
        self.mutated: dict[int, str] = {}
        """The last value of each input that changes, by its index in `inputs`."""
        self.detached: set[str] = set()
        """The values through which no gradient flows back."""
        self.operands: list[list[str]] = []
        """For each layer of the wiring, the value behind each input of its case."""
        self._stored: dict[str, Input] = {}
        self._line = 0

    def stored(self, index: int) -> dict[int, Array]:
        """A layer's weights and constants, by their position in its case. Raises `Skip`."""
        named = enumerate(self.operands[index])
        return {at: self._stored[name].load() for at, name in named if name in self._stored}

    def read(self) -> None:
        module = self.archive.model.graph_module
        scope = Scope(module.graph)
        self._take_inputs(scope)
        given = {x.value: (at, scope.aliases[x.value]) for at, x in enumerate(self.inputs)}
        self._walk(scope)
        owners = {x.name: x.value for x in self.inputs}
        position = 0
        for output, spec in zip(module.graph.outputs, module.signature.output_specs, strict=False):
            for name in tensor_names(output):
                value = self._final(scope, name)
                match spec:
                    case {"user_output": _} | {"loss_output": _}:
                        self.results[position] = value
                    case _:
                        # Core ATen has no writes, and gives an input's new value as an output.
                        target = [x for own in spec.values() for x in own.values()][-1:]
                        for owner in (owners.get(x) for x in target if isinstance(x, str)):
                            if owner in given:
                                self.mutated[given[owner][0]] = value
            position += "user_output" in spec or "loss_output" in spec
        for name, (at, alias) in given.items():
            if alias.is_stale and self.inputs[at].kind != "constant":
                self.mutated[at] = self._final(scope, name)

    def _take_inputs(self, scope: Scope) -> None:
        specs, graph = self.archive.model.graph_module.signature.input_specs, scope.graph
        pairs = list(zip(graph.inputs, specs, strict=False))
        fed = [(x, spec) for x, spec in pairs if {"user_input", "constant_input"} & spec.keys()]
        positions = {name: at for at, (x, _) in enumerate(fed) for name in tensor_names(x)}
        self._resize(scope, [*positions])
        for value, key, spec in (
            (n, *kind) for x, s in pairs for n in tensor_names(x) for kind in s.items()
        ):
            tensor, name = self._tensor(scope, value), str(spec.get(f"{key}_name", value))
            if tensor is None:
                self.document.warnings.append(f"{self.document.path}: no case can hold {name}")
                scope.aliases[value] = Alias.owning(value, Skip(NO_SHAPE))
                continue
            if key in STORED and self.archive.is_pickled(name):
                self.document.warnings.append(
                    f"{self.document.path}: {name} is stored as a pickle, which is never opened, "
                    "so only its shape and dtype are known"
                )
            load = partial(self.archive.weight, name, tensor)
            own = Input(STORED.get(key, "input"), name, value, tensor, load, positions.get(value))
            scope.aliases[value] = Alias.owning(value, self._add_input(own))

    def _add_input(self, x: Input) -> Blob:
        self.inputs.append(x)
        if x.kind != "input":
            self._stored[x.value] = x
        return Blob(x.tensor.shape, x.tensor.dtype, x.value, x.kind != "input")

    def _resize(self, scope: Scope, names: Sequence[str]) -> None:
        """`--input` sets the symbols of its input, and the others keep the example's sizes."""
        self.document.used_inputs.update(names)
        metas = {n: meta for n in names if (meta := scope.graph.tensor_values.get(n))}
        given = {n: shape for n, shape in self.document.input_shapes.items() if n in metas}
        examples = [(n, Symbols().shape(meta) or ()) for n, meta in metas.items()]
        for name, shape in [*examples, *given.items()] if given else ():
            for size, extent in zip(metas[name].sizes, shape, strict=False):
                if symbol := symbol_of(size):
                    self.symbols[symbol] = extent
        for name, shape in given.items():
            axes = [symbol_of(size) or self.symbols.number(size) for size in metas[name].sizes]
            ranges = [self.archive.model.range_constraints.get(str(axis), {}) for axis in axes]
            # PyTorch takes 1 where it says that an extent is at least 2.
            fits = all(
                (own.get("min_val") or 0) <= max(n, 2) and n <= (own.get("max_val") or n)
                for own, n in zip(ranges, shape, strict=False)
            )
            if not fits or self.symbols.shape(metas[name]) != tuple(shape):
                raise BadInput(
                    f"{self.document.path}: --input {name}: the program takes [{', '.join(map(str, axes))}], "
                    f"within the ranges of its export's dynamic_shapes, and not {list(shape)}"
                )

    def _tensor(self, scope: Scope, name: str) -> Tensor | None:
        meta = scope.graph.tensor_values.get(name)
        shape = self.symbols.shape(meta) if meta else None
        return (
            Tensor(shape, DTYPES[meta.dtype])
            if meta and shape is not None and meta.dtype in DTYPES
            else None
        )

    def _alias(self, scope: Scope, name: str) -> Alias:
        if name not in scope.aliases:
            raise self.archive.damaged(f"no node before the {self._line}th gives {name}")
        return scope.aliases[name]

    def _decoded(self, scope: Scope, argument: object) -> Any:
        """A plain value, a `Blob` with the file's own name for a tensor, or a tuple of those."""
        match argument:
            case {"as_tensor": {"name": str(name)}} | {"name": str(name)}:
                if (tensor := self._tensor(scope, name)) is None:
                    raise Skip(NO_SHAPE, getattr(scope.aliases[name].blob, "follows", None))
                return Blob(tensor.shape, tensor.dtype, name)
            case {"as_name": str(name)}:
                sizes = scope.graph.sym_int_values | scope.graph.sym_float_values
                number = self.symbols.number(sizes.get(name, {}))
                need(number is not None, f"its argument {name} is only known at run time")
                return number
            case {"as_none": _}:
                return None
            case dict():
                return self._decoded(scope, next(iter(argument.values()), None))
            case list():
                return tuple(self._decoded(scope, each) for each in argument)
        return argument

    def _walk(self, scope: Scope) -> None:
        graph = scope.graph
        read = {*tensor_names([*graph.outputs, *(x.arg for fx in graph.nodes for x in fx.inputs)])}
        for fx in graph.nodes:
            self._line += 1
            kind, outputs = fx.target.removeprefix("torch.ops."), [*tensor_names(fx.outputs)]
            aliases = [self._alias(scope, n) for n in tensor_names([x.arg for x in fx.inputs])]
            blobs = (x.storage.whole if x.is_stale else x.blob for x in aliases)
            reads = [x.name for x in blobs if isinstance(x, Blob) and not x.stored]
            name = title(fx, scope.prefix + (fx.name or "".join(outputs[:1])))
            node = Node(self._line, kind, name, reads, [scope.prefix + y for y in outputs])
            if kind in WRAPPERS:
                self.document.skip(node, "holds the nodes that follow it", computes=False)
                self._enter(scope, fx, aliases, outputs)
            elif CHECKS.match(kind) and not outputs:
                self.document.skip(node, "computes numbers, not a tensor", computes=False)
            else:
                self._read(scope, fx, node, outputs, read)

    def _enter(self, scope: Scope, fx: FxNode, aliases: list[Alias], outputs: list[str]) -> None:
        self.document.limits.check("nesting", scope.prefix.count("."), str(self.document.path))
        region = next((x.arg["as_graph"] for x in fx.inputs if "as_graph" in x.arg), None)
        region = self.archive.typed(region, dict[str, Any])
        graph = self.archive.typed(region.get("graph"), FxGraph)
        switch = fx.inputs[0].arg.get("as_bool", scope.has_gradients)
        given = dict(zip(tensor_names(graph.inputs), aliases, strict=False))
        inner = Scope(graph, f"{scope.prefix}{region.get('name')}.", switch, given)
        self._walk(inner)
        for name, own in zip(outputs, tensor_names(graph.outputs), strict=False):
            scope.aliases[name] = self._alias(inner, own)

    def _read(
        self, scope: Scope, fx: FxNode, node: Node, outputs: list[str], read: set[str]
    ) -> None:
        space, operator, *_ = *node.type.split("."), ""
        name = rule_name(operator) if space == "aten" else ""
        tensors = {
            x.name: own for x in fx.inputs for own in tensor_names(x.arg) if "as_tensor" in x.arg
        }
        first = next(iter(tensors.values()), "")
        metas = [scope.graph.tensor_values.get(x) for x in (first, *outputs[:1])]
        copies = any(x.name == "copy" and x.arg.get("as_bool") for x in fx.inputs)
        is_alike = all(metas) and len({repr(layout(x)) for x in metas if x}) == 1 and not copies
        is_view = name in VIEWS or (name in VIEWS_IF_POSSIBLE and is_alike)
        base = scope.aliases.get(first) if is_view else None
        changed = tensors.get("out", first if IN_PLACE.fullmatch(operator) and not is_view else "")
        target = scope.aliases.get(changed)
        with self.document.reading(node):
            need(name in RULES and outputs, f"no operator computes {node.type}")
            arguments = {x.name: self._decoded(scope, x.arg) for x in fx.inputs}
            # A list of results counts whole. Of several, the last ones may be of no use.
            used = [at + 1 for at, y in enumerate(outputs) if y in read or len(fx.outputs) == 1]
            declared = [self._tensor(scope, y) for y in outputs[: max(used, default=1)]]
            known = [y for y in declared if y]
            need(
                known == declared,
                "its result has a dtype that no case holds, or a shape that depends on the data",
            )
            call = AtenNode(name, arguments, scope.aliases, len(known), known[0].dtype)
            call.changes = target and target.storage
            made = self._results(call, operator, known)
            if detaches := name == "detach" or not scope.has_gradients:
                made = [y.then(Reshape(y.shape)) if self._may_learn(call, y) else y for y in made]
            updates = [(scope.aliases[tensors[key]], y) for key, y in call.updates.items()]
            updates = [(target, made.pop())] if target else updates * ("functional" not in name)
            paths = [path_between(call.x, y) if base else () for y in made]
            values = dict(zip(node.writes, made, strict=False))
            for alias, y in updates:
                if alias.path is None:
                    raise Skip("writes through a view that no operator takes")
                whole, label = call.whole(alias.storage), f"{alias.storage.name}@{node.writes[0]}"
                label = node.writes[0] if alias is target and not alias.path else label
                values[label] = written(whole, alias.path, as_type(y, whole.tensor.dtype))
            blobs = self._record(node, call, values)
            self.detached.update(blob.name for blob in blobs if detaches and not blob.stored)
            for (alias, _), blob in zip(updates, blobs[len(made) :], strict=True):
                alias.storage.whole = blob
            for y, blob, path in zip(outputs, blobs, paths, strict=False):
                scope.aliases[y] = self._derived(scope.prefix + y, blob, base, path)
            scope.aliases.update(dict.fromkeys(outputs, target) if target else {})
            return
        cause = self.document.skipped[-1].follows or node.line
        for y in outputs:
            scope.aliases[y] = target or self._derived(y, self._opaque(scope, y, cause), base, None)
        if target and isinstance(whole := target.storage.whole, Blob):
            label = (
                node.writes[0]
                if outputs and target.path == ()
                else f"{target.storage.name}@{node.line}"
            )
            target.storage.whole = Blob(whole.shape, whole.dtype, label)

    def _may_learn(self, call: AtenNode, y: Value) -> bool:
        """Whether it is an operand that is handed on, and could have a gradient."""
        blob = call.blob_of(y)
        own = self._stored.get(blob.name) if blob else None
        return bool(blob and blob not in call.known and not (own and own.kind == "constant"))

    def _opaque(self, scope: Scope, name: str, cause: int) -> Blob | Skip:
        tensor = self._tensor(scope, name)
        return (
            Blob(tensor.shape, tensor.dtype, scope.prefix + name)
            if tensor
            else Skip(NO_SHAPE, cause)
        )

    def _derived(
        self, name: str, blob: Blob | Skip, base: Alias | None, path: Path | None
    ) -> Alias:
        if base is None:
            return Alias.owning(name, blob)
        path = None if base.path is None or path is None else base.path + path
        return Alias(base.storage, path, blob, base.storage.whole)

    def _results(self, call: AtenNode, operator: str, declared: Sequence[Tensor]) -> list[Value]:
        made = results(operator, call)
        need(not call.untested, call.untested)
        need(
            not call.unread(), f"has an argument that no operator takes: {', '.join(call.unread())}"
        )
        need(len(made) == len(declared), "has a result that no operator gives")
        made = [y.reshaped(*y.shape[call.lacks_batch :]) for y in made]
        for y, own in zip(made, declared, strict=True):
            need(
                y.shape == own.shape,
                f"declares {list(own.shape)}, but the oracle gives {list(y.shape)}",
            )
        return [as_type(y, own.dtype) for y, own in zip(made, declared, strict=True)]

    def _record(self, node: Node, call: AtenNode, values: Mapping[str, Value]) -> list[Blob]:
        """Adds the layer that computes these values, unless it only hands its operands on."""

        def source(blob: Blob, array: Array | None = None) -> Blob:
            if (array := call.known.get(blob, array)) is None:
                return blob
            name = f"constant {len(self.inputs)}"
            return self._add_input(Input("constant", name, name, tensor_of(blob), array.view))

        names = {y.name: name for name, y in values.items() if not call.blob_of(y)}
        if names:
            step, made = call.step([values[name] for name in names.values()])
            blobs = [
                x if isinstance(x, Blob) else Blob(t.shape, t.dtype)
                for x, t in zip(step.inputs, step.tensors, strict=True)
            ]
            blobs = [source(x, step.op.literals().get(at)) for at, x in enumerate(blobs)]
            writes = [names.get(y, f"{node.line} {y}") for y in made]
            self.document.add(
                dataclasses.replace(node, writes=writes),
                step.op,
                step.tensors,
                reads=step.reads,
                assumed=call.assumed,
                constants=self._small_constants(blobs),
            )
            self.operands.append([x.name for x in blobs])
        else:
            reason = "a constant" if call.known else "passes its input on"
            self.document.skip(node, reason, computes=False)
        found = [
            source(x) if (x := call.blob_of(y)) else Blob(y.shape, y.tensor.dtype, names[y.name])
            for y in values.values()
        ]
        for name, blob in zip(values, found, strict=True):
            self.document.wiring.alias(name, blob.name)
        return found

    def _small_constants(self, blobs: Sequence[Blob]) -> dict[int, Array]:
        found = {}
        for at, blob in enumerate(blobs):
            if (
                (own := self._stored.get(blob.name))
                and own.kind == "constant"
                and blob.size <= SMALL_CONSTANT
            ):
                with contextlib.suppress(Skip):
                    found[at] = own.load()
        return found

    def _final(self, scope: Scope, name: str) -> str:
        """The value that a tensor has at the end. A view of a changed tensor takes one more layer."""
        alias = self._alias(scope, name)
        blob = alias.storage.whole if alias.path == () else alias.blob
        if isinstance(blob, Skip) or (alias.is_stale and alias.path != ()):
            self._line += 1
            node, blob = Node(self._line, "output", name), Blob((), name=f"{name}@output")
            with self.document.reading(node):
                call = AtenNode("alias", {}, {}, 1, "float32")
                [blob] = self._record(node, call, {blob.name: call.current(alias)})
        self.document.wiring.output(blob.name)
        return blob.name


def read_program(document: Document, file: BinaryIO | None = None) -> Program:
    """From the document's path, unless `file` has its bytes."""
    program = Program(document, Archive(file or document.path, str(document.path), document.limits))
    program.read()
    return program
