"""Which builds a worker keeps for the next request."""

from types import SimpleNamespace

import pytest

from opparity.harness.worker.serve import Session

REQUEST = {"key": "one", "source": "", "settings": {}, "constants": [], "feeds": []}


@pytest.mark.parametrize(("breaks", "builds"), [(False, 1), (True, 2)])
def test_a_build_is_kept_unless_its_run_broke_off(breaks, builds):
    built = []

    def run(feeds):
        if breaks:
            raise RuntimeError("halfway")
        return [1.0]

    session = Session(SimpleNamespace(build=lambda *program: built.append(program) or run))
    replies = [session.answer(REQUEST, [])[0] for _ in range(2)]
    assert len(built) == builds
    assert ["refused" in reply for reply in replies] == [breaks, breaks]
