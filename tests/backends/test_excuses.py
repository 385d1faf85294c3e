"""No built-in known divergence excuses an answer that is not its runtime's own. None is run.

For one back end: `pytest tests/backends/test_excuses.py -k "onnxruntime-"`.
"""

import ast
import dataclasses

import numpy as np
import pytest
from entry_modes import in_its_mode

from opparity.harness.backend import backends
from opparity.harness.judging import known
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.known.entry import listed
from opparity.harness.judging.trials import datasets
from opparity.harness.judging.witness import planned_attempts
from opparity.harness.runtimes.probe import opsets
from opparity.harness.runtimes.runtime import Runtime

BUILT_IN = [d for b in backends().values() for d in known.builtin(b)]
WITH_OUTPUTS = [d for d in BUILT_IN if d.entry.is_silent and not d.witness.invalid]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def title(divergence):
    return f"{divergence.backend}-{divergence.entry.id}"


def named(divergence):
    return {node.id for node in ast.walk(divergence.predicate) if isinstance(node, ast.Name)}


def trials_of(divergence):
    """The entry in its mode, and for each data set a trial of its witness that it is about."""
    entry = in_its_mode(divergence)
    runtime = Runtime(entry.record, entry.mode.settings)
    for dataset in datasets(entry.witness, True):
        sample = Sample.generated(entry.witness, dataset, 0)
        if entry.entry.gradient and dataset == "special":
            continue
        sample = Backward.after(sample, 0) if entry.entry.gradient else sample
        forms = (
            form for at in (None, opsets()[0]) for form in planned_attempts(sample, runtime, at)
        )
        if trial := next(filter(entry.concerns, forms), None):
            yield entry, dataclasses.replace(trial, optimiser=entry.entry.optimiser)


def explains(entry, trial, outputs):
    judgement = trial.sample.judge(outputs)
    failed = dataclasses.replace(trial, verdict="mismatch", judgement=judgement, outputs=outputs)
    return judgement.problem is not None and entry.explains(failed)


def nonsense(name, like, tensor):
    rng = np.random.default_rng(0)
    size = max(1.0, float(np.abs(like[np.isfinite(like)].astype(float)).max(initial=0)))
    values = {
        "zeros": np.zeros(like.shape),
        "a constant": np.full(like.shape, 7.0),
        "NaN": np.full(like.shape, np.nan),
        "infinity": np.full(like.shape, np.inf),
        "garbage": rng.uniform(1, 3, like.shape) * rng.choice([-size, size], like.shape),
    }[name]
    return np.asarray(values).astype(tensor.storage)


def is_predicted(outputs, answers):
    """Whether this is what the runtime gives, by a model that leaves no element open."""
    return any(
        all(
            (y.bound is None or np.isfinite(y.bound).all())
            and y.value.size == got.size
            and np.allclose(got.ravel(), y.value.astype(got.dtype).ravel(), 1e-2, 1e-30, True)
            for y, got in zip(answer, outputs, strict=False)
        )
        for answer in answers
    )


@pytest.mark.parametrize("divergence", WITH_OUTPUTS, ids=title)
def test_it_says_how_wrong_the_values_are(divergence):
    entry = divergence.entry
    if {"values", "shape"} & set(listed(entry.finding)):
        assert entry.ceiling or entry.models or entry.unbounded


@pytest.mark.parametrize("divergence", WITH_OUTPUTS, ids=title)
def test_it_excuses_no_nonsense(divergence):
    excused = []
    for entry, trial in trials_of(divergence):
        sample, answers = trial.sample, [answer for _, answer in entry.predictions(trial)]
        names = ["zeros", "a constant", "garbage"] * (not entry.entry.unbounded)
        # An overflow is an entry's own symptom where `when` asks for it, on values that can.
        overflows = entry.entry.ceiling and "got" in named(entry) and sample.dataset != "normal"
        if not (overflows or (entry.entry.unbounded and entry.entry.nonfinite)):
            names += ["NaN", "infinity"]
        # In the right shapes, in those of each model, and with an axis more.
        shapes = [[y.value for y in answer] for answer in (sample.expected, *answers)]
        shapes += [[y.value[None] for y in sample.expected]]
        for name, like in ((name, like) for name in names for like in shapes):
            outputs = [nonsense(name, y, t) for y, t in zip(like, sample.declared, strict=False)]
            is_right = name == "NaN" and all(np.isnan(y.value).all() for y in sample.expected)
            if is_right or is_predicted(outputs, (sample.expected, *answers)):
                continue
            if explains(entry, trial, outputs):
                excused.append(f"{name} on {sample.dataset}")
    assert ", ".join(sorted(set(excused))) == ""


def test_few_are_unbounded():
    assert len([d for d in BUILT_IN if d.entry.unbounded]) < 20


@pytest.mark.parametrize("name", list(backends()), ids="{}-".format)
def test_none_names_a_data_set(name):
    """`verify` has a model's own values, of which only facts about the values hold."""
    assert not [title(d) for d in BUILT_IN if d.backend == name and "dataset" in named(d)]
