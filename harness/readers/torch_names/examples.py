"""A case for each name, in PyTorch's conventions. A variant's key is "FUNCTION VARIANT"."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.conv import Conv
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear import distances, weighted_sums
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.losses import distance_losses, margin_losses, probability_losses, sample_losses
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.operator import Example, Operator
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, Softmin
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import Interpolate, Mode
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold
from opparity.ops.tensor import Shape, Tensor
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.glu import GLU

Named = Iterator[tuple[str, Example]]

BLOCK = (2, 4, 5)
ROWS = (3, 5)
LABELS = Tensor(ROWS[:1], "int64")

NAMED_ALIKE = (
    *(piecewise.ReLU(), piecewise.ReLU6(), piecewise.Threshold(0.1, 2.0)),
    *(piecewise.HardTanh(-0.5, 0.5), piecewise.HardShrink(0.4)),
    *(smooth.ELU(0.9), smooth.SELU(), smooth.CELU(0.9), smooth.Softplus(threshold=20.0)),
    *(smooth.Tanh(), smooth.TanhShrink(), smooth.Softsign(), smooth.Sigmoid(), smooth.SiLU()),
    *(GLU(1), Softmax(0), Softmin(0), LogSoftmax(0), Normalize((1,)), Pad((0, 0, 1, 0, 0, 1))),
)
ON_A_BLOCK: dict[str, Operator] = {
    **{op.name: op for op in NAMED_ALIKE},
    **dict.fromkeys(("dropout", "alpha_dropout", "feature_alpha_dropout", "dropout2d"), Dropout()),
    "rrelu": piecewise.ReLU(0.2),
    "threshold inplace": piecewise.Threshold(0.1, 2.0),
    "leaky_relu": piecewise.ReLU(0.02),
    "local_response_norm": Lrn(2, 1e-4, favours="before"),
}
LOSSES = (
    *(distance_losses.L1Loss, distance_losses.MseLoss),
    *(distance_losses.SmoothL1Loss, distance_losses.HuberLoss, probability_losses.KlDiv),
    *(probability_losses.BinaryCrossEntropy, probability_losses.BinaryCrossEntropyWithLogits),
)
NAMESAKES: tuple[type[Operator], ...] = (
    *(AffineGrid, GridSample, Fold, Unfold, CtcLoss),
    *(distances.CosineSimilarity, distances.PairwiseDistance, distances.Pdist),
    *(weighted_sums.Bilinear, weighted_sums.ConvTbc, weighted_sums.EmbeddingBag),
    *(margin_losses.CosineEmbeddingLoss, margin_losses.HingeEmbeddingLoss),
    *(margin_losses.MarginRankingLoss, margin_losses.TripletMarginLoss),
    *(margin_losses.MultiMarginLoss, margin_losses.MultilabelMarginLoss),
    *(sample_losses.SoftMarginLoss, sample_losses.MultilabelSoftMarginLoss),
    sample_losses.PoissonNllLoss,
)
"""The operators that bear PyTorch's name, and whose first edge case stands for it."""

AFFINE = {
    "": (False, False),
    "with_only_weight": (True, False),
    "with_only_bias": (False, True),
    "with_weight_and_bias": (True, True),
}
"""Whether each variant of a normalisation has a scale, and a bias."""

RESIZINGS: dict[str, tuple[Mode, tuple[int, ...]]] = {
    "nearest": ("nearest", (3, 4, 5)),
    "area": ("area", (3, 4, 5)),
    "linear": ("linear", (3,)),
    "bilinear": ("linear", (4,)),
    "trilinear": ("linear", (5,)),
    "bicubic": ("cubic", (4,)),
}
"""For each of PyTorch's modes: ours, and the ranks that it takes."""


def image(axes: int) -> Shape:
    return (2, 2, *(5, 4, 3)[:axes])


def windows() -> Named:
    for axes in (1, 2, 3):
        x, kernel, sizes = image(axes), (3, 2, 2)[:axes], (3, 3, 2)[:axes]
        yield f"conv{axes}d", (Conv(), [x, (3, 2, *kernel)])
        yield f"conv_transpose{axes}d", (ConvTranspose(), [x, (2, 3, *kernel)])
        yield f"avg_pool{axes}d", (AvgPool(kernel, (2,) * axes, divisor="padded"), [x])
        yield f"max_pool{axes}d", (MaxPool(kernel), [x])
        yield f"max_pool{axes}d with_indices", (MaxPool(kernel, indices=True), [x])
        yield f"lp_pool{axes}d", (LpPool(kernel, (2,) * axes), [x])
        yield f"adaptive_max_pool{axes}d", (AdaptiveMaxPool(sizes), [x])
        yield f"adaptive_avg_pool{axes}d", (AdaptiveAvgPool(sizes), [x])


def normalisations() -> Named:
    yield "batch_norm", BatchNorm().example(*BLOCK)
    yield "instance_norm", InstanceNorm(scale=False, bias=False).example(*BLOCK)
    yield "group_norm", GroupNorm(2, bias=False).example(*BLOCK)
    for variant, (scale, bias) in AFFINE.items():
        yield f"layer_norm {variant}".strip(), LayerNorm(2, scale=scale, bias=bias).example(*BLOCK)
        for phase in ("training", "inference"):
            op = BatchNorm(training=phase == "training", scale=scale, bias=bias)
            yield f"batch_norm {variant}{'_' * bool(variant)}{phase}", op.example(*ROWS)


def resizings() -> Named:
    for name, (mode, ranks) in RESIZINGS.items():
        op = Interpolate(mode, coordinates="asymmetric" if mode == "nearest" else "half_pixel")
        for rank, given in itertools.product(ranks, ("", "_with_size", "_with_scale")):
            axes, variant = rank - 2, f"interpolate {name}_{rank}d{given}"
            sizes = {"": (2,) * axes, "_with_size": (7, 3, 4)[:axes]}.get(given, ())
            # Only a scale that leaves a fraction of an element shows whether it is recomputed.
            for suffix, scale in (("", 2.0), ("_not_recompute_scale_factor", 1.5)):
                sized = replace(op, sizes=sizes, scales=() if sizes else (scale,) * axes)
                yield variant + suffix, (sized, [image(axes)])


EXAMPLES: dict[str, Example] = {
    **{name: (op, [BLOCK]) for name, op in ON_A_BLOCK.items()},
    **{kind.name: (kind("mean"), [ROWS, ROWS]) for kind in LOSSES},
    **dict(itertools.chain(windows(), normalisations(), resizings())),
    "binary_cross_entropy size_average": (
        probability_losses.BinaryCrossEntropy("mean", weighted=True),
        [ROWS] * 3,
    ),
    "nll_loss": (NllLoss("mean"), [ROWS, LABELS]),
    "cross_entropy": (SoftmaxCrossEntropy("sparse", "mean"), [ROWS, LABELS]),
    "linear": (InnerProduct(), [ROWS, (4, 5)]),
    "linear addmm": (InnerProduct(), [ROWS, (4, 5), (4,)]),
    "embedding": (Embed(), [Tensor((2, 4), "int64"), (6, 3)]),
    **dict.fromkeys(("dropout2d batched", "dropout3d"), (Dropout(), [image(2)])),
    **{kind.name: next(iter(kind.edge_cases())) for kind in NAMESAKES},
    "poisson_nll_loss full": sample_losses.PoissonNllLoss("none", full=True).example(2, 9),
    "fractional_max_pool2d": next(iter(FractionalMaxPool.edge_cases())),
    "softmax with_all_args": (Softmax(0), [Tensor(BLOCK, "float64")]),
    "max_unpool1d": MaxUnpool((2,), (6,)).example(2, 2, 3),
    "max_unpool2d": MaxUnpool((2, 2), (4, 6)).example(2, 3, 2, 3),
    "max_unpool3d": MaxUnpool((2, 2, 2), (2, 4, 6)).example(2, 2, 1, 2, 3),
    "pixel_shuffle": (PixelShuffle(3), [(1, 18, 2, 3)]),
    "pixel_unshuffle": (PixelUnshuffle(3), [(1, 2, 3, 6)]),
}
EXAMPLES |= {
    "mse_loss with_grad": EXAMPLES["mse_loss"],
    "interpolate": EXAMPLES["interpolate nearest_4d"],
    "upsample": EXAMPLES["interpolate nearest_4d"],
    "upsample with_scale": EXAMPLES["interpolate nearest_4d_with_scale"],
    "upsample with_size": EXAMPLES["interpolate nearest_4d_with_size"],
}
UNCOVERED = {
    **dict.fromkeys(
        ("gumbel_softmax", "gumbel_softmax hard"), "random, so there is no one right answer"
    ),
    **dict.fromkeys(
        ("batch_norm size_zero", "batch_norm size_zero_inference"),
        "its batch is empty, and the suite has no such case of batch_norm",
    ),
}
"""The names that become no case, and why."""
