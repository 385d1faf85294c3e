"""What users stored with a release, or wrote against it, keeps working.

Each folder holds files made by the release that it is named after. They are never edited.
`names.txt` lists the imports that its manual was the first to show.
"""

import gzip
import importlib
import json
import shlex
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from commands import finish, opparity, results, start
from write_schema import SCHEMA

from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Trial
from opparity.harness.report.files import write_report
from opparity.harness.report.store import load_report
from opparity.harness.running.selection import builtin_cases
from opparity.ops.case import Case
from opparity.ops.concat import Concat

RELEASE = Path(__file__).parent / "a4f211d"


def stored(name):
    path = RELEASE / name
    return (gzip.decompress(path.read_bytes()) if ".gz" in name else path.read_bytes()).decode()


def assert_holds(now, then, place="$"):
    """Later releases may add keys, and nothing else."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert now == then, place


NAMES = [path.read_text() for path in sorted(RELEASE.parent.glob("*/names.txt"))]


@pytest.mark.parametrize("line", "".join(NAMES).splitlines(), ids=lambda text: text.split()[0])
def test_its_names_still_import(line):
    path, *names = line.split()
    module = importlib.import_module(path)
    assert [name for name in names if not hasattr(module, name)] == []


def test_its_cases_keep_their_ids():
    now = {case.id for size in ("quick", "full") for case in builtin_cases(None, size)}
    assert set(stored("ids.txt").split()) - now == set()


@pytest.mark.parametrize("name", ["cases.json", "find.json"])
def test_a_case_file_opens_whole(name):
    assert_holds(json.loads(opparity("derive", RELEASE / name).stdout), json.loads(stored(name)))


@pytest.mark.runtime("onnxruntime")
def test_a_find_still_shows_its_fault(tmp_path):
    done = opparity("check", RELEASE / "find.json", "--backend=onnxruntime", "--report", tmp_path)
    assert done.returncode == 1
    assert [result["verdict"] for result in results(tmp_path)] == ["refused"]


@pytest.mark.parametrize("name", ["run.json.gz", "check.json"])
def test_a_report_opens_whole(name, tmp_path):
    path, report = tmp_path / "old.json", json.loads(stored(name))
    path.write_text(stored(name))
    jsonschema.validate(report, json.loads(SCHEMA.read_text()))
    write_report(tmp_path / "new", load_report(path))
    assert_holds(json.loads((tmp_path / "new" / "report.json").read_text()), report)
    assert opparity("diff", path, tmp_path / "new").returncode == 0


@pytest.mark.runtime("relay-caffe")
def test_a_report_still_gives_a_reproducer(tmp_path):
    report = json.loads(stored("check.json"))
    case = next(result["case"] for result in report["results"] if result["findings"])
    assert opparity("repro", RELEASE / "check.json", case, "-o", tmp_path).returncode == 0
    assert list(tmp_path.glob("*.py"))


def test_a_journal_opens_whole(tmp_path):
    (tmp_path / "journal-old.jsonl").write_text(text := stored("journal.jsonl.gz"))
    assert opparity("recover", tmp_path).returncode == 0
    then = [json.loads(line)["result"] for line in text.splitlines()[1:]]
    assert_holds(results(tmp_path), sorted(then, key=lambda result: result["case"]))


@pytest.mark.parametrize(
    ("backend", "case", "entry"),
    [
        pytest.param(backend, case, entry, marks=pytest.mark.runtime(backend))
        for backend, case, entry in [
            ("relay-caffe", "concat-6d9d822e03", "ours-concat-dim"),
            ("onnxruntime", "matmul-544f48520e", "ours-fused-transpose"),
            ("caffe", "conv-d7dc05b00d", "ours-kernel-past-input"),
        ]
    ],
)
def test_its_known_divergences_still_match(backend, case, entry, tmp_path):
    known = ["--no-known", "--known", RELEASE / "known.toml"]
    done = opparity("run", "--case", case, "--backend", backend, *known, "--report", tmp_path)
    (result,) = results(tmp_path)
    # That release did not run FusedMatMul itself, so its file has no entry for it.
    then = [finding for finding in result["findings"] if finding["spelling"] != "contrib"]
    assert done.returncode == (then != result["findings"]), done.stdout
    assert {finding["known"]["id"] for finding in then} == {entry}


def test_the_dialect_of_its_manual_still_runs():
    names = {"runtime": np}
    exec(stored("dialect.txt"), names)
    values = [np.zeros((1, 2), np.float32), np.ones((1, 1), np.float32)]
    case = Case.of(Concat(1), [value.shape for value in values])
    program = names["DIALECT"].lower(Trial(case, NEGATIVE_AXIS, values, False))
    (output,) = names["build"](program.source, program.constants, {})(program.feeds)
    assert output.tolist() == [[0, 0, 1]]


@pytest.mark.runtime("onnxruntime")
def test_a_report_of_verify_with_its_values_opens_whole_and_reproduces(tmp_path):
    """Its model is gone, and it names none."""
    folder = RELEASE.with_name("e0403d3")
    report = json.loads((folder / "report.json").read_text())
    write_report(tmp_path / "new", load_report(folder))
    assert_holds(json.loads((tmp_path / "new" / "report.json").read_text()), report)
    case = next(result["case"] for result in report["results"] if result["findings"])
    done = opparity("repro", folder, case, "-o", tmp_path / "shown.py")
    assert "MISMATCH" in finish(start(shlex.split(done.stdout.splitlines()[-1]))).stderr
