"""Layers and outcomes have the same names wherever they are shown."""

import dataclasses
from xml.etree import ElementTree

import pytest
from checked import chain, checked, diverges, layer, passes
from playwright.sync_api import expect
from reports import CAUSE, report, result, save

from opparity.harness.report import explain, outcomes, terminal
from opparity.harness.report.files import write_report
from opparity.harness.report.layer_text import conclusion
from opparity.ops.suite.casefile import CaseRecord, Skipped

A, B, CD = layer("alpha"), layer("beta"), chain("cd")


def with_findings(made, **fields):
    findings = tuple(dataclasses.replace(finding, **fields) for finding in made.findings)
    return dataclasses.replace(made, findings=findings)


def every_outcome(**run):
    plain = ["pass", "unsupported", "mismatch", "refused", "crash", "timeout", "error"]
    results = [result(f"conv-{verdict}", verdict=verdict) for verdict in plain]
    results += [result(f"conv-k{v}", verdict=v, known=True) for v in ("mismatch", "crash")]
    results += [result("conv-c", composed=True), result("conv-s", stale=("old (relay.toml:4)",))]
    return report(results, **run)


def messages(folder):
    ends = ElementTree.parse(folder / "junit.xml").iterfind(".//testcase/*[@message]")
    return [end.get("message") for end in ends]


@pytest.mark.browser
def test_each_outcome_has_one_name(visit, tmp_path):
    write_report(tmp_path, made := every_outcome())
    names = [said.partition(" ")[2] for said in terminal.matrix(made).split("\n")[-1].split(", ")]
    assert len(names) == len(made.results)
    assert {said.partition(":")[0] for said in messages(tmp_path)} == {*names} - {
        "pass",
        "composed",
    }
    page = visit(tmp_path)
    badges = [f"{outcomes.OUTCOMES[name].symbol} {name}" for name in names]
    expect(page.locator("#matrix .legend .badge")).to_have_text(badges)
    page.keyboard.press("/")
    expect(page.locator("[name=verdict] > option")).to_have_text(["All", *names])
    for name, badge in zip(names, badges, strict=True):
        page.select_option("[name=verdict]", label=name)
        expect(page.locator("#rows .badge")).to_have_text([badge])


@pytest.mark.browser
def test_stale_crashed_and_hung_results_of_merged_shards_explain_themselves(
    visit, tmp_path, opparity
):
    results = every_outcome().results
    shards = [save(tmp_path / str(i), report(results[i::2], shard=(i + 1, 2))) for i in (0, 1)]
    opparity("merge", *shards, "--report", tmp_path)
    page = visit(tmp_path, "view=results")
    expect(page.locator("#count")).to_have_text("11 of 11 results")
    for name, said in {
        "conv-s": "old (relay.toml:4) no longer shows: remove that entry",
        "conv-crash": "the runtime died",
        "conv-timeout": "the runtime hung",
        "conv-kcrash": "known failure (crash)",
    }.items():
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_role("dialog")).to_contain_text(said)
        page.keyboard.press("Escape")


@pytest.mark.browser
def test_every_view_and_the_search_use_the_model_s_names(visit, tmp_path):
    known = dataclasses.replace(with_findings(diverges(B), known=CAUSE), known=True)
    unread = Skipped("net.onnx", 9, "Loop", "it is not read", "omega")
    write_report(tmp_path, checked([A, B, CD], [known, passes(A, share=0.5)], [unread]))
    page = visit(tmp_path)
    for view, name in {
        "matrix": "omega Loop",
        "results": "c -> d",
        "causes": "In beta",
        "errors": "alpha",
        "coverage": "omega",
    }.items():
        page.locator(f"nav [data-view={view}]").click()
        expect(page.locator(f"#{view}")).to_contain_text(name)
        assert not any(case.id in page.locator(f"#{view}").inner_text() for case in (A, B, CD))
    page.keyboard.press("/")
    page.select_option("[name=verdict]", label="wrong")
    page.locator("#rows a").click()
    expect(page.locator("#case-title")).to_have_text("beta")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Clear the filters").click()
    page.get_by_role("searchbox").fill("ALPHA")
    expect(page.locator("#rows a")).to_have_text(["alpha"])
    page.get_by_role("searchbox").fill("omega")
    expect(page.locator("#caseless")).to_have_text("omega (Loop) has no result: it is not read")


def test_a_layer_that_cannot_be_judged_is_untested_and_not_unsupported(tmp_path):
    made = checked([A], [passes(A, "unsupported", detail="it gives NaN")], command="verify")
    write_report(tmp_path, made)
    texts = [conclusion(made, None), conclusion(made, None, verbose=True), *messages(tmp_path)]
    texts += [(tmp_path / "summary.md").read_text(), made.layers[0].reason]
    assert "untested: alpha (abs): it gives NaN" in texts[0]
    assert not any("unsupported" in text for text in texts)


def test_the_terminal_calls_no_result_a_pass_whose_layer_is_wrong():
    made = checked([layer("c"), layer("d"), CD], [diverges(CD, 0, 1)])
    assert terminal.matrix(made).endswith("\n2 right only alone, 1 mismatch")


@pytest.mark.browser
@pytest.mark.parametrize(("verdict", "verb"), [("mismatch", "wrong"), ("crash", "fails")])
def test_the_first_line_says_that_only_the_gradient_is_wrong(visit, tmp_path, verdict, verb):
    said, forward = f"{verb} only in the gradient", diverges(A, verdict=verdict)
    backward = with_findings(forward, gradient=(0,))
    assert explain.failure(A, backward, "").startswith(f"torch, {said}: abs(")
    assert "gradient" not in explain.failure(A, forward, "")
    write_report(tmp_path, report([backward], [CaseRecord.of(A)]))
    assert messages(tmp_path)[0].startswith(f"{verdict}, {said}: ")
    page = visit(tmp_path, f"view=results&case={A.id}")
    expect(page.locator("#case-title")).to_have_text(f"{A.id}: {said}")
    expect(page.locator("#rows .tag")).to_have_text(said)


def test_a_model_s_headline_says_so_only_if_no_forward_pass_is_wrong():
    backward = with_findings(diverges(A), gradient=(0,))
    only, both = checked([A, B], [backward]), checked([A, B], [backward, diverges(B)])
    assert outcomes.headline(only) == "1 of 2 layers is wrong only in the gradient"
    assert outcomes.headline(both) == "2 of 2 layers are wrong"
