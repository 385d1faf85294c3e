"""Writes pooling_head.onnx: a weighted sum of eight tokens, after a dense layer."""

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
