"""The answer on the terminal is short, and in plain words."""

import dataclasses

import pytest
from checked import chain, checked, diverges, layer, passes
from reports import report

from opparity.harness.judging.results import OutputRow
from opparity.harness.report import outcomes
from opparity.harness.report.files import PAGE, SUMMARY, write_report
from opparity.harness.report.gist import gist
from opparity.harness.report.layer_text import conclusion
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.case import Case, Origin, merge
from opparity.ops.suite.casefile import CaseRecord, Skipped

A, B, C, D = LAYERS = [layer(name) for name in "abcd"]

ORT = (
    "Fail: [ONNXRuntimeError] : 1 : FAIL : /onnxruntime_src/onnxruntime/core/graph/utils.h:46 void "
    "onnxruntime::Validate(const std::map<std::string, int>&, bool) Opset 29 is under development."
)


OPENVINO_NODE = (
    "Check 'rank.compatible(0)' failed at src/core/src/op/swish.cpp:64:\nWhile validating node "
    "'opset4::Swish Swish_11 (opset1::Parameter x0[0]:f32[2,3]) -> (dynamic[...])' with "
    "friendly_name 'Swish_11':\n"
)
OPENVINO_PASS = (
    "RuntimeError: Exception from src/core/src/pass/graph_rewrite.cpp:298:\n[SwishFusion] END: "
    "node: opset1::Divide v4 (opset1::Add v3[0]:f32[2,3]) -> (f32[2,3]) CALLBACK HAS THROWN: "
    f"{OPENVINO_NODE}Swish input with beta must be scalar"
)
OPENVINO_IMPORT = (
    "FrontEnd API failed with OpConversionFailure:\nModel wasn't fully converted. Failed "
    "operations detailed log:\n-- MatMul-29 with a message:\n"
    "While validating ONNX node '<Node(MatMul): v0>': "
    f"{OPENVINO_NODE}Scalars are not supported.\nSummary:\n-- Conversion is failed for: MatMul-29"
)


def seen_as(result, **fields):
    return dataclasses.replace(
        result, findings=(dataclasses.replace(result.findings[0], **fields),)
    )


@pytest.mark.parametrize(
    ("raw", "plain"),
    [
        (ORT, "Opset 29 is under development"),
        (
            "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Non-zero status code returned. Status "
            "Message: /src/helper.h:45 onnxruntime::Helper::Helper(const Shape&) a == b was false. "
            "The tensor cannot be reshaped",
            "Non-zero status code returned. The tensor cannot be reshaped",
        ),
        (
            "RuntimeError: Exception from src/inference/src/cpp/core.cpp:97:\nCheck 'false' failed "
            "at src/frontends/report.cpp:151:\nModel wasn't fully converted.\n",
            "Model wasn't fully converted",
        ),
        (
            'Traceback (most recent call last):\n  File "/a/b.py", line 3, in f\n    g()\n'
            "ValueError: no such axis",
            "no such axis",
        ),
        (
            "F0101 10:00:00.1 77 blob.hpp:140] Check failed: n() <= 4 (5 vs. 4) Too many axes.\n"
            "*** Check failure stack trace: ***\n    @ 0x7f1234567890 google::LogMessage::Fail()",
            "Too many axes",
        ),
        (OPENVINO_PASS, "Swish input with beta must be scalar"),
        (OPENVINO_PASS[:-60], "see --verbose"),
        (OPENVINO_IMPORT, "Model wasn't fully converted. Scalars are not supported"),
        (
            " ".join(OPENVINO_IMPORT.split()),
            "Model wasn't fully converted. Scalars are not supported",
        ),
        (
            "cannot load the file: Exception from src/core.cpp:105:\nModel wasn't fully converted."
            "\nSummary:\n-- No conversion rule found for operations: my.Foo",
            "cannot load the file: Model wasn't fully converted. No conversion rule found for "
            "operations: my.Foo",
        ),
        ("tvm::relay::Build(x) at 0x7f1234567890", "see --verbose"),
        ("it has no operator aten::fft (line 7)", "it has no operator aten::fft (line 7)"),
    ],
)
def test_the_gist_of_a_library_s_error(raw, plain):
    assert gist(raw) == plain


def test_ten_lines_hold_the_answer_on_any_number_of_back_ends(tmp_path):
    results = []
    for at in range(12):
        one, two, three, four = (*LAYERS[at % 4 :], *LAYERS[: at % 4])
        name = f"runtime{at}"
        results += [
            diverges(one, backend=name),
            seen_as(diverges(two, verdict="refused", backend=name), detail=ORT),
            diverges(three, dataset="edges", backend=name),
            passes(four, "error", name, detail='Traceback\n  File "x.py"\nKeyError: 1'),
        ]
    skipped = [Skipped("net.onnx", 9 + at, "Mine", f"reason {at}") for at in range(40)]
    cases = list(map(CaseRecord.of, LAYERS))
    made = report(results, cases, skipped, command="check", documents=("net.onnx",))
    text = conclusion(made, tmp_path)
    assert len(text.splitlines()) == 9 and text.startswith("net.onnx: 4 of 44 layers are wrong")
    assert "wrong: a, b, c, d" in text and "opparity repro" in text and "fault of opparity" in text
    assert "Traceback" not in text and "ONNXRuntimeError" in conclusion(made, None, verbose=True)


def test_a_refusal_is_told_without_the_library_s_codes():
    made = checked([A], [seen_as(diverges(A, verdict="refused"), detail=ORT)])
    assert "is refused on torch: Opset 29 is under development\n" in conclusion(made, None)
    assert ORT in made.layers[0].reason


def test_a_file_that_does_not_load_is_never_right():
    made = checked([A, B], unloaded={"torch": {"net.onnx": f"torch cannot load the file: {ORT}"}})
    assert ([row.status for row in made.layers], outcomes.status(made)) == (["fails"] * 2, 1)
    assert "torch cannot load the file: Opset 29" in conclusion(made, None)


def test_a_custom_layer_leaves_the_others_their_status():
    unloaded = {"torch": {"net.onnx": "torch cannot load the file: my:Mine(-1) is not registered"}}
    made = checked([A], skipped=[Skipped("net.onnx", 9, "Mine", "unknown")], unloaded=unloaded)
    assert ([row.status for row in made.layers], outcomes.status(made)) == (
        ["right", "untested"],
        4,
    )
    assert "cannot load the file" in conclusion(made, None)


def test_a_changed_default_is_said_of_its_back_end(tmp_path):
    info = BackendInfo(version="1", unlike_default="It ran in float32.")
    made = dataclasses.replace(checked([A, B], [diverges(A)]), backends={"torch": info})
    assert "  torch: It ran in float32.\n" in conclusion(made, None)
    write_report(tmp_path, made)
    assert all("It ran in float32." in (tmp_path / name).read_text() for name in (PAGE, SUMMARY))


def test_an_overflow_is_the_model_s():
    made = checked([A], [seen_as(diverges(A), kind="overflow")], command="verify")
    assert outcomes.status(made) == 1 and "no fault of the runtime" in made.layers[0].reason
    for verbose in (False, True):
        text = conclusion(made, None, verbose)
        assert "overflows the model's own precision" in text and "reproducer" not in text


def test_the_yardstick_is_named():
    results = [
        seen_as(diverges(A), yardstick="typical"),
        passes(B, yardstick="typical", unjudged=1),
    ]
    rows = checked([A, B, C], results).layers
    assert [(row.status, "typical error" in row.reason) for row in rows] == [
        ("wrong", True),
        ("right", True),
        ("right", False),
    ]


def test_a_fault_that_is_not_located_is_told_briefly(tmp_path):
    origins = [Origin("net.onnx", at + 1, f"n{at}", type="Abs") for at in range(300)]
    stretch = dataclasses.replace(chain("a" * 300), chains=(tuple(origins),))
    layers = merge(Case.of(A.op, A.inputs, [origin]) for origin in origins)
    made = checked(
        [*layers, stretch], [seen_as(diverges(stretch), located=False)], command="verify"
    )
    assert outcomes.status(made) == 1 and {row.status for row in made.layers} == {"wrong"}
    write_report(tmp_path, made)
    texts = [conclusion(made, None, verbose) for verbose in (False, True)]
    for text in (*texts, made.layers[7].reason, (tmp_path / "summary.md").read_text()):
        assert "somewhere in n0 to n299" in text and "n150" not in text


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"rests_on": "mine", "size": 1.0, "error": 0.0}, "y rests on the untested node mine"),
        ({"size": 2.0, "error": 0.0, "open_elements": 1}, "leaves 1 element open"),
    ],
)
def test_an_output_claims_only_what_was_judged(fields, words):
    row = OutputRow(backend="torch", name="y", **fields)
    text = conclusion(dataclasses.replace(checked([A], command="verify"), outputs=(row,)), None)
    assert words in text and "exactly the oracle's." not in text
