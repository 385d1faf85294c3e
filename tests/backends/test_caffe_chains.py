"""`check` on a prototxt finds what Relay's importer does across layers, and Caffe does not."""

import json

import pytest
from commands import opparity

pytestmark = pytest.mark.runtime("caffe", "relay-caffe")

PRODUCT = "bottom: 'z' eltwise_param { operation: PROD }"
NETS = {
    "in_place": ("right", [("BatchNorm", "x", "x"), ("Scale", "x", "x"), ("ReLU", "x", "x")]),
    "unrelated_scale": ("wrong", [("BatchNorm", "x", "l0"), ("Scale", "z", "l1")]),
    "second_reader": (
        "wrong",
        [("BatchNorm", "x", "l0"), ("Scale", "l0", "l1"), ("ReLU", "l0", "l2")],
    ),
    "own_top": ("fails", [("BatchNorm", "x", "normed"), ("Scale", "normed", "normed")]),
    "two_pairs": ("fails", [("BatchNorm", "x", "x"), ("Scale", "x", "x")] * 2),
    "in_place_product": ("wrong", [("Eltwise", "x", "x", PRODUCT), ("TanH", "x", "l1")]),
}


def net_text(layers):
    shape = "input_param { shape { dim: 1 dim: 2 dim: 2 dim: 2 } }"
    lines = [f"layer {{ name: '{x}' type: 'Input' top: '{x}' {shape} }}" for x in "xz"]
    for index, (kind, bottom, top, *rest) in enumerate(layers):
        head = f"name: 'l{index}' type: '{kind}' bottom: '{bottom}' top: '{top}'"
        lines.append(f"layer {{ {head} {' '.join(rest)} }}")
    return "\n".join(lines)


def test_faults_between_layers_are_found(tmp_path):
    for name, (_, layers) in NETS.items():
        (tmp_path / f"{name}.prototxt").write_text(net_text(layers))
    options = ["--backend=caffe", "--backend=relay-caffe", "-n", 1, "--report", tmp_path / "out"]
    done = opparity("check", *tmp_path.glob("*.prototxt"), *options)
    assert done.returncode == 1, done.stdout + done.stderr
    rows = json.loads((tmp_path / "out" / "report.json").read_text())["layers"]
    assert {row["status"] for row in rows if row["backend"] == "caffe"} == {"right"}
    imported = [row for row in rows if row["backend"] == "relay-caffe"]
    for name, (status, _) in NETS.items():
        found = {row["status"] for row in imported if row["document"] == f"{name}.prototxt"}
        assert found | {"right"} == {status, "right"}, (name, done.stdout)
