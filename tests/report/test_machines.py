"""Reports of several machines: merging them, and the page that compares them."""

import pytest
from playwright.sync_api import expect
from reports import report, result, save

from opparity.harness.report import repeat, store
from opparity.harness.report.files import write_report
from opparity.harness.runtimes.info import BackendInfo, Machine
from opparity.harness.runtimes.settings import Options


def on(processor, verdict="pass", machine=None, **run):
    told = Machine(architecture="any", processor=processor)
    results = [result("conv-1", "ncnn", verdict), result("conv-2", "ncnn", "crash")]
    backends = {"ncnn": BackendInfo(version="1", machine=told)}
    return report(results, backends=backends, options=Options(machine=machine), **run)


@pytest.fixture
def merge(opparity, tmp_path):
    def call(*reports):
        folders = [save(tmp_path / str(at), each) for at, each in enumerate(reports)]
        return opparity("merge", *folders, "--report", tmp_path / "all")

    return call


def test_two_hosts_are_told_apart_by_their_processors(merge, tmp_path):
    assert merge(on("Big"), on("Small", "mismatch"), on("Far", machine="ssh://far"))[0] == 1
    merged = store.load_report(tmp_path / "all")
    assert list(merged.backends) == ["ncnn@local (Big)", "ncnn@local (Small)", "ncnn@ssh://far"]
    assert "1 case only on local (Small)" in (tmp_path / "all" / "summary.md").read_text()
    small, _, far, script = (
        command.after
        for name in list(merged.backends)[1:]
        for command in repeat.commands(merged, tmp_path, name)
    )
    assert "--machine" not in small and "--backend ncnn " in small
    assert "--machine ssh://far" in far and "--machine ssh://far" in script


@pytest.mark.parametrize(
    ("other", "message"),
    [(on("Big"), "is no shard"), (on("Small", seed=8), "different runs: the seed")],
)
def test_what_cannot_stand_side_by_side_is_refused(merge, other, message):
    status, said = merge(on("Big"), other)
    assert status == 2 and message in said


@pytest.mark.browser
@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_shows_what_is_wrong_on_one_machine_alone(merge, visit, tmp_path, width):
    merge(on("Big"), on("Small", "mismatch", "cortex-a53"))
    page = visit(tmp_path / "all", "view=machines", width)
    expect(page.locator(".chips").last).to_have_text("1 fails only on cortex-a53")
    expect(page.get_by_role("region", name="Machines")).to_contain_text("Small")
    page.locator("#by-machine").get_by_role("link", name="conv").click()
    expect(page.locator("#rows a")).to_have_text(["conv-1"])


@pytest.mark.browser
def test_the_page_of_one_other_machine_names_it(visit, tmp_path):
    write_report(tmp_path, on("Small", machine="cortex-a53"))
    expect(visit(tmp_path).locator("header")).to_contain_text("ncnn ran on Small")
