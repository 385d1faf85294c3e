"""A model with its weights in external data, and limits that only parts of them fit."""

import dataclasses
import tracemalloc
from pathlib import Path

import deep_models as deep
import numpy as np
import onnx
import planted
import pytest
from large_models import write_decoder

from opparity.harness.backend import backends
from opparity.harness.basics import status_line
from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.limits import Limits
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import large_weights, locating, verify
from opparity.harness.verifying.verification import prepared, recognised
from opparity.harness.verifying.windows import Windows, step
from opparity.ops.case import Case
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.oracle.expected import make_data
from opparity.ops.quantised.packed import MatmulNBits

WIDTH = 256
LOWERED = Limits(file_mb=1, elements=WIDTH * WIDTH, memory_mb=1)
on_onnxruntime = pytest.mark.runtime("onnxruntime")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(large_weights, "BLOCK", WIDTH * WIDTH // 4)
    write_decoder(tmp_path / "model.onnx", WIDTH, 3)
    return tmp_path / "model.onnx"


def statuses(path, backend="onnxruntime"):
    return {row.status for row in verify(path, backends=[backend], limits=LOWERED).layers}


@pytest.mark.parametrize(
    "backend",
    [pytest.param(x, marks=pytest.mark.runtime(x)) for x in ("onnxruntime", "openvino", "relax")],
)
def test_a_runtime_reads_the_weights_from_their_own_file(path, backend, monkeypatch):
    sent, complete = [], Runtime.complete

    def counted(runtime, program, /, **settings):
        sent.append(program.constants["model"].size)
        return complete(runtime, program, **settings)

    monkeypatch.setattr(Runtime, "complete", counted)
    assert statuses(path, backend) == {"right"}
    assert max(sent) < 4 * WIDTH * WIDTH


def test_the_oracle_holds_no_whole_weight(path):
    with Runner() as runner:
        model, _ = prepared(*recognised(path, LOWERED, Settings()), None, {}, runner, [])
    tracemalloc.start()
    [scores] = Windows(model).end_to_end().values()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert scores.value.std() > 0.5
    assert peak < 4 * WIDTH * 4 * WIDTH


@on_onnxruntime
@pytest.mark.parametrize("way", [planted.ALWAYS, planted.UNEXPOSED])
def test_a_planted_fault_is_located(path, way):
    model = onnx.load(path)
    fault = planted.fault_at(model, deep.middle(model, "MatMul"), way, 1e-4)
    with deep.injected(fault):
        report = verify(path, backends=["onnxruntime"])
    assert planted.is_located(fault, report, planted.windows_of(path, {}))


@on_onnxruntime
def test_files_that_are_links_into_a_hub_s_cache(path):
    snapshot = path.parent / "snapshot"
    snapshot.mkdir()
    for file, blob in ((path, "1a"), (path.with_suffix(".data"), "2b")):
        (snapshot / file.name).symlink_to(Path("..", file.rename(path.parent / blob).name))
    assert statuses(snapshot / path.name) == {"right"}


def test_external_data_past_the_limit_is_refused(path):
    with pytest.raises(BadInput, match="--max-external-mb"):
        verify(path, limits=Limits(external_mb=4))


def test_a_length_that_is_not_the_shape_s_is_refused(path):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].dims[0] *= 2
    path.write_bytes(model.SerializeToString())
    with pytest.raises(BadInput, match=r"matrix0 is described wrongly: its shape takes"):
        verify(path)


@on_onnxruntime
def test_progress_tells_the_layer_and_the_time_left(path, capsys, monkeypatch):
    monkeypatch.setattr(status_line, "LOG_SECONDS", -1)
    statuses(path)
    lines = [x for x in capsys.readouterr().err.splitlines() if "of 27 in place" in x]
    assert lines
    assert all(line.endswith(" left") for line in lines)


@pytest.mark.parametrize(
    "example",
    [
        (Matmul(), [(2, 3, 40), (40, 50)]),
        (Matmul(transpose_b=True), [(40,), (50, 40)]),
        (InnerProduct(), [(2, 5, 8), (50, 40), (50,)]),
        (InnerProduct(transpose=True), [(2, 40), (40, 50)]),
        MatmulNBits(has_zero=True).on((2, 64), 50, 16, bias=True),
    ],
)
def test_a_product_in_blocks_has_the_value_and_bound_of_the_whole(example, monkeypatch):
    case = Case.of(*example)
    values = make_data(case, "normal", 0)
    [whole] = step(case, values)
    monkeypatch.setattr(large_weights, "BLOCK", 300)
    [joined] = step(case, values)
    assert len(list(large_weights.blocks(case))) > 2
    np.testing.assert_allclose(joined.value, whole.value, 0, 1e-12)
    np.testing.assert_allclose(joined.error, whole.error, 1e-4)


@on_onnxruntime
def test_a_refused_layer_is_found_in_a_model_too_large_to_cut_out(path, monkeypatch):
    def spoil(graph):
        for node in (node for node in graph.node if node.op_type == "Gather"):
            node.op_type = "Unheard"

    monkeypatch.setattr(locating, "MOST_CUT_OUT", 2 << 20)
    with deep.injected(spoil):
        assert deep.named(verify(path, backends=["onnxruntime"])) == {"/Gather0"}


def test_a_back_end_is_not_given_more_than_it_can_take(path):
    with Runner() as runner:
        model, _ = prepared(*recognised(path, LOWERED, Settings()), None, {}, runner, [])
    relax = backends()["relax"]
    assert not model.lack(relax)
    assert "up to 4 MiB" in model.lack(dataclasses.replace(relax, most_external_mb=4))
