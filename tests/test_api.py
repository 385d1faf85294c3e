"""What `import opparity` offers, and the manual's examples of it."""

import re
import subprocess
import sys
from importlib.metadata import version
from typing import Unpack, get_type_hints

import numpy as np
import pytest
from commands import ROOT
from hypothesis import HealthCheck, given, settings

import opparity
from opparity.harness.api.models import CheckOptions, VerifyOptions
from opparity.harness.cli import build_parser
from opparity.ops.mutants import implementations
from opparity.ops.operator import operators

MANUAL = (ROOT / "docs/api.md").read_text()
EXAMPLES = "\n\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))


def naive_softmax(x, axis):
    with np.errstate(all="ignore"):
        return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.mark.runtime("caffe")
def test_the_manual_s_examples_pass(tmp_path):
    (tmp_path / "test_manual.py").write_text(EXAMPLES)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = [sys.executable, "-m", "pytest", "-q", "test_manual.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert (
        f"{len(opparity.cases('softmax', dtype='float32', flatten=False)) + 3} passed"
        in done.stdout
    )


def test_a_failure_reads_as_in_the_manual():
    with pytest.raises(AssertionError) as caught:
        opparity.assert_conforms(naive_softmax, "softmax", [(4, 9)], axis=1)
    assert str(caught.value) in MANUAL


def test_the_import_loads_nothing_and_judging_no_test_library():
    script = """if True:
        import importlib, sys, opparity
        assert "numpy" not in sys.modules
        opparity.assert_conforms(abs, "abs", [(3,)])
        assert not {"pytest", "hypothesis", "onnx", "torch", "tvm"} & set(sys.modules)
        importlib.import_module("opparity.harness.cli").build_parser(None)
        assert "hypothesis" not in sys.modules
        assert opparity.strategies.cases("abs")
        print(opparity.__version__)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == version("opparity")


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "words"),
    [
        ("sofmax", [(4, 9)], {}, "did you mean softmax"),
        ("softmax", [(4, 9)], {"dim": 1}, "its attributes are: axis, flatten=False"),
        ("softmax", [(4, 9)], {"axis": "last"}, "Expected `int`"),
        ("softmax", [(4, 9)], {"axis": 2}, "axis 2 is outside rank 2"),
        ("softmax", (4, 9), {}, "is not like"),
        ("softmax", None, {}, "one shape for each input"),
        ("softmax", [(4, 9.5)], {}, "is not like"),
        ("softmax", ["float[4]"], {}, "is not like"),
        ("softmax", [(4, -1)], {"axis": 1}, "negative extent"),
        ("matmul", [(2, 3), (4, 2)], {}, "a valid case: matmul"),
    ],
)
def test_arguments_that_describe_no_case_are_a_value_error(op, shapes, attributes, words):
    with pytest.raises(ValueError, match=words):
        opparity.assert_conforms(naive_softmax, op, shapes, **attributes)


@pytest.mark.parametrize("op", operators())
def test_no_operator_stumbles_over_shapes_that_do_not_fit(op):
    valid = opparity.cases(op)[0]
    tensors = [str(tensor) for tensor in valid.inputs]
    for shapes in ([()], [(2,)] * 2, [(2, 3)] * 7, tensors[1:], [*tensors[:-1], ()], ["bool[2]"]):
        with pytest.raises((ValueError, ZeroDivisionError)) as caught:
            opparity.assert_conforms(lambda *_: 1 / 0, op, shapes, **valid.op.attributes())
        said = [str(caught.value), *getattr(caught.value, "__notes__", [])]
        assert re.search("a valid case|data set", said[-1])


@pytest.mark.parametrize("op", [*operators(), "graph"])
def test_a_strategy_is_healthy_and_its_cases_reach_a_kernel(op):
    # The health checks end with the tenth example. That of speed would measure the machine.
    @settings(max_examples=11, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
    @given(opparity.strategies.graphs() if op == "graph" else opparity.strategies.cases(op))
    def reaches_the_kernel(case):
        assert (case.op.name, case.invalid) == (op, None)
        with pytest.raises(ZeroDivisionError):
            opparity.assert_conforms(lambda *_: 1 / 0, case)

    reaches_the_kernel()


@pytest.mark.parametrize("name", ["sofmax", None, ["softmax"]])
def test_a_strategy_refuses_a_bad_name_at_once(name):
    with pytest.raises(ValueError, match="operator"):
        opparity.strategies.cases(name)


def test_a_function_gets_the_attributes_that_it_names():
    seen = []

    def by_name(x, *, axis=None, other=None):
        seen.append((axis, other))
        return np.flip(x, axis) * np.nan

    def any_keyword(*inputs, **attributes):
        seen.append(attributes)

    for function in (by_name, any_keyword):
        with pytest.raises(AssertionError):
            opparity.assert_conforms(function, "softmax", [(2, 3)], axis=np.int64(-1))
    assert seen == [(1, None), {"axis": 1}]


def test_an_input_may_have_an_attribute_s_name():
    def join(axis, other):
        return np.concatenate([axis, other], 1)

    opparity.assert_conforms(join, "concat", [(2, 3)] * 2, axis=1)


def test_a_failure_names_the_attributes_that_the_function_never_saw():
    (case,) = opparity.cases("softmax", flatten=True)[:1]
    with pytest.raises(AssertionError, match="no parameter for: flatten"):
        opparity.assert_conforms(naive_softmax, case)


@pytest.mark.parametrize("wanted", [{"dtype": "int8"}, {"axis": 9}, {"dim": 1}])
def test_a_filter_that_leaves_no_case_lists_what_there_is(wanted):
    with pytest.raises(ValueError, match="there are: "):
        opparity.cases("softmax", **wanted)


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda x: abs(x).astype("f8"), "wrong dtype"), (lambda x: abs(x)[1:], "wrong shape")],
)
def test_dtype_and_shape_count(function, words):
    with pytest.raises(AssertionError, match=words):
        opparity.assert_conforms(function, "abs", [(3,)])


def test_an_invalid_case_must_be_refused():
    case = opparity.cases("matmul", invalid=True)[0]
    opparity.assert_conforms(lambda a, b: a @ b, case)
    with pytest.raises(AssertionError, match="accepted an invalid case"):
        opparity.assert_conforms(lambda a, b: a, case)


def test_an_honest_kernel_passes_every_case_in_its_dtype():
    honest = next(m for m in implementations() if m.op.name == "conv" and m.is_honest)
    for case in opparity.cases("conv", dtype="float32"):
        if not case.has_empty:
            opparity.assert_conforms(lambda *x, op=case.op: honest.run(op, *x).astype("f4"), case)


@pytest.mark.runtime("caffe")
def test_check_takes_the_command_s_options(tmp_path, capsys):
    (tmp_path / "-net").write_text(
        'input: "x"\nlayer { name: "r" type: "ReLU" bottom: "x" top: "y" }'
    )
    options = {"backends": ["caffe"], "input": {"x": (2, 3)}, "no_graphs": True, "seed": 4}
    report = opparity.check(tmp_path / "-net", **options)
    assert [(row.name, row.backend, row.status) for row in report.layers] == [
        ("r", "caffe", "right")
    ]
    assert (report.run.seed, report.cases[0].inputs[0].shape) == (4, (2, 3))
    assert (report.status, capsys.readouterr().out) == (0, "")


@pytest.mark.parametrize("function", [opparity.check, opparity.verify])
def test_bad_input_is_a_value_error(function, tmp_path):
    with pytest.raises(ValueError, match=r"missing\.onnx"):
        function(tmp_path / "missing.onnx")
    with pytest.raises(ValueError, match=r"the options are: .*min_coverage"):
        function(tmp_path / "missing.onnx", colour="red")


@pytest.mark.runtime("onnxruntime")
def test_verify_takes_arrays():
    model, inputs = ROOT / "examples/pooling_head.onnx", {"tokens": np.eye(8, 16, dtype="f4")}
    report = opparity.verify(model, inputs=inputs, backend="onnxruntime")
    assert [row.name for row in report.layers if row.status == "wrong"] == ["flip", "pool"]
    assert report.status == 1


@pytest.mark.parametrize(
    ("command", "keywords"), [("check", CheckOptions), ("verify", VerifyOptions)]
)
def test_the_typed_keywords_are_the_command_s_options(command, keywords):
    parser = build_parser(command)._subparsers._group_actions[0].choices[command]
    words = [word for word in parser._option_string_actions if word.startswith("--")]
    options = {word[2:].replace("-", "_") for word in words} - {"help", "verbose"}
    assert set(keywords.__annotations__) == options | {"backends"}
    assert get_type_hints(getattr(opparity, command))["options"] == Unpack[keywords]
