"""Small quantised ONNX models, in the forms that ONNX Runtime's quantiser writes."""

import numpy as np
from onnx import TensorProto, helper
from onnx_models import model, node


def grid(name, scale, zero, dtype=np.uint8):
    return {f"{name}s": np.asarray(scale, np.float32), f"{name}z": np.asarray(zero, dtype)}


def weights(limit, *shape):
    return np.random.default_rng(0).integers(-limit, limit, shape, np.int8, endpoint=True)


def there_and_back(x, name):
    return [
        node("QuantizeLinear", f"{x} {name}s {name}z", f"{name}q"),
        node("DequantizeLinear", f"{name}q {name}s {name}z", f"{name}r"),
    ]


def own(kind, inputs, output, **attributes):
    """A node of ONNX Runtime's. An input named `_` is left out."""
    names = [name.strip("_") for name in inputs.split()]
    return helper.make_node(kind, names, [output], output, domain="com.microsoft", **attributes)


def contributed(nodes, inputs, constants, opset=17):
    made = model(nodes, inputs, constants, opset)
    made.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    made.ir_version = 10
    return made


def retyped(made, **dtypes):
    for value in (*made.graph.input, *made.graph.output):
        dtype = np.dtype(dtypes.get(value.name, "float32"))
        value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
    return made


def qdq(limit=64, layers=1, channels=8):
    """Convolutions with a scale for each filter, and weights up to the limit."""
    nodes, constants = there_and_back("x", "a0"), grid("a0", 0.02, 131)
    scales = np.linspace(1, 2, channels, dtype=np.float32) / (10 * limit * channels**0.5)
    for n in range(layers):
        constants |= {f"w{n}": weights(limit, channels, channels, 3, 3)}
        constants |= {f"b{n}": np.arange(channels, dtype=np.int32) * 50}
        constants |= grid(f"w{n}", scales, [0] * channels, np.int8) | grid(f"a{n + 1}", 0.02, 131)
        constants |= grid(f"b{n}", scales * np.float32(0.02), [0] * channels, np.int32)
        nodes += [
            node("DequantizeLinear", f"w{n} w{n}s w{n}z", f"w{n}r", axis=0),
            node("DequantizeLinear", f"b{n} b{n}s b{n}z", f"b{n}r", axis=0),
            node("Conv", f"a{n}r w{n}r b{n}r", f"c{n}", pads=[1] * 4),
            *there_and_back(f"c{n}", f"a{n + 1}"),
        ]
    return model(nodes, {"x": (1, channels, 6, 6)}, constants)


def operator_form():
    nodes = [
        node("QuantizeLinear", "x as az", "q"),
        node("QLinearConv", "q as az w ws wz bs bz bias", "c", pads=[1] * 4),
        own("QLinearAdd", "c bs bz q as az cs cz", "sum"),
        own("QLinearLeakyRelu", "sum cs cz as az", "leaky", alpha=0.2),
        own("QLinearMul", "leaky as az c bs bz cs cz", "product"),
        own("QLinearConcat", "bs bz product cs cz q as az", "both", axis=1),
        node("MaxPool", "both", "most", kernel_shape=[2, 2]),
        own("QLinearAveragePool", "most bs bz as az", "mean", kernel_shape=[3, 3]),
        own("QLinearGlobalAveragePool", "mean as az as az", "pooled"),
        node("Flatten", "pooled", "flat"),
        own("QGemm", "flat as az m ws wz bias bs bz", "logits", transB=1),
        own("QLinearSigmoid", "logits bs bz ps pz", "gate"),
        own("QLinearSoftmax", "gate ps pz ps pz", "p", axis=1, opset=13),
        node("DequantizeLinear", "p ps pz", "y"),
    ]
    constants = {"w": weights(64, 4, 4, 3, 3), "m": weights(64, 4, 8)}
    constants |= {"bias": np.arange(4, dtype=np.int32) * 300} | grid("p", 1 / 256, 0)
    constants |= grid("a", 0.02, 131) | grid("b", 0.03, 120) | grid("c", 0.05, 101)
    constants |= grid("w", [0.004, 0.005, 0.006, 0.007], [0] * 4, np.int8)
    return contributed(nodes, {"x": (1, 4, 6, 6)}, constants)


def dynamic():
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("Mul", "s ws", "both"),
        node("MatMulInteger", "q w z wz", "sums"),
        node("Cast", "sums", "real", to=1),
        node("Mul", "real both", "y"),
    ]
    constants = {"w": weights(64, 16, 5)} | grid("w", np.arange(1, 6) / 300, [0] * 5, np.int8)
    return model(nodes, {"x": (1, 3, 16)}, constants)


def optimised():
    """What the session's optimiser makes of the operator form, and of dynamic quantisation."""
    nodes = [
        own("QuantizeLinear", "x as az", "q"),
        own("QLinearConv", "q as az w ws wz bs bz bias", "c", pads=[1] * 4, channels_last=1),
        own("QLinearWhere", "choice c bs bz q as az as az", "either"),
        own("NhwcMaxPool", "either", "most", kernel_shape=[2, 3]),
        own("QLinearAveragePool", "most as az bs bz", "a", kernel_shape=[2, 1], channels_last=1),
        own("QLinearGlobalAveragePool", "a bs bz bs bz", "pooled", channels_last=1),
        own("QLinearAdd", "a bs bz pooled bs bz cs cz", "sum"),
        own("DequantizeLinear", "sum cs cz", "real"),
        own("DynamicQuantizeMatMul", "real m ws wz shift", "first"),
        node("DynamicQuantizeLinear", "first", "fq fs fz"),
        own("MatMulIntegerToFloat", "fq m fs ws fz _ shift", "y"),
    ]
    constants = {"w": weights(64, 4, 4, 3, 3), "m": weights(64, 4, 4)}
    constants |= {"bias": np.arange(4, dtype=np.int32) * 300, "choice": weights(1, 6, 7, 4) > 0}
    constants |= grid("a", 0.02, 131) | grid("b", 0.03, 120) | grid("c", 0.05, 101)
    constants |= grid("w", [0.004, 0.005, 0.006, 0.007], [0] * 4, np.int8)
    constants |= {"shift": np.float32([0.1, -0.2, 0.3, 0.5])}
    return contributed(nodes, {"x": (1, 6, 7, 4)}, constants)


def quantised_encoder():
    tables = {"words": (11, 8), "positions": (9, 8), "segments": (2, 8), "gamma": [8], "beta": [8]}
    grids = " ".join(f"{table}{part}" for part in "sz" for table in tables)
    embedding = own("QEmbedLayerNormalization", f"ids kinds {' '.join(tables)} mask {grids}", "x")
    embedding.output.append("lengths")
    nodes = [
        embedding,
        node("DynamicQuantizeLinear", "x", "q s z"),
        own("QAttention", "q w bias s ws lengths z wz", "y", num_heads=2),
    ]
    constants = {"w": weights(64, 8, 24), "bias": np.linspace(-1, 1, 24, dtype=np.float32)}
    constants |= grid("w", 0.004, 0, np.int8)
    for at, (table, shape) in enumerate(tables.items()):
        constants |= {table: weights(127, *shape).view(np.uint8)} | grid(table, 0.01, 120 + at)
    inputs = dict.fromkeys(("ids", "kinds", "mask"), (2, 5))
    return retyped(contributed(nodes, inputs, constants), **dict.fromkeys(inputs, "int32"))


def four_bits(level=0, dtype="float32", width=96):
    """An embedding and three layers, one of them with flat scales as older quantisers wrote."""
    rng, blocks = np.random.default_rng(0), width // 32

    def scales(*shape):
        return (rng.uniform(0.02, 0.04, shape) * rng.choice([-1, 1], shape)).astype(dtype)

    constants = {"table": rng.integers(-8, 8, (50, width)).astype("int4"), "ts": scales(50, blocks)}
    constants |= {f"w{n}": rng.integers(0, 256, (width, blocks, 16), np.uint8) for n in range(3)}
    constants |= {"s0": scales(width, blocks), "s1": scales(width * blocks)}
    constants |= {"s2": scales(width, blocks), "bias": scales(width)}
    constants |= {"z": rng.integers(0, 256, width * -(-blocks // 2), np.uint8)}
    sizes = {"K": width, "N": width, "block_size": 32, "accuracy_level": level}
    nodes = [
        own("GatherBlockQuantized", "table ids ts", "x", block_size=32),
        own("MatMulNBits", "x w0 s0", "a", **sizes),
        node("Tanh", "a", "b"),
        own("MatMulNBits", "b w1 s1 z _ bias", "c", **sizes),
        node("Add", "c x", "d"),
        own("MatMulNBits", "d w2 s2", "e", **sizes),
        node("Relu", "e", "y"),
    ]
    return retyped(contributed(nodes, {"ids": (2, 5)}, constants, 21), ids="int64", y=dtype)


def narrow_types():
    """It takes bfloat16, gives float8, and has int4, float8 and scales of float16 between."""
    nodes = [
        node("Cast", "x", "wide", to=TensorProto.FLOAT),
        node("QuantizeLinear", "wide as az", "q4"),
        node("Transpose", "q4", "turned"),
        node("DequantizeLinear", "turned as az", "a"),
        node("DequantizeLinear", "w ws", "real", axis=0, block_size=16),
        node("Cast", "real", "weights", to=TensorProto.FLOAT),
        node("Add", "a weights", "sum"),
        node("QuantizeLinear", "sum bs bz", "q8"),
        node("DequantizeLinear", "q8 bs bz", "b"),
        node("Cast", "bias", "shift", to=TensorProto.FLOAT),
        node("Add", "b shift", "c"),
        node("Cast", "c", "y", to=TensorProto.FLOAT8E5M2),
    ]
    constants = grid("a", 0.3, -1, "int4") | grid("b", 0.01, 0, "float8_e4m3fn")
    constants |= {"w": (weights(7, 21, 5) + 8).astype("uint4"), "ws": np.full((2, 5), 0.1, "f2")}
    constants |= {"bias": np.arange(5).astype("bfloat16")}
    return retyped(contributed(nodes, {"x": (5, 21)}, constants, 21), x="bfloat16", y="float8_e5m2")
