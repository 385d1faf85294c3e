"""What holds for every operator, and so for a new one without a test of its own."""

import numpy as np
import pytest
from drawn import drawn_cases

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.running.selection import builtin_cases
from opparity.ops.casefile import CaseRecord
from opparity.ops.data import DATA_SETS
from opparity.ops.operator import operators
from opparity.ops.oracle import expect, make_data

pytestmark = pytest.mark.parametrize("name", operators())


def test_draws_are_valid_and_survive_a_case_file(name):
    for case in drawn_cases(name, 60):
        assert not case.invalid, case
        assert CaseRecord.of(case).case() == case
        assert not case.shrunk().invalid, case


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


def test_every_dialect_lowers_it_or_says_why_not(name):
    dialects = {backend.language() for backend in backends().values()}
    for case in drawn_cases(name, 5):
        values = make_data(case, "normal", seed=0)
        for dialect in dialects:
            for spelling in dialect.spellings(case):
                try:
                    said = dialect.lower(Trial(case, spelling, values, True)).source
                except Unsupported as reason:
                    said = str(reason)
                assert said, (dialect.name, spelling, case)
