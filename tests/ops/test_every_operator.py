"""What holds for every operator, and so for a new one without a test of its own."""

import numpy as np
import pytest
from drawn import drawn_cases
from onnx_models import opset_for

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import Trial, Unimplemented, Unsupported
from opparity.harness.running.selection import builtin_cases
from opparity.ops.data import DATA_SETS
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.suite.casefile import CaseRecord, designed_cases

pytestmark = pytest.mark.parametrize("name", operators())

CAFFE = {"caffe", "opencv-caffe", "relay-caffe"}
ONNX = {"onnxruntime", "opencv", "openvino", "relax"}
INEXPRESSIBLE = {
    **dict.fromkeys(("cast", "conv_tbc", "grid_sample", "roi_align"), CAFFE),
    **dict.fromkeys(("ctc_loss", "fractional_max_pool"), CAFFE | ONNX | {"ncnn", "relay"}),
    "bit_cast": {*CAFFE, "ncnn", "relay", "mindspore", "torch", "torch-compile"},
    "max_unpool": {*CAFFE, "ncnn"},
    "non_max_suppression": {*CAFFE, "ncnn", "mindspore"},
}
"""The back ends whose language can say no case of an operator."""
for names, lacking in (
    (
        """erf sin cos tan asin acos atan sinh cosh asinh acosh atanh floor ceil round sign mod
        cumsum reduce_prod""",
        (),
    ),
    (
        """compare bitwise invert bit_shift classify where gather gather_elements gather_nd
        scatter_elements scatter_nd top_k argmax hardmax trilu cumprod""",
        ("ncnn",),
    ),
    ("quantize dequantize conv_integer matmul_integer qlinear_conv", ("mindspore",)),
    ("dynamic_quantize qlinear_matmul", ("mindspore", "ncnn")),
    ("matmul_nbits gather_quantised", ("ncnn",)),
    ("log1p expm1", ("relay",)),
    ("logcumsumexp", ("ncnn", "relay")),
):
    INEXPRESSIBLE |= dict.fromkeys(names.split(), frozenset({*CAFFE, *lacking}))


def test_draws_are_valid_and_survive_a_case_file(name):
    for case in drawn_cases(name, 60):
        assert not case.invalid, case
        assert CaseRecord.of(case).case() == case
        assert case.shrunk().size <= case.size, case


def test_the_reference_has_the_inferred_shapes_and_a_usable_bound(name):
    valid = [case for case in builtin_cases([name]) if not case.invalid][:12]
    assert valid
    for case in valid + drawn_cases(name, 8):
        defined = False
        for dataset in DATA_SETS:
            values = make_data(case, dataset, seed=0)
            assert [v.shape for v in values] == [t.shape for t in case.inputs], case
            expected = expect(case, values, dataset)
            assert [e.value.shape for e in expected] == [t.shape for t in case.outputs], case
            assert all(e.bound is None or (e.bound >= 0).all() for e in expected), (case, dataset)
            defined |= any(e.bound is None or np.isfinite(e.bound).any() for e in expected)
        assert defined, f"{case} accepts any answer"


def lowers(dialect, case):
    """Whether some spelling gives a program. Each refusal must give a reason."""
    values, programs = make_data(case, "normal", seed=0), []
    for spelling in dialect.spellings(case):
        try:
            programs.append(dialect.lower(Trial(case, spelling, values, True, opset_for(case))))
        except Unsupported as reason:
            assert str(reason) and not isinstance(reason, Unimplemented), (dialect.name, case)
    assert all(program.source for program in programs), (dialect.name, case)
    return bool(programs)


def test_every_dialect_lowers_it_or_says_why_not(name):
    cases = [case for case in designed_cases(name) if not case.invalid] + drawn_cases(name, 5)
    lacking = set()
    for backend in backends().values():
        if not sum(lowers(backend.language(), case) for case in cases):
            lacking.add(backend.name)
    assert lacking == INEXPRESSIBLE.get(name, set())
