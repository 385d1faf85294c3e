"""No value of a user's model is stored or printed, and `repro` reads them from the user's files."""

import base64
import dataclasses
import io
import json
import os
import re
import shlex
import stat
import zipfile
from pathlib import Path
from unittest import mock

import deep_models as deep
import numpy as np
import onnx
import pytest
from commands import finish, start
from onnx import TensorProto
from reports import RUN

import opparity as api
from opparity.harness.judging.results import Finding, Result
from opparity.harness.report import privacy
from opparity.harness.report.journal import Journal
from opparity.harness.report.store import load_report
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying import caffemodel
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import Tensor

ORT = ("--backend", "onnxruntime")
on_onnxruntime = pytest.mark.runtime("onnxruntime")

PROTOTXT = """input: "x" input_shape { dim: 1 dim: 3 }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } }
layer { name: "neg" type: "AbsVal" bottom: "y" top: "z" }
"""
PARAM = "7767517\n3 3\nInput x 0 1 x 0=3\nInnerProduct fc 1 1 x y 0=2 1=1 2=6\nAbsVal a 1 1 y z\n"


def planted(*shape, first):
    """Numbers of seven digits that nothing else has."""
    count = int(np.prod(shape))
    return (first + 0.0137913 * np.arange(count)).astype("float32").reshape(shape)


def encodings(path):
    data = path.read_bytes()
    yield data
    packed = (base64.b64decode(text + b"==") for text in re.findall(rb"UEsDB[\w+/]{40,}", data))
    for archive in (each for each in (data, *packed) if zipfile.is_zipfile(io.BytesIO(each))):
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            yield from map(members.read, members.namelist())


def leaks(values, *places, text=""):
    """The files that have one of the values as bytes, as hex, or in digits however written."""
    values = np.concatenate([np.ravel(each) for each in values]).astype("float32")
    values = values[values != 0]
    files = [p for place in places for p in (place, *place.rglob("*")) if p.is_file()]
    contents = [(p.name, data) for p in files for data in encodings(p)] + [("", text.encode())]
    raw = [value.astype(dtype).tobytes() for value in values for dtype in ("<f4", "<f8")]
    raw += [each.hex().encode() for each in raw]
    found = set()
    for name, data in contents:
        # A share or a time can be anything, and is no value.
        words = re.sub(rb'"(share|seconds)":[-\d.e]+', b"", data)
        numbers = np.array(re.findall(rb"\d+\.\d{3,}(?:e-?\d+)?", words), float)
        is_near = np.isclose(numbers[:, None], np.abs(values), rtol=2e-6, atol=0)
        if is_near.any() or any(each in data for each in raw):
            found.add(name)
    return found


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Kept reports and builds go to the test's folder, and the runtimes stay where they are."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cache, "cache_root", lambda: tmp_path / "cache")


@pytest.fixture
def secrets(tmp_path):
    """Writes net.onnx, which has values wherever a reader takes any, and a real fault."""
    n = deep.Net()
    own = [planted(4, first=0.6543219), planted(3, first=1.2345679), planted(5, first=0.3141593)]
    bias, vector, (scalar, low, high, fill, unread) = own
    x = n("Add", n("Mul", "x", scalar), bias)
    x = n("CastLike", n("Clip", x, -low, 9 * high), np.full(3, unread))
    x = n("Slice", n("Pad", x, [0, 0, 0, 1], fill), [1], [5], [1])
    y = n("MatMul", n("Transpose", x, perm=[1, 0]), vector)
    model = n.model({"x": (TensorProto.FLOAT, (3, 4))}, n("Add", y, 1e-5))
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "x.npz", x=(sample := planted(3, 4, first=0.7182818)))
    return [*own, 9 * high, sample]


def off_by_a_tenth(where=lambda program: True):
    run = Runtime.run

    def wrong(runtime, program, **settings):
        reply = run(runtime, program, **settings)
        runs = [[y * np.float32(1.1) for y in outputs] for outputs in reply.runs]
        return dataclasses.replace(reply, runs=runs) if where(program) else reply

    return mock.patch.object(Runtime, "run", wrong)


def answer(report):
    rows = [(row.name, row.status) for row in report.layers]
    return rows, [(result.case, result.verdict, result.known) for result in report.results]


def assert_private(opparity, tmp_path, secrets, *words):
    """What `--keep-values` writes is the control, and tells the activations to look for."""
    status, _ = opparity(*words, "--report", "kept", "--keep-values")
    kept = load_report(tmp_path / "kept")
    arrays = [x for path in tmp_path.glob("kept/*.npz") for x in np.load(path).values()]
    seen = [f.evidence for result in kept.results for f in result.findings if f.evidence]
    elements = [float(x) for e in seen for at in e.elements for x in (at.expected, at.actual)]
    values = [*secrets, *arrays, [x for x in elements if x != round(x, 3)]]
    values += [[row.size for row in kept.outputs]]
    assert status == 1
    assert kept.run.options.keep_values
    assert {"report.json", "index.html"} <= leaks(values, tmp_path / "kept")

    with mock.patch.object(Journal, "discard", Journal.close):
        said = [opparity(*words, "--report", "out"), opparity(*words)]
    assert [status for status, _ in said] == [1, 1], said
    (in_cache,) = tmp_path.glob("cache/checks/*/report.json")
    assert is_closed(in_cache)
    assert leaks(values, tmp_path / "out", tmp_path / "cache", text=str(said)) == set()
    assert answer(load_report(tmp_path / "out")) == answer(kept)


def fails_when_run(printed):
    return "MISMATCH" in finish(start(shlex.split(printed.splitlines()[-1]))).stderr


def is_closed(path):
    return not stat.S_IMODE(path.stat().st_mode) & 0o077


@on_onnxruntime
def test_verify_stores_no_value_of_an_onnx_model(opparity, tmp_path, secrets):
    assert_private(opparity, tmp_path, secrets, "verify", "net.onnx", "--inputs", "x.npz", *ORT)
    assert all(map(is_closed, files := list(tmp_path.glob("kept/*.npz")))) and files
    attributes = [case.attrs for case in load_report(tmp_path / "out").cases]
    assert {"scalar": 1e-5, "scalar_first": False} in attributes

    opparity("verify", "net.onnx", *ORT, "--report", "kept")
    assert not list(tmp_path.glob("kept/*.npz"))
    (tmp_path / "pyproject.toml").write_text("[tool.opparity]\nkeep-values = true")
    assert api.verify("net.onnx", backend="onnxruntime").run.options.keep_values


@on_onnxruntime
def test_check_stores_no_weight_and_its_report_is_as_useful(opparity, tmp_path, secrets):
    assert_private(opparity, tmp_path, secrets, "check", "net.onnx", *ORT, "-n", "1")
    first = answer(load_report(tmp_path / "out"))
    assert opparity("diff", "kept", "out")[0] == 0
    assert opparity("recover", "out", "--report", "recovered")[0] == 0
    assert opparity("check", "out/report.json", *ORT, "-n", "1", "--report", "again")[0] == 1
    assert [answer(load_report(tmp_path / name)) for name in ("recovered", "again")] == [first] * 2

    status, printed = opparity("repro", "out", "/MatMul7", "-o", "scripts")
    assert (status, fails_when_run(printed)) == (0, True)
    assert leaks(secrets, tmp_path / "scripts") == set()
    assert "holds weights" not in printed

    status, printed = opparity("repro", "out", "/Mul0", "-o", "scalar.py")
    assert leaks(secrets, tmp_path / "scalar.py") and is_closed(tmp_path / "scalar.py")
    assert "holds weights" in printed and "holds weights" in (tmp_path / "scalar.py").read_text()

    (tmp_path / "net.onnx").unlink()
    status, printed = opparity("check", "out/report.json", *ORT)
    assert (status, "net.onnx is missing" in printed) == (2, True)


@on_onnxruntime
def test_a_bias_is_in_no_shard_nor_in_their_merger(opparity, tmp_path):
    model = Path(__file__).with_name("private-bias.onnx")
    for part in "12":
        opparity("check", model, *ORT, "-n", "1", "--shard", f"{part}/2", "--report", part)
    status, printed = opparity("merge", "1", "2", "--report", "whole")
    assert (status, "All 3 layers are right" in printed) == (0, True)
    assert any(case.has_withheld for case in load_report(tmp_path / "whole").cases)
    weights = map(onnx.numpy_helper.to_array, onnx.load(model).graph.initializer)
    assert leaks(weights, tmp_path, text=printed) == set()


@pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=pytest.mark.runtime(name)) for name in ("caffe", "ncnn")]
)
def test_verify_stores_no_value_of_a_net(backend, opparity, tmp_path):
    w, b = planted(2, 3, first=0.6543219), planted(2, first=1.2345679)
    x = planted(1, 3, first=0.7182818)
    data = bytes(4) + w.tobytes() + b.tobytes()
    if backend == "caffe":
        net = caffemodel._net_class()()
        layer = net.layer.add(name=[b"fc"])
        for array in (w, b):
            layer.blobs.add(floats=[array.tobytes()]).shape.add(dim=array.shape)
        data = net.SerializeToString()
    (tmp_path / "net").write_text(PROTOTXT if backend == "caffe" else PARAM)
    (tmp_path / "weights").write_bytes(data)
    np.save(tmp_path / "x.npy", x)
    words = "verify", "net", "--weights", "weights", "--input", "x=x.npy", "--backend", backend
    with off_by_a_tenth():
        assert_private(opparity, tmp_path, [w, b, x], *words)


class TestAFaultOfTheOwnValuesOnly:
    @pytest.fixture(autouse=True)
    def verified(self, here, tmp_path):
        n, self.x = deep.Net(), planted(2, 200, first=0.7182818)
        model = n.model({"x": (TensorProto.FLOAT, (2, 200))}, n("Add", "x", n.near(1, 200)))
        onnx.save(model, "net.onnx", save_as_external_data=True, location="data", size_threshold=0)
        np.savez("x.npz", x=self.x)
        with off_by_a_tenth(lambda p: any(np.array_equal(x, self.x) for x in p.feeds.values())):
            api.verify("net.onnx", inputs="x.npz", backend="onnxruntime", report="out")
            yield

    def repro(self, opparity, *words):
        return opparity("repro", "out", "/Add0", "-o", "scripts", *words)

    @on_onnxruntime
    def test_the_reproducer_has_them_and_says_so(self, opparity, tmp_path):
        (tmp_path / "moved").mkdir()
        for name in ("net.onnx", "data", "x.npz"):
            (tmp_path / name).rename(tmp_path / "moved" / name)
        status, printed = self.repro(opparity)
        assert status == 2 and re.search("net.onnx is missing.*--model", printed)
        status, printed = self.repro(opparity, "--model", "moved/net.onnx")
        assert status == 2 and re.search("x.npz.* is missing.*--inputs", printed)
        status, printed = self.repro(opparity, "--model=moved/net.onnx", "--inputs=moved/x.npz")
        assert status == 0
        for path in (files := list(tmp_path.glob("scripts/*"))):
            assert leaks([self.x], path) and is_closed(path)
            assert "holds weights or activations" in path.read_text()
        assert len(files) == 2

    @on_onnxruntime
    @pytest.mark.parametrize("name", ["net.onnx", "data", "x.npz"])
    def test_a_changed_file_is_refused(self, name, opparity, tmp_path):
        data = bytearray((tmp_path / name).read_bytes())
        data[len(data) // 2] ^= 1
        (tmp_path / name).write_bytes(data)
        status, printed = self.repro(opparity)
        assert (status, "has changed since the run" in printed) == (2, True)
        assert not (tmp_path / "scripts").exists()

    @on_onnxruntime
    def test_an_edited_report_gets_no_other_file_read_and_nothing_run(self, opparity, tmp_path):
        text = (path := tmp_path / "out" / "report.json").read_text()
        np.savez("other.npz", x=self.x + 1)
        os.mkfifo("pipe")
        edits = [("/x.npz", "/other.npz"), ("/x.npz", "/pipe"), ("/net.onnx", "/pipe")]
        for old, new in [*edits, ('"python":null', '"python":"./program"')]:
            path.write_text(text.replace(old, new))
            status, printed = self.repro(opparity)
            assert status == 2
        assert "add --python onnxruntime=./program" in printed
        assert not (tmp_path / "scripts").exists()

    @on_onnxruntime
    def test_inputs_that_were_in_memory_are_asked_for(self, opparity, tmp_path):
        api.verify("net.onnx", inputs={"x": self.x}, backend="onnxruntime", report="out")
        assert leaks([self.x], tmp_path / "out") == set()
        assert self.repro(opparity)[0] == 2
        np.save("x.npy", self.x)
        assert self.repro(opparity, "--input", "x=x.npy")[0] == 0


@on_onnxruntime
def test_an_element_that_a_runtime_quotes_is_withheld(opparity, tmp_path):
    n = deep.Net()
    y = n("Gather", n.near(0, 4), n("Abs", "at"))
    onnx.save(n.model({"at": (TensorProto.INT64, (2,))}, y), "net.onnx")
    np.save("at.npy", [1, 31337])
    words = "verify", "net.onnx", "--input", "at=at.npy", *ORT, "--report"
    opparity(*words, "kept", "--keep-values")
    assert "31337" in (tmp_path / "kept" / "report.json").read_text()
    _, printed = opparity(*words, "out")
    assert "31337" not in printed + "".join(p.read_text() for p in tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("verdict", "said", "stored"),
    [
        ("mismatch", "at [1] expected 0.25, got -3, bound 1e-07; x", "at [1] (values withheld); x"),
        ("mismatch", "at [1] expected 7, got nan, bound 0", "at [1] expected withheld, got nan"),
        ("refused", "a.cc:123 1.23.0: idx=7 of [512]", "a.cc:123 1.23.0: idx=(withheld) of [512]"),
        ("crash", "signal 11: [0.65432, 31337]", "signal 11: [(withheld), (withheld)]"),
        ("refused", r'raw_data: "\x95\x81\x27?"', 'raw_data: "(withheld)'),
    ],
)
def test_a_detail_keeps_its_words_and_loses_its_values(verdict, said, stored):
    finding = Finding(verdict=verdict, detail=said, spelling="plain", dataset="", weights="fed")
    result = Result(case="", backend="", verdict=verdict, detail=said, findings=(finding,))
    redaction = privacy.Redaction(CaseRecord(op="abs", inputs=(Tensor((512,)),)))
    redacted = redaction.result(result, dataclasses.replace(RUN, command="verify"))
    assert redacted.detail == redacted.findings[0].detail == stored


def test_the_caches_of_an_earlier_release_are_closed_to_others(tmp_path):
    folders = [tmp_path / "cache" / name for name in cache.FOLDERS]
    for use in (lambda: cache.prune(1), lambda: (cache.builds_folder(), cache.kept_report("", 0))):
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)
            (folder / "old").touch()
            (folder / "old").chmod(0o644)
        use()
        assert all(map(is_closed, tmp_path.glob("cache/**/*")))


@pytest.mark.runtime("relay")
def test_a_build_is_closed_to_others(opparity, tmp_path):
    case = {"op": "abs", "inputs": [{"shape": [2]}]}
    (tmp_path / "one.json").write_text(json.dumps({"format": 1, "cases": [case]}))
    assert opparity("check", "one.json", "--backend", "relay", "-n", "1")[0] == 0
    assert all(map(is_closed, files := list(tmp_path.glob("cache/builds/**/*")))) and files
