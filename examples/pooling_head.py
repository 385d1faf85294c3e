"""Writes pooling_head.onnx, a weighted sum of tokens after a dense layer, and its int8 form."""

from pathlib import Path

import numpy as np
import onnx

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
pooling_head (float[8, 16] tokens) => (float[4] pooled) {
    [dense] hidden = MatMul(tokens, weight)
    [relu] active = Relu(hidden)
    [flip] flipped = Transpose<perm = [1, 0]>(active)
    [pool] pooled = MatMul(flipped, shares)
}
""")
rng = np.random.default_rng(0)
for name, value in {"weight": rng.normal(0, 0.25, (16, 4)), "shares": rng.random(8)}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype("float32"), name))
onnx.save(model, Path(__file__).with_suffix(".onnx"))

# The dense layer is quantised. Its input's range ends at 0.5, as after a poor calibration.
weight = onnx.numpy_helper.to_array(model.graph.initializer.pop(0))
step = np.abs(weight).max() / 127
stored = {"codes": np.rint(weight / step).astype("int8"), "step": step}
for name, value in (stored | {"scale": np.float32(0.5 / 127), "zero": np.int8(0)}).items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
model.graph.node[0].input[0] = "rounded"
for text in (
    "[weight] weight = DequantizeLinear(codes, step)",
    "[dequantise] rounded = DequantizeLinear(quantised, scale, zero)",
    "[quantise] quantised = QuantizeLinear(tokens, scale, zero)",
):
    model.graph.node.insert(0, onnx.parser.parse_node(text))
onnx.save(model, Path(__file__).with_suffix(".int8.onnx"))
