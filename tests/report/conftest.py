import contextlib
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright
from reports import report, result, save, varied

from opparity.harness.cli import main
from opparity.harness.report.files import write_report

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
PATIENCE_MS = 60_000


@pytest.fixture
def opparity(capsys):
    """Runs a command in this process; gives its status and all that it printed."""
    handler = signal.getsignal(signal.SIGTERM)

    def call(*words):
        status = main([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    yield call
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    nights = tmp_path_factory.mktemp("nights")
    save(nights / "old", report([result("conv-1")], started="2026-03-01T01:00:00+00:00"))
    write_report(nights / "last night", varied(), nights)
    return nights / "last night"


@pytest.fixture
def visit(browser):
    """Opens a report. Any console message, dialog or request for another file fails the test."""
    trouble = []
    with contextlib.closing(browser.new_context(offline=True)) as context:

        def open_report(folder, at="", width=1280):
            address = (folder / "index.html").as_uri()
            page = context.new_page()
            page.set_viewport_size({"width": width, "height": 720})
            page.set_default_timeout(PATIENCE_MS)
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda what: trouble.append(what))
            page.on("request", lambda r: r.url.startswith(address) or trouble.append(r.url))
            page.goto(f"{address}#{at}")
            return page

        yield open_report
    assert trouble == []
