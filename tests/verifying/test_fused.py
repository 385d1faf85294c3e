"""ONNX Runtime's own float operators: their readings against its kernels, and planted faults."""

import fused_models as fused
import onnx
import pytest

import opparity

pytestmark = pytest.mark.runtime("onnxruntime")


def saved(net, folder):
    onnx.save(net.model(), folder / "model.onnx")
    return folder / "model.onnx"


def verified(net, folder):
    return opparity.verify(saved(net, folder), inputs=net.feeds, backend="onnxruntime")


def unsettled(report):
    return {row.name: row.reason for row in report.layers if row.status != "right"}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_each_form_of_each_node_is_right(dtype, tmp_path):
    net = fused.Net(dtype)
    for write in fused.FAMILIES:
        write(net)
    report = verified(net, tmp_path)
    assert (unsettled(report), len(report.layers)) == ({}, len(net.nodes))
