"""Files that are mistaken for models, and what to say of each."""

import codecs
import re
from pathlib import Path

HEAD_BYTES = 4096
CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?\s*version https://(git-lfs|hawser)\.github\.com/spec/")

CAFFE = "a Caffe weights file (caffemodel); give the net's prototxt, which is all that is needed"
NCNN = "an ncnn weights file; give the model's .param file, which is all that is needed"
EXPORT = "save the model with torch.export.save, or export it to ONNX or PNNX"

SIGNATURES = {
    rb"PK\x03\x04.{26}[^\0]{0,255}?(\.pkl|/version|/data/|/code/|/\.format_version)": (
        f"a PyTorch weights or TorchScript file (a zip archive); {EXPORT}"
    ),
    rb"PK\x03\x04.{26}[^\0]{0,255}?\.npy": "a NumPy archive (npz) of weights or data, not a model",
    rb"PK\x03\x04": "a zip archive, as of PNNX's or Keras's weights; give the model's own file",
    rb"\x93NUMPY": "a NumPy array (npy) of weights or data, not a model",
    rb"\x89HDF\r\n": "an HDF5 file of weights or data; export the model to ONNX",
    rb"GGUF": "a GGUF weights file; export the model to ONNX",
    rb".{4}TFL3": "a TFLite model, which opparity does not read; convert it to ONNX",
    rb".{4}ORTM": "a model in ONNX Runtime's own format; give the .onnx file that it was made from",
    rb".{4}\0{4}\s*\{": f"a safetensors weights file; {EXPORT}",
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch weights file, and is never loaded; {EXPORT}",
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": "a compressed archive; unpack it first",
    rb"\xdd\x85\x76\x00": "an ncnn param file in binary form; give the text one",
    # The tags of float16, int8 and raw weights.
    rb"\x47\x6b\x30\x01|\x38\x4b\x0d\x00|\x56\xc0\x02\x00": NCNN,
    # A net's name, then a layer in the new or the old field.
    rb"(\x0a[\0-\x7f][ -~]{0,127}?)?(\xa2\x06|\x12[\x80-\xff]{0,4}[\0-\x7f][\x12\x1a\x22])": CAFFE,
}

SUFFIXES = {
    ".caffemodel": CAFFE,
    ".bin": "a binary file, probably of weights; give the model's .param, .prototxt or .onnx file",
    ".ckpt": "a checkpoint of weights; give the model's own file",
    ".mindir": "a MindIR model, which opparity does not read; give the graph's IR dump",
}
"""For binary files that have no signature."""


def what_else(path: Path) -> str | None:
    """What the file is, unless it may be a text document."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if LFS_POINTER.match(head):
        return "a Git LFS pointer, not the file itself; fetch that with: git lfs pull"
    if not _is_binary(head):
        return None
    signed = (what for mark, what in SIGNATURES.items() if re.match(mark, head, re.DOTALL))
    unknown = "a binary file, and neither an ONNX model nor a PyTorch program (.pt2)"
    return next(signed, SUFFIXES.get(path.suffix.lower(), unknown))


def _is_binary(head: bytes) -> bool:
    """Text in another encoding, or with a stray byte far down, has its own message and line."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not CONTROL.search(head):
        return False
    return bool(CONTROL.search(head[:32])) or "\ufffd" in head.decode(errors="replace")[:-1]
