"""PyTorch's programs, as `torch.export` saves them and as PNNX writes them."""

import re

from opparity.harness.readers.document import Document, Format
from opparity.harness.readers.param.lines import MAGIC
from opparity.harness.readers.pytorch.archive import is_pt2
from opparity.harness.readers.pytorch.exported import read_program
from opparity.harness.readers.pytorch.pnnx import PnnxGraph

PYTORCH_NODE = re.compile(
    r"^[ \t\xa0]*(?:pnnx|nn|F|torch|Tensor)\.\w+[ \t\xa0]+[^ \t\xa0\n]+[ \t\xa0]+[0-9]",
    re.MULTILINE,
)
TENSOR_FIELD = re.compile(r"[ \t\xa0][#@][^ \t\xa0\n=]{1,200}=\(")
NCNN_INPUT = re.compile(
    r"^[ \t\xa0]*Input[ \t\xa0]+[^ \t\xa0\n]+[ \t\xa0]+0[ \t\xa0]+1[ \t\xa0]", re.MULTILINE
)


def is_pnnx(document: Document) -> bool:
    magic = MAGIC.search(document.text)
    if not magic:
        return False
    # An ncnn file keeps the PyTorch nodes that its converter could not translate, without their
    # fields. The first PNNX files have ncnn's name for an input.
    if NCNN_INPUT.search(document.text, magic.end()):
        return bool(TENSOR_FIELD.search(document.text, magic.end()))
    return bool(PYTORCH_NODE.search(document.text, magic.end()))


PT2 = Format("PyTorch programs (.pt2)", is_pt2, read_program, 0, "torch")
PNNX_PARAM = Format("PNNX param", is_pnnx, lambda doc: PnnxGraph(doc).read(), 10, "torch")
FORMATS = [PT2, PNNX_PARAM]
