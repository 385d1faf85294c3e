"""Small quantised ONNX models, in the forms that ONNX Runtime's quantiser writes."""

import numpy as np
from onnx import helper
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
    def own(kind, inputs, output, **attributes):
        return node(kind, inputs, output, domain="com.microsoft", **attributes)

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
    made = model(nodes, {"x": (1, 4, 6, 6)}, constants)
    made.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return made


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
