"""ncnn's param files, and the layout and the walk that PNNX's share with them."""

from opparity.harness.readers.document import Format, marked_by
from opparity.harness.readers.param.lines import MAGIC
from opparity.harness.readers.param.ncnn import NcnnGraph

NCNN_PARAM = Format(
    "ncnn param", marked_by(MAGIC), lambda doc: NcnnGraph(doc).read(), 11, "ncnn", "bin"
)
FORMATS = [NCNN_PARAM]
