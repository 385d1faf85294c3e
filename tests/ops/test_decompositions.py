"""A decomposition gives what the independent reference gives, within the operator's own bound."""

import numpy as np
import pytest
from drawn import drawn_cases

from opparity.harness.judging.judge import judge
from opparity.ops.case import Case
from opparity.ops.data import DATA_SETS
from opparity.ops.graphs.sketch import decomposition
from opparity.ops.operator import Operator, as_list, operators
from opparity.ops.oracle.expected import expect, make_data

DECOMPOSED = [name for name, op in operators().items() if op.decomposed is not Operator.decomposed]


def valid_cases(name):
    designed = [Case.of(*example) for example in operators()[name].edge_cases()]
    return [case for case in designed + drawn_cases(name, 8) if not case.invalid]


def in_float32(case, values, depth):
    """Decomposed `depth` times over, with every step's result rounded. A cycle would not end."""
    graph = decomposition(case) if depth else None
    if graph is None:
        precise = [v.astype(np.float64) if v.dtype.kind == "f" else v for v in values]
        outputs = zip(as_list(case.op.reference(*precise)), case.outputs, strict=True)
        return [y.astype(tensor.dtype) for y, tensor in outputs]
    named = dict(zip(graph.inputs, [*values, *graph.literals().values()], strict=True))
    for step in graph.steps:
        made = in_float32(step.case, [named[name] for name in step.inputs], depth - 1)
        named.update(zip(step.outputs, made, strict=True))
    return [named[name] for name in graph.outputs]


@pytest.mark.parametrize("depth", [1, np.inf], ids=["once", "to_basic_operators"])
@pytest.mark.parametrize("name", DECOMPOSED)
def test_it_keeps_within_the_bound(name, depth):
    for case in valid_cases(name):
        assert decomposition(case) is not None, case
        for dataset in DATA_SETS:
            values = make_data(case, dataset, 0)
            with np.errstate(all="ignore"):
                outputs = in_float32(case, values, depth)
            judgement = judge(case.outputs, expect(case, values, dataset), outputs)
            assert not judgement.problem, f"{case} on {dataset}"
