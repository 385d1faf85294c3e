"""`--inputs`: the files that it reads, and one report of several samples."""

import base64
import io
import json
import pickle
import shlex
import subprocess
import zipfile

import deep_models as deep
import ml_dtypes
import numpy as np
import pytest
from commands import opparity
from onnx import TensorProto, helper, numpy_helper
from onnx_models import model, node
from planted import in_float16
from safetensors.numpy import save

import opparity as api
from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.limits import Limits
from opparity.harness.verifying.samples import samples_of

on_onnxruntime = pytest.mark.runtime("onnxruntime")
X, IDS = np.float32([[1, -2], [3, 4]]), np.int64([1, 0])


def in_bytes(write, *values, **named):
    write(file := io.BytesIO(), *values, **named)
    return file.getvalue()


def tensor(array, name=""):
    return numpy_helper.from_array(array, name).SerializeToString()


def polygraphy(*feeds, key="array", kind="ndarray"):
    def encoded(x):
        stored = x if isinstance(x, bytes) else in_bytes(np.save, x)
        return {key: base64.b64encode(stored).decode(), "polygraphy_class": kind}

    return json.dumps([{name: encoded(x) for name, x in f.items()} for f in feeds]).encode()


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def values(samples):
    return {s.name: {name: x.tolist() for name, x in s.given.items()} for s in samples}


@pytest.mark.parametrize(
    "files",
    [
        {"s.safetensors": save({"x": X.astype(ml_dtypes.bfloat16), "ids": IDS})},
        # A header of 640 bytes makes the file begin as a pickle does.
        {"s.safetensors": save({"x": X, "ids": IDS}, {"pad": "." * 500})},
        {"s.json": polygraphy({"x": X, "ids": IDS})},
        {"s.json": json.dumps({"x": X.tolist(), "ids": IDS.tolist()}).encode("utf-8-sig")},
        {"input_0.pb": tensor(IDS, "ids"), "input_1.pb": tensor(X, "x")},
    ],
)
def test_each_kind_of_file_gives_its_values(files, tmp_path):
    wanted = {"": {"x": X.tolist(), "ids": IDS.tolist()}}
    assert values(samples_of(written(tmp_path, files))) == wanted
    assert values(samples_of([tmp_path])) == wanted


def test_samples_are_named_for_their_files_and_keep_their_order(tmp_path):
    for n in (10, 2):
        files = {"input_0.pb": tensor(X * n, "x"), "output_0.pb": tensor(X, "y")}
        written(tmp_path / f"test_data_set_{n}", files)
    (both,) = written(tmp_path, {"in.json": polygraphy({"x": X}, {"x": -X})})
    samples = samples_of([tmp_path, both, {"x": X * 5}], {"ids": (2,)})
    assert [(s.name, s.given["x"][0, 0], s.given["ids"]) for s in samples] == [
        ("test_data_set_2", 2, (2,)),
        ("test_data_set_10", 10, (2,)),
        ("in.json[0]", 1, (2,)),
        ("in.json[1]", -1, (2,)),
        ("inputs[2]", 5, (2,)),
    ]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def pytorch_archive(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(Trap()))


def odd_tensor(**fields):
    return TensorProto(**{"data_type": 1, "raw_data": bytes(8), **fields}).SerializeToString()


NEVER = "a pickle, which is never loaded"
BAD_FILES = [
    ("s.json", polygraphy({"x": in_bytes(pytorch_archive)}, key="tensor", kind="Tensor"), NEVER),
    ("s.json", polygraphy({"x": np.array([Trap()])}), NEVER),
    ("s.json", polygraphy({"x": pickle.dumps(Trap())}), NEVER),
    ("s.pt", in_bytes(pytorch_archive), NEVER),
    ("s.json", polygraphy({"x": X})[:-30], "truncated or damaged"),
    ("s.json", polygraphy({"x": in_bytes(np.save, X)[:-3]}), "truncated or damaged"),
    ("s.json", b"[" * 100_000, "truncated or damaged"),
    ("s.json", b'{"x": [[1], [2, 3]]}', "truncated or damaged"),
    ("s.json", b'{"x": "text"}', "x is no array"),
    ("s.json", b"[1, 2]", "no inputs by name"),
    ("s.json", b"[]", "no inputs"),
    ("s.safetensors", save({"x": X})[:-1], "safetensors cannot read it"),
    ("s.pb", tensor(X)[:-1], "no ONNX tensor"),
    ("s.pb", b"", "no ONNX tensor"),
    ("s.pb", odd_tensor(data_type=99), "no ONNX tensor"),
    ("s.pb", odd_tensor(dims=[1 << 40]), "truncated or damaged"),
    ("s.pb", odd_tensor(dims=[-1]), "negative"),
    ("s.pb", odd_tensor(data_location=1), "in another file"),
    ("s.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("s.npy", in_bytes(np.save, X).replace(b"}", b" "), "truncated or damaged"),
    ("s.csv", b"1,2\n", "no npy, npz, safetensors"),
    ("s.npy", in_bytes(np.save, np.zeros(1 << 18)), "--max-file-mb"),
]


@pytest.mark.parametrize(("name", "content", "words"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_named(name, content, words, tmp_path):
    with pytest.raises(BadInput, match=f"{name}: .*{words}"):
        samples_of(written(tmp_path, {name: content}), limits=Limits(file_mb=1))


def test_a_bad_folder_is_named(tmp_path):
    with pytest.raises(BadInput, match="the folder holds none of test_data_set"):
        samples_of([tmp_path])
    written(tmp_path / "test_data_set_0", {f"input_{n}.pb": tensor(X, "x") for n in (0, 1)})
    with pytest.raises(BadInput, match=r"input_1\.pb: another file .* holds the same input"):
        samples_of([tmp_path])


@pytest.fixture
def net(tmp_path):
    nodes = [node("Gather", "x ids", "h"), node("Relu", "h", "y")]
    sample = model(nodes, {"x": ("n", 2)})
    sample.graph.input.append(helper.make_tensor_value_info("ids", TensorProto.INT64, ("k",)))
    return written(tmp_path, {"net.onnx": sample.SerializeToString()})[0]


def without_relu(graph):
    for each in graph.node:
        each.op_type = each.op_type.replace("Relu", "Abs")


@on_onnxruntime
@pytest.mark.parametrize(
    ("inputs", "sample"),
    [
        ([{"x": abs(X), "ids": IDS}, {"x": X, "ids": [0]}, {"x": X, "ids": [1]}], "inputs[1]"),
        ({"x": [X, X, X], "ids": [[1], [1], [0]]}, "inputs[2]"),
    ],
)
def test_a_layer_has_one_row_with_its_worst_sample(net, inputs, sample):
    with deep.injected(without_relu):
        report = api.verify(net, inputs=inputs, backend="onnxruntime")
    gather, relu = report.layers
    assert (gather.status, relu.status, report.status) == ("right", "wrong", 1)
    assert f"for the sample {sample}" in relu.reason
    assert report.notes[0].endswith(f"of 3 samples. A fault shows for {sample}.")
    assert [row.error for row in report.outputs] == [2]


@on_onnxruntime
def test_what_one_sample_leaves_unjudged_is_untested_unless_it_is_empty(net):
    right, empty = {"x": X, "ids": IDS}, {"x": X, "ids": IDS[:0]}
    assert api.verify(net, inputs=[empty, right], backend="onnxruntime").status == 0
    report = api.verify(net, inputs=[right, {**right, "x": X * np.nan}], backend="onnxruntime")
    assert report.status == 4 and "for the sample inputs[1]" in report.layers[1].reason
    with pytest.raises(ValueError, match=r"holds the index 7.*for the sample inputs\[1\]"):
        api.verify(net, inputs=[right, {"x": X, "ids": [7]}], backend="onnxruntime")


@on_onnxruntime
def test_the_reproducer_has_the_sample_that_shows_the_fault(tmp_path):
    """The tensors have no names, so each is known by its place."""
    net = model([node("Sub", "a b", "h"), node("Exp", "h", "y")], {"a": ("n",), "b": (1,)})
    written(tmp_path, {"net.onnx": in_float16(net).SerializeToString()})
    (tmp_path / "data").mkdir()
    for n, a in enumerate([[1], [1, 13.5], [2, 3, 4]]):
        files = {"input_0.pb": tensor(np.float16(a)), "input_1.pb": tensor(np.float16([1]))}
        written(tmp_path / "data" / f"test_data_set_{n}", files)
    words = "verify", "--inputs", "data", "net.onnx", "--backend", "onnxruntime", "--report", "out"
    done = opparity(*words, cwd=tmp_path)
    assert done.returncode == 1 and "precision for the sample test_data_set_1" in done.stdout
    (tmp_path / "data").rename(tmp_path / "moved")
    said = opparity("repro", "out", "y", "--inputs", "moved", cwd=tmp_path).stdout
    script = subprocess.run(shlex.split(said.splitlines()[-1]), capture_output=True, text=True)
    assert "overflows float16" in script.stderr
