import json
import math
import statistics

import pytest
from commands import opparity
from faults import FAULTY, ON_FAULTY

from opparity.harness.running.hunt.batch import HuntBatch, shrink_graph
from opparity.ops.graphs.sketch import Sketch


def saved(folder):
    return {path: json.loads(path.read_text())["cases"][0] for path in sorted(folder.iterdir())}


def elements(case):
    return sum(math.prod(tensor["shape"]) for tensor in case["inputs"])


def drawn(batch, share_of=lambda case: 0.0):
    return list(batch.explore(share_of))


def test_a_seed_repeats_its_draws_and_seen_cases_are_left_out():
    first = drawn(HuntBatch("conv", "1/0", 5))
    assert len(first) == 5
    assert first == drawn(HuntBatch("conv", "1/0", 5)) != drawn(HuntBatch("conv", "2/0", 5))
    assert not set(first) & set(drawn(HuntBatch("conv", "1/0", 5, seen=frozenset(first))))


def test_a_case_that_hypothesis_repeats_gets_the_same_answer():
    assert all(HuntBatch("graph", str(seed), 24).explore(by_size) for seed in range(6))


def by_size(case):
    return case.size / 1e6


def test_a_long_batch_climbs_to_larger_shares():
    shares = [[*HuntBatch("abs", str(seed), 24).explore(by_size).values()] for seed in range(8)]
    free, steered = (
        [x for each in shares for x in each[part]] for part in (slice(10), slice(10, 24))
    )
    assert statistics.median(steered) > 2 * statistics.median(free)


def test_a_case_that_only_steering_reached_is_shrunk():
    batch, seen = HuntBatch("abs", "0", 24), []
    shares = batch.explore(lambda case: seen.append(case) or by_size(case))
    found = [case for case in seen[12:] if case.inputs[0].size > 2][-1]
    assert batch.shrink(found, shares, lambda case: case.inputs[0].size > 2).inputs[0].size == 3


def test_a_graph_keeps_only_the_extent_that_its_fault_needs():
    sketch = Sketch()
    case = sketch.case(sketch.input(6, 17, 5) * 2 + 1)
    smallest = shrink_graph(case, lambda other: other.inputs[0].shape[1] == 17)
    assert smallest.inputs[0].shape == (1, 17, 1)


def test_one_cause_makes_one_smallest_find_on_any_number_of_cores(tmp_path):
    outputs = []
    for processes in (1, 2):
        options = ["--target", "faulty=wrong", "--examples", 40, "-n", processes]
        done = opparity("hunt", *ON_FAULTY, *options, env=FAULTY, cwd=tmp_path)
        assert done.returncode == 1
        outputs.append(done.stdout)
    assert outputs[0] == outputs[1]
    assert "40 examples with seed 0: 1 finds" in outputs[0]
    assert [path.name for path in tmp_path.iterdir()] == ["finds"]
    (case,) = saved(tmp_path / "finds").values()
    assert elements(case) == 3


@pytest.mark.runtime("relay-caffe")
@pytest.mark.parametrize(
    ("op", "entry", "draws"),
    [
        ("batch_norm", "training", ["--examples=2", "--seed=21"]),
        ("concat", "concat_dim", ["--examples=6"]),
    ],
)
def test_it_finds_the_importer_faults_unaided(tmp_path, op, entry, draws):
    options = ["--op", op, "--backend", "relay-caffe", *draws, "--out", tmp_path, "-n", 1]
    assert "stepped over 0" not in opparity("hunt", *options).stdout
    assert not saved(tmp_path)
    assert opparity("hunt", *options, "--no-known").returncode == 1
    path, case = next(
        (path, case)
        for path, case in saved(tmp_path).items()
        if case["attrs"].get(entry) or case["origins"][0]["spelling"] == entry
    )
    assert elements(case) <= 16
    done = opparity("check", path, "--backend", "relay-caffe")
    assert done.returncode == 1
    assert "known bug" in done.stdout


@pytest.mark.runtime("onnxruntime")
def test_a_hunt_among_graphs_says_which_rewrites_fired_and_which_never_did(tmp_path):
    options = ["--graphs", "--backend", "onnxruntime", "--examples", 60, "--out", tmp_path]
    fired, _, never = opparity("hunt", *options, "-n", 2).stdout.partition("never fired:")
    assert "TransposeOptimizer" in fired
    assert "MemcpyTransformer" in never  # it copies between devices
