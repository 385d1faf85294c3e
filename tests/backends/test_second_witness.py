"""Every operator's reference against PyTorch in float64, which is independent of it."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
from drawn import drawn_cases

from opparity.harness.dialects.dialect import PLAIN, Trial, Unsupported
from opparity.harness.judging.attempt import Attempt, Sample, Variant, lack_in
from opparity.harness.judging.judge import Judgement, judge
from opparity.harness.judging.known import divergences_of
from opparity.harness.running.runner import Runner
from opparity.ops.graphs.sketch import is_quantised
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import Expected, expect, make_data
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import Tensor

pytestmark = pytest.mark.runtime("torch")

DRAWS = 12
SHARE_OF_BOUND = 1e-3
"""Far below any float32 error, and above softplus's switch to a line, which is off by e^-20."""


@pytest.fixture(scope="module")
def torch():
    with Runner() as runner:
        yield runner.runtime("torch")


def exactly_float32(value):
    if isinstance(value, tuple):
        return tuple(map(exactly_float32, value))
    return float(np.float32(value)) if isinstance(value, float) else value


def with_one_reading(case):
    """The case with attributes that mean the same in either precision."""
    changes = {name: exactly_float32(value) for name, value in case.op.attributes().items()}
    return dataclasses.replace(case, op=dataclasses.replace(case.op, **changes))


def in_float64(x):
    return x.astype(np.float64) if x.dtype == np.float32 else x


def disagreement(torch, case, dataset):
    """What is wrong, unless a known divergence of PyTorch explains it."""
    values = make_data(case, dataset, seed=0)
    # PyTorch quantises only float32.
    widened = np.asarray if is_quantised(case) else in_float64
    precise = list(map(widened, values))
    # A decomposition's steps would round their attributes, which float64 is fine enough to show.
    with mock.patch("opparity.ops.case._as_float32", lambda value, _: value):
        program = torch.backend.language().lower(Trial(case, PLAIN, precise, False))
    # A decomposition brings constants of its own.
    constants, feeds = (
        {name: widened(x) for name, x in each.items()}
        for each in (program.constants, program.feeds)
    )
    reply = torch.run(dataclasses.replace(program, constants=constants, feeds=feeds))
    verdict, judgement, outputs = reply.kind, Judgement(reply.message), ()
    if reply.kind == "outputs":
        # The bound of nearest resizing is no rounding error, but the other side of a tie.
        is_tie = getattr(case.op, "mode", None) == "nearest"
        is_whole = is_tie or is_quantised(case) or case.outputs[0].dtype != "float32"
        # PyTorch lacks these options, and the decomposition's taps are float32 constants.
        is_whole |= case.op.name == "interpolate" and case.op.has_rare_options(case.inputs)
        share = 1 if is_whole else SHARE_OF_BOUND
        expected = [
            Expected(e.value, None if e.bound is None else e.bound * share)
            for e in expect(case, values, dataset)
        ]
        outputs = reply.runs[0]
        declared = [
            Tensor(t.shape, y.dtype.name) for t, y in zip(case.outputs, outputs, strict=True)
        ]
        verdict, judgement = "mismatch", judge(declared, expected, outputs)
    if (problem := judgement.problem) is None:
        return None
    sample = Sample.of(case, dataset, values)
    tried = Attempt(sample, Variant(PLAIN, "fed"), program, verdict, judgement, outputs)
    if lack_in(tried, torch):
        raise Unsupported(problem)
    divergences = divergences_of(torch.mode)
    known = any(entry.explains(tried) for entry in divergences)
    return None if known else f"{case} on {dataset} data: {problem}"


# A float's bits do not survive the widening to float64.
@pytest.mark.parametrize("name", [name for name in operators() if name != "bit_cast"])
def test_pytorch_agrees_with_the_reference(torch, name):
    drawn = drawn_cases(name, DRAWS)
    answers = []
    for case in (case for case in designed_cases(name) + drawn if not case.invalid):
        try:
            answers += [disagreement(torch, with_one_reading(case), d) for d in ("normal", "edges")]
        except Unsupported:
            continue
    assert len(answers) >= DRAWS, "PyTorch ran too few of the cases to be a witness"
    assert not [problem for problem in answers if problem]


def test_a_reference_that_is_off_by_a_float32_rounding_is_noticed(torch, monkeypatch):
    kind = operators()["softmax"]
    case, reference = designed_cases("softmax")[0], kind.reference
    monkeypatch.setattr(kind, "reference", lambda op, x: reference(op, x).astype(np.float32) * 1.0)
    assert "wrong values" in disagreement(torch, case, "normal")
