"""Input past a limit is refused before anything is allocated, with the option that raises it."""

import json
import resource

import pytest
from commands import opparity

MEMORY_CAP = 768 << 20

NET = 'input: "data"\ninput_shape { dim: 1 dim: %d }\n'
RELU = 'layer { name: "relu" type: "ReLU" bottom: "data" top: "data" }\n'


def cap_memory(size=MEMORY_CAP):
    resource.setrlimit(resource.RLIMIT_AS, (size, size))


def refusal(path, *options):
    done = opparity("check", path, *options, preexec_fn=cap_memory)
    assert done.returncode == 2, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("megabytes", "option"), [(3000, "--max-file-mb"), (1500, "--max-text-mb")]
)
def test_file_size(tmp_path, megabytes, option):
    path = tmp_path / "huge.prototxt"
    with path.open("w") as file:
        file.write(NET % 4 + RELU)
        file.truncate(megabytes << 20)
    assert option in refusal(path)


@pytest.mark.parametrize(
    ("text", "options", "option", "line"),
    [
        (NET % 10**12 + RELU, [], "--max-elements", 3),
        (NET % 4 + "layer { " + "a { " * 100_000, [], "--max-nesting", 3),
        (NET % 4 + RELU * 20, ["--max-nodes", "10"], "--max-nodes", ""),
        (
            '{"format": 1, "cases": [\n{"op": "relu", "inputs": [{"shape": [1000000, 1000000]}]}]}',
            [],
            "--max-elements",
            2,
        ),
    ],
    ids=["tensor", "nesting", "nodes", "case-file"],
)
def test_content(tmp_path, text, options, option, line):
    path = tmp_path / "model"
    path.write_text(text)
    message = refusal(path, *options)
    assert f"{path}:{line}" in message
    assert option in message


def test_the_option_raises_the_limit(tmp_path):
    path = tmp_path / "model"
    path.write_text(NET % 10**12 + RELU)
    done = opparity("derive", path, "--max-elements", 10**12, preexec_fn=cap_memory)
    assert done.returncode == 0
    assert '"relu"' in done.stdout


def test_a_text_just_past_its_limit(tmp_path):
    path = tmp_path / "model"
    path.write_text((NET % 4 + RELU).ljust((1 << 20) + 1))
    assert "1.01 is past the limit of 1;" in refusal(path, "--max-text-mb", "1")


IMAGE = 'input: "data"\ninput_shape { dim: 1 dim: 1 dim: 1024 dim: 1024 }\n'
COSTLY = {
    "--max-memory-mb": 'type: "Convolution" '
    "convolution_param { num_output: 1 kernel_size: 1 pad: 20000 stride: 20000 }",
    "--max-work": 'type: "Pooling" pooling_param { pool: AVE kernel_size: 512 stride: 1 }',
    "--max-elements": 'type: "InnerProduct" inner_product_param { num_output: 300000 }',
}


def costly(option):
    return f'layer {{ name: "costly" bottom: "data" top: "{option}" {COSTLY[option]} }}\n'


@pytest.mark.parametrize("option", COSTLY)
def test_a_model_of_one_costly_layer(tmp_path, option):
    path = tmp_path / "model"
    path.write_text(IMAGE + costly(option))
    assert option in refusal(path)


@pytest.mark.runtime("caffe")
def test_a_costly_layer_costs_only_itself(tmp_path):
    path = tmp_path / "model"
    path.write_text(IMAGE + RELU + "".join(map(costly, COSTLY)))
    options = ["--backend=caffe", "-n1", "--report", tmp_path]
    done = opparity("check", path, *options, preexec_fn=lambda: cap_memory(3 << 30))
    assert done.returncode == 4, done.stdout
    relu, *others = json.loads((tmp_path / "report.json").read_text())["layers"]
    assert relu["status"] == "right"
    for row, option in zip(others, COSTLY, strict=True):
        assert row["status"] == "untested" and option in row["reason"]
    assert "left out by a limit" in done.stdout
