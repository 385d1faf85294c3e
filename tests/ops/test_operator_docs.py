import runpy
from pathlib import Path

import pytest

from opparity.ops.operator import operators

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "write_operator_docs.py"))


def test_the_page_is_current():
    written = TOOL["PAGE"].read_text(encoding="utf-8")
    assert written == TOOL["page"](), "run: python tools/write_operator_docs.py"


@pytest.mark.parametrize("name", operators())
def test_each_operator_states_its_meaning_and_bound(name):
    kind = operators()[name]
    assert TOOL["meaning"](kind)
    assert TOOL["reasons"](kind)


def test_formulas_do_not_turn_into_markup():
    assert TOOL["prose"]("(N, *rest) and a * b, `*x`") == r"(N, \*rest) and a * b, `*x`"
    lines = TOOL["wrapped"]("x" * 99 + " - y").splitlines()
    assert not any(line.startswith("- ") for line in lines)
