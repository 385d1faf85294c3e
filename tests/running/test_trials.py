"""Which spellings meet which data sets."""

import pytest

from opparity.harness.judging.judge import judge
from opparity.harness.judging.trials import LARGE_CASE, datasets, takes
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import builtin_cases
from opparity.ops.case import Case
from opparity.ops.concat import Concat
from opparity.ops.conv import Conv
from opparity.ops.mutants import implementations
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import expect, make_data

CONV = Case.of(Conv(), [(1, 2, 4, 4), (3, 2, 3, 3), (3,)])


def taken(case, backend, weights):
    runtime = Runner().runtime(backend)
    return [name for name in datasets(case) if takes(weights, name, case, runtime)]


@pytest.mark.parametrize(
    ("backend", "weights", "data_sets", "builds"),
    [("relay", "constant", 2, 1), ("relay-caffe", "constant", 3, 2), ("caffe", "constant", 5, 5)],
)
def test_slow_builds_share_a_product_s_weights(backend, weights, data_sets, builds):
    names = taken(CONV, backend, weights)
    assert len(names) == data_sets
    assert len({make_data(CONV, name, 0)[1].tobytes() for name in names}) == builds


def test_fed_weights_meet_every_data_set():
    assert taken(CONV, "relay", "fed") == ["integers", "normal", "wide", "fresh", "edges"]


@pytest.mark.parametrize("op", ["conv", "conv_transpose", "inner_product", "matmul"])
def test_shared_weights_kill_every_mutant_of_a_product(op):
    alive = [m for m in implementations() if m.op.name == op and not m.is_honest]
    assert alive
    valid = [case for case in builtin_cases([op]) if not (case.invalid or case.has_empty)]
    for case in sorted(valid, key=lambda case: case.size):
        for name in taken(case, "relay-caffe", "constant") if alive else ():
            values = make_data(case, name, 0)
            expected = expect(case, values, name)
            alive = [m for m in alive if not is_caught(m, case, values, expected)]
    assert [mutant.name for mutant in alive] == []


def is_caught(mutant, case, values, expected):
    try:
        (y,) = as_list(mutant.run(case.op, *(value.copy() for value in values)))
    except ValueError:
        return False
    return judge(case.outputs, expected, [y.astype(case.outputs[0].dtype)]).problem


@pytest.mark.runtime("caffe")
@pytest.mark.parametrize(("extent", "legacy_trials"), [(4, 5), (LARGE_CASE // 2, 1)])
def test_a_large_case_runs_its_other_spellings_once(monkeypatch, extent, legacy_trials):
    with Runner() as runner:
        runtime, sources = runner.runtime("caffe"), []
        run = runtime.run
        monkeypatch.setattr(runtime, "run", lambda p: sources.append(p.source) or run(p))
        [result] = runner.run(Case.of(Concat(2), [(1, 1, extent)] * 2), ["caffe"])
    assert result.verdict == "pass"
    assert sum("axis: 2" in source for source in sources) == 5
    assert sum("concat_dim" in source for source in sources) == legacy_trials
