"""The walk through a model's graph, node by node."""

from collections.abc import Sequence

import onnx
from google.protobuf.message import DecodeError

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document, Node, Skip, lacks_shape
from opparity.harness.readers.onnx_model import (  # noqa: F401  (they fill CONVERTERS)
    elementwise,
    layers,
    movement,
    windows,
)
from opparity.harness.readers.onnx_model.inference import (
    constant_outputs,
    inferred_outputs,
    is_constant,
)
from opparity.harness.readers.onnx_model.node import CONVERTERS, View
from opparity.harness.readers.onnx_model.values import Value, stored, typed

STANDARD = ("", "ai.onnx")
OLDEST_OPSET = 7
"""Before it, broadcasting had other rules, and runtimes no longer implement them."""


def read_model(document: Document) -> None:
    try:
        # From bytes, so that nothing opens the files that a model names as its external data.
        model = onnx.ModelProto.FromString(document.path.read_bytes())
    except (DecodeError, UnicodeDecodeError):
        raise BadInput(f"{document.path}: the ONNX model is truncated or damaged") from None
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise BadInput(f"{document.path}: the ONNX model is truncated: it has no {missing}")
    document.limits.check("nodes", len(model.graph.node), str(document.path))
    Walk(document, model).run()


def text(name: str | bytes) -> str:
    """Protobuf returns bytes for a name that is not UTF-8."""
    return name.decode(errors="replace") if isinstance(name, bytes) else name


class Walk:
    def __init__(self, document: Document, model: onnx.ModelProto) -> None:
        self.document = document
        self.graph = model.graph
        self.opset = next((o.version for o in model.opset_import if o.domain in STANDARD), 0)
        newest = onnx.defs.onnx_opset_version()
        if not OLDEST_OPSET <= self.opset <= newest:
            raise BadInput(
                f"{document.path}: the model has ONNX opset {self.opset}, and opparity reads "
                f"{OLDEST_OPSET} to {newest}; convert it with onnx.version_converter"
            )
        self.context = onnx.checker.C.CheckerContext()
        self.context.ir_version = onnx.IR_VERSION
        self.context.opset_imports = {"": self.opset}
        self.values: dict[str, Value] = {}
        self.unknown: dict[str, str] = {}
        """Why a value's shape is not known."""
        self.declared = {
            v.name: typed(v.type) for v in (*self.graph.value_info, *self.graph.output)
        }

    def run(self) -> None:
        self.read_initializers()
        for given in self.graph.input:
            if given.name not in self.values:
                self.read_input(given)
        for line, proto in enumerate(self.graph.node, 1):
            name = text(proto.name or next(iter(proto.output), ""))
            reads = [each for each in proto.input if each and not self.is_stored(each)]
            node = Node(line, text(proto.op_type), name, reads, list(filter(None, proto.output)))
            outputs: Sequence[Value | None] = ()
            with self.document.reading(node):
                outputs = self.read_node(node, self.view(proto))
            self.define(node, proto, outputs)
        for output in self.graph.output:
            self.document.wiring.output(output.name)

    def is_stored(self, name: str) -> bool:
        return name in self.values and self.values[name].constant

    def read_initializers(self) -> None:
        for tensor in self.graph.initializer:
            try:
                self.values[tensor.name] = stored(tensor)
            except (ValueError, TypeError) as problem:
                place = f"{self.document.path}: the initializer {text(tensor.name)}"
                raise BadInput(f"{place} is damaged: {problem}") from None
        for sparse in self.graph.sparse_initializer:
            shape = tuple(sparse.dims)
            self.values[sparse.values.name] = Value(sparse.values.data_type, shape, constant=True)

    def read_input(self, given: onnx.ValueInfoProto) -> None:
        name, own = text(given.name), typed(given.type)
        if not given.type.HasField("tensor_type"):
            self.unknown[given.name] = f"the input {name} is not a tensor"
            return
        shape = self.document.input_shape(name, own.shape if own else None, 1)
        if shape is None:
            self.unknown[given.name] = lacks_shape(name)
            return
        tensor = given.type.tensor_type
        if tensor.HasField("shape") and len(shape) != len(tensor.shape.dim):
            raise BadInput(
                f"{self.document.path}: --input gives {name} {len(shape)} axes, "
                f"and the model gives it {len(tensor.shape.dim)}"
            )
        if any(0 < dim.dim_value != n for dim, n in zip(tensor.shape.dim, shape, strict=False)):
            self.declared = {}  # they were inferred from the shape that `--input` replaces
        self.values[given.name] = Value(tensor.elem_type, shape)

    def view(self, proto: onnx.NodeProto) -> View:
        if proto.domain not in STANDARD:
            raise Skip(f"it belongs to the domain {text(proto.domain)}, not to standard ONNX")
        if any(a.HasField("g") for a in proto.attribute):
            raise Skip("opparity does not read the subgraphs of control flow")
        proto.domain = ""
        # The checker would look for a tensor's external data.
        if not any(a.t.data_location for a in proto.attribute):
            try:
                onnx.checker.check_node(proto, self.context)
            except (onnx.checker.ValidationError, ValueError) as problem:
                raise Skip(f"not valid ONNX: {str(problem).splitlines()[0]}") from None
        elif proto.op_type != "Constant":
            raise Skip("an attribute is stored outside the model file")
        for name in filter(None, proto.input):
            if name not in self.values:
                raise Skip(self.unknown.get(name, f"nothing before it defines {text(name)}"))
        values = [self.values[name] if name else None for name in proto.input]
        return View(proto, onnx.defs.get_schema(proto.op_type, self.opset), self.opset, values)

    def read_node(self, node: Node, view: View) -> Sequence[Value | None]:
        if is_constant(view):
            try:
                outputs = constant_outputs(view)
            except (ValueError, TypeError, OverflowError) as problem:
                raise self.document.error(node.line, f"{node.type} is damaged: {problem}") from None
            self.document.skip(node, "it yields a constant or a shape", computes=False)
            return outputs
        if view.type == "Identity":
            self.document.skip(node, "it passes its input on", computes=False)
            self.document.wiring.alias(view.proto.output[0], view.proto.input[0])
            return view.values
        with self.document.reading(node):
            return self.read_case(node, view)
        return inferred_outputs(view)

    def read_case(self, node: Node, view: View) -> Sequence[Value | None]:
        if view.type not in CONVERTERS:
            raise Skip(f"opparity has no operator for {view.type}")
        reading = CONVERTERS[view.type](view)
        declared = [self.declared.get(name) for name in view.proto.output]
        names = [view.proto.input[operand.index] for operand in reading.operands]
        arrays = enumerate(view.value(operand.index).array for operand in reading.operands)
        inputs = [view.tensor(operand) for operand in reading.operands]
        case = self.document.add(
            node,
            reading.op,
            inputs,
            declared=[value.shape if value else None for value in declared],
            assumed=view.assumed,
            dialect="onnx",
            written=view.written(reading.operands),
            reads=[None if self.is_stored(name) else name for name in names],
            constants={at: a.reshape(inputs[at].shape) for at, a in arrays if a is not None},
        )
        outputs: list[Value | None] = [Value.of(tensor) for tensor in case.outputs]
        if outputs and len(outputs) < len(view.proto.output):
            outputs += inferred_outputs(view)[len(outputs) :]
        return outputs

    def define(self, node: Node, proto: onnx.NodeProto, outputs: Sequence[Value | None]) -> None:
        """Where nothing could be inferred, the model's own declaration lets the walk go on."""
        inherited = next((self.unknown[name] for name in proto.input if name in self.unknown), None)
        for position, name in enumerate(proto.output):
            inferred = outputs[position] if position < len(outputs) else None
            if value := inferred or self.declared.get(name):
                self.values[name] = value
            elif name:
                own = f"the shape that {node.type} (node {node.line}) gives is not known"
                self.unknown[name] = inherited or own
