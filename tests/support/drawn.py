"""Seeded cases: strategies for properties, and plain lists for tests of a whole sample."""

import random

from hypothesis import HealthCheck, settings

from opparity import strategies
from opparity.ops.case import Case
from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Sketch, operands_of
from opparity.ops.operator import operators
from opparity.ops.unary.piecewise import ReLU


def examples(times):
    """The settings of a seeded property with so many times the profile's examples."""
    count = times * settings().max_examples
    return settings(max_examples=count, derandomize=True, suppress_health_check=list(HealthCheck))


def cases(name):
    return strategies.graphs() if name == "graph" else strategies.cases(name)


def drawn_cases(name, count):
    draws = Draws(random.Random(name).randint)
    return [Case.of(*operators()[name].draw(draws)) for _ in range(count)]


def after(case, position, first=None):
    """The graph in which a step, by default a ReLU, computes this operand of the case."""
    sketch = Sketch()
    inputs = list(map(sketch.operand, operands_of(case)))
    inputs[position] = sketch.input(*case.inputs[position].shape).then(first or ReLU())
    return sketch.case(*sketch.step(case.op, *inputs))


def computable(case):
    """The positions of the operands that a layer can compute: not weights, and not indices."""
    stored = case.op.weights(case.inputs)
    return [i for i, t in enumerate(case.inputs) if t.dtype == "float32" and i not in stored]
