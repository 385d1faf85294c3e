"""The layers that ONNX Runtime's optimisers fuse: activations, norms and products.

Their meanings are those of its ContribOperators.md, and where that is silent, of its CPU kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opparity.harness.formats.onnx import CONTRIBUTED
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model import layers, windows
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.contributed import declare
from opparity.harness.readers.onnx_model.node import Reading, View, converts
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import Matmul
from opparity.ops.logic import Compare
from opparity.ops.norms.per_sample import LayerNorm
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.reductions.reduce import ReduceMean, ReduceSum
from opparity.ops.reshaping import Permute
from opparity.ops.slicing import Slice
from opparity.ops.unary import Sqrt, piecewise, smooth
from opparity.ops.unary.gaussian import GELU

ACTIVATIONS: dict[tuple[str, int], Callable[..., Value]] = {
    ("", 0): lambda y: y,
    ("Relu", 0): lambda y: y.then(piecewise.ReLU()),
    ("Tanh", 0): lambda y: y.then(smooth.Tanh()),
    ("Sigmoid", 0): lambda y: y.then(smooth.Sigmoid()),
    ("Silu", 0): lambda y: y.then(smooth.SiLU()),
    ("Softplus", 0): lambda y: y.then(smooth.Softplus()),
    ("Softsign", 0): lambda y: y.then(smooth.Softsign()),
    ("HardSwish", 0): lambda y: y.then(piecewise.HardSwish()),
    ("LeakyRelu", 1): lambda y, alpha: y.then(piecewise.ReLU(alpha)),
    ("Elu", 1): lambda y, alpha: y.then(smooth.ELU(alpha)),
    ("ThresholdedRelu", 1): lambda y, alpha: y.then(piecewise.Threshold(alpha, 0.0)),
    ("Selu", 2): lambda y, alpha, gamma: y.then(smooth.ELU(alpha)) * gamma,
    ("Clip", 2): lambda y, low, high: y.then(piecewise.HardTanh(low, high)),
    ("HardSigmoid", 2): lambda y, alpha, beta: y.then(piecewise.HardSigmoid(alpha, beta)),
}
"""By name and count of parameters."""


class Fused(Composition):
    """A composition whose operands go by their names in ONNX Runtime's schema."""

    def __init__(self, view: View, names: Sequence[str]) -> None:
        super().__init__(view)
        self.names, self.get = names, view.get
        self.unread = set(view.present)

    def operand(self, index: int) -> Value:
        self.unread.discard(index)
        return super().operand(index)

    def __contains__(self, name: str) -> bool:
        return name in self.names and self.names.index(name) in self.view.present

    def __getitem__(self, name: str) -> Value:
        need(name in self, f"it lacks its operand {name}")
        return self.operand(self.names.index(name))

    def given(self, *names: str) -> list[Value]:
        return [self[name] for name in names if name in self]

    def number(self, name: str) -> int:
        """An operand on whose value shapes depend."""
        need(self[name].tensor.size == 1, f"its {name} is not one number")
        array = self.view.known(self.names.index(name))
        need(array is not None, f"its {name} is not a constant stored in the model file")
        return int(np.asarray(array).item())

    def plus(self, x: Value, *names: str) -> Value:
        y = sum(self.given(*names), x)
        need(y.shape == x.shape, f"its {' or '.join(names)} does not fit")
        return y

    def steps(self, *shape: int) -> Value:
        """0, 1, 2 and so on, in this shape."""
        return self.sketch.constant(np.arange(np.prod(shape)).reshape(shape), "int64")


Fusion = Callable[[Fused], Sequence[Value]]


def fuses(kind: str, operands: str, **attributes: Any) -> Callable[[Fusion], Fusion]:
    """Registers what gives the node's outputs. An option that this does not read is refused."""
    names = operands.split()

    def register(meaning: Fusion) -> Fusion:
        @converts(f"{CONTRIBUTED}.{kind}")
        def read(n: View) -> Reading:
            need(len(n.values) <= len(names), f"opparity knows {len(names)} of its operands")
            outputs = meaning(f := Fused(n, names))
            unread = ", ".join(names[index] for index in sorted(f.unread))
            need(not unread, f"opparity does not read its operand {unread}")
            n.ignore(
                *(name for name, value in n.attributes.items() if value == attributes.get(name))
            )
            return f.reading(*outputs)

        return meaning

    declare(kind, attributes)
    return register


@fuses("Gelu", "x")
@fuses("BiasGelu", "x bias")
@fuses("FastGelu", "x bias")
def gelu(f: Fused) -> list[Value]:
    return [f.plus(f["x"], "bias").then(GELU("tanh" if f.view.type == "FastGelu" else "none"))]


@fuses("QuickGelu", "x", alpha=1.702)
def quick_gelu(f: Fused) -> list[Value]:
    x, alpha = f["x"], f.get("alpha")
    return [x.then(smooth.SiLU()) if alpha == 1 else x * (x * alpha).then(smooth.Sigmoid())]


def normalised(f: Fused, x: Value, axis: int) -> list[Value]:
    """The norm, its mean, and the reciprocal of what it divides by. An RMS norm's mean is 0."""
    epsilon, is_rms = f.get("epsilon"), "Simplified" in f.view.type
    given = f.given("scale", "shift")
    op = RmsNorm(axis, epsilon) if is_rms else LayerNorm(axis, epsilon=epsilon, bias="shift" in f)
    outputs = [x.cast(f["scale"].tensor.dtype).then(op, *given)]
    x, axes = x.cast("float32"), tuple(range(axis, x.rank))
    mean, variance = layers.moments(x, axes)
    if is_rms:
        mean, variance = mean * 0, (x * x).then(ReduceMean(axes, keepdims=True))
    return [*outputs, mean, 1 / (variance + epsilon).then(Sqrt())]


@fuses("LayerNormalization", "x scale shift", axis=-1, epsilon=1e-5, stash_type=1)
@fuses("SimplifiedLayerNormalization", "x scale", axis=-1, epsilon=1e-5, stash_type=1)
def layer_norm(f: Fused) -> list[Value]:
    y, mean, gain = normalised(f, f["x"], f.view.axis(f.get("axis")))
    return [y, gain] if "Simplified" in f.view.type else [y, mean, gain]


@fuses("SkipLayerNormalization", "x skip scale shift bias", epsilon=1e-12)
@fuses("SkipSimplifiedLayerNormalization", "x skip scale bias", epsilon=1e-12)
def skip_layer_norm(f: Fused) -> list[Value]:
    need("skip" in f, "it lacks its operand skip")
    total = f.plus(f["x"], "skip", "bias")
    return [*normalised(f, total, total.rank - 1), total]


@fuses(
    "EmbedLayerNormalization",
    "ids segment_ids words positions segments scale shift mask position_ids",
    epsilon=1e-12,
    mask_index_type=int,
)
def embed_layer_norm(f: Fused) -> list[Value]:
    f.view.ignore("mask_index_type")  # it tells shape inference whether there is a second output
    ids, table = f["ids"], f["positions"]
    need(ids.rank == 2, "its input_ids are no matrix")
    if "position_ids" in f:
        total = f["position_ids"].then(Embed(), table)
    else:
        total = table.then(Slice((0,), (0,), ids.shape[1:]))
    total = ids.then(Embed(), f["words"]) + total
    if "segment_ids" in f:
        total = total + f["segment_ids"].then(Embed(), f["segments"])
    return [normalised(f, total, 2)[0], unmasked(f), total]


def unmasked(f: Fused) -> Value:
    """The count of ones in each sample's mask; 0 without a mask."""
    mask = f["mask"] if "mask" in f else f["ids"] * 0
    real = mask.then(Compare("equal"), f.sketch.constant(1, mask.tensor.dtype))
    return real.cast("int32").then(ReduceSum((1,)))


PRODUCT = {"alpha": 1.0, "transA": 0, "transB": 0}
PARAMETERS = dict.fromkeys(("activation_alpha", "activation_beta", "activation_gamma"), float)


@fuses("TransposeMatMul", "A B", **PRODUCT)
@fuses("FusedMatMul", "A B", **PRODUCT, transBatchA=0, transBatchB=0)
def matmul(f: Fused) -> list[Value]:
    a, b = (
        f[x].then(Permute((*range(1, f[x].rank - 1), 0))) if f.get(f"transBatch{x}") else f[x]
        for x in "AB"
    )
    y = a.then(Matmul(*(bool(f.get(f"trans{x}")) and f[x].rank > 1 for x in "AB")), b)
    return [y.scaled(f.get("alpha"))]


def activated(f: Fused, y: Value, parameters: Sequence[float]) -> Value:
    name, count = key = f.get("activation", ""), len(parameters)
    need(key in ACTIVATIONS, f"opparity does not read its activation {name} of {count} parameters")
    return ACTIVATIONS[key](y, *parameters)


@fuses("FusedGemm", "A B C", **PRODUCT, beta=1.0, activation=str, **PARAMETERS)
def gemm(f: Fused) -> list[Value]:
    parameters = [f.get(name) for name in PARAMETERS if name in f.view.attributes]
    f.given("C")  # a beta of 0 leaves it out
    [y] = f.steps_of(f.view, layers.gemm(f.view), f.operand)
    return [activated(f, y, parameters)]


@fuses(
    "FusedConv",
    "X W B Z",
    **dict.fromkeys(("kernel_shape", "strides", "pads", "dilations"), list),
    auto_pad="NOTSET",
    group=1,
    activation=str,
    activation_params=tuple,
)
def conv(f: Fused) -> list[Value]:
    y = f["X"].then(windows.conv(f.view).op, f["W"], *f.given("B"))
    return [activated(f, f.plus(y, "Z"), f.get("activation_params", ()))]
