"""The page as a newcomer meets it: at a glance, with the Back button, and on a phone."""

import re

import pytest
from checked import checked, diverges, layer
from playwright.sync_api import expect
from reports import large, report, result, save

from opparity.harness.report.files import write_report
from opparity.harness.runtimes.settings import Options
from opparity.ops.case import Case, make_operator
from opparity.ops.oracle.precisions import in_precision
from opparity.ops.suite.casefile import CaseRecord

pytestmark = pytest.mark.browser

PHONE = 390
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


def open_tab(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    return page.get_by_role("region", name=name)


def back(page):
    page.evaluate("history.back()")


def test_a_wrong_answer_does_not_look_like_a_refusal(visit, tmp_path):
    verdicts = ["mismatch", "refused", "crash"]
    write_report(tmp_path, report([result(f"conv-{v}", verdict=v, known=True) for v in verdicts]))
    page = visit(tmp_path)
    expect(page.locator("#divergences")).to_have_text(
        "1 silently wrong answer (1 known), 2 failures (2 known)"
    )
    counts = page.get_by_role("link", name="conv on relay").locator("span")
    expect(counts).to_have_text(["△2", "▲1"])
    assert len(set(counts.evaluate_all("all => all.map(x => getComputedStyle(x).color)"))) == 2
    page.locator(".chips").get_by_role("link", name="1 known wrong").click()
    expect(page.locator("#rows a")).to_have_text(["conv-mismatch"])


def test_back_closes_a_case_and_undoes_each_filter(visit, folder):
    page = visit(folder, "view=results")
    rows, dialog = page.locator("#rows tr"), page.get_by_role("dialog")
    page.select_option("[name=backend]", "relay")
    page.get_by_role("searchbox").press_sequentially("conv")
    rows.get_by_role("link", name="conv-2").click()
    dialog.get_by_role("link", name="caffe: pass").click()
    back(page)
    expect(dialog).to_be_hidden()
    expect(rows).to_have_count(3)

    rows.get_by_role("link", name="conv-2").click()
    dialog.get_by_role("button", name="Close").click()
    expect(page).not_to_have_url(re.compile("case="))
    for count in (5, 10):
        back(page)
        expect(rows).to_have_count(count)
    expect(page.locator("[name=backend]")).to_have_value("")


def test_filters_outlast_a_change_of_view(visit, folder):
    page = visit(folder)
    page.check("#only-divergent")
    page.get_by_role("link", name="conv on relay").click()
    open_tab(page, "Error against bound").get_by_role("link", name="conv-2").click()
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("case="))
    open_tab(page, "Matrix")
    expect(page.locator("#only-divergent")).to_be_checked()
    open_tab(page, "Results")
    expect(page.locator("#count")).to_have_text("3 of 10 results")


def test_nothing_is_wider_than_a_phone(visit, folder, tmp_path):
    wrong = layer("a" * 90)
    write_report(tmp_path, checked([wrong], [diverges(wrong)]))
    assert visit(tmp_path, width=PHONE).evaluate(OVERFLOW) <= 0
    page = visit(folder, width=PHONE)
    for tab in page.locator("nav a").all():
        expect(tab).to_be_in_viewport(ratio=0.9)
        tab.click()
        expect(tab).to_have_attribute("aria-current", "page")
        assert page.evaluate(OVERFLOW) <= 0, tab.inner_text()
    open_tab(page, "Results").get_by_role("link", name="conv-2").first.click()
    assert page.get_by_role("dialog").evaluate("box => box.scrollWidth - box.clientWidth") <= 0


@pytest.mark.parametrize("width", [PHONE, 1280])
def test_long_tables_keep_their_headings_in_view(visit, tmp_path, width):
    write_report(tmp_path, large(500))
    page = visit(tmp_path, width=width)
    for name in ("Matrix", "Results"):
        view = open_tab(page, name)
        view.locator("tbody tr").nth(40).evaluate("row => row.scrollIntoView({block: 'center'})")
        is_on_top = """head => {
            const box = head.getBoundingClientRect();
            return document.elementFromPoint(box.x + 4, box.y + box.height / 2) === head;
        }"""
        assert view.locator("thead th").first.evaluate(is_on_top), name


def test_the_harder_views_say_what_is_good(visit, folder):
    page = visit(folder)
    for name in ("Parity", "Error against bound", "Coverage"):
        expect(open_tab(page, name).locator("p").first).to_contain_text("is good")


def test_a_parity_cell_opens_the_cases_side_by_side(visit, folder):
    page = visit(folder)
    open_tab(page, "Parity").get_by_role("link", name="25.0% 1 of 4").first.click()
    expect(page.locator("#heads th")).to_have_text(["Case", "caffe", "relay"])
    expect(page.locator("#count")).to_have_text("3 of 5 cases")
    sides = page.locator("#rows tr", has_text="conv-2").locator(".badge")
    expect(sides).to_have_text(["✓ pass", "▲ known mismatch"])
    sides.first.click()
    expect(page.locator(".verdict b")).to_have_text("caffe")


def test_the_trend_opens_with_what_got_worse_and_better(visit, tmp_path):
    def night(*verdicts, **run):
        return report([result(f"conv-{i}", verdict=v) for i, v in enumerate(verdicts)], **run)

    save(tmp_path / "old", night("pass", "crash", "unsupported", started="2026-03-01T01:00:00Z"))
    write_report(tmp_path / "new", night("mismatch", "pass", "pass"), tmp_path)
    page = visit(tmp_path / "new", "view=trend")
    expect(page.locator(".directions h2")).to_have_text(["1 got worse", "2 got better"])
    expect(page.locator("#worse a")).to_have_text(["conv-0 on relay"])
    expect(page.locator("#better a").last).to_be_in_viewport()


def test_the_mode_filter_finds_what_fails_in_one_precision(visit, tmp_path):
    wide = Case.of(make_operator("abs", {}), [(3,)])
    narrow = in_precision(wide, "float16")
    results = [
        result(wide.id, "torch"),
        result(narrow.id, "torch", "mismatch"),
        result(wide.id, "relay", "mismatch"),
        result(narrow.id, "relay", "mismatch"),
        result(wide.id, "ncnn", "unsupported"),
    ]
    options = Options(precisions=("float32", "float16"), isa="avx2")
    write_report(tmp_path, report(results, map(CaseRecord.of, (wide, narrow)), options=options))
    page = visit(tmp_path, "view=results")
    for mode, count in (("float16", 2), ("--isa avx2", 4), ("fails only in float16", 1)):
        page.select_option("[name=mode]", mode)
        expect(page.locator("#rows tr")).to_have_count(count)
    expect(page.locator("#rows td.name")).to_have_text("torch")


def test_a_dot_of_the_plot_opens_its_layer(visit, tmp_path):
    cases = [layer("a"), layer("b")]
    write_report(tmp_path, checked(cases, [diverges(cases[1])], command="verify"))
    page = visit(tmp_path)
    expect(page.locator("#statements")).to_contain_text("the first wrong layer is b")
    expect(page.locator(".course circle")).to_have_count(2)
    page.locator(".course circle.bad").click()
    expect(page.get_by_role("dialog")).to_contain_text(cases[1].id)
