"""A model of any size with its weights in external data, written one matrix at a time."""

import deep_models as deep
import numpy as np
from onnx import TensorProto

TOKENS = 8


def write_decoder(path, width, blocks, words=1000):
    """Gated feed-forward blocks between an embedding and a head. Each has 48 width^2 bytes."""
    n = deep.Net()
    with path.with_suffix(".data").open("wb") as data:

        def matrix(rows, columns, terms):
            tensor = TensorProto(name=f"matrix{len(n.weights)}", dims=[rows, columns])
            tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
            place = {"location": path.with_suffix(".data").name, "offset": data.tell()}
            for key, value in {**place, "length": 4 * rows * columns}.items():
                tensor.external_data.add(key=key, value=str(value))
            n.weights.append(tensor)
            uniform = n.rng.random((rows, columns), np.float32)
            uniform -= 0.5
            uniform *= (12 / terms) ** 0.5
            data.write(uniform.data)
            return tensor.name

        def dense(x, inputs, outputs):
            return n("MatMul", x, matrix(inputs, outputs, inputs))

        def normalised(x):
            return n("LayerNormalization", x, n.near(1, width), n.near(0, width))

        x = n("Gather", matrix(words, width, 1), "ids")
        for n.scope in (f"block{block}" for block in range(blocks)):
            y = normalised(x)
            gate, up = dense(y, width, 4 * width), dense(y, width, 4 * width)
            gated = n("Mul", n("Mul", gate, n("Sigmoid", gate)), up)
            x = n("Add", x, dense(gated, 4 * width, width))
        n.scope = "head"
        scores = dense(normalised(x), width, words)
    model = n.model({"ids": (TensorProto.INT64, [1, TOKENS])}, scores)
    path.write_bytes(model.SerializeToString())
    return model
