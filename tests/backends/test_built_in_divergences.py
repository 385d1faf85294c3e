"""The built-in known divergences and allowances are no wider than their faults."""

import ast
import dataclasses
import re

import numpy as np
import pytest
from entry_modes import in_its_mode

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.judging import known
from opparity.harness.judging.attempt import Attempt, Sample, Variant
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.judge import judge
from opparity.harness.judging.known.entry import listed
from opparity.harness.judging.trials import datasets
from opparity.harness.judging.witness import planned_attempts
from opparity.harness.runtimes.probe import opsets
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.indexing.ranking import TopK
from opparity.ops.spatial.detection import RoiAlign
from opparity.ops.spatial.interpolate import Interpolate

BUILT_IN = [d for b in backends().values() for d in known.builtin(b)]
LOST_DIGITS = {
    ("onnxruntime", "lrn-running-sum"),
    ("onnxruntime", "group-norm-variance-cancels"),
    ("onnxruntime", "layer-norm-variance-cancels"),
    ("relax", "group-norm-variance-cancels"),
    ("openvino", "lp-normalization-epsilon"),
    ("openvino", "lrn-running-sum-before-avx512"),
    ("openvino", "softplus-cancels"),
    ("openvino", "float64-through-float32"),
    ("ncnn", "float16-tail-rounds-otherwise"),
    ("torch", "group-norm-channels-last-variance"),
}
CAPPED = [
    d
    for d in BUILT_IN
    if (d.entry.ceiling and not d.entry.steps)
    or (d.entry.models and (d.backend, d.entry.id) in LOST_DIGITS)
]
JUDGES_WORDS = r"wrong (\(|values|shape|dtype|output)|invalid case|the optimiser is"


def title(divergence):
    return f"{divergence.backend}-{divergence.entry.id}"


def test_none_searches_a_program_or_a_message_of_ours():
    assert {d.backend for d in BUILT_IN} >= {"caffe", "relay-caffe", "torch"}
    for divergence in BUILT_IN:
        entry = divergence.entry
        names = {n.id for n in ast.walk(divergence.predicate) if isinstance(n, ast.Name)}
        assert not names & {"source", "invalid"}, title(divergence)
        assert not re.search(JUDGES_WORDS, entry.symptom), title(divergence)
        # A mismatch has only the judge's words.
        assert not (entry.symptom and listed(entry.verdict) == ("mismatch",)), title(divergence)
        assert entry.finding or "mismatch" not in listed(entry.verdict), title(divergence)


@pytest.mark.parametrize("name", list(backends()))
def test_each_witness_lowers_in_a_form_that_its_entry_is_about(name):
    """Or else the entry could never be found stale."""
    for entry in (in_its_mode(entry) for entry in BUILT_IN if entry.backend == name):
        runtime = Runtime(backends()[name], entry.mode.settings)
        samples = (
            Sample.generated(entry.witness, each, 0) for each in datasets(entry.witness, True)
        )
        if entry.entry.gradient:
            samples = (Backward.after(sample, 0) for sample in samples)
        pairs = ((sample, opset) for sample in samples for opset in (None, opsets()[0]))
        forms = (
            form for sample, opset in pairs for form in planned_attempts(sample, runtime, opset)
        )
        assert not entry.is_about_mode or any(map(entry.concerns, forms)), title(entry)


def test_lost_digits_have_a_ceiling():
    assert {(d.backend, d.entry.id) for d in CAPPED} >= LOST_DIGITS


def excused(divergence, dataset, spoil):
    """Whether the entry explains this fault, planted in its witness, in any spelling."""
    divergence = in_its_mode(divergence)
    case, dialect = divergence.witness, divergence.record.language()
    sample = Sample.generated(case, dataset, 0)
    sample = Backward.after(sample, 0) if divergence.entry.gradient else sample
    outputs = [
        np.asarray(spoil(right.value), tensor.dtype)
        for right, tensor in zip(sample.expected, sample.declared, strict=True)
    ]
    judgement = sample.judge(outputs)
    assert judgement.kind == "values"
    for spelling in dialect.spellings(case):
        try:
            program = dialect.lower(Trial(case, spelling, sample.values, True))
        except Unsupported:
            continue
        failed = Attempt(sample, Variant(spelling, "fed"), program, "mismatch", judgement, outputs)
        if divergence.explains(failed):
            return True
    return False


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("divergence", CAPPED, ids=title)
@pytest.mark.parametrize("dataset", ["normal", "edges"])
def test_a_gross_fault_is_above_the_ceiling(divergence, dataset):
    assert not excused(divergence, dataset, lambda y: np.full_like(y, 0 if y.any() else 1e4))
    # The other faults, such as an attribute that is ignored, are themselves worse than this.
    if (divergence.backend, divergence.entry.id) in LOST_DIGITS:
        assert not excused(divergence, dataset, lambda y: y * 1.01)


@pytest.mark.parametrize(
    "divergence", [d for d in CAPPED if d.witness.outputs[0].dtype != "bool"], ids=title
)
@pytest.mark.parametrize("value", [np.inf, np.nan, 2.405e38])
@pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered in cast")
def test_the_symptom_of_an_overflow_is_not_excused_on_ordinary_data(divergence, value):
    assert not excused(divergence, "normal", lambda y: np.full_like(y, value))


@pytest.mark.parametrize("coordinates", ["asymmetric", "align_corners"])
@pytest.mark.parametrize("sizes", [(7, 9), (10, 12), (3, 4)])
def test_the_cubic_table_does_not_excuse_bfloat16(sizes, coordinates):
    case = Case.of(Interpolate("cubic", sizes, coordinates=coordinates), [(1, 2, 5, 6)])
    sample = Sample.generated(case, "normal", 0)
    allowed = backends()["mindspore"].widen(case, sample.values, sample.expected)
    bits = sample.expected[0].value.astype(np.float32).view(np.uint32)
    rounded = ((bits + 0x8000) & 0xFFFF0000).view(np.float32)
    assert judge(case.outputs, allowed, [rounded]).evidence.wrong > rounded.size / 3


@pytest.mark.parametrize(("corner", "overruns"), [(8, False), (8.5, True), (3, False)])
def test_relays_roi_align_may_crash_only_on_a_region_larger_than_the_image(corner, overruns):
    [entry] = (d for d in BUILT_IN if title(d) == "relay-region-larger-than-the-image")
    case = Case.of(RoiAlign((2, 2), aligned=False), [(1, 1, 8, 8), (1, 4)])
    values = [np.ones((1, 1, 8, 8), "float32"), np.array([[0, 0, corner, corner]], "float32")]
    sample = Sample.of(case, "normal", values)
    trial = next(planned_attempts(sample, Runtime(backends()["relay"], Settings()), None))
    assert entry.explains(dataclasses.replace(trial, verdict="crash")) == overruns
    assert entry.may_occur_in(trial) == overruns


@pytest.mark.parametrize("sign", [1, -1])
def test_webgpus_top_k_is_excused_only_in_the_rows_where_it_takes_a_masked_value(sign):
    case = Case.of(TopK(axis=1, k=2, largest=sign > 0), [(3, 3)])
    x = sign * np.array([[1, -np.inf, -np.inf], [1, 2, -np.inf], [np.inf, np.inf, 1]], "float32")
    ceiling = backends()["onnxruntime"].ceilings["short-rows-beside-nan"]
    y = Sample.of(case, "special", [x]).expected[0]
    assert ceiling(case, [x], y).ravel().tolist() == [np.inf, 0, 0]
