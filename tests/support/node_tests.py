"""The node tests of the onnx package, as the reader and the oracle see them."""

import warnings
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import base, node
from onnx_models import document_of

from opparity.harness.formats.onnx.written import Input, loads
from opparity.ops.oracle.expected import expect
from opparity.ops.tensor import in_storage

SETTINGS = frozenset(
    """axes axis shape pads constant_value starts ends steps split repeats roi scales sizes depth
    values ratio training_mode k K write_indices sequence_lens size output_shape image_shape
    block_shape dft_length frame_step frame_length max_output_boxes_per_class iou_threshold
    score_threshold count start limit delta
    """.split()  # noqa: SIM905
)
"""Operands that a model stores. A node test feeds them, so that a runtime cannot fold the node."""


def node_tests(kinds=np.ndarray | np.generic):
    """Those of one node on arrays. Collecting their sources and expansions would take long.

    The tests of casts, and of the dtypes that NumPy lacks, are of the kind `onnx.TensorProto`.
    """
    with (
        mock.patch.object(base, "process_snippet"),
        mock.patch.object(node, "function_testcase_helper", return_value=([], None)),
        warnings.catch_warnings(action="ignore"),
    ):
        tests = node.collect_testcases()
    return [
        test
        for test in tests
        if all(isinstance(x, kinds) for side in test.data_sets[0] for x in side)
    ]


def read(test, folder):
    """The document of the test's model, with its settings stored."""
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    first, given = model.graph.node[0], named(model.graph.input, test.data_sets[0][0])
    if not first.domain:
        formal = onnx.defs.get_schema(first.op_type, model.opset_import[0].version).inputs
        for name, operand in zip(first.input, formal, strict=False):
            is_setting = operand.name in SETTINGS or (first.op_type, operand.name) == (
                "Compress",
                "condition",
            )
            if name and is_setting:
                model.graph.initializer.append(numpy_helper.from_array(given.pop(name), name))
    return document_of(model, folder, **{name: x.shape for name, x in given.items()})


def named(infos, arrays):
    return {info.name: as_array(x) for info, x in zip(infos, arrays, strict=True)}


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def is_tested(document):
    """Whether its node is one case. Those of a subgraph are several."""
    has_subgraph = any(node.type in ("If", "Loop", "Scan") for node in document.skipped)
    return bool(document.cases) and not (has_subgraph or any(x.computes for x in document.skipped))


def disagreement(test, case):
    """Where the oracle defines a value that is not the test's."""
    graph, written = test.model.graph, loads(case.origins[0].written)
    given, wanted = (
        named(graph.input, test.data_sets[0][0]),
        named(graph.output, test.data_sets[0][1]),
    )
    values = dict(case.op.literals())
    for name, operand in zip(graph.node[0].input, written.operands, strict=True):
        if isinstance(operand, Input):
            tensor = case.inputs[operand.position]
            values[operand.position] = given[name].reshape(tensor.shape).astype(tensor.storage)
    if case.invalid:
        return f"the oracle refuses it: {case.invalid}"
    outputs = expect(case, [values[at] for at in range(len(case.inputs))])
    for at, right, tensor in zip(
        written.judged or range(len(outputs)), outputs, case.outputs, strict=True
    ):
        theirs = wanted[graph.node[0].output[at]]
        if case.op.name == "non_max_suppression":  # it fills its rows up to their largest number
            theirs = np.pad(
                theirs, ((0, tensor.shape[0] - len(theirs)), (0, 0)), constant_values=-1
            )
        if (theirs.dtype, theirs.shape) != (tensor.dtype, tensor.shape):
            return f"output {at} is {tensor}, not {theirs.dtype}{list(theirs.shape)}"
        theirs = in_storage(theirs)
        with np.errstate(all="ignore"):
            ours = right.value.astype(theirs.dtype)
            fits = (
                np.isclose(ours, theirs, test.rtol, test.atol, True)
                if tensor.is_float
                else ours == theirs
            )
            if right.bound is not None:
                fits |= np.isinf(right.bound) | (np.abs(right.value - 1.0 * theirs) <= right.bound)
        if not fits.all():
            return f"output {at} has {ours[~fits][:3]} for {theirs[~fits][:3]}"
    return None
