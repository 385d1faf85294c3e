"""PyTorch's layers with weights or windows, as PNNX writes them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from opparity.harness.readers.param.operations import padded_conv
from opparity.harness.readers.param.pnnx_fields import PnnxNode
from opparity.harness.readers.param.pnnx_tensors import PAD_MODES
from opparity.harness.readers.param.step import Step, need, sketched, tensor_of
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.tensor import Shape, Tensor
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU

RESIZING: Mapping[str, Mapping[str, Any]] = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest", "coordinates": "half_pixel", "rounding": "half_up"},
    "area": {"mode": "area"},
    "bicubic": {"mode": "cubic", "coordinates": "half_pixel"},
    **{f"{n}linear": {"mode": "linear", "coordinates": "half_pixel"} for n in ("", "bi", "tri")},
}


def weighted(node: PnnxNode) -> list[Tensor]:
    need(node.weights("weight"), "has no weight")
    return [node.x, *node.weights("weight", "bias")]


def conv(node: PnnxNode) -> Step:
    x, weight, *bias = weighted(node)
    dilations, padding = node.per_axis("dilation", 1), node.value("padding", 0)
    pads: Shape
    if padding == "same":
        totals = [d * (k - 1) for d, k in zip(dilations, weight.shape[2:], strict=False)]
        pads = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    else:
        pads = () if padding == "valid" else node.per_axis("padding", 0) * 2
    op = Conv(node.per_axis("stride", 1), pads, dilations, node.integer("groups", 1))
    mode = node.word("padding_mode", "zeros")
    if mode == "zeros":
        return Step(op, [x, weight, *bias])
    need(mode in PAD_MODES, f"has the unknown padding_mode {mode}")
    return padded_conv(op, [x, weight, *bias], PAD_MODES[mode])


def conv_transpose(node: PnnxNode) -> Step:
    op = ConvTranspose(
        strides=node.per_axis("stride", 1),
        pads=node.per_axis("padding", 0) * 2,
        dilations=node.per_axis("dilation", 1),
        groups=node.integer("groups", 1),
        output_padding=node.per_axis("output_padding", 0),
    )
    return Step(op, weighted(node))


def window(node: PnnxNode) -> tuple[Shape, Shape, Shape, bool]:
    kernel = node.per_axis("kernel_size")
    strides = node.per_axis("stride", kernel) or kernel
    return kernel, strides, node.per_axis("padding", 0) * 2, node.flag("ceil_mode")


def max_pool(node: PnnxNode) -> Step:
    op = MaxPool(*window(node), node.per_axis("dilation", 1), len(node.line.outputs) == 2)
    return Step(op, [node.x])


def avg_pool(node: PnnxNode) -> Step:
    counts_pads = node.flag("count_include_pad", True)
    if not node.has("divisor_override"):
        return Step(AvgPool(*window(node), "padded" if counts_pads else "input"), [node.x])
    op, divisor = AvgPool(*window(node), "kernel"), node.integer("divisor_override")
    need(divisor, "has a divisor of 0")
    return Step(op, [node.x]).then(lambda means: means * (math.prod(op.kernel) / divisor))


def lp_pool(node: PnnxNode) -> Step:
    """PyTorch keeps the signs of the powers, and scales their mean by the whole kernel."""
    p, means = node.real("norm_type"), AvgPool(*window(node), "padded")
    need(0 < p < math.inf, "no operator computes it with this norm_type")
    case = Case.of(means, [tensor_of(node.x)])
    if case.invalid or (p % 2 == 0 and not case.op.facts(case.inputs)["overhangs"]):
        return Step(LpPool(*window(node), p), [node.x])
    root = Power(1 / p, float(math.prod(means.kernel)))
    return sketched([node.x], lambda x: (x if p == 1 else x.then(Power(p))).then(means).then(root))


def embedding(node: PnnxNode) -> Step:
    untested = "limits the norms of its rows" if node.has("max_norm") else ""
    return Step(Embed(), weighted(node), untested=untested)


def added_product(node: PnnxNode) -> Step:
    need(len(node.inputs) == 3, "has not three operands")
    alpha, beta = node.real("alpha", 1), node.real("beta", 1)

    def write(c: Value, a: Value, b: Value) -> Value:
        product = a.then(Matmul(), b)
        return (product if alpha == 1 else product * alpha) + (c if beta == 1 else c * beta)

    return sketched(node.inputs, write)


def adaptive(kind: type[AdaptivePool]) -> Callable[[PnnxNode], Step]:
    def read(node: PnnxNode) -> Step:
        untested = "returns indices, which no adaptive pool does" * (len(node.line.outputs) > 1)
        # PNNX writes 0 for PyTorch's None, which keeps the extent.
        sizes = zip(node.per_axis("output_size"), node.x.shape[2:], strict=False)
        op = kind(tuple(size or extent for size, extent in sizes))
        return Step(op, [node.x], untested=untested)

    return read


def affine(node: PnnxNode) -> dict[str, Any]:
    scale, bias = (bool(node.weights(name)) for name in ("weight", "bias"))
    return {"epsilon": node.real("eps", 1e-5), "scale": scale, "bias": bias}


def batch_norm(node: PnnxNode) -> Step:
    op = BatchNorm(training=not node.weights("running_mean"), **affine(node))
    return Step(op, [node.x, *node.weights("weight", "bias", "running_mean", "running_var")])


def instance_norm(node: PnnxNode) -> Step:
    if node.weights("running_mean"):
        return batch_norm(node)
    return Step(InstanceNorm(**affine(node)), [node.x, *node.weights("weight", "bias")])


def group_norm(node: PnnxNode) -> Step:
    op = GroupNorm(node.integer("num_groups"), **affine(node))
    return Step(op, [node.x, *node.weights("weight", "bias")])


def layer_norm(node: PnnxNode) -> Step:
    op = LayerNorm(-len(node.integers("normalized_shape")), **affine(node))
    return Step(op, [node.x, *node.weights("weight", "bias")])


def lrn(node: PnnxNode) -> Step:
    constants = node.real("alpha", 1e-4), node.real("beta", 0.75), node.real("k", 1.0)
    return Step(Lrn(node.integer("size"), *constants, favours="before"), [node.x])


def interpolate(node: PnnxNode, mode: str = "nearest", align_corners: bool = False) -> Step:
    mode = node.word("mode", mode)
    need(mode in RESIZING, f"has the unknown mode {mode}")
    attributes = dict(RESIZING[mode])
    if node.flag("align_corners", align_corners):
        attributes["coordinates"] = "align_corners"
    recomputes = node.flag("recompute_scale_factor")
    if node.has("size"):
        attributes["sizes"] = node.per_axis("size")
    elif not recomputes:
        attributes["scales"] = node.scales("scale_factor")
    else:
        scales = node.scales("scale_factor")
        need(all(abs(scale) < 2**31 for scale in scales), "its scale_factor is too large")
        attributes["sizes"] = tuple(
            int(n * s) for n, s in zip(node.x.shape[2:], scales, strict=False)
        )
    untested = "antialiases, which no operator does" if node.flag("antialias") else ""
    return Step(Interpolate(**attributes), [node.x], untested=untested)


RULES: Mapping[str, Callable[[PnnxNode], Step]] = {
    "conv": conv,
    "convtranspose": conv_transpose,
    "linear": lambda node: Step(InnerProduct(-1), weighted(node)),
    "embedding": embedding,
    "prelu": lambda node: Step(PReLU(), weighted(node)),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv"), lambda node: Step(Matmul(), node.inputs)),
    **dict.fromkeys(("addmm", "baddbmm"), added_product),
    "maxpool": max_pool,
    "avgpool": avg_pool,
    "lppool": lp_pool,
    "adaptivemaxpool": adaptive(AdaptiveMaxPool),
    "adaptiveavgpool": adaptive(AdaptiveAvgPool),
    "batchnorm": batch_norm,
    "instancenorm": instance_norm,
    "groupnorm": group_norm,
    "layernorm": layer_norm,
    "localresponsenorm": lrn,
    "normalize": lambda node: Step(
        Normalize(node.integers("dim", 1), node.real("p", 2.0), node.real("eps", 1e-12)), [node.x]
    ),
    **dict.fromkeys(
        ("upsample", "interpolate", "upsamplenearest", "upsamplingnearest"), interpolate
    ),
    **dict.fromkeys(
        ("upsamplebilinear", "upsamplingbilinear"), lambda node: interpolate(node, "bilinear", True)
    ),
}
