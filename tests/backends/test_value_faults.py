"""Faults of real runtimes that only other values show. The files are model-labelled."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from commands import opparity, results

from opparity.harness.backend import backends
from opparity.harness.backends._narrowing import through_float32
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.case_run import CaseRun
from opparity.harness.running.runner import Runner
from opparity.ops.case import Case
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import expect
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.tensor import Tensor

FAULTS = Path(__file__).parent / "value_faults"


def test_the_loss_of_two_equal_logits_is_log_2_at_any_offset():
    case = Case.of(SoftmaxCrossEntropy("sparse", "none"), [(1, 2), Tensor((1,), "int32")])
    [right] = expect(case, [np.full((1, 2), 1e6, np.float32), np.zeros(1, np.int32)])
    assert right.value == pytest.approx(math.log(2))
    assert right.bound < 1e-4


@pytest.mark.parametrize("name", ["asin", "acos", "acosh"])
def test_the_ceiling_of_float32_holds_at_the_end_of_a_domain(name):
    case, x = Case.of(operators()[name](), [Tensor((1,), "float64")]), np.ones(1)
    [right] = expect(case, [x])
    error = abs(case.op.reference(x.astype(np.float32)) - right.value)
    assert error <= through_float32(case, [x], right) < 1e-3


def on(backend, *rest):
    return pytest.param(backend, *rest, marks=pytest.mark.runtime(backend), id=rest[0])


@pytest.mark.parametrize(
    ("backend", "name", "cause"),
    [
        on("openvino", "cast-large.onnx", "long-integers-through-int32"),
        on("openvino", "abs-int64.onnx", "long-integers-through-int32"),
        on("mindspore", "cross-entropy-offset.json", "maximum-added-back"),
        on("mindspore", "mean-of-empty.json", "empty-reduction-unwritten"),
    ],
)
def test_check_finds_it(backend, name, cause, tmp_path):
    done = opparity("check", FAULTS / name, "--backend", backend, "-n", 1, "--report", tmp_path)
    assert done.returncode == 1
    [result] = results(tmp_path)
    assert cause in {finding["known"]["id"] for finding in result["findings"]}


@pytest.mark.runtime("openvino")
def test_a_lost_nan_needs_the_special_data_set(tmp_path):
    command = ["check", FAULTS / "relu-nan.onnx", "--backend", "openvino", "-n", 1]
    assert opparity(*command).returncode == 0
    assert opparity(*command, "--data", "special", "--report", tmp_path).returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["run"]["options"]["data"] == ["special"]
    assert [row["status"] for row in report["layers"]] == ["fragile"]
    [result] = report["results"]
    [finding] = result["findings"]
    assert "expected nan, got 0" in finding["detail"]
    assert finding["known"]["kind"] == "convention"
    script = tmp_path / "bug.py"
    assert opparity("repro", tmp_path, result["case"], "--out", script).returncode == 0
    assert "np.nan" in script.read_text()


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param(name, marks=pytest.mark.runtime(name))
        for name, backend in backends().items()
        if backend.in_all
    ],
)
def test_an_extreme_of_infinities_alone_is_right_or_explained(backend):
    """Few seeds put nothing but -inf into a window, so the suite seldom shows it."""
    attributes = {
        "max_pool": {"kernel": (2, 1), "strides": (2, 1), "pads": (0, 0, 0, 0)},
        "adaptive_max_pool": {"sizes": (1, 1)},
        "reduce_max": {"axes": (2,)},
        "reduce_min": {"axes": (2,)},
    }
    x = np.float32([-np.inf, -np.inf, np.inf, np.inf, 1, -np.inf]).reshape(1, 3, 2, 1)
    with Runner() as runner:
        for name, own in attributes.items():
            case = Case.of(operators()[name](**own), [x.shape])
            case_run = CaseRun(case, runner.runtime(backend), runner.divergences(backend))
            case_run.take(Sample.of(case, "special", [x]))
            result = case_run.result()
            assert result.verdict in ("pass", "unsupported") or result.known, result


def causes(backend, name, attrs, *values):
    case = Case.of(operators()[name](**attrs), [Tensor(x.shape, x.dtype.name) for x in values])
    with Runner() as runner:
        case_run = CaseRun(case, runner.runtime(backend), runner.divergences(backend))
        case_run.take(Sample.of(case, "special", values))
        return {
            each.known and (each.known.id, each.known.kind) for each in case_run.result().findings
        }


@pytest.mark.runtime("relax")
def test_an_argmax_of_nan_is_a_convention_and_one_of_a_masked_row_a_bug(tmp_path):
    command = ["check", FAULTS / "argmax-nan.onnx", "--backend", "relax", "-n", 1]
    assert opparity(*command, "--data", "special", "--report", tmp_path).returncode == 1
    [result] = results(tmp_path)
    assert {finding["known"]["kind"] for finding in result["findings"]} == {"convention"}
    masked = np.float32([[-np.inf, -np.inf], [1, 2]])
    assert causes("relax", "argmax", {"axis": 1}, masked) == {("argmax-of-a-masked-row", "bug")}


@pytest.mark.runtime("mindspore")
def test_a_masked_row_spoils_the_rows_after_it():
    x = np.float32([[0, 1], [-np.inf, -np.inf], [2, 1]])
    assert causes("mindspore", "softmax", {"axis": 1}, x) == {
        ("softmax-stops-at-a-masked-row", "bug")
    }


@pytest.mark.parametrize(
    ("backend", "name", "cause"),
    [
        on("openvino", "cast-overflow", "float16-between-casts-is-not-rounded"),
        on("relax", "argmax-nan", "nan-has-no-rank"),
    ],
)
def test_verify_names_the_cause(backend, name, cause, tmp_path):
    files = FAULTS / f"{name}.onnx", "--inputs", FAULTS / f"{name}.npz"
    assert opparity("verify", *files, "--backend", backend, "--report", tmp_path).returncode == 1
    found = [finding["known"] for result in results(tmp_path) for finding in result["findings"]]
    assert found and {known and known["id"] for known in found} == {cause}


def test_an_unknown_data_set_is_bad_usage():
    done = opparity("run", "--op", "relu", "--data", "specail")
    assert done.returncode == 2
    assert "did you mean special" in done.stderr


@pytest.mark.runtime("openvino")
@pytest.mark.parametrize(
    ("name", "last", "status"),
    [
        ("attention_mask", "Sub(one, column)", 0),
        ("tokens", "Gather(table, column)", 0),
        ("counts", "Sub(one, column)", 1),
    ],
)
def test_masks_and_indices_get_no_large_integers(name, last, status, tmp_path):
    kind = "float" if "table" in last else "int64"
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    net (int64[6] {name}) => ({kind}[6, 1] y)
    <int64[1] axes = {{1}}, int64 one = {{1}}, float[3] table = {{1, 2, 3}}>
    {{ column = Unsqueeze({name}, axes)  y = {last} }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    done = opparity("check", tmp_path / "model.onnx", "--backend", "openvino", "-n", 1)
    assert done.returncode == status, done.stdout


NAN, INF = np.nan, np.inf
ATTENDED = np.float32([[NAN, 0, -1.5, NAN], [NAN, 0, NAN, -0.7], [0, NAN, 1, NAN]])
SCATTERED = [
    np.float32([[[1, 2], [3, 4]]]),
    np.zeros((1, 2, 1), int),
    np.float32([[[NAN], [9]]]),
]


@pytest.mark.parametrize(
    ("backend", "name", "attrs", "values"),
    [
        pytest.param(*row, id=f"{row[0]}-{row[1]}", marks=pytest.mark.runtime(row[0]))
        for row in (
            ("ncnn", "normalize", {"axes": (1, 2)}, [np.float32([[[NAN, -2, 1]]])]),
            ("ncnn", "reduce_l2", {"axes": (0,)}, [np.float32([[INF, NAN, 1, 2] * 2])]),
            ("torch", "attention", {}, list(ATTENDED.reshape(3, 1, 1, 2, 2))),
            ("relax", "scatter_elements", {"reduction": "max"}, SCATTERED),
            ("relay", "scatter_elements", {"reduction": "max"}, SCATTERED),
        )
    ],
)
def test_what_a_special_value_spoils_has_a_known_cause(backend, name, attrs, values):
    found = causes(backend, name, attrs, *values)
    assert found
    assert None not in found


@pytest.mark.runtime("mindspore")
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_mindspore_has_no_relu6_of_integers(dtype):
    case = Case.of(operators()["relu6"](), [Tensor((1,), dtype)])
    with Runner() as runner:
        case_run = CaseRun(case, runner.runtime("mindspore"), ())
        case_run.take(Sample.generated(case, "normal", 0))
        assert case_run.result().verdict == "unsupported"
