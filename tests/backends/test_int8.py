"""Quantised models through `check`, on real runtimes. The files are model-labelled."""

import json
from pathlib import Path

import pytest
from commands import opparity

FAULTS = Path(__file__).parent / "value_faults"


@pytest.mark.runtime("onnxruntime")
def test_check_catches_the_fused_average_pool(tmp_path):
    model = FAULTS / "qdq-avg-pool.onnx"
    done = opparity("check", model, "--backend", "onnxruntime", "-n", 1, "--report", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 1
    assert "wrong" in {row["status"] for row in report["layers"]}
    causes = {f["known"]["id"] for result in report["results"] for f in result["findings"]}
    assert causes == {"fused-avg-pool-counts-overhang"}
