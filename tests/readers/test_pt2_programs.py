"""Programs that PyTorch itself has exported, against what it computes in float64."""

import subprocess

import numpy as np
import pytest
from commands import ROOT, opparity
from param_files import by_name, reasons

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.document import Document
from opparity.harness.readers.pytorch.exported import read_program
from opparity.harness.readers.pytorch.table import RULES, rule_name
from opparity.harness.readers.pytorch.whole import Lacking, read_whole
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.indexing.assign import Assign

pytestmark = pytest.mark.runtime("torch")
SCRIPT = ROOT / "tests" / "support" / "torch_programs.py"
BOTH = ("elementwise", "reductions", "movement", "layers", "updates", "training")
ONLY_IN_PNNX = """
    tanhshrink softsign softmin lppool localresponsenorm normalize interpolate upsamplingbilinear
    upsamplearea upsampletrilinear zeropad constantpad reflectpad replicatepad circularpad
    upsample upsamplingnearest
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    python = Runtime(backends()["torch"], Settings()).python
    subprocess.run([python, "-P", SCRIPT, folder], check=True, timeout=600)
    return folder


def whole(folder, name):
    return read_whole((folder / f"{name}.pt2").read_bytes())


@pytest.mark.parametrize("name", [*BOTH, *(f"{name}.core" for name in BOTH), "recurrent", "net"])
def test_the_oracle_computes_what_pytorch_does(folder, name):
    program, right = whole(folder, name), np.load(folder / f"{name.partition('.')[0]}.npz")
    given = [
        x.load() if x.position is None else right[f"input {x.position}"] for x in program.inputs
    ]
    outputs = program.case.reference(given)
    assert {f"result {at}" for at in program.results} == {
        k for k in right if k.startswith("result")
    }
    # Attributes are float32, and core ATen works out an interpolation's places in float32.
    tolerance = 1e-5 if name == "layers.core" else 3e-7
    for position, at in program.results.items():
        y, title = right[f"result {position}"], right["titles"][position]
        assert (outputs[at].shape, outputs[at].dtype.kind) == (y.shape, y.dtype.kind), title
        np.testing.assert_allclose(1.0 * outputs[at], y, tolerance, tolerance, err_msg=title)
    for at, x in enumerate(program.inputs):
        if x.kind in ("input", "buffer"):
            after = outputs[program.mutated[at]] if at in program.mutated else given[at]
            key = x.name if x.position is None else x.position
            np.testing.assert_allclose(
                1.0 * after, right[f"after {key}"], 3e-7, 3e-7, err_msg=x.name
            )


def test_those_programs_reach_every_rule_of_the_table(folder):
    documents = [Document(path) for path in folder.glob("*.pt2")]
    nodes = (x for d in documents for x in read_program(d).archive.model.graph_module.graph.nodes)
    reached = {RULES.get(rule_name(node.target.split(".")[-2])) for node in nodes}
    missed = {name for name, rule in RULES.items() if rule not in reached}
    assert missed <= set(ONLY_IN_PNNX.split())


def test_promotion_and_autocast_are_casts_and_gradients_stop_where_they_do(folder):
    program = whole(folder, "mixed")
    graph = program.case.op
    computed = [(s.case.op.name, s.case.inputs[0].dtype) for s in graph.steps]
    assert [step for step in computed if step[0] not in ("cast", "reshape")] == [
        ("inner_product", "bfloat16"),
        ("layer_norm", "float32"),
        ("add", "float32"),
        ("reduce_sum", "float32"),
        ("mul", "float16"),
        ("compare", "float32"),
        ("reduce_sum", "float32"),
    ]
    dtypes = "bfloat16 float32 float16 bool float32 float32"
    assert [y.dtype for y in program.case.outputs] == dtypes.split()
    stops = [s.case.op.name for s in graph.steps if s.outputs[0] in program.detached]
    assert stops == ["inner_product", "reshape"]


def test_weights_are_read_by_their_strides_from_a_shared_storage(folder):
    stored = {x.name: x.load() for x in whole(folder, "net").inputs if x.kind != "input"}
    np.testing.assert_array_equal(stored["part"], np.arange(12).reshape(3, 4)[:, 1:].T)
    assert stored["narrow"].tolist() == [1.5, -3, 2.0**100]
    assert stored["shift"].tolist() == [1, 2, 3]


def test_a_layer_has_its_module_and_its_source_line(folder):
    lines = SCRIPT.read_text().split("\n")
    line = next(at for at, text in enumerate(lines, 1) if "self.block(image)" in text)
    layers = by_name(derive([folder / "net.pt2"]))
    assert layers[f"block.0/conv2d (torch_programs.py:{line})"].inputs[0].shape == (2, 2, 4, 4)
    in_place = layers[f"block.1/relu_ (torch_programs.py:{line})"]
    assert in_place.op.steps[-1].case.op == Assign()


def test_one_input_sets_a_symbol_for_all(folder):
    derived = derive([folder / "net.pt2"], {"image": (5, 2, 4, 4)})
    shapes = {case.op.name: case.inputs[0].shape for case in derived.cases}
    assert not reasons(derived)
    assert (shapes["reduce_sum"], shapes["mul"]) == ((5,), (15,))


@pytest.mark.parametrize("shape", [(65, 2, 4, 4), (2, 2, 4, 5), (2, 2, 4)])
def test_a_shape_that_the_program_would_refuse_is_refused(folder, shape):
    with pytest.raises(BadInput, match=r"--input image: the program takes \[s\d+, 2, 4, 4\]"):
        derive([folder / "net.pt2"], {"image": shape})


def test_an_operator_that_we_lack_is_named_and_costs_only_itself(folder):
    derived = derive([folder / "lacking.pt2"])
    assert {"relu", "tanh"} <= {case.op.name for case in derived.cases}
    with pytest.raises(Lacking) as raised:
        whole(folder, "lacking")
    for words in ("aten.special_i0.default", "aten.lgamma_.default", "at random", "aten.index."):
        assert words in str(raised.value)


@pytest.mark.parametrize("name", ["weights.pt", "script.pt"])
def test_other_files_of_pytorch_are_told_apart(folder, name):
    with pytest.raises(BadInput, match=r"weights or TorchScript.*torch\.export\.save"):
        derive([folder / name])


@pytest.mark.parametrize("name", ["net.pt2", "updates.pt2"])
def test_check_runs_a_program_on_pytorch(folder, name):
    done = opparity("check", folder / name, "--backend", "torch", "-n", "1")
    assert done.returncode == 0, done.stdout
    assert "layers are right" in done.stdout
