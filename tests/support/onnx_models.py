"""ONNX models for tests: written with onnx.helper, or lowered from designed cases."""

import contextlib

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.dialects.onnx import DIALECT
from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.suite.casefile import designed_cases

NEWER = {
    "attention",
    "bit_cast",
    "cumprod",
    "expm1",
    "log1p",
    "logcumsumexp",
    "mod",
    "rms_norm",
    "rotary_embedding",
}
"""The operators with nodes that came after the opset of a trial that names none."""


def opset_for(case):
    names = {step.case.op.name for step in as_graph(case).steps}
    is_tiny = any(x.dtype in ("int2", "uint2", "float4_e2m1fn") for x in case.inputs)
    return onnx.defs.onnx_opset_version() if names & NEWER or is_tiny else None


def node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), **attributes)


def model(nodes, inputs, constants=None, opset=17, outputs=None):
    """`inputs` and `outputs` map names to float32 shapes, and `constants` names to arrays."""

    def described(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    graph = helper.make_graph(
        nodes,
        "sample",
        described(inputs),
        described(outputs or {nodes[-1].output[0]: None}),
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def document_of(sample, folder, **input_shapes):
    path = folder / "model.onnx"
    path.write_bytes(sample.SerializeToString())
    document = Document(path, input_shapes=input_shapes)
    read_document(document)
    return document


def ones(*shape):
    return np.ones(shape, np.float32)


def lowered(case, spelling="plain"):
    return DIALECT.lower(
        Trial(case, spelling, make_data(case, "normal", 0), False, opset_for(case))
    )


def model_of(program):
    return onnx.ModelProto.FromString(program.constants["model"].tobytes())


def valid_programs(op):
    """Each distinct program of each valid designed case of the operator, with its case."""
    programs = {}
    for case in designed_cases(op):
        for spelling in () if case.invalid else DIALECT.spellings(case):
            with contextlib.suppress(Unsupported):
                program = lowered(case, spelling)
                programs.setdefault(program.source, (case, program))
    return list(programs.values())


EXPRESSIBLE = sorted(operators().keys() - {"ctc_loss", "fractional_max_pool"})
"""The operators that ONNX can say."""
