"""No view of the page looks clear while something is wrong or was not judged."""

import dataclasses
import re

import pytest
from checked import chain, checked, diverges, layer, passes
from playwright.sync_api import expect
from reports import EVIDENCE, night, report, result

from opparity.harness.judging.results import Baseline, Part
from opparity.harness.judging.sources import Sources
from opparity.harness.report import matching, privacy
from opparity.harness.report.files import write_report
from opparity.harness.runtimes.settings import Options
from opparity.ops.case import Case, make_operator
from opparity.ops.oracle.precisions import in_precision
from opparity.ops.suite.casefile import CaseRecord, Skipped

pytestmark = pytest.mark.browser

PRECISIONS = ("float32", "float16", "bfloat16")
GREEN = "rgb(19, 112, 63)"
COLOURS = "all => all.map(x => getComputedStyle(x).color)"


def found(made, **fields):
    findings = tuple(dataclasses.replace(finding, **fields) for finding in made.findings)
    return dataclasses.replace(made, findings=findings)


def wrong_together(**finding):
    """As `verify` reports it: a and b pass alone, and only torch has a result for their chain."""
    layers, pair = [layer(name) for name in "abc"], chain("ab")
    results = [passes(case, backend=b, share=0.1) for case in layers for b in ("torch", "relax")]
    results.append(found(diverges(pair, 0, 1), **finding))
    cases = map(CaseRecord.of, [*layers, pair])
    return report(results, cases, command="verify", documents=("net.onnx",), sources=Sources())


@pytest.fixture
def show(visit, tmp_path):
    def open_view(made, at=""):
        write_report(tmp_path, made)
        return visit(tmp_path, at)

    return open_view


def go(page, at):
    page.evaluate("at => { location.hash = at }", at)


def test_every_view_shows_layers_that_are_wrong_only_together(show):
    page = show(wrong_together(), "view=parity")
    cells = page.locator(".parity a")
    expect(cells.locator("b")).to_have_text(["100.0%", "33.3%", "33.3%", "33.3%"])
    cells.nth(1).click()
    expect(page.locator("#rows .bad.badge")).to_have_text(["⊗ right only alone"] * 2)
    page.locator("#rows .bad.badge").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("the chain a -> b comes out wrong")

    go(page, "view=coverage")
    expect(page.locator("#coverage .cell")).to_have_text(["3 right", "2 wrong 1 right"])
    expect(page.locator("#coverage .cell.bad")).to_have_count(1)
    go(page, "view=matrix")
    expect(page.locator("#matrix tr:has(.cell.bad) th a")).to_have_text(["a", "b"])
    go(page, "view=results&backend=torch&verdict=pass")
    expect(page.locator("#rows tr")).to_have_count(1)
    go(page, "view=causes")
    expect(page.locator("#causes")).to_contain_text("1 result with no known cause")


def test_the_error_plot_counts_all_that_is_not_within_the_bound(show):
    results = [result(f"conv-{at}", share=0.01) for at in range(400)]
    results += [found(result("conv-shape", verdict="mismatch"), evidence=None, kind="shape")]
    results += [result(f"conv-{name}", verdict=name) for name in ("crash", "unsupported")]
    page = show(report(results), "view=errors")
    expect(page.locator(".outside a")).to_have_text(["1 wrong", "1 failed", "1 not judged"])
    bars = page.locator(".plot rect")
    assert len(set(bars.evaluate_all("all => all.map(x => x.getAttribute('height') * 1)"))) == 1
    expect(page.locator("header")).to_contain_text("402 of them judged")
    page.get_by_role("link", name="1 wrong").click()
    expect(page.locator("#rows a").first).to_have_text("conv-shape")


def test_the_header_says_what_the_chosen_suite_leaves_out(show):
    page = show(report([result("conv-1")], left_out=1200))
    expect(page.locator("header")).to_contain_text("leaves out 1,200 more results")


def test_a_night_whose_hunts_did_not_run_claims_nothing_of_finds(show):
    made = night(parts=[Part("quick", state="done"), Part("quick", "hunt")], finds=())
    expect(show(made, "view=night").locator("#news h2")).to_have_text("No hunt ran")


def test_parity_says_how_much_was_not_compared(show):
    results = [result("conv-1", "caffe"), result("conv-2", "caffe"), result("conv-1", "relay")]
    page = show(report([*results, result("conv-2", "relay", "unavailable")]), "view=parity")
    between = page.locator(".parity a").nth(1)
    expect(between).to_contain_text("1 not run by both")
    expect(between).to_have_class("cell warn")


def test_one_pass_among_cases_that_did_not_run_is_not_green(show):
    verdicts = enumerate(["pass", "unsupported", "unsupported"])
    page = show(report([result(f"conv-{at}", verdict=verdict) for at, verdict in verdicts]))
    expect(page.locator("a.cell")).to_have_class([re.compile("unsupported")] * 3)


def test_what_is_wrong_only_in_bfloat16_or_only_in_the_gradient_can_be_found(show):
    """The gradient of exp is wrong everywhere, which must not hide its forward pass in bfloat16."""
    cases, results = [], []
    for op, states in {"exp": "ggf", "abs": "nnf", "neg": "ppg", "sin": "fff"}.items():
        for precision, state in zip(PRECISIONS, states, strict=True):
            cases.append(case := in_precision(Case.of(make_operator(op, {}), [(3,)]), precision))
            lacking = "the forward pass is right, but there is no gradient"
            made = {
                "p": result(case.id),
                "n": result(case.id, verdict="unsupported", detail=lacking),
                "f": result(case.id, verdict="mismatch"),
                "g": found(result(case.id, verdict="mismatch"), gradient=(0,)),
            }
            results.append(made[state])
    options = Options(precisions=PRECISIONS, grad=True)
    page = show(report(results, map(CaseRecord.of, cases), options=options))
    rows = page.locator("#rows td.main a")
    page.get_by_role("link", name="3 fail only in bfloat16").click()
    expect(rows).to_contain_text(["abs-", "exp-", "neg-"])
    page.select_option("[name=verdict]", label="wrong only in the gradient")
    expect(rows).to_contain_text(["neg-"])
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="3 fail only in the gradient").click()
    expect(rows).to_contain_text(["exp-", "exp-", "neg-"])
    go(page, "view=precisions")
    view = page.locator("#precisions")
    expect(view.locator("tr", has_text="neg").locator("td")).to_have_text(
        ["relay", "neg", "the gradient, in bfloat16", "the forward pass, float32, float16", "1"]
    )
    expect(view).to_contain_text("3 results diverge")


def test_too_little_judged_is_not_green_in_any_view(show):
    page = show(checked([layer("a")], skipped=[Skipped("net.onnx", 2, "Loop", "not read", "b")]))
    expect(page.locator("#gate")).to_contain_text("Exit status 4")
    expect(page.locator("#gate")).to_contain_text("--min-coverage 50")
    assert GREEN not in page.locator("body *").evaluate_all(COLOURS)
    expect(page.locator(".parity b")).to_have_text("50.0%")
    page = show(checked([layer("a")]))
    assert page.locator("h1").evaluate_all(COLOURS) == [GREEN]
    expect(page.locator("#gate")).to_have_count(0)


def test_a_baseline_excuses_a_wrong_layer_without_hiding_it(show):
    made = wrong_together()
    baseline = Baseline("old", tuple(matching.records(made)))
    page = show(dataclasses.replace(made, run=dataclasses.replace(made.run, baseline=baseline)))
    expect(page.locator("#gate")).to_have_text("Exit status 0. No layer is worse than in old.")
    expect(page.locator("h1")).to_contain_text("2 of 3 layers are wrong")
    assert page.locator("h1").evaluate_all(COLOURS) != [GREEN]


@pytest.mark.parametrize(
    ("finding", "said"),
    [
        ({"kind": "values", "yardstick": "typical"}, "the typical error of the whole tensor"),
        ({"kind": "overflow", "share": 0.1}, "do not fit the model's own precision"),
        ({"located": False}, "smallest stretch known to hold it"),
        ({"evidence": EVIDENCE}, "Wrong at [0, 0, 0, 7], the worst first. The values are withheld"),
    ],
)
def test_a_finding_says_what_it_rests_on(finding, said, show):
    if "evidence" in finding:
        finding = {"evidence": dataclasses.replace(EVIDENCE, elements=EVIDENCE.elements[1:])}
    page = show(privacy.without_values(wrong_together(**finding)))
    page.get_by_role("link", name="Evidence and reproducer").click()
    expect(page.get_by_role("dialog")).to_contain_text(said)
    expect(page.locator("dialog .meter.pass")).to_have_count(0)


def test_a_fault_that_is_not_located_names_its_stretch(show):
    page = show(wrong_together(located=False))
    for part in (page.locator("#layer-names"), page.locator(".reasons").first):
        expect(part).to_contain_text("somewhere in a to b (2 layers)")


def test_a_wrong_layer_stands_above_the_line_whatever_its_share(show):
    wrong = dataclasses.replace(diverges(layer("b")), share=0.01)
    page = show(checked([layer("a"), layer("b")], [wrong], command="verify"))
    dot, line = (page.locator(f".course {x}").bounding_box() for x in ("circle.bad", ".bound"))
    assert dot["y"] + dot["height"] < line["y"] + 1
