"""PyTorch's layers with weights or windows: products, pools, norms, resampling and attention."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from opparity.harness.readers.param.recurrence import layered
from opparity.harness.readers.param.step import need
from opparity.harness.readers.pytorch.call import Call, Rule
from opparity.harness.readers.pytorch.indexing import windows
from opparity.harness.readers.pytorch.movement import PAD_MODES, moved, stacked
from opparity.harness.readers.pytorch.reductions import variance
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.einsum import Einsum
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.operator import Operator
from opparity.ops.reductions.min_prod_l2 import ReduceL2
from opparity.ops.reductions.reduce import ReduceMean
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.recurrent import Gru, Lstm, Rnn, joined, parts
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import ANTIALIASED, Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, Unfold
from opparity.ops.tensor import Shape
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU

RESIZING: Mapping[str, Mapping[str, Any]] = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest", "coordinates": "half_pixel", "rounding": "half_up"},
    "area": {"mode": "area"},
    "bicubic": {"mode": "cubic", "coordinates": "half_pixel"},
    **{f"{n}linear": {"mode": "linear", "coordinates": "half_pixel"} for n in ("", "bi", "tri")},
}
SAMPLING: Mapping[int, Any] = {0: "linear", 1: "nearest", 2: "cubic"}
OUTSIDE: Mapping[int, Any] = {0: "zeros", 1: "border", 2: "reflection"}
"""ATen numbers the modes of `grid_sample`."""


def weighted(node: Call) -> list[Value]:
    need(node.weights("weight"), "has no weight")
    return node.weights("weight", "bias")


def conv(node: Call) -> Value:
    if node.flag("transposed"):
        return conv_transpose(node)
    x, (weight, *bias), _ = node.x, weighted(node), node.given("output_padding")
    dilations, padding = node.per_axis("dilation", 1), node.value("padding", 0)
    pads: Shape
    if padding == "same":
        totals = [d * (k - 1) for d, k in zip(dilations, weight.shape[2:], strict=False)]
        pads = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    else:
        pads = () if padding == "valid" else node.per_axis("padding", 0) * 2
    mode, rank = node.word("padding_mode", "zeros"), len(pads) // 2
    if mode != "zeros" and any(pads):
        need(mode in PAD_MODES, f"has the unknown padding_mode {mode}")
        x, pads = x.then(Pad((0, 0, *pads[:rank], 0, 0, *pads[rank:]), PAD_MODES[mode])), ()
    op = Conv(node.per_axis("stride", 1), pads, dilations, node.integer("groups", 1))
    return x.then(op, weight, *bias)


def conv_transpose(node: Call) -> Value:
    op = ConvTranspose(
        strides=node.per_axis("stride", 1),
        pads=node.per_axis("padding", 0) * 2,
        dilations=node.per_axis("dilation", 1),
        groups=node.integer("groups", 1),
        output_padding=node.per_axis("output_padding", 0),
    )
    return node.x.then(op, *weighted(node))


def embedding(node: Call) -> Value:
    """ATen has the table first."""
    node.untested = "limits the norms of its rows" if node.has("max_norm") else ""
    return node.tensor("indices", 0, "int64").then(Embed(), *weighted(node))


def added_product(node: Call) -> Value:
    need(len(node.blobs) == 3, "has not three operands")
    (c, a, b), beta = node.inputs, node.real("beta", 1)
    product = a.then(Matmul(), b).scaled(node.real("alpha", 1))
    return product + c.scaled(beta) if beta else product


def tensordot(node: Call) -> Value:
    (a, b), mine, theirs = node.inputs, node.integers("dims_self"), node.integers("dims_other")
    a = moved(a, [at % a.rank for at in mine], range(kept := a.rank - len(mine), a.rank))
    b = moved(b, [at % b.rank for at in theirs], range(len(theirs)))
    rows, terms, columns = a.shape[:kept], math.prod(a.shape[kept:]), b.shape[len(theirs) :]
    y = a.reshaped(math.prod(rows), terms).then(Matmul(), b.reshaped(terms, math.prod(columns)))
    return y.reshaped(*rows, *columns)


def attention(node: Call) -> Value:
    need(not node.real("dropout_p", 0), "drops weights at random")
    node.flag("enable_gqa")  # the shapes show it
    op = Attention(
        scale=node.real("scale") if node.has("scale") else None,
        masked=len(node.blobs) > 3,
        after=0 if node.flag("is_causal") else None,
    )
    lacking = [1] * (4 - node.x.rank)
    y = node.sketch.step(op, *(x.reshaped(*lacking, *x.shape) for x in node.inputs))[0]
    return y.reshaped(*y.shape[len(lacking) :])


def recurrent(kind: Any, gates: Shape, node: Call, **own: str) -> list[Value]:
    """ATen has tensors for each layer and direction. `gates` says where it has each of ours."""
    need(not (node.flag("train") and node.real("dropout")), "drops at random")
    both, bias, _ = node.flag("bidirectional"), node.flag("has_biases"), node.given("dropout")
    op = kind("bidirectional" if both else "forward", bias, True, (*range(node.outputs),), **own)
    x, *first = node.inputs[: 1 + len(op.states)]
    given, each = node.inputs[1 + len(first) :], 4 if bias else 2
    is_plain = len(given) == node.integer("num_layers") * each * (1 + both)
    need(is_plain, "no operator projects an LSTM's output")
    given = [
        joined([cut[at] for at in gates], 0) for cut in (parts(w, 0, len(gates)) for w in given)
    ]
    stored = []
    for start in range(0, len(given), each * (1 + both)):
        layer = given[start : start + each * (1 + both)]
        w, r, *biases = (stacked(layer[at::each], 0) for at in range(each))
        stored += [w, r, joined(biases, 1)] if bias else [w, r]
    return layered(op, x, first, stored, "x" * node.flag("batch_first"))


def window(node: Call) -> tuple[Shape, Shape, Shape, bool]:
    kernel = node.per_axis("kernel_size")
    strides = node.per_axis("stride", kernel) or kernel
    return kernel, strides, node.per_axis("padding", 0) * 2, node.flag("ceil_mode")


def avg_pool(node: Call) -> Operator | Value:
    counts_pads = node.flag("count_include_pad", True)
    if not node.has("divisor_override"):
        return AvgPool(*window(node), "padded" if counts_pads else "input")
    op, divisor = AvgPool(*window(node), "kernel"), node.integer("divisor_override")
    need(divisor, "has a divisor of 0")
    return node.x.then(op) * (math.prod(op.kernel) / divisor)


def lp_pool(node: Call) -> Operator | Value:
    """PyTorch keeps the signs of the powers, and scales their mean by the whole kernel."""
    x, p, means = node.x, node.real("norm_type"), AvgPool(*window(node), "padded")
    need(0 < p < math.inf, "no operator computes it with this norm_type")
    case = Case.of(means, [x.tensor])
    if case.invalid or (p % 2 == 0 and not case.op.facts(case.inputs)["overhangs"]):
        return LpPool(*window(node), p)
    root = Power(1 / p, float(math.prod(means.kernel)))
    return (x if p == 1 else x.then(Power(p))).then(means).then(root)


def adaptive(kind: type[AdaptivePool], node: Call) -> Operator:
    node.untested = "returns indices, which no adaptive pool does" * (node.outputs > 1)
    # PNNX writes 0 for PyTorch's None, which keeps the extent.
    sizes = zip(node.per_axis("output_size"), node.x.shape[2:], strict=False)
    return kind(tuple(size or extent for size, extent in sizes))


def normalised(node: Call, kind: Any, *statistics: Value, **attributes: Any) -> Value:
    scale, bias = (bool(node.weights(name)) for name in ("weight", "bias"))
    op = kind(epsilon=node.real("eps", 1e-5), scale=scale, bias=bias, **attributes)
    return node.x.then(op, *node.weights("weight", "bias"), *statistics)


def moments(node: Call, x: Value, axes: Shape, keepdims: bool = False) -> Iterator[Value]:
    """What ATen's native norms give beside their result."""
    yield x.then(ReduceMean(axes, keepdims))
    yield (variance(x, axes, keepdims) + node.real("eps", 1e-5)).then(Power(-0.5))


def batch_norm(node: Call, of_instances: bool = False) -> Iterator[Value]:
    """In training it also moves the running statistics, by the variance that has no bias."""
    x, running = node.x, node.weights("running_mean", "running_var")
    if not node.flag("training|use_input_stats") and running:
        yield normalised(node, BatchNorm, *running)
        return
    y = normalised(node, InstanceNorm if of_instances else partial(BatchNorm, training=True))
    axes = (*[0] * (not of_instances), *range(2, x.rank))
    for key, old in zip(("running_mean", "running_var"), running, strict=False):
        new = x.then(ReduceMean(axes)) if key == "running_mean" else variance(x, axes, False, 1)
        new, share = new.then(ReduceMean((0,))) if of_instances else new, node.real("momentum")
        node.updates[key] = old * (1 - share) + new * share
    yield y
    yield from moments(node, x, axes)
    yield from node.updates.values()


def group_norm(node: Call) -> Iterator[Value]:
    x, groups, _ = node.x, node.integer("num_groups|group"), node.given("N|C|HxW")
    yield normalised(node, GroupNorm, groups=groups)
    yield from moments(node, x.reshaped(x.shape[0], groups, math.prod(x.shape[1:]) // groups), (2,))


def layer_norm(node: Call) -> Iterator[Value]:
    count = len(node.integers("normalized_shape"))
    yield normalised(node, LayerNorm, axis=-count)
    yield from moments(node, node.x, tuple(range(-count, 0)), keepdims=True)


def rms_norm(node: Call) -> Value:
    epsilon = node.real("eps", float(np.finfo(np.float32).eps))
    op = RmsNorm(-len(node.integers("normalized_shape")), epsilon)
    return node.x.then(op, *node.weights("weight"))


def weight_norm(node: Call) -> Value:
    (v, g), kept = node.inputs, node.integer("dim", 0)
    return v * (g / v.then(ReduceL2(tuple(at for at in range(v.rank) if at != kept), True)))


def lrn(node: Call) -> Operator:
    constants = node.real("alpha", 1e-4), node.real("beta", 0.75), node.real("k", 1.0)
    return Lrn(node.integer("size"), *constants, favours="before")


def interpolate(node: Call, mode: str = "nearest") -> Operator:
    # Only the old bilinear functions of PNNX leave it out, and they align.
    aligns, mode = mode == "bilinear", node.word("mode", mode)
    need(mode in RESIZING, f"has the unknown mode {mode}")
    op = Interpolate(**RESIZING[mode])
    if node.flag("align_corners", aligns):
        op = dataclasses.replace(op, coordinates="align_corners")
    if node.flag("antialias"):
        node.untested = "antialiases with aligned corners" * (op.coordinates == "align_corners")
        op = dataclasses.replace(op, **ANTIALIASED)
    recomputes = node.flag("recompute_scale_factor")
    if node.has("size|output_size"):
        return dataclasses.replace(op, sizes=node.per_axis("size|output_size"))
    scales = node.scales("scale_factor|scale_factors")
    if not recomputes:
        return dataclasses.replace(op, scales=scales)
    need(all(abs(scale) < 2**31 for scale in scales), "its scale_factor is too large")
    sizes = tuple(int(n * s) for n, s in zip(node.x.shape[2:], scales, strict=False))
    return dataclasses.replace(op, sizes=sizes)


def grid_sample(node: Call) -> list[Value]:
    mode, padding = node.value("mode|interpolation_mode", 0), node.value("padding_mode", 0)
    mode = SAMPLING.get(mode) or mode.removeprefix("bi")
    op = GridSample(mode, OUTSIDE.get(padding, padding), node.flag("align_corners"))
    return node.on_inputs(op)


def pair(node: Call, key: str, *default: int) -> Shape:
    return (node.integers(key, *default) * 2)[:2]


def blocks(node: Call) -> tuple[Shape, Shape, Shape, Shape]:
    pads = pair(node, "padding", 0) * 2
    return pair(node, "kernel_size"), pair(node, "stride", 1), pads, pair(node, "dilation", 1)


RULES: Mapping[str, Rule] = {
    "conv convolution": conv,
    "convtranspose": conv_transpose,
    "linear": lambda node: node.x.then(InnerProduct(-1), *weighted(node)),
    "embedding": embedding,
    "prelu": lambda node: node.x.then(PReLU(), *weighted(node)),
    "matmul mm bmm mv dot": lambda node: node.on_inputs(Matmul()),
    "addmm addmv baddbmm": added_product,
    "tensordot": tensordot,
    "outer": lambda node: node.x.reshaped(*node.x.shape, 1) * node.inputs[-1],
    "einsum": lambda node: node.on_inputs(Einsum(node.word("equation").replace(" ", ""))),
    "scaleddotproductattention": attention,
    "lstm": partial(recurrent, Lstm, (0, 3, 1, 2)),
    "gru": partial(recurrent, Gru, (1, 0, 2)),
    "rnntanh": partial(recurrent, Rnn, (0,)),
    "rnnrelu": partial(recurrent, Rnn, (0,), activation="relu"),
    "maxpool maxpoolwithindices": lambda node: MaxPool(
        *window(node), node.per_axis("dilation", 1), node.outputs == 2
    ),
    "avgpool": avg_pool,
    "lppool": lp_pool,
    "adaptivemaxpool": partial(adaptive, AdaptiveMaxPool),
    "adaptiveavgpool": partial(adaptive, AdaptiveAvgPool),
    "batchnorm nativebatchnormlegit nativebatchnormlegitfunctional": batch_norm,
    "nativebatchnormlegitnotraining": batch_norm,
    "instancenorm": partial(batch_norm, of_instances=True),
    "groupnorm nativegroupnorm": group_norm,
    "layernorm nativelayernorm": layer_norm,
    "rmsnorm": rms_norm,
    "weightnorm": weight_norm,
    "localresponsenorm": lrn,
    "normalize": lambda node: Normalize(
        node.integers("dim", 1), node.real("p", 2.0), node.real("eps", 1e-12)
    ),
    "upsample interpolate upsamplingnearest": interpolate,
    "upsamplingbilinear": partial(interpolate, mode="bilinear"),
    **{f"upsample{m.replace('-', '')}": partial(interpolate, mode=m) for m in RESIZING},
    "gridsample gridsampler": grid_sample,
    "affinegrid affinegridgenerator": lambda node: AffineGrid(
        node.integers("size")[2:], node.flag("align_corners")
    ),
    "unfold im2col": lambda node: windows(node) if node.has("dimension") else Unfold(*blocks(node)),
    "fold col2im": lambda node: Fold(*blocks(node), pair(node, "output_size")),
}
