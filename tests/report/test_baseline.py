"""`--baseline` and `diff` know a layer again, and see only what got worse."""

import dataclasses
import random
from xml.etree import ElementTree

import pytest
from checked import checked, diverges, layer, passes
from reports import report, result, save

from opparity.harness.judging.results import Baseline, LayerRecord
from opparity.harness.report import matching, outcomes, store
from opparity.harness.report.changes import compare
from opparity.harness.report.files import write_report
from opparity.harness.report.recorder import Recorder

A, B = layer("a"), layer("b")


def model(text):
    """Each word is a type, then perhaps a name after = and a case after @."""
    found = []
    for word in text.split():
        word, _, case = word.partition("@")
        kind, _, name = word.partition("=")
        found.append(LayerRecord("net.onnx", name, kind, case, {}))
    return found


@pytest.mark.parametrize(
    ("old", "new", "partners"),
    [
        ("R=a P=b", "T=t R=a P=b", [None, 0, 1]),
        ("R=a P=b", "P=b R=a", [1, 0]),
        ("P=p1 P=p2", "P=p2 P=p1", [1, 0]),
        ("R=a P=b@1", "R=a P=b@2", [0, 1]),
        ("R=a P=b", "R=a P=other", [0, None]),
        ("R=a P=b", "R=a M=b", [0, None]),
        ("R=r P=p1 M=m", "R=r P=p1 P=p2 M=m", [0, 1, None, 2]),
        ("M R M", "T M R M", [None, 0, 1, 2]),
        ("M@1 R M@2", "M@2 M@1 R M@2", [None, 0, 1, 2]),
        ("M=M_0 R=R_1 M=M_2", "T=T_0 M=M_1 R=R_2 M=M_3", [None, 0, 1, 2]),
        ("M=M_0@1 M=M_1@2", "M=M_0@3 M=M_1@1 M=M_2@2", [None, 0, 1]),
        ("M=/M R=/R M=/M_1", "M=/M T=/T M=/M_1 R=/R M=/M_2", [0, None, None, 1, 2]),
        ("R=7 P=8 R=9", "R=7 R=8 P=9 R=10", [0, None, 1, 2]),
        ("R=a", "", []),
    ],
)
def test_layers_are_matched_by_name_and_place(old, new, partners):
    found = matching.partners(model(old), model(new))
    assert [found.get(at) for at in range(len(partners))] == partners


def test_a_long_renumbered_model_is_matched_whole():
    rng = random.Random(0)
    kinds = [(rng.choice("MRPA"), rng.randrange(3)) for _ in range(2000)]
    longer = [("T", 0), *kinds[:900], ("T", 1), *kinds[900:]]
    old, new = (
        model(" ".join(f"{kind}={kind}_{at}@{case}" for at, (kind, case) in enumerate(some)))
        for some in (kinds, longer)
    )
    assert matching.partners(old, new) == {at + 1 + (at >= 900): at for at in range(2000)}


def against(old, cases, results=(), **run):
    known = Baseline("old", matching.records(old))
    return checked(cases, results, **{"baseline": known, "min_coverage": 0, **run})


RESULTS = {
    "right": passes(A),
    "untested": passes(A, "unsupported"),
    "fragile": diverges(A, dataset="edges"),
    "fails": diverges(A, verdict="crash"),
    "wrong": diverges(A),
}


@pytest.mark.parametrize("now", RESULTS)
@pytest.mark.parametrize("before", [None, *RESULTS])
def test_only_a_graver_status_is_worse(before, now, tmp_path):
    old = checked([A, B], [RESULTS[before]]) if before else checked([B])
    new = against(old, [A, B], [RESULTS[now]])
    is_worse = list(RESULTS).index(now) > list(RESULTS).index(before or "right")
    assert outcomes.status(new) == is_worse * (4 if now == "untested" else 1)
    is_lost = now == "untested" and before != now
    assert compare(old, new).regressions == (is_worse or is_lost)
    write_report(tmp_path, new)
    assert (ElementTree.parse(tmp_path / "junit.xml").find(".//failure") is not None) == is_worse
    assert ("No layer is worse" in (tmp_path / "summary.md").read_text()) != is_worse
    assert (outcomes.tone(new) == "good") == (now == "right")


def test_a_back_end_that_the_baseline_lacks_has_no_excuse():
    old = checked([A], [diverges(A)])
    assert outcomes.status(against(old, [A], [diverges(A, backend="caffe")])) == 1


def test_a_stated_coverage_holds_beside_a_baseline():
    old = checked([A, B], [RESULTS["untested"]])
    assert outcomes.status(against(old, [A, B], [RESULTS["untested"]], min_coverage=60)) == 4


def test_leaving_the_chains_out_is_no_fix():
    assert compare(checked([A]), checked([A], operators=("abs",))).regressions == 1


@pytest.mark.parametrize(("wrong", "status"), [([A], 0), ([A, B], 1)])
def test_the_baseline_travels_with_shards_and_journals(wrong, status, tmp_path, opparity):
    whole = against(checked([A, B], [diverges(A)]), [A, B], list(map(diverges, wrong)))
    for index, own in enumerate(whole.results, 1):
        run = dataclasses.replace(whole.run, shard=(index, 2), planned=1)
        recorder = Recorder(tmp_path / str(index), run, (), None, whole.cases, ["torch"])
        recorder.add(whole.cases[index - 1], own, whole.backends["torch"])
        recorder._journal.close()
        assert opparity("recover", tmp_path / str(index))[0] == 0
    assert outcomes.status(store.load_report(tmp_path / "1")) == 0
    found, text = opparity("merge", tmp_path / "1", tmp_path / "2", "--report", tmp_path / "all")
    assert found == status and "wrong" in text.splitlines()[0]

    other = dataclasses.replace(whole, run=dataclasses.replace(run, baseline=None))
    found, text = opparity(
        "merge", tmp_path / "1", save(tmp_path / "2", other), "--report", tmp_path
    )
    assert found == 2 and "the --baseline is old in one" in text


@pytest.mark.parametrize(
    "old",
    [None, report([result("conv-1")]), checked([A], shard=(1, 2)), checked([A], complete=False)],
)
def test_a_report_that_cannot_be_a_baseline_is_bad_input(old, tmp_path, opparity):
    path = save(tmp_path / "old", old) if old else tmp_path / "old"
    net = tmp_path / "net.prototxt"
    net.write_text('input: "x"\nlayer { name: "r" type: "ReLU" bottom: "x" top: "y" }')
    status, text = opparity("check", net, "--input=x=2x3", "--baseline", path)
    assert status == 2 and str(path) in text
