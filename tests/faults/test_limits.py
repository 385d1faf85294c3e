"""Input past a limit is refused before anything is allocated, with the option that raises it."""

import resource

import pytest
from commands import opparity

MEMORY_CAP = 768 << 20

NET = 'input: "data"\ninput_shape { dim: 1 dim: %d }\n'
RELU = 'layer { name: "relu" type: "ReLU" bottom: "data" top: "data" }\n'


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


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
