"""The reader and the oracle against the node tests of the onnx package, which others wrote."""

import numpy as np
import onnx
import pytest
from node_tests import disagreement, is_tested, node_tests, read

from opparity.ops.unary.gaussian import Erf

ANY_TENSOR = np.ndarray | np.generic | onnx.TensorProto


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node_tests")
    documents = ((test, read(test, folder)) for test in node_tests(ANY_TENSOR))
    return {test.name: (test, each.cases[0]) for test, each in documents if is_tested(each)}


# One test, so that only one of xdist's processes pays for collecting them.
def test_most_become_cases_and_the_oracle_agrees(cases, monkeypatch):
    on_arrays = {test.name for test in node_tests()}
    assert len(on_arrays & cases.keys()) >= 1300
    assert sum(any(word in name.lower() for word in ("float8", "int4")) for name in cases) >= 60
    found = {name: disagreement(*pair) for name, pair in cases.items()}
    assert {name: problem for name, problem in found.items() if problem} == {}
    monkeypatch.setattr(Erf, "apply", lambda op, x: x)
    assert disagreement(*cases["test_erf"])
