"""ONNX Runtime's own float operators: their readings against its kernels, and planted faults."""

import deep_models as deep
import fused_models as fused
import onnx
import planted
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


def test_check_gives_lengths_and_positions_valid_values(tmp_path):
    net = fused.Net()
    for write in (fused.rotations, fused.projected_attention, fused.group_query_attention):
        write(net)
    assert not unsettled(opparity.check(saved(net, tmp_path), backend="onnxruntime"))


@pytest.mark.parametrize(
    ("net", "kind"),
    [
        (fused.encoder(), "Attention"),
        (fused.decoder(5, 0), "GroupQueryAttention"),
        (fused.decoder(1, 5), "GroupQueryAttention"),
        (fused.decoder(1, 5, spare=20), "GroupQueryAttention"),
    ],
    ids=["encoder", "prompt", "step", "shared buffer"],
)
def test_a_model_is_right_and_a_fault_in_it_is_located(net, kind, tmp_path):
    assert not unsettled(verified(net, tmp_path))
    name = [node.name for node in net.nodes if node.op_type == kind][-1]
    with deep.injected(planted.fault_at(net.model(), name, planted.ALWAYS, 1e-3)):
        assert deep.named(verified(net, tmp_path)) == {name}


def test_a_runtime_that_misreads_an_option_is_wrong_wherever_that_is_stated(tmp_path):
    options = {"softcap", "local_window_size", "rotary_interleaved", "smooth_softmax", "causal"}
    options |= {"unidirectional", "scale"}
    net = fused.Net()
    for write in (fused.projected_attention, fused.group_query_attention):
        write(net)

    def forget(graph):
        for node in graph.node:
            for attribute in [each for each in node.attribute if each.name in options]:
                node.attribute.remove(attribute)

    stating = {node.name for node in net.nodes if options & {a.name for a in node.attribute}}
    with deep.injected(forget):
        assert deep.named(verified(net, tmp_path)) == stating
