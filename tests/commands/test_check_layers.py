"""Every computing layer of a model has its row, whatever keeps it from running."""

import json
import os

import pytest
from commands import opparity

from opparity.harness.backend import reading
from opparity.harness.readers.derive import derive, formats
from opparity.harness.report import store
from opparity.harness.report.recorder import Recorder
from opparity.ops.suite.casefile import FORMAT

HEAD = 'input: "data"\ninput_shape { dim: 1 dim: 2 dim: 4 dim: 4 }\n'
NET = f"""{HEAD}\
layer {{ name: "first" type: "ReLU" bottom: "data" top: "a" }}
layer {{ name: "pool" type: "Pooling" bottom: "a" top: "b" pooling_param {{ kernel_size: 2 }} }}
layer {{ name: "second" type: "ReLU" bottom: "b" top: "c" }}
"""

on_caffe = pytest.mark.runtime("caffe")


def rows(folder):
    return json.loads((folder / "report.json").read_text())["layers"]


@pytest.fixture
def check(tmp_path):
    def call(*options, text=NET, report="report"):
        path = tmp_path / "net.prototxt"
        path.write_text(text)
        done = opparity(
            "check", path, "--backend=caffe", "-n1", *options, "--report", tmp_path / report
        )
        return done, rows(tmp_path / report)

    return call


@on_caffe
@pytest.mark.parametrize(
    ("option", "untested"),
    [
        (["--op", "relu"], ["pool"]),
        (["--op", "graph"], ["first", "pool", "second"]),
        (["--case", "max_pool"], ["first", "second"]),
        (["--sample", "1"], ["second"]),
    ],
)
def test_a_layer_that_an_option_leaves_out_is_untested(check, option, untested):
    done, layers = check(*option)
    assert [row["name"] for row in layers if option[0] in row["reason"]] == untested
    assert [row["name"] for row in layers if row["status"] != "right"] == untested
    assert done.returncode == 4 and "untested" in done.stdout.splitlines()[0]


@on_caffe
def test_min_coverage_is_a_gate(check):
    done, _ = check("--op=relu", "--min-coverage=70")
    assert done.returncode == 4 and "66.6% of the layers" in done.stdout


@on_caffe
def test_shards_and_journals_give_the_rows_of_the_whole(check, tmp_path):
    done, whole = check("--min-coverage=100")
    assert done.stdout.startswith("net.prototxt: All 3 layers are right")
    for index in (1, 2):
        done, part = check("--min-coverage=100", f"--shard={index}/2", report=str(index))
        assert done.returncode == 0 and len(part) == 3
        assert any("another shard" in row["reason"] for row in part)
    merged = opparity("merge", tmp_path / "1", tmp_path / "2", "--report", tmp_path / "merged")
    assert (merged.returncode, rows(tmp_path / "merged")) == (0, whole)

    made = store.load_report(tmp_path / "report")
    recorder = Recorder(tmp_path / "killed", made.run, (), None, made.cases, ["caffe", "ncnn"])
    pool = next(result for result in made.results if "pool" in result.case)
    recorder.add(made.cases[0], pool, made.backends["caffe"])
    recorder._journal.close()
    assert opparity("recover", tmp_path / "killed").returncode == 0
    recovered = rows(tmp_path / "killed")
    assert [row for row in recovered if row["status"] == "right"] == [whole[1]]
    assert sum("the run stopped" in row["reason"] for row in recovered) == 5


@on_caffe
@pytest.mark.parametrize("options", [[], ["--op=relu"]])
def test_an_invalid_layer_fails(check, options):
    done, layers = check(*options, text=NET.replace("kernel_size: 2", "kernel_size: 9"))
    assert done.returncode == 1
    assert [row["status"] for row in layers] == ["right", "fails", "untested"]
    assert "invalid" in layers[1]["reason"]


@on_caffe
def test_the_shape_of_an_intermediate_value_wins_back_the_later_layers(check):
    text = NET.replace('"Pooling"', '"Mine"')
    done, layers = check("--verbose", text=text)
    assert [row["status"] for row in layers] == ["right", "untested", "untested"]
    assert "that leaves 1 later layer untested too: second" in done.stdout
    assert done.stdout.splitlines()[-2] == "net.prototxt: 2 of 3 layers are untested"
    _, layers = check("--input=b=1x2x3x3", text=text)
    assert [row["status"] for row in layers] == ["right", "untested", "right"]


def case_file(path, **origin):
    place = {"document": "net.onnx", "line": 1, "name": "only", "type": "Relu", **origin}
    case = {"op": "relu", "inputs": [{"shape": [2]}], "origins": [place]}
    path.write_text(json.dumps({"format": FORMAT, "cases": [case]}))
    return path


@on_caffe
def test_a_model_that_the_standard_leaves_open_exits_4(tmp_path):
    done = opparity("check", case_file(tmp_path / "m", unspecified="any size"), "--backend=caffe")
    assert done.returncode == 4
    assert "1 layer is untested" in done.stdout and "runtimes differ" in done.stdout


def test_a_model_of_one_invalid_node_exits_1_and_names_the_native_back_ends(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(HEAD + 'layer { name: "p" type: "Pooling" bottom: "data" top: "p" }')
    done = opparity("check", path, "--backend=native", "--op=relu", "--report", tmp_path)
    assert done.returncode == 1
    found = [(row["backend"], row["status"]) for row in rows(tmp_path)]
    assert found == [("caffe", "fails"), ("relay-caffe", "fails")]


def test_a_valid_model_of_which_nothing_can_be_tested_exits_4(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(HEAD + 'layer { name: "p" type: "Mine" bottom: "data" top: "p" }')
    done = opparity("check", path, "--backend=caffe", "--min-coverage=0")
    assert done.returncode == 4 and "No layer was tested" in done.stdout


def test_every_format_of_models_has_a_native_dialect(tmp_path):
    lacking = [kind.name for kind in formats() if not reading([kind.dialect])]
    assert lacking == ["an opparity case file"]
    assert derive([case_file(tmp_path / "m", dialect="onnx")]).dialects == {"onnx"}
    done = opparity("check", case_file(tmp_path / "m"), "--backend=native")
    assert done.returncode == 2 and "no back end here reads this format" in done.stderr


def test_a_file_whose_name_is_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"mod\xe8le.prototxt")
    path.write_text(NET + 'layer { name: "mine" type: "Mine" bottom: "c" top: "d" }')
    derived = json.loads(opparity("derive", path).stdout)
    assert derived["cases"][0]["origins"][0]["document"] == r"mod\xe8le.prototxt"
    assert derived["skipped"][0]["document"] == r"mod\xe8le.prototxt"
    assert "graph" not in {case["op"] for case in derived["cases"]}
