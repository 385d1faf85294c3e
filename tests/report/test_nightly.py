import importlib.util
import json
import signal
import sys
from datetime import date
from pathlib import Path

import pytest
from reports import save, varied

from opparity.harness.cli import build_parser

STAND_IN = """
import json, os, pathlib, shutil, signal, sys
step = sys.argv[1:]
with open("calls", "a") as calls:
    print(json.dumps(step), file=calls)
if step[0] == "run" and os.path.exists("tonight"):
    shutil.copytree("tonight", step[step.index("--report") + 1])
status = json.loads(pathlib.Path("statuses").read_text()).get(step[0], 0)
if status == "stop":
    os.kill(os.getppid(), signal.SIGTERM)
    signal.pause()
if status == "die":
    os.kill(os.getpid(), signal.SIGKILL)
sys.exit(status)
"""


@pytest.fixture
def nightly(tmp_path, monkeypatch):
    """Runs the script against a stand-in for the command; gives its status and the steps."""
    path = Path(__file__).parents[2] / "tools" / "nightly.py"
    spec = importlib.util.spec_from_file_location("nightly", path)
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    script.OPPARITY = (sys.executable, "-S", "-c", STAND_IN)
    monkeypatch.chdir(tmp_path)

    def call(*words, **statuses):
        Path("statuses").write_text(json.dumps(statuses))
        status = script.main([*words, "--mode", "none"])
        return status, [json.loads(line) for line in Path("calls").read_text().splitlines()]

    call.script = script
    return call


def test_a_target_reaches_the_suite_and_the_hunt(nightly):
    _, (run, hunt, graphs) = nightly("--target", "mindspore=avx2")
    assert "--target=mindspore=avx2" in set(run) & set(hunt) & set(graphs)


def test_every_step_runs_even_after_a_find(nightly):
    save(Path("tonight"), varied(size="full"))
    save(Path("reports/old"), varied(size="full", started="2026-03-01T01:00:00+00:00"))
    status, (run, hunt, graphs, diff) = nightly("--time", "90", run=1)
    seed, folder = run[run.index("--seed") + 1], run[run.index("--report") + 1]
    assert status == 1 and Path(folder).parent == Path("reports")
    assert " ".join(run) == (
        f"run --backend all --seed {seed} --data special --size full --no-cache "
        f"--report {folder} --history reports"
    )
    assert (
        " ".join(hunt)
        == f"hunt --backend all --seed {seed} --data special --time 90 --out {folder}/finds"
    )
    assert graphs == [*hunt, "--graphs"]
    assert diff == ["diff", "reports/old/report.json", folder]


def test_the_first_night_has_nothing_to_compare(nightly):
    save(Path("tonight"), varied(size="full"))
    status, steps = nightly()
    assert status == 0 and [step[0] for step in steps] == ["run", "hunt", "hunt"]


@pytest.mark.parametrize("run", [3, "die"])
def test_a_missing_back_end_or_a_dead_run_outweighs_a_find(nightly, run):
    status, steps = nightly(run=run, hunt=1)
    assert status == 3 and len(steps) == 3


def test_sigterm_reaches_the_step_and_ends_the_night(nightly):
    status, steps = nightly(run="stop")
    assert status == 128 + signal.SIGTERM and len(steps) == 1


def test_any_four_nights_cover_every_mode(nightly):
    for first in (5, 6, 7):
        nights = (nightly.script.rotation(date(2026, 3, first + day)) for day in range(4))
        assert {mode for modes in nights for mode in modes} == set(nightly.script.MODES)


def test_each_mode_has_a_valid_run_two_hunts_and_a_history_of_its_own(nightly):
    status, steps = nightly("--mode", "all", "--only-modes", "--target", "mindspore=avx2", hunt=1)
    assert status == 1 and len(steps) == 3 * len(nightly.script.MODES)
    parser = build_parser(None)
    runs = [parser.parse_args(step) for step in steps][::3]
    assert len({run.history for run in runs}) == len(runs)
    assert {run.isa for run in runs} == {None, "avx2", "sse4"}
    assert all(bool(run.target) != bool(run.isa) for run in runs)
