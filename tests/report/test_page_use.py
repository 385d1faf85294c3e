"""The page as a newcomer meets it: at a glance, with the Back button, and on a phone."""

import re

import pytest
from checked import checked, diverges, layer
from playwright.sync_api import expect
from reports import large, night, report, result, save

from opparity.harness.report.files import write_report
from opparity.harness.runtimes.settings import Options
from opparity.ops.case import Case, make_operator
from opparity.ops.oracle.precisions import in_precision
from opparity.ops.suite.casefile import CaseRecord, Skipped

pytestmark = pytest.mark.browser

PHONE = 390
OUT_OF_REACH = """() => [...document.querySelectorAll("section:not([hidden]) *, dialog[open] *")]
    .filter((node) => {
        const box = node.getBoundingClientRect(), isCell = node.matches("td");
        if (node.closest("details:not([open])")) return false;
        const label = getComputedStyle(node, "::before").content;
        const isBare = isCell && node.matches(".wide td:not(.main)") && label === "none";
        const isHidden = isCell && !box.width && node.textContent.trim();
        return box.right > innerWidth + 1 || box.left < -1 || isBare || isHidden;
    })
    .map((node) => node.outerHTML.slice(0, 120))"""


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


@pytest.mark.parametrize("kind", ["varied", "ten back ends", "night", "model"])
def test_every_fact_is_within_a_phone_s_width(visit, folder, tmp_path, kind):
    wrong, unread = layer("a" * 90), Skipped("net.onnx", 9, "Loop", "not read", "b" * 90)
    made = {
        "ten back ends": large(30),
        "night": night(later=("sse4 suite",)),
        "model": checked([wrong], [diverges(wrong)], [unread], command="verify"),
    }
    if kind in made:
        write_report(folder := tmp_path, made[kind])
    page = visit(folder, width=PHONE)
    page.locator("details").evaluate_all("all => all.forEach(one => { one.open = true })")
    for tab in page.locator("nav a").all():
        expect(tab).to_be_in_viewport(ratio=0.9)
        tab.click()
        expect(tab).to_have_attribute("aria-current", "page")
        assert page.evaluate(OUT_OF_REACH) == [], tab.inner_text()
    open_tab(page, "Results").locator("#rows a").first.click()
    assert page.evaluate(OUT_OF_REACH) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE


def test_on_a_phone_each_cell_names_its_back_end(visit, tmp_path):
    write_report(tmp_path, large(30))
    cells = visit(tmp_path, width=PHONE).locator("#matrix tbody tr").last.locator("td")
    labels = cells.evaluate_all("all => all.map(x => getComputedStyle(x, '::before').content)")
    assert labels == [f'"b{at}"' for at in range(10)]


@pytest.mark.parametrize(
    ("width", "name"), [(PHONE, "Results"), (1280, "Results"), (1280, "Matrix")]
)
def test_long_tables_keep_their_headings_in_view(visit, tmp_path, width, name):
    write_report(tmp_path, large(500))
    view = open_tab(visit(tmp_path, width=width), name)
    view.locator("tbody tr").nth(40).evaluate("row => row.scrollIntoView({block: 'center'})")
    is_on_top = """head => {
        const box = head.getBoundingClientRect();
        return document.elementFromPoint(box.x + 4, box.y + box.height / 2) === head;
    }"""
    assert view.locator("thead th").first.evaluate(is_on_top)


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
    expect(sides).to_have_text(["✓ pass", "▲ known wrong"])
    sides.first.click()
    expect(page.locator(".verdict b")).to_have_text("caffe")


def test_the_trend_opens_with_what_got_worse_and_better(visit, tmp_path):
    def run_of(*verdicts, **run):
        return report([result(f"conv-{i}", verdict=v) for i, v in enumerate(verdicts)], **run)

    save(tmp_path / "old", run_of("pass", "crash", "unsupported", started="2026-03-01T01:00:00Z"))
    write_report(tmp_path / "new", run_of("mismatch", "pass", "pass"), tmp_path)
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


def test_a_night_shows_its_finds_its_parts_and_each_result_s_mode(visit, tmp_path):
    save(tmp_path / "old", night(started="2026-03-01T01:00:00+00:00"))
    write_report(tmp_path / "new", night(later=("sse4 suite",)), tmp_path)
    page = visit(tmp_path / "new")
    page.get_by_role("link", name="1 new find").click()
    expect(page.locator("#news .command pre")).to_have_text(night().run.night.news[0].command)
    expect(page.locator("#seen")).to_contain_text("opparity check old")
    expect(page.locator("#parts tr", has_text="avx2")).to_contain_text("cut short")
    expect(page.locator("#later")).to_have_text("sse4 suite")
    expect(page.locator("#resources")).to_contain_text("3,100 of 6,000 MB")
    expect(page.locator("script")).to_have_count(2)
    expect(open_tab(page, "Trend")).to_contain_text("2 results that both runs have")
    expect(open_tab(page, "Parity").locator("a small").nth(2)).to_have_text("2 of 2")
    page.get_by_role("link", name="1 fails only in the mode avx2").click()
    page.locator("#rows a").click()
    expect(page.locator("dialog .command pre")).to_contain_text(["--isa avx2", "--mode avx2"])
    page.get_by_role("link", name="relay, full: pass").click()
    expect(page.locator("dialog .command pre").first).to_contain_text("--size full --data special")
