"""The trend compares only what both runs ran."""

import pytest
from checked import checked, layer, passes
from playwright.sync_api import expect
from reports import report, result, save

from opparity.harness.report.files import write_report
from opparity.harness.report.history import trend
from opparity.harness.report.store import dumps
from opparity.ops.suite.casefile import CaseRecord

CONVS = [result(f"conv-{at}") for at in range(6)]
POOLS = [result(f"pool-{at}", verdict="refused", known=True) for at in range(3)]


def on(day):
    return f"2026-03-0{day}T00:00:00+00:00"


def test_another_selection_is_no_change_and_a_shared_case_s_fault_is_one(tmp_path):
    save(tmp_path / "old", report([*CONVS, result("conv-0", "caffe")], started=on(1)))
    found = trend(tmp_path, report([result("conv-0", verdict="crash"), *CONVS[1:4], *POOLS]))
    assert [change.subject for change in found.comparison.changes] == ["conv-0 on relay"]
    assert found.scope.endswith("4 results. The earlier run has 3 more, and this one 3.")
    assert [counts for _, counts in found.series()] == [{"pass": 4}, {"pass": 3, "crash": 1}]
    assert trend(tmp_path, report([*CONVS, result("conv-0", "caffe")])).scope == ""


def test_a_run_of_other_cases_is_neither_compared_nor_drawn(tmp_path):
    for day, results in enumerate([CONVS[:5], CONVS[:1], CONVS, POOLS], 1):
        save(tmp_path / str(day), report(results, started=on(day)))
    found = trend(tmp_path, report(CONVS, started=on(5)))
    assert (found.comparison.old.started, len(found.points)) == (on(3), 5)
    assert [(run.started, counts) for run, counts in found.series()] == [
        (on(day), {"pass": 5}) for day in (1, 3, 5)
    ]


def test_a_model_on_fewer_back_ends_has_lost_nothing(tmp_path):
    case, model = layer("a"), {"command": "check", "documents": ("net.onnx",)}
    both = [passes(case), passes(case, backend="relax")]
    save(tmp_path / "old", report(both, [CaseRecord.of(case)], started=on(1), **model))
    found = trend(tmp_path, checked([case]))
    assert (found.comparison.changes, "has 1 more" in found.scope) == ((), True)


@pytest.mark.browser
def test_the_page_says_what_it_compares_and_names_each_damaged_report(visit, tmp_path):
    sound = dumps(report(CONVS, started=on(1))).encode()
    stray = sound.replace(b'"id":"conv-1"', b'"id":"other"')
    for name, content in enumerate([sound, sound[:700], stray, b"", b"\xff\x00", b"[]"]):
        (save(tmp_path / str(name), report([])) / "report.json").write_bytes(content)
    (tmp_path / "folder" / "report.json").mkdir(parents=True)
    write_report(tmp_path / "new", report([*CONVS[:2], *POOLS]), tmp_path)
    page = visit(tmp_path / "new", "view=trend")
    expect(page.locator("#trend .notice")).to_have_count(6)
    expect(page.locator("#conclusion")).to_contain_text("No changes. Only what both runs ran")
    expect(page.locator(".charts figcaption")).to_have_text(["✓ 2 pass steady"])
    assert "Only what both runs ran" in (tmp_path / "new" / "summary.md").read_text()
