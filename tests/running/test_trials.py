"""Which spellings meet which data sets."""

import pytest

from opparity.harness.judging.trials import LARGE_CASE
from opparity.harness.running.runner import Runner
from opparity.ops.case import Case
from opparity.ops.concat import Concat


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
