"""ncnn's param files, and the layout and the walk that PNNX's share with them."""

from opparity.harness.readers.document import Document, Format
from opparity.harness.readers.param.lines import MAGIC
from opparity.harness.readers.param.ncnn import NcnnGraph


def is_param(document: Document) -> bool:
    return bool(MAGIC.search(document.text))


NCNN_PARAM = Format("ncnn param", is_param, lambda doc: NcnnGraph(doc).read(), 11, "ncnn", "bin")
FORMATS = [NCNN_PARAM]
