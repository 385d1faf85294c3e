import re
import shlex

import pytest
from checked import chain, checked, diverges, layer
from commands import ROOT
from playwright.sync_api import expect
from reports import AWKWARD, CAUSE, large, report

from opparity.harness.report.files import write_report
from opparity.harness.report.store import load_report
from opparity.ops.suite.casefile import Skipped

pytestmark = pytest.mark.browser


def test_filter_then_open_a_mismatch_and_find_its_details(visit, folder):
    page = visit(folder)
    rows, dialog = page.locator("#rows tr"), page.get_by_role("dialog")
    page.get_by_role("link", name="conv on relay").click()
    expect(rows).to_have_count(3)
    page.select_option("[name=verdict]", "failing")
    expect(rows.locator(".badge")).to_have_text(["≠ mismatch", "↺ stale"])
    page.select_option("[name=verdict]", "")
    page.get_by_role("searchbox").fill("LAST column")
    expect(rows).to_have_count(1)
    rows.get_by_role("link", name="conv-2").click()

    expect(dialog).to_contain_text(CAUSE.cause)
    worst = dialog.locator(".elements tbody tr").first.locator("td")
    expect(worst).to_have_text(["[0, 1, 2, 7]", "1.5", "nan", "2e-07"])
    picture = dialog.get_by_role("img", name="16 of 128 elements of output 0 are wrong")
    blocks = picture.locator("span").evaluate_all("all => all.map(one => one.style.cssText)")
    assert [index for index, style in enumerate(blocks) if " 0%" not in style] == [7, 15]
    expect(dialog.locator(".origins td")).to_have_text(["net.prototxt", "30", "conv3"])
    expect(dialog).to_contain_text("normal, with fed weights")
    expect(dialog.locator(".command pre")).to_have_text(
        [
            "opparity run --case conv-2 --backend relay --seed 7 --size quick",
            f"opparity repro {shlex.quote(str(folder))} conv-2 --backend relay",
        ]
    )

    shared = visit(folder, page.url.partition("#")[2])
    expect(shared.get_by_role("dialog")).to_contain_text(CAUSE.cause)
    shared.get_by_role("link", name="caffe: pass").click()
    expect(shared.get_by_role("dialog")).to_contain_text("90%")
    expect(shared.get_by_role("dialog")).to_contain_text("winograd: fewer products")


def test_names_stay_text(visit, folder):
    page = visit(folder, "view=coverage&case=conv-1&on=relay")
    expect(page.locator(".origins td").nth(2)).to_have_text(AWKWARD)
    expect(page.get_by_role("dialog")).to_contain_text(str(2**63 - 1))
    page.keyboard.press("Escape")
    page.locator("#coverage th a", has_text="<script>alert(1)</script> a|b").click()
    expect(page.locator("#count")).to_have_text("2 of 10 results")
    expect(page.locator("script")).to_have_count(2)


def test_the_keyboard_alone_is_enough(visit, folder):
    page = visit(folder)
    focused = page.locator(":focus")
    page.focus("#only-divergent")
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#count")).to_have_text("3 of 10 results")
    page.keyboard.press("/")
    page.keyboard.type("groups=2")
    for key in ["Tab"] * 7 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#case-title")).to_have_text("conv-1")
    page.keyboard.press("Escape")
    expect(focused).to_have_text("conv-1")
    expect(page).not_to_have_url(re.compile("case="))
    page.get_by_role("link", name="Matrix").press("Enter")
    expect(page.locator("#matrix")).to_be_visible()


def test_each_table_leads_to_its_results(visit, folder):
    page = visit(folder)
    for tab, link, count in [
        ("Known causes", CAUSE.id, 1),
        ("Coverage", "net.prototxt on caffe", 2),
        ("Error against bound", "relay", 5),
    ]:
        page.get_by_role("navigation").get_by_role("link", name=tab).click()
        page.get_by_role("region", name=tab).get_by_role("link", name=link).first.click()
        expect(page.locator("#count")).to_have_text(f"{count} of 10 results")
    page.get_by_role("link", name="Trend").click()
    expect(page.locator("#runs tbody tr")).to_have_count(2)
    expect(page.locator("#trend")).to_contain_text("pass -> mismatch")


def test_nothing_else_looks_like_a_plain_pass(visit, folder):
    page = visit(folder, "view=results")
    badges = set(page.locator("#rows .badge").all_inner_texts())
    assert {"✓ pass", "◇ composed", "▲ known wrong", "∅ unsupported"} <= badges
    page.select_option("[name=verdict]", "pass")
    expect(page.locator("#rows tr")).to_have_count(3)


def test_the_theme_follows_the_system_and_the_button(visit, folder):
    page = visit(folder)
    body, white = page.locator("body"), "rgb(255, 255, 255)"
    expect(body).to_have_css("background-color", white)
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    page.get_by_role("button", name="Switch theme").click()
    expect(body).to_have_css("background-color", white)


def test_an_empty_report_and_an_outdated_link(visit, tmp_path):
    write_report(tmp_path, report([], complete=False))
    page = visit(tmp_path, "view=results&order=constructor&op=gone&case=gone-1")
    expect(page.get_by_role("dialog")).to_contain_text("no such case")
    expect(page.locator("#count")).to_have_text("0 of 0 results")


def test_twenty_thousand_results_are_drawn_a_page_at_a_time(visit, tmp_path):
    write_report(tmp_path, large(20_000))
    page = visit(tmp_path, "view=results")
    expect(page.locator("#count")).to_have_text("20,000 of 20,000 results")
    expect(page.locator("#rows tr")).to_have_count(100)
    page.click("#more")
    expect(page.locator("#rows tr")).to_have_count(200)
    page.fill("[name=text]", "layer-op49-001999")
    expect(page.locator("#rows tr")).to_have_count(10)


GREEN = """() => [...document.querySelectorAll("body *")].filter((node) => {
    const [red, green, blue] = getComputedStyle(node).color.match(/[\\d.]+/g).map(Number);
    return green > red + 40 && green > blue + 20;
}).length"""


@pytest.mark.runtime("relay-caffe")
def test_the_first_screen_names_the_wrong_and_the_untested_layer(visit, tmp_path, opparity):
    (tmp_path / "net.prototxt").write_text("""
        input: "data"
        input_shape { dim: 1 dim: 2 dim: 3 dim: 3 }
        layer { name: "stacked" type: "Concat" bottom: "data" bottom: "data" top: "a"
                concat_param { concat_dim: 2 } }
        layer { name: "homemade" type: "Mine" bottom: "a" top: "b" }
    """)
    options = ["--backend=relay-caffe", "-n1", "--report", tmp_path]
    assert opparity("check", tmp_path / "net.prototxt", *options)[0] == 1
    page = visit(tmp_path)
    expect(page.locator("h1")).to_have_text("net.prototxt: 1 of 2 layers is wrong, 1 is untested")
    expect(page.locator("#layer-counts td")).to_have_text(["0", "1", "1"])
    names = page.locator("#layer-names li")
    expect(names).to_have_text(["wrong stacked", "untested homemade"])
    expect(names.last).to_be_in_viewport(ratio=1)


def test_nothing_is_green_while_a_layer_is_untested(visit, tmp_path):
    write_report(tmp_path, checked([layer("a")]))
    assert visit(tmp_path).evaluate(GREEN) > 0
    write_report(
        tmp_path, checked([layer("a")], skipped=[Skipped("net.onnx", 2, "M", "", AWKWARD)])
    )
    page = visit(tmp_path)
    assert page.evaluate(GREEN) == 0
    expect(page.locator("script")).to_have_count(2)


def test_a_chain_opens_with_its_failing_steps_marked(visit, tmp_path):
    graph, spelling = chain("abc"), 'written steps: [null, "Neg <as written>", null]'
    result = diverges(graph, 1, 2, spelling=spelling)
    write_report(tmp_path, checked([*map(layer, "abc"), graph], [result]))
    page = visit(tmp_path)
    page.get_by_role("link", name="Evidence and reproducer").click()
    marked = page.locator(".steps tr", has=page.locator(".badge"))
    expect(marked).to_have_text(["2v1 = neg(v0)bfails", "3v2 = exp(v1)cfails"])
    expect(page.get_by_role("dialog")).to_contain_text("2. Neg <as written>")


def test_the_page_of_a_released_check_still_works(visit, tmp_path):
    write_report(tmp_path, load_report(ROOT / "tests/released/a4f211d/check.json"))
    page = visit(tmp_path, "case=concat-ba774a66ee")
    expect(page.get_by_role("dialog")).to_contain_text("concat_dim")
