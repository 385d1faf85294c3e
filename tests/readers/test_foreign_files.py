"""A file that is no model is called what it is."""

import gzip
import io
import pickle
import struct
import zipfile

import numpy as np
import pytest

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits

WEIGHTS = np.random.default_rng(0).normal(size=64).astype(np.float32)
RAW = WEIGHTS.tobytes()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
HEADER = b'{"w":{"dtype":"F32","shape":[64],"data_offsets":[0,256]}}'


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(name):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, RAW)

    return written(write)


FILES = {
    "Git LFS pointer": POINTER,
    "git lfs pull": b"\xef\xbb\xbf" + POINTER.replace(b"\n", b"\r\n"),
    "Caffe weights": b"\x0a\x05LeNet\xa2\x06\x90\x02\x0a\x05conv1" + RAW,
    "ncnn weights": struct.pack("<I", 0x01306B47) + RAW,
    "binary form": struct.pack("<iii", 7767517, 3, 3),
    "safetensors": struct.pack("<Q", len(HEADER)) + HEADER + RAW,
    "PyTorch weights or TorchScript": zipped("archive/data.pkl"),
    "pickle": pickle.dumps({"w": WEIGHTS}, 2),
    "npy": written(lambda file: np.save(file, WEIGHTS)),
    "npz": written(lambda file: np.savez(file, w=WEIGHTS)),
    "zip archive": zipped("conv.weight"),
    "HDF5": b"\x89HDF\r\n\x1a\n\0\0\0" + RAW,
    "GGUF": b"GGUF\x03\0\0\0" + RAW,
    "TFLite": b"\x1c\0\0\0TFL3" + RAW,
    "compressed": gzip.compress(RAW),
    "a binary file": bytes(4) + RAW,
    "not UTF-8 text": 'input: "data"'.encode("utf-16"),
}


@pytest.mark.parametrize("words", FILES)
def test_by_its_content(tmp_path, words):
    (path := tmp_path / "model.onnx").write_bytes(FILES[words])
    with pytest.raises(BadInput) as refusal:
        derive([path])
    assert words in str(refusal.value).removeprefix(str(path))


def test_whatever_its_size(tmp_path):
    (path := tmp_path / "model.bin").write_bytes(bytes(2 << 20))
    with pytest.raises(BadInput, match="probably of weights"):
        derive([path], limits=Limits(file_mb=1))
