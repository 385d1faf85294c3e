"""The answer of `check`: which layer has which status, and how each format says so."""

import dataclasses
import json
import re
from xml.etree import ElementTree

import pytest
from checked import chain, checked, diverges, layer, passes
from markdown_it import MarkdownIt
from reports import AWKWARD, report, save

from opparity.harness.report import history, outcomes, store
from opparity.harness.report.answer import Answer
from opparity.harness.report.files import write_report
from opparity.harness.report.layer_text import conclusion
from opparity.ops.case import Case
from opparity.ops.suite.casefile import CaseRecord, Skipped

A, B, C, D = LAYERS = [layer(name) for name in "abcd"]
AB, ABC, ABCD = map(chain, ("ab", "abc", "abcd"))


def statuses(made):
    return [row.status for row in made.layers]


def problems(made):
    return [[one.name for one in at] for p in Answer(made).problems for at in p.places]


@pytest.mark.parametrize(
    ("result", "status", "words", "exit_status"),
    [
        (passes(A), "right", "", 0),
        (passes(A, composed=True), "right", "composed", 0),
        (passes(A, allowances=("winograd",)), "right", "the allowance winograd", 0),
        (passes(A, unjudged=0.6), "right", "60% of the output could not be judged", 0),
        (passes(A, unjudged=1.0), "untested", "no element could be judged", 4),
        (passes(A, "unsupported", detail="no such layer"), "untested", "no such layer", 4),
        (passes(A, "error", detail="Traceback\nKeyError: 1"), "untested", "KeyError", 3),
        (diverges(A), "wrong", "wrong values", 1),
        (diverges(A, dataset="edges"), "fragile", "extreme data (edges)", 1),
        (diverges(A, verdict="refused"), "fails", "is refused", 1),
        (diverges(A, verdict="crash", dataset="edges"), "fails", "crashes", 1),
        (diverges(A, verdict="timeout"), "fails", "hangs", 1),
    ],
)
def test_a_layer_alone(result, status, words, exit_status):
    made = checked([A], [result])
    (row,) = made.layers
    assert (row.status, outcomes.status(made)) == (status, exit_status)
    assert words in row.reason and words in conclusion(made, None, verbose=True)
    assert (outcomes.tone(made) == "good") == (status == "right")


def test_only_the_way_of_writing_that_fails_is_blamed():
    texts = [f'type: "AbsVal" bottom: "x0" top: "{top}"' for top in ("y0", "x0")]
    twins = [layer(f"a{i}", dialect="prototxt", written=text) for i, text in enumerate(texts)]
    made = checked(twins, [diverges(A, spelling=f"written: {texts[1]}", backend="caffe")])
    assert statuses(made) == ["right", "wrong"]


def test_a_finding_in_no_layers_spelling_is_not_lost():
    assert statuses(checked([A], [diverges(A, spelling="other")])) == ["wrong"]


def test_an_open_standard_blames_nobody():
    made = checked([layer("a1", unspecified="either size"), layer("a2")], [diverges(A)])
    assert statuses(made) == ["untested", "wrong"]
    assert "runtimes differ: either size" in made.layers[0].reason


def test_layers_that_fail_together_are_reported_once():
    results = [diverges(AB, 0, 1), diverges(ABC, 0, 1), diverges(ABCD, 0, 1, 2)]
    made = checked([*LAYERS, AB, ABC, ABCD], results)
    assert statuses(made) == ["wrong", "wrong", "right", "right"]
    assert problems(made) == [["a", "b"]]
    assert all("a -> b" in row.reason for row in made.layers[:2])
    assert "  > v1 = neg(v0)  # b\n" in conclusion(made, None, verbose=True)


@pytest.mark.parametrize("steps", [(1,), (0, 1)])
def test_a_layer_that_is_wrong_alone_is_not_reported_for_its_chains(steps):
    made = checked([*LAYERS, ABC], [diverges(B), diverges(ABC, *steps)])
    assert statuses(made) == ["right", "wrong", "right", "right"]
    assert problems(made) == [["b"]]


@pytest.mark.parametrize("alone", [passes(B), diverges(B, dataset="edges")])
def test_a_step_that_fails_only_on_a_chains_data_is_reported(alone):
    made = checked([*LAYERS, ABC], [alone, diverges(ABC, 1)])
    assert statuses(made) == ["right", "wrong", "right", "right"]
    assert "a chain of the model" in made.layers[1].reason


def test_a_chain_that_says_nothing_is_counted_and_blames_nobody():
    made = checked([*LAYERS, AB, ABC], [passes(AB, "unsupported"), passes(ABC, unjudged=0.7)])
    assert (set(statuses(made)), outcomes.status(made)) == ({"right"}, 0)
    assert "torch: 1 of 2 chains judged" in conclusion(made, None, verbose=True)
    assert "much of the output could not be judged, up to 70%" in conclusion(
        made, None, verbose=True
    )


JOINED, OPEN = chain("a-b"), layer("a", unspecified="either size")
OPEN_AB = dataclasses.replace(AB, chains=((*OPEN.origins, *B.origins),))


@pytest.mark.parametrize(
    ("cases", "result", "expected"),
    [
        ([A, B, JOINED], diverges(JOINED, 1), ["right", "wrong"]),
        ([A, B, AB], diverges(AB, 7), ["wrong", "wrong"]),
        ([A, B, AB], passes(AB, "crash"), ["fails", "fails"]),
        ([OPEN], diverges(A), ["wrong"]),
        ([OPEN, B, OPEN_AB], diverges(AB, 0, 1), ["untested", "wrong"]),
        ([A], dataclasses.replace(diverges(A), verdict="error"), ["wrong"]),
        ([A], dataclasses.replace(diverges(A), verdict="unsupported"), ["wrong"]),
        ([A], dataclasses.replace(diverges(A), verdict="pass"), ["wrong"]),
        ([A, dataclasses.replace(B, origins=())], diverges(B), ["right"]),
    ],
)
def test_every_finding_reaches_the_exit_status_and_junit(cases, result, expected, tmp_path):
    made = checked(cases, [result])
    assert (statuses(made), outcomes.status(made)) == (expected, 1)
    write_report(tmp_path, made)
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure") is not None


UNKNOWN = Skipped("net.onnx", 9, "Mine", "unknown")
EMPTY = Case.of(A.op, [(0, 3)], A.origins)


@pytest.mark.parametrize(
    ("made", "status"),
    [
        (checked([A, B], [diverges(A)], [UNKNOWN]), 1),
        (checked([A, B], [diverges(A), passes(B, "unavailable")]), 1),
        (checked([A], [diverges(A)], complete=False), 1),
        (checked([A], complete=False, min_coverage=0), 3),
        (checked([A, B], [passes(B, "error")], min_coverage=0), 3),
        (checked([A], [passes(A, "unsupported")], min_coverage=0), 4),
        (checked([EMPTY, B]), 4),
        (checked([A], skipped=[UNKNOWN], shard=(1, 2)), 0),
        (checked([A], skipped=[UNKNOWN], min_coverage=50), 0),
    ],
)
def test_junit_is_green_only_with_status_0(made, status, tmp_path):
    write_report(tmp_path, made)
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    is_green = root.get("failures") == root.get("errors") == "0"
    assert (outcomes.status(made), is_green) == (status, status == 0)


@pytest.mark.parametrize(("tested", "untested"), [(2, 1), (1, 2999), (143, 357), (1999, 1)])
def test_the_coverage_that_is_named_passes(tested, untested):
    twins = [layer(f"a{number}") for number in range(tested)]
    made = checked(twins, skipped=[UNKNOWN] * untested)
    (least,) = re.findall(r"--min-coverage ([\d.]+)", outcomes.shortfalls(made)[0])
    for extra, status in ((0, 0), (0.1, 4)):
        run = dataclasses.replace(made.run, min_coverage=float(least) + extra)
        assert outcomes.status(dataclasses.replace(made, run=run)) == status


def test_a_chain_without_its_layers_still_answers():
    assert statuses(checked([ABC], [diverges(ABC, 1, 2)])) == ["untested", "wrong", "wrong"]


def test_the_cause_comes_first_and_its_followers_with_it():
    skipped = [Skipped("net.onnx", line, "Top", "no operator", f"t{line}") for line in (5, 6)]
    skipped.append(Skipped("net.onnx", 7, "Mine", "unknown", "cause"))
    skipped += [
        Skipped("net.onnx", n, "Relu", f"follows {n - 1}", f"r{n}", follows=n - 1)
        for n in range(8, 408)
    ]
    made = checked([A], skipped=skipped)
    gaps = [([x.name for x in gap.layers], len(gap.followers)) for gap in Answer(made).gaps]
    assert gaps == [(["cause"], 400), (["t5", "t6"], 0)]
    text = conclusion(made, None, verbose=True)
    assert "untested: cause, t5, t6, r8" in text and text.count("\n") < 25


def test_layers_that_follow_each_other_are_not_lost():
    skipped = [Skipped("net.onnx", n, "Relu", "cycle", f"r{n}", follows=11 - n) for n in (5, 6)]
    (gap,) = Answer(checked([A], skipped=skipped)).gaps
    assert len(gap.layers + gap.followers) == 2


def test_every_file_names_the_layers_and_keeps_them_text(tmp_path):
    skipped = [
        Skipped("net.onnx", 8, AWKWARD, AWKWARD, AWKWARD),
        Skipped("net.onnx", 9, "Conv", "no kernel", "broken", invalid=True),
    ]
    made = checked([*LAYERS, AB], [diverges(AB, 0, 1)], skipped)
    write_report(tmp_path, made)
    assert store.dumps(store.load_report(tmp_path)) == store.dumps(made)
    row = json.loads((tmp_path / "report.json").read_text())["layers"][0]
    assert list(row) == ["document", "line", "name", "type", "backend", "status", "reason"]

    tests = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    tags = ["".join(child.tag for child in test) for test in tests]
    assert tags == ["failure", "failure", "", "", "skipped", "failure"]

    summary = (tmp_path / "summary.md").read_text()
    assert summary.startswith("## net.onnx: 2 of 6 layers are wrong, 1 fails, 1 is untested")
    blocks = MarkdownIt().enable("table").parse(summary)
    inline = {token.type for block in blocks for token in block.children or ()}
    assert inline <= {"text", "softbreak", "strong_open", "strong_close"}
    assert "\x1b" not in summary + conclusion(made, tmp_path) + conclusion(made, tmp_path, True)


@pytest.mark.parametrize(("least", "status"), [(None, 4), (0, 0), (80, 0), (80.1, 4)])
def test_min_coverage(least, status):
    made = checked(LAYERS, skipped=[Skipped("net.onnx", 9, "Mine", "unknown")], min_coverage=least)
    assert outcomes.status(made) == status
    assert outcomes.headline(made) == "1 of 5 layers is untested"


def test_history_holds_only_the_same_model(tmp_path, opparity):
    def night(hour, made):
        run = dataclasses.replace(made.run, started=f"2026-03-02T0{hour}:00:00+00:00")
        return save(tmp_path / str(hour), dataclasses.replace(made, run=run))

    unknown = Skipped("net.onnx", 2, "neg", "no operator", "b")
    same = night(1, checked([A], skipped=[unknown]))
    night(2, checked([A, C]))
    night(3, checked([A, dataclasses.replace(C, origins=B.origins)]))
    new = night(4, checked([A, B]))
    assert len(history.trend(tmp_path, store.load_report(new)).points) == 2
    status, text = opparity("diff", tmp_path, new)
    assert status == 0 and f"old: {same}" in text
    assert "of this model" in opparity("diff", tmp_path, tmp_path / "2")[1]


def test_a_graph_of_the_suite_shows_its_failing_steps(tmp_path):
    graph = dataclasses.replace(ABC, chains=())
    write_report(tmp_path, report([diverges(graph, 1, 2)], [CaseRecord.of(graph)]))
    assert "      v0 = abs(x0)\n    > v1 = neg(v0)" in (tmp_path / "summary.md").read_text()
    failure = ElementTree.parse(tmp_path / "junit.xml").find(".//failure")
    assert "> v2 = exp(v1)" in failure.text
