"""ncnn and OpenVINO on emulated ARM processors: their defaults, allowances and own faults."""

import platform
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import opparity
from entry_modes import CORTEX, NEOVERSE, X86

from opparity.harness.backend import backends
from opparity.harness.judging.attempt import Sample
from opparity.harness.report import store
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.sequence.fourier import Dft
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Tensor

on_x86 = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)
LARGE_WEIGHT = Path(__file__).parents[1] / "verifying" / "net_faults" / "ncnn-default-options"
NET = """7767517
3 3
Input x 0 1 x 0=1024 1=20
Gemm gemm 1 1 x y 3=1 5=1 6=1 8=12 9=1024 10=-1
InnerProduct fc 1 1 y z 0=7 1=1 2=84
"""


def verify(folder, *words):
    done = opparity("verify", *words, "--report=r", cwd=folder)
    return done.returncode, store.load_report(folder / "r")


@on_x86
@pytest.mark.runtime("ncnn")
@pytest.mark.parametrize(
    ("machine", "precisions", "allowance"),
    [("cortex-a53", (), "float16-gemm"), ("neoverse-n1", ("float16",), "float16-sums")],
)
def test_ncnns_defaults_are_judged_and_raise_no_alarm(tmp_path, machine, precisions, allowance):
    (tmp_path / "net.param").write_text(NET)
    status, report = verify(tmp_path, "net.param", "--machine", machine)
    assert (status, report.run.options.precisions) == (0, precisions)
    assert allowance in {name for result in report.results for name in result.allowances}


@pytest.mark.runtime("ncnn")
def test_a_weight_past_float16_is_wrong_where_the_whole_net_is_narrowed(tmp_path):
    param, weights, inputs = map(LARGE_WEIGHT.with_suffix, (".param", ".bin", ".npz"))
    words = [param, "--weights", weights, "--inputs", inputs, "--precision=float16"]
    status, report = verify(tmp_path, *words)
    assert (status, [f.kind for r in report.results for f in r.findings]) == (1, ["overflow"])


def test_beside_others_ncnn_runs_in_float32_and_says_so():
    record = backends()["ncnn"].by_default.fitted(NEOVERSE.features)
    assert "defaults" not in record.settings and "float32" in record.unlike_default


@pytest.mark.parametrize(
    ("machine", "dtype", "least"),
    [
        (X86, "float32", 9),
        (CORTEX, "float16", 8),
        (NEOVERSE, "float32", 8),
        (NEOVERSE, "float16", 16),
    ],
)
def test_winograd_is_allowed_from_the_processors_own_number_of_channels(machine, dtype, least):
    record = backends()["ncnn"].fitted(machine.features)

    def is_allowed(channels):
        shapes = (1, channels, 9, 9), (4, channels, 3, 3)
        case = Case.of(Conv(), [Tensor(shape, dtype) for shape in shapes])
        return "winograd" in {allowance.name for allowance in record.allowed(case)}

    assert (is_allowed(least - 1), is_allowed(least)) == (False, True)


def test_float16_sums_pass_but_dropped_terms_do_not():
    case = Case.of(InnerProduct(), [Tensor((16, 576), "float16"), Tensor((16, 576), "float16")])
    plain = Sample.generated(case, "one_sign", 0)
    allowed = plain.widened(backends()["ncnn"].fitted(NEOVERSE.features))
    x, weight = plain.values
    sums = np.cumsum(x[:, None] * weight, -1, dtype=np.float16)
    assert plain.judge([sums[..., -1]]).problem
    assert not allowed.judge([sums[..., -1]]).problem
    assert allowed.judge([sums[..., -33]]).problem


@on_x86
@pytest.mark.runtime("openvino")
def test_openvinos_faults_on_arm_fit_far_relatives_of_their_witnesses():
    causes = {
        Case.of(Dft(1, 16, inverse=True), [(1, 11, 3, 2)]): "arm-fft-computes-one-block",
        Case.of(ConvTranspose((3,), (5, 0)), [(1, 2, 6), (2, 1, 4)]): (
            "arm-transposed-padding-miscounted"
        ),
    }
    with Runner(Settings(machine="cortex-a53")) as runner:
        for case, cause in causes.items():
            [result] = runner.run(case, ["openvino"])
            assert result.known and cause in {finding.known.id for finding in result.findings}
