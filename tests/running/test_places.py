"""Runs in several places, and what a worker says of its own, on the stand-in back end."""

import platform
import shlex
import sys

import pytest
from commands import opparity
from faults import FAULTY, ON_FAULTY

from opparity.harness.basics.places import Place, bare
from opparity.harness.report import store
from opparity.harness.runtimes.settings import Settings

WRONG_THERE = {**FAULTY, "FAULTY_ON_DEVICE": "wrong"}
BOTH = ["--device", "cpu", "--device", "toy"]
ENTRY = """
[[divergence]]
id = "three"
backend = "faulty"
ops = ["concat"]
when = "{}"
verdict = "mismatch"
kind = "bug"
cause = "It cannot count to three."
witness = {{ op = "concat", attrs = {{ axis = 0 }}, inputs = [[1], [1], [1]] }}
"""


@pytest.fixture
def run(tmp_path):
    def call(*words, env=FAULTY, folder="report"):
        done = opparity(
            "run", *ON_FAULTY, "-n", 1, "--report", folder, *words, env=env, cwd=tmp_path
        )
        return done, store.load_report(tmp_path / folder)

    return call


@pytest.mark.parametrize("machine", [None, "cortex-a53", "ssh://a+b@[::1]:22"])
@pytest.mark.parametrize("device", [None, "vulkan"])
def test_a_name_tells_its_place(machine, device):
    name = Place(machine, device).name("relay-caffe")
    assert (bare(name), Place.of(name)) == ("relay-caffe", Place(machine, device))


def test_no_name_leads_to_a_host_that_the_user_did_not_give(tmp_path):
    told = Settings(places=(Place(), Place("ssh://mine")), pythons={"ncnn": tmp_path})
    assert told.of("ncnn@ssh://mine") == Settings(machine="ssh://mine", pythons=told.pythons)
    assert told.of("ncnn@ssh://theirs") == told.of("ncnn") == Settings()
    assert Settings().of("ncnn@ssh://theirs") == Settings()


def test_an_own_build_of_this_machine_is_not_emulated(tmp_path):
    told = Settings(places=(Place(), Place("cortex-a53")), pythons={"ncnn": tmp_path})
    assert told.of("ncnn").pythons and not told.of("ncnn@cortex-a53").pythons


def test_a_machine_that_a_report_makes_up_is_refused(run, tmp_path):
    case = run("--sample", 1)[1].cases[0].id
    path = tmp_path / "report" / "report.json"
    path.write_text(path.read_text().replace('"machine":null', '"machine":"../x"'))
    done = opparity("repro", path, case, env=FAULTY, cwd=tmp_path)
    assert done.returncode == 2 and "../x" in done.stderr


def test_one_report_shows_what_is_wrong_in_one_place(run, tmp_path):
    done, report = run(*BOTH, env=WRONG_THERE)
    wrong = [result for result in report.results if result.diverges]
    assert done.returncode == 1 and {result.backend for result in wrong} == {"faulty+toy"}
    assert [info.machine.device for info in report.backends.values()] == ["", "Toy 3000"]
    assert "faulty+toy ran on " in done.stdout and "with Toy 3000 (toys 1.0)" in done.stdout
    summary = (tmp_path / "report" / "summary.md").read_text()
    assert f"concat on faulty: {len(wrong)} cases only on toy" in summary

    again = next(line for line in done.stdout.splitlines() if "opparity run --case" in line)
    words = shlex.split(again[again.index("opparity run") :])[1:]
    assert opparity(*words, env=WRONG_THERE, cwd=tmp_path).returncode == 1
    shown = opparity("repro", "report", wrong[0].case, env=WRONG_THERE, cwd=tmp_path)
    assert "mismatch on faulty+toy" in shown.stdout
    (text,) = tmp_path.glob("repro_*_faulty_toy.md")
    assert "Toy 3000" in text.read_text()


def test_merging_two_runs_gives_the_report_of_one(run, tmp_path):
    together = run(*BOTH, env=WRONG_THERE)[1]
    run(folder="here")
    run("--device", "toy", env=WRONG_THERE, folder="there")
    done = opparity("merge", "here", "there", "--report", "both", env=FAULTY, cwd=tmp_path)
    merged = store.load_report(tmp_path / "both")
    assert done.returncode == 1 and merged.backends == together.backends
    assert [(r.key, r.verdict) for r in merged.results] == [
        (r.key, r.verdict) for r in together.results
    ]
    assert opparity("diff", "both", "there", cwd=tmp_path).returncode == 0
    assert opparity("diff", "there", "both", cwd=tmp_path).returncode == 0
    moved = opparity("diff", "here", "there", cwd=tmp_path)
    assert moved.returncode == 1 and "with Toy 3000" in moved.stdout


def test_a_back_end_that_is_named_and_absent_is_no_pass(run):
    done, report = run("--sample", 1, "--device", "cpu", "--device", "webgpu")
    assert done.returncode == 3 and "faulty has no --device webgpu" in done.stdout
    assert [result.verdict for result in report.results] == ["pass", "unavailable"]


@pytest.mark.parametrize(
    ("when", "architecture", "device", "is_stale"),
    [
        ("True", platform.machine(), "cpu", True),
        ("True", "riscv64", "cpu", False),
        ("True", platform.machine(), "toy", False),
        ("arch == 'riscv64'", platform.machine(), "cpu", False),
        ("arch == 'riscv64'", "riscv64", "cpu", True),
        ("arch == 'riscv64' and 'sme' in features", "riscv64", "cpu", False),
        ("device == 'toy'", platform.machine(), "cpu", False),
        ("device == 'toy' and driver == 'toys 1.0'", platform.machine(), "toy", True),
    ],
)
def test_an_entry_is_stale_only_where_it_is_about(
    run, tmp_path, when, architecture, device, is_stale
):
    (tmp_path / "known.toml").write_text(ENTRY.format(when))
    words = ["--known", "known.toml", "--device", device, "--python", f"faulty={sys.executable}"]
    done, report = run(*words, env={**FAULTY, "FAULTY_ARCHITECTURE": architecture})
    assert any(result.stale for result in report.results) == is_stale == bool(done.returncode)
    assert architecture in report.run.platform


def test_an_intermittent_entry_explains_its_fault_and_never_goes_stale(run, tmp_path):
    (tmp_path / "known.toml").write_text(ENTRY.format("True") + "intermittent = true\n")
    for fault, is_shown in (("none", False), ("wrong", True)):
        done, report = run("--known", "known.toml", "--target", f"faulty={fault}")
        assert done.returncode == 0 and any(r.known for r in report.results) == is_shown
