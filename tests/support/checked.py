"""Made-up reports of `check`, whose cases and chains are real."""

import dataclasses

from reports import report

from opparity.harness.judging.results import Finding, Result
from opparity.ops.case import Case, Origin, merge
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.operator import operators
from opparity.ops.suite.casefile import CaseRecord

SHAPE = (2, 3)
OPS = {"a": "abs", "b": "neg", "c": "exp", "d": "sigmoid"}
"""The model's layers, by name."""


def origin(name, **fields):
    return Origin("net.onnx", ord(name[0]) - ord("a") + 1, name, type=OPS[name[0]], **fields)


def layer(name, **fields):
    return Case.of(operators()[OPS[name[0]]](), [SHAPE], [origin(name, **fields)])


def chain(names):
    """A dash is a step that only joins two layers."""
    sketch = Sketch()
    value = sketch.input(*SHAPE)
    for name in names:
        value = value.then(operators()[OPS.get(name, "tanh")]())
    layers = tuple(None if name == "-" else origin(name) for name in names)
    return dataclasses.replace(sketch.case(value), chains=(layers,))


def passes(case, verdict="pass", backend="torch", **fields):
    return Result(case=case.id, backend=backend, verdict=verdict, **fields)


def diverges(case, *steps, verdict="mismatch", dataset="normal", spelling="plain", backend="torch"):
    finding = Finding(
        verdict=verdict,
        detail="wrong values",
        spelling=spelling,
        dataset=dataset,
        weights="constant",
        steps=steps,
    )
    return passes(case, verdict, backend, findings=(finding,))


def checked(cases, results=(), skipped=(), **run):
    """A case passes unless `results` says otherwise."""
    cases = merge(cases)
    given = {result.case: result for result in results}
    backend = results[0].backend if results else "torch"
    everything = [given.get(case.id) or passes(case, backend=backend) for case in cases]
    run = {"command": "check", "documents": ("net.onnx",), "operators": ("graph",), **run}
    return report(everything, list(map(CaseRecord.of, cases)), skipped, **run)
