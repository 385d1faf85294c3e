"""The ways to write a whole graph."""

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.ops.graphs.graph import Graph


# Older opsets have other nodes, and the norms written out, and so reach other rewrites.
@DIALECT.lowers(Graph, spellings=[DEFAULTS, "opset13", "opset11"])
def fused_layer(*_: object) -> None:
    raise Decompose("ONNX has a node for each step")
