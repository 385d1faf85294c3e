"""The dialect itself, and the replay of nodes that were read from a model."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import onnx

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import PLAIN, Dialect, Program, Spelling, Trial, Unsupported
from opparity.harness.dialects.onnx.builder import OnnxBuilder
from opparity.harness.dialects.onnx.schemas import signature, type_name
from opparity.harness.dialects.trial import CONTRIB, Extents
from opparity.harness.formats.onnx import CONTRIBUTED
from opparity.harness.formats.onnx.names import element_type
from opparity.harness.formats.onnx.written import Input, Literal, Written, loads
from opparity.ops.case import Case, Origin
from opparity.ops.graphs.sketch import is_quantised
from opparity.ops.operator import Operator
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.spatial.detection import NonMaxSuppression
from opparity.ops.tensor import NARROW, Shape
from opparity.ops.unary.cast import Cast

FOLLOW_EXTENTS = {"auto_pad", "ceil_mode", "output_shape", "Resize", "Upsample"}
"""The attributes and nodes whose pads or scales a reader works out from the spatial extents."""

QUANTISED_OPSET = 25
"""Later ones only add dtypes to QuantizeLinear, and ONNX Runtime has no kernel for those opsets."""


class OnnxDialect(Dialect):
    has_tiny_types = True

    def replays(self, case: Case, written: str) -> bool:
        """True only at the model's own sizes, on which operands such as Reshape's shape depend."""
        try:
            node = loads(written)
        except msgspec.DecodeError as problem:
            raise BadInput(f"{case.id}: an origin's `written` is no ONNX node: {problem}") from None
        return node.shapes == [x.shape for x in case.inputs]

    def is_worth_constants(self, spelling: str) -> bool:
        """Constant weights cost a build for each data set, so only other operators get them."""
        return spelling == PLAIN or spelling.startswith(CONTRIB) or Spelling.of(spelling).is_written

    def spelling_of_chain(self, case: Case, chain: Sequence[Origin | None]) -> Spelling:
        """All its layers or none, since a plain lowering may not exist at the model's opset."""
        spelling = super().spelling_of_chain(case, chain)
        texts = [text for text, origin in zip(spelling.steps, chain, strict=False) if origin]
        opsets = {loads(text).opset if text else None for text in texts}
        return spelling if len(opsets) == 1 else Spelling()

    def opened(self, program: Program, extents: Extents, first: Mapping[str, Shape]) -> Program:
        model, source = _model(program), program.source
        for value in (value for value in model.graph.input if value.name in extents):
            shape = extents[value.name]
            for axis, extent in zip(value.type.tensor_type.shape.dim, shape, strict=True):
                if isinstance(extent, str):
                    axis.dim_param = extent
            shown = ", ".join(map(str, shape))
            source = re.sub(rf"(input {value.name}: \w+)\[.*", rf"\1[{shown}]", source)
        constants = {"model": np.frombuffer(model.SerializeToString(), np.uint8)}
        changed = dataclasses.replace(program, source=source, constants=constants)
        return super().opened(changed, extents, first)

    def keeps_meaning(self, program: Program, case: Case, other: Case) -> bool:
        """ONNX's own shape inference tells, but not of a Slice that counts from the end."""
        words = {node.type for node in program.nodes}
        for node in program.nodes:
            words.update(name for name, value in node.fields.items() if value not in (0, "NOTSET"))
        in_batch_only = super().keeps_meaning(program, case, other)
        if "Slice" in words or (words & FOLLOW_EXTENTS and not in_batch_only):
            return False
        outputs = onnx.shape_inference.infer_shapes(_model(program)).graph.output
        shapes = [tuple(axis.dim_value for axis in y.type.tensor_type.shape.dim) for y in outputs]
        is_unknown = not all(map(all, shapes))
        return shapes == [y.shape for y in other.outputs] or (is_unknown and in_batch_only)


def _model(program: Program) -> onnx.ModelProto:
    return onnx.load_model_from_string(program.constants["model"].tobytes())


def builder(trial: Trial) -> OnnxBuilder:
    """A program has one opset, so the steps between replayed nodes take the model's too."""
    b, spelling = OnnxBuilder(trial), Spelling.of(trial.spelling)
    if written := next(filter(None, (spelling.written, *spelling.steps)), None):
        b.opset = loads(written).opset
    elif is_quantised(trial.case):
        b.opset = min(b.opset, QUANTISED_OPSET)
    return b


DIALECT = OnnxDialect("onnx", builder)


@DIALECT.lowers_written
def replay(b: OnnxBuilder, op: Operator, *inputs: str) -> list[str]:
    node = loads(b.trial.written or "")
    taken = {inputs[o.position]: o.stored for o in node.operands if isinstance(o, Input)}
    b.stored = {name for name in b.arrays if taken.get(name, name in b.stored)}

    dtypes, attributes = _dtypes(b, node), node.attributes
    if isinstance(op, Cast) and "to" in attributes:
        attributes = {**attributes, "to": element_type(op.to)}
    if isinstance(op, Pad) and "value" in attributes:
        attributes = {**attributes, "value": op.fill}  # the text holds no infinity

    def handle(operand: Input | Literal | None, dtype: str | None) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Literal):
            return b.constant(operand.array(), dtype)
        name, own = inputs[operand.position], node.shapes[operand.position]
        if b.shape(name) == own:
            return b.laid_out(name, operand.shape)
        if operand.shape != own:
            raise Unsupported("the node takes this input in a layout for the model's own shape")
        return name

    domain = CONTRIBUTED if node.contributed else node.domain
    kind = f"{domain}.{node.type}" if domain else node.type
    outputs = b.node_of(node.outputs, kind, *map(handle, node.operands, dtypes), **attributes)
    if isinstance(op, NonMaxSuppression):
        b.largest[outputs[0]] = b.case.outputs[0].shape
    return [outputs[at] for at in node.judged] or outputs[: len(b.case.outputs) or 1]


def _dtypes(b: OnnxBuilder, node: Written) -> list[str | None]:
    """The operands' dtypes. In another precision than the model's, a literal follows its inputs."""
    known = signature(node.type, node.opset)
    own = [x.dtype if isinstance(x, Literal) else None for x in node.operands]
    if not (known and known.takes):
        return list(own)
    takes = [known.takes[min(at, len(known.takes) - 1)] for at in range(len(own))]
    bound: dict[str, str] = {}
    for operand, (variable, allowed) in zip(node.operands, takes, strict=True):
        if isinstance(operand, Input) and (x := b.case.inputs[operand.position]).is_float:
            if x.dtype in NARROW and type_name(x.dtype) not in allowed:
                raise Unsupported(f"{node.type} takes no {x.dtype} there in opset {node.opset}")
            bound[variable] = x.dtype
    return [bound.get(variable, dtype) for (variable, _), dtype in zip(takes, own, strict=True)]
