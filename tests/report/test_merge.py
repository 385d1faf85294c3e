import dataclasses

import pytest
from reports import report, result, save, varied

from opparity.harness.report.files import write_report
from opparity.harness.report.store import load_report
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.suite.casefile import Skipped


def shard(index, verdict="pass", **fields):
    return report([result(f"conv-{index}", verdict=verdict)], **{"shard": (index, 3), **fields})


@pytest.fixture
def merge(tmp_path, opparity):
    def call(*shards):
        folders = [save(tmp_path / f"part{i}", made) for i, made in enumerate(shards)]
        return opparity("merge", *folders, "--report", tmp_path / "out")

    return call


def test_three_shards_make_the_report_of_the_whole(tmp_path, merge):
    twins = (Skipped("snippets", 1, "Print", "no operator"),) * 2
    whole = dataclasses.replace(varied(), skipped=twins)
    parts = [
        report(whole.results[i::3], whole.cases, twins, whole.backends, shard=(i + 1, 3))
        for i in (2, 0, 1)
    ]
    assert merge(*parts)[0] == 3
    assert load_report(tmp_path / "out") == whole


@pytest.mark.parametrize(("verdict", "status"), [("pass", 0), ("crash", 1), ("unavailable", 3)])
def test_merge_exits_by_the_merged_results(merge, verdict, status):
    assert merge(shard(1), shard(2, verdict), shard(3))[0] == status


def test_an_interrupted_shard_makes_an_incomplete_report(tmp_path, merge):
    status, text = merge(shard(1), shard(2, complete=False, planned=4), shard(3))
    assert status == 3 and "stopped after 3 of 6 results" in text
    assert not load_report(tmp_path / "out").run.complete


def test_shards_may_come_from_different_machines(tmp_path, merge):
    never_started = {"relay": BackendInfo(version="")}
    empty = report([], shard=(3, 3), started="2026-03-02T00:59:00+00:00")
    assert merge(shard(1, backends=never_started), shard(2, processor="Other"), empty)[0] == 0
    merged = load_report(tmp_path / "out")
    assert merged.backends["relay"].version == "1.0"
    assert (merged.run.processor, merged.run.started) == ("Example CPU; Other", empty.run.started)


@pytest.mark.parametrize(
    ("others", "complaint"),
    [
        ([], "missing shards: 3/3"),
        ([shard(3), shard(2)], "shard 2/3 is duplicated"),
        ([shard(3, seed=8)], "different runs: the seed is 7 in one and 8"),
        ([shard(3, size="full")], "different runs: the size"),
        ([shard(3, selection="other")], "different runs: the selection"),
        ([shard(3, opparity="0.2.0")], "different runs: the version of opparity"),
        ([shard(3, shard=(3, 4))], "different runs: the number of shards"),
        ([shard(3, backends={"relay": BackendInfo(version="2")})], "the version of relay"),
        ([shard(3, shard=None)], "is no shard"),
        ([shard(4)], "there is no shard 4/3"),
        ([shard(2, shard=(3, 3))], "both hold conv-2 on relay"),
    ],
)
def test_merge_refuses_what_is_not_one_whole_run(tmp_path, merge, others, complaint):
    status, text = merge(shard(1), shard(2), *others)
    assert status == 2 and complaint in text
    assert not (tmp_path / "out").exists()


def test_merge_does_not_overwrite_a_shard(tmp_path, opparity):
    only = save(tmp_path, shard(1, shard=(1, 1)))
    for given in (only, only / "report.json"):
        assert opparity("merge", given, "--report", only)[0] == 2
    assert load_report(only).run.shard == (1, 1)


def test_a_shard_that_lacks_a_planned_result_is_not_complete(tmp_path, merge):
    status, text = merge(shard(1), shard(2, planned=2), shard(3))
    assert status == 3 and "3 of 4 results" in text
    assert not load_report(tmp_path / "out").run.complete


def test_a_lone_shard_that_was_unpacked_without_its_folder(tmp_path, opparity):
    write_report(tmp_path / "shards", shard(2))
    status, text = opparity("merge", *(tmp_path / "shards").iterdir(), "--report", tmp_path / "out")
    assert status == 2 and "missing shards: 1/3, 3/3" in text

    (tmp_path / "journal-1.jsonl").touch()
    status, text = opparity("merge", tmp_path / "journal-1.jsonl", "--report", tmp_path / "out")
    assert status == 2 and "opparity recover" in text
