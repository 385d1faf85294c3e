"""ONNX Runtime refuses `saturate` on a cast to anything but a float of 8 bits."""

import pytest

from opparity.harness.dialects.onnx import DIALECT
from opparity.harness.dialects.trial import PLAIN, Trial
from opparity.ops.case import Case
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import make_data


@pytest.mark.parametrize(("to", "is_written"), [("float16", False), ("float8_e5m2", True)])
def test_saturate_is_written_only_where_it_means_something(to, is_written):
    case = Case.of(operators()["cast"](to, saturate=False), [(3,)])
    program = DIALECT.lower(Trial(case, PLAIN, make_data(case, "integers", 0), False, 21))
    assert any("saturate" in node.fields for node in program.nodes) == is_written
