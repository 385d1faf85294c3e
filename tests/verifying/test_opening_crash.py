"""The run that only tells a model's shapes is a run of the model too."""

import itertools
from unittest import mock

import deep_models as deep
import onnx
import pytest

from opparity.harness.report import outcomes
from opparity.harness.runtimes.client import Reply
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying import verify


@pytest.mark.runtime("onnxruntime")
def test_a_crash_in_the_first_run_is_a_finding(tmp_path):
    n, calls, run = deep.Net(), itertools.count(), Runtime.run
    y = n("Relu", n("Unique", "x"))
    onnx.save(n.model({"x": (onnx.TensorProto.FLOAT, (4,))}, y), tmp_path / "net.onnx")

    def crashes_once(runtime, program, **settings):
        return run(runtime, program, **settings) if next(calls) else Reply("crash", message="died")

    with mock.patch.object(Runtime, "run", crashes_once):
        report = verify(tmp_path / "net.onnx", backends=["onnxruntime"])
    assert outcomes.status(report) == 1
    assert any("now and then" in row.reason for row in report.layers)
