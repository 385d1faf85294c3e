"""PyTorch's quantised tensors. Between steps they are plain integers."""

from collections.abc import Mapping

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Unsupported, only_if
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.integers import ends
from opparity.ops.quantised.integer_products import (
    ConvInteger,
    Convolving,
    IntegerProduct,
    MatmulInteger,
    QLinearConv,
    QLinearMatmul,
    Requantising,
)
from opparity.ops.quantised.quantize import Dequantize, DynamicQuantize, Quantize
from opparity.ops.tensor import Tensor

DTYPES = {"uint8": "torch.quint8", "int8": "torch.qint8", "int32": "torch.qint32"}
ENGINES = ("fbgemm", "onednn", "qnnpack")
"""The spellings. The plain one is the default engine, which picks among the first two."""


def require_held(op: Quantize | Dequantize, dtype: str) -> None:
    if dtype not in DTYPES or op.block:
        raise Unsupported("PyTorch's quantised tensors have neither 16 bits nor blocks")


def parameters(
    b: TorchBuilder, tensor: Tensor, axis: int, scale: Symbol, *zero: Symbol
) -> tuple[str, list[object]]:
    """The scheme for a scale that is this `tensor`, and the arguments that it takes."""
    if tensor.size == 1:
        return "per_tensor", [scale.item(), zero[0].item() if zero else 0]
    return "per_channel", [scale.double(), (zero[0] if zero else scale * 0).long(), axis]


def quantised(b: TorchBuilder, x: Symbol, tensor: Tensor, axis: int, *others: Symbol) -> Symbol:
    scheme, arguments = parameters(b, tensor, axis, *others)
    return b.name(f"torch._make_{scheme}_quantized_tensor")(x, *arguments)


def integers(b: TorchBuilder, y: Symbol, narrow: bool) -> Symbol:
    if narrow:
        b.compose()
        return y.int_repr().clamp(ends(b.case.outputs[0].dtype)[0] + 1)
    return y.int_repr()


@DIALECT.lowers(Quantize)
def quantize(b: TorchBuilder, op: Quantize, x: Symbol, *others: Symbol) -> Symbol:
    require_held(op, op.to)
    only_if(op.ties != "away", "PyTorch rounds a half to the even integer")
    scheme, arguments = parameters(b, b.case.inputs[1], op.axis, *others)
    y = b.name(f"torch.quantize_{scheme}")(x, *arguments, b.name(DTYPES[op.to]))
    return integers(b, y, op.narrow)


@DIALECT.lowers(Dequantize)
def dequantize(b: TorchBuilder, op: Dequantize, x: Symbol, *others: Symbol) -> Symbol:
    require_held(op, b.case.inputs[0].dtype)
    return quantised(b, x, b.case.inputs[1], op.axis, *others).dequantize()


@DIALECT.lowers(DynamicQuantize)
def dynamic_quantize(b: TorchBuilder, op: DynamicQuantize, x: Symbol) -> list[Symbol]:
    y = b.torch.quantize_per_tensor_dynamic(x, b.torch.quint8, False)
    scale = b.torch.tensor(y.q_scale(), dtype=b.torch.float32)
    return [y.int_repr(), scale, b.torch.tensor(y.q_zero_point(), dtype=b.torch.uint8)]


def centred(
    b: TorchBuilder, op: IntegerProduct, named: Mapping[str, Symbol], side: str, dtype: Symbol
) -> Symbol:
    tensors, value = op.named(b.case.inputs), named[side].to(dtype)
    if (zero := tensors.get(f"{side}_zero")) is None:
        return value
    layout = op.layouts(tensors["x"].shape, tensors["w"].shape)[side].get(zero.shape, ())
    return value - named[f"{side}_zero"].reshape(layout)


@DIALECT.lowers(ConvInteger, MatmulInteger)
def integer_product(b: TorchBuilder, op: IntegerProduct, *inputs: Symbol) -> Symbol:
    if [(tensor.rank, tensor.dtype) for tensor in b.case.inputs] == [(2, "int8")] * 2:
        return b.torch._int_mm(*inputs)
    b.compose()
    # Not every convolution takes integers. Float64 holds these sums exactly.
    x, w = (centred(b, op, op.named(inputs), side, b.torch.float64) for side in "xw")
    if not isinstance(op, Convolving):
        return b.torch.matmul(x, w).int()
    x = b.padded(x, op.real.window(b.case.inputs[1].shape).pad_pairs)
    return b.spatial("conv")(x, w, None, op.strides, 0, op.dilations, op.groups).int()


@DIALECT.lowers(QLinearConv, QLinearMatmul, spellings=ENGINES)
def qlinear(b: TorchBuilder, op: Requantising, *inputs: Symbol) -> Symbol:
    v, t = op.named(inputs), op.named(b.case.inputs)
    if [t[role].dtype for role in ("x", "w", "y_zero")] != ["uint8", "int8", "uint8"]:
        raise Unsupported("PyTorch's quantised layers take uint8, and weights of int8")
    if t["x_scale"].size * t["x_zero"].size > 1 or t["w_scale"].size != t["w_zero"].size:
        raise Unsupported("in PyTorch, x has one scale, and each scale has one zero point")
    if b.spelling == "onednn" and not (op.symmetric or op.narrow):
        raise Unsupported("the onednn engine takes only symmetric weights")
    engine = b.spelling if b.spelling in ENGINES else "x86"
    b.name("setattr")(b.torch.backends.quantized, "engine", engine)
    of_x = t["x_scale"], 0, v["x_scale"], v["x_zero"]
    x, ops = quantised(b, v["x"], *of_x), b.torch.ops.quantized
    of_w = t["w_scale"], 0, v["w_scale"].reshape(-1), v["w_zero"].reshape(-1)
    of_y = v["y_scale"].item(), v["y_zero"].item()
    if not isinstance(op, Convolving):
        if t["w"].rank != 2 or t["x"].rank < 2:
            raise Unsupported("PyTorch's quantised linear layer multiplies rows by one matrix")
        packed = ops.linear_prepack(quantised(b, v["w"].T.contiguous(), *of_w), None)
        return integers(b, ops.linear(x, packed, *of_y), op.narrow)
    window = op.real.window(t["w"].shape)
    if (pads := window.symmetric_pads) is None:
        b.compose()
        padded = b.padded(v["x"], window.pad_pairs, value=v["x_zero"].item())
        x, pads = quantised(b, padded, *of_x), (0,) * len(window.kernel)
    bias = v["bias"] * v["x_scale"] * v["w_scale"] if "bias" in v else None
    kind, geometry = f"conv{len(pads)}d", (op.strides, pads, op.dilations, op.groups)
    packed = getattr(ops, f"{kind}_prepack")(quantised(b, v["w"], *of_w), bias, *geometry)
    return integers(b, getattr(ops, kind)(x, packed, *of_y), op.narrow)
