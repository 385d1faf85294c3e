import json
import shlex
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt
from reports import AWKWARD, large, report, result, varied
from write_schema import SCHEMA, derive_schema

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import printable
from opparity.harness.report import outcomes, repeat, tables, terminal
from opparity.harness.report.files import write_report
from opparity.harness.report.store import dumps, load_report
from opparity.harness.runtimes.info import BackendInfo

FROZEN = Path(__file__).with_name("format-1.json")
"""Written by the first release. Never change it: every later release must open it."""

FILES = {"report.json", "index.html", "summary.md", "junit.xml"}


def validate(path):
    jsonschema.validate(json.loads(path.read_text()), json.loads(SCHEMA.read_text()))


def junit_of(folder, made):
    write_report(folder, made)
    return ElementTree.parse(folder / "junit.xml").getroot()


def test_the_shipped_schema_is_current():
    assert SCHEMA.read_text() == derive_schema(), "run tools/write_schema.py"


@pytest.mark.parametrize("made", [varied(), report([]), report([], complete=False)])
def test_a_report_is_four_files_and_reads_back(tmp_path, made):
    write_report(tmp_path, made)
    assert {path.name for path in tmp_path.iterdir()} == FILES
    validate(tmp_path / "report.json")
    assert load_report(tmp_path) == made


@pytest.mark.runtime("caffe")
def test_a_real_report_validates(tmp_path, opparity):
    selection = ["--op", "concat", "--backend", "caffe", "-n", "1"]
    opparity("run", *selection, "--report", tmp_path)
    validate(tmp_path / "report.json")
    made = load_report(tmp_path)
    assert made.run.complete and made.backends["caffe"].lock
    assert "pass" in outcomes.tally(made.results)


@pytest.mark.parametrize(
    ("old", "new"), [('"crash"', '"fine"'), ('"known":false,', ""), ('"format": 1', '"format": 2')]
)
def test_the_schema_refuses_what_is_no_report(tmp_path, old, new):
    (tmp_path / "report.json").write_text(dumps(varied()).replace(old, new))
    with pytest.raises(jsonschema.ValidationError):
        validate(tmp_path / "report.json")


def test_format_1_still_opens(tmp_path, opparity):
    validate(FROZEN)
    made = load_report(FROZEN)
    assert outcomes.in_words(outcomes.tally(made.results)) == (
        "3 pass, 1 composed, 1 known wrong, 1 unsupported, 1 mismatch, 1 crash, 1 stale, 1 error"
    )
    write_report(tmp_path, made)
    assert opparity("diff", FROZEN, tmp_path)[0] == 0


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[:900], r"report.json:\d+: not an opparity report"),
        (lambda text: "[]", "not an opparity report"),
        (lambda text: "[" * 100_000, "not an opparity report"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "needs a later opparity"),
        (lambda text: text.replace('"id":"conv-1"', '"id":"x"'), "names the case conv-1"),
        (lambda text: text.replace('"relay":', '"x":'), "names the back end relay"),
        (lambda text: text.replace('"case":"conv-2"', '"case":"conv-1"'), "has 2 results"),
        (lambda text: text.replace('"share":0.9', '"share":-1'), "negative share"),
    ],
)
def test_a_damaged_report_is_refused(tmp_path, damage, complaint):
    (tmp_path / "report.json").write_text(damage(dumps(varied())))
    with pytest.raises(BadInput, match=complaint):
        load_report(tmp_path)


def test_names_stay_text_in_markdown(tmp_path):
    write_report(tmp_path, varied())
    blocks = MarkdownIt().enable("table").parse((tmp_path / "summary.md").read_text())
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} <= {"text", "softbreak", "strong_open", "strong_close"}
    texts = [token.content for token in inline]
    assert f"from {printable(AWKWARD)} at net.prototxt:12" in texts
    assert "1|0" in texts
    assert not any("script" in block.content for block in blocks if block.type == "html_block")
    commands = [block.content.strip() for block in blocks if block.type == "code_block"]
    assert "opparity run --case conv-1 --backend relay --seed 7 --size quick" in commands


def test_a_summary_fits_a_ci_job(tmp_path):
    write_report(tmp_path, report([result(f"conv-{i}", verdict="crash") for i in range(500)]))
    text = (tmp_path / "summary.md").read_text()
    assert "500 results need attention" in text and "460 more are in index.html" in text


def test_junit_counts_only_passes_as_passed(tmp_path):
    root = junit_of(tmp_path, varied())
    tests = {(t.get("name"), t.get("classname").split(".")[0]): t for t in root.iter("testcase")}
    assert {key: [child.tag for child in test] for key, test in tests.items() if len(test)} == {
        ("conv-1", "relay"): ["failure"],
        ("conv-2", "caffe"): ["system-out"],
        ("conv-2", "relay"): ["skipped"],
        ("conv-3", "caffe"): ["failure"],
        ("conv-3", "relay"): ["failure"],
        ("concat-1", "caffe"): ["system-out"],
        ("concat-2", "caffe"): ["skipped"],
        ("concat-2", "relay"): ["error"],
    }
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["10", "3", "1"]
    assert set(root.attrib) == {"name", "tests", "failures", "errors", "time"}
    assert [suite.get("skipped") for suite in root] == ["1", "1"]
    assert f"from {printable(AWKWARD)} at net.prototxt:12" in tests["conv-1", "relay"][0].text


def test_a_wrong_answer_and_a_failure_are_counted_apart(tmp_path):
    verdicts = ["mismatch", "refused", "crash"]
    made = report([result(f"conv-{v}", verdict=v, known=True) for v in verdicts])
    assert terminal.matrix(made).splitlines()[2].split() == ["conv", "2f", "1w"]
    assert terminal.matrix(made).endswith("2 known failure, 1 known wrong")
    write_report(tmp_path, made)
    summary = (tmp_path / "summary.md").read_text()
    assert "1 silently wrong answer (1 known), 2 failures (2 known)" in summary
    assert "| conv | △2 ▲1 |" in summary


def test_a_name_that_is_not_unicode_is_no_failure(tmp_path):
    root = junit_of(tmp_path, report([result("conv-1", verdict="crash", detail="\udcff\x00")]))
    assert root.get("failures") == "1"
    assert load_report(tmp_path).results[0].detail == "?\x00"


def test_every_format_says_that_a_run_is_incomplete(tmp_path):
    made = report([result("conv-1")], planned=5, complete=False)
    assert junit_of(tmp_path, made).get("errors") == "1"
    texts = [(tmp_path / name).read_text() for name in FILES - {"report.json"}]
    assert all("stopped after 1 of 5 results" in text for text in [*texts, terminal.matrix(made)])


@pytest.mark.parametrize(
    ("command", "headline", "failures"),
    [("run", "No unexplained divergence", "0"), ("check", "1 result needs attention", "1")],
)
def test_check_does_not_excuse_a_known_divergence(tmp_path, command, headline, failures):
    made = report([result("conv-1", verdict="mismatch", known=True)], command=command)
    assert outcomes.headline(made) == headline
    assert junit_of(tmp_path, made).get("failures") == failures


def test_commands_are_quoted_and_name_the_build():
    build = BackendInfo(version="1", python="/my builds/python", target="llvm -mcpu=znver3")
    made = report([result("conv-1")], backends={"relay": build})
    again, script = repeat.commands(made, Path("-it's $HOME"), "relay")
    assert shlex.split(again.of("a;b")) == [
        *("opparity", "run", "--case", "a;b", "--backend", "relay", "--seed", "7"),
        *("--size", "quick", "--python", "relay=/my builds/python"),
        *("--target", "relay=llvm -mcpu=znver3"),
    ]
    assert shlex.split(script.of("x"))[1:] == [
        *("repro", "./-it's $HOME", "x", "--backend", "relay"),
        *("--python", "relay=/my builds/python", "--target", "relay=llvm -mcpu=znver3"),
    ]


def test_a_checked_model_is_repeated_from_its_report():
    (only,) = repeat.commands(varied(command="check"), Path.cwd() / "out", "relay")
    assert only.of("conv-1") == "opparity repro out conv-1 --backend relay"


def test_the_pages_figures():
    made = varied()
    assert tables.parity(made)["caffe"]["relay"] == tables.Parity(right=1, shared=4)
    errors = tables.errors(made)
    caffe, relay = errors["caffe"], errors["relay"]
    # 0.02 lies 10.2 sixths of a decade below the bound, and 0.9 in the last of them.
    assert [i - tables.BINS for i, count in enumerate(caffe.bins) if count] == [-11, -1]
    assert (caffe.exact, caffe.nearest.case, relay.exact, relay.beyond) == (1, "conv-2", 2, 2)
    net = tables.coverage(made)["net.prototxt"]
    assert (net.nodes, net.cases, net.untested, net.bookkeeping) == (2, 2, 1, 1)
    assert net.backends["relay"] == {"mismatch": 1, "known wrong": 1}


def test_ten_times_the_results_take_at_most_twelve_times_the_memory(tmp_path):
    def peak(made):
        tracemalloc.start()
        try:
            write_report(tmp_path, made)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    write_report(tmp_path, varied())
    assert peak(large(2000)) <= 12 * peak(large(200))
