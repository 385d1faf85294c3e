"""The `special` data set: NaN, the infinities, negative zero, and what a cast cannot hold.

An operator gets only those for which every honest way to compute it gives the same result.
"""

import functools
from collections.abc import Sequence

import numpy as np

from opparity.ops.case import Case
from opparity.ops.data import Random
from opparity.ops.graphs.domains import ELEMENTWISE, LOCAL, outside
from opparity.ops.graphs.inheritance import inherited
from opparity.ops.indexing.ranking import Ranking
from opparity.ops.logic import Pointwise
from opparity.ops.operator import as_list
from opparity.ops.reductions.softmax import SoftmaxFamily
from opparity.ops.tensor import Array, Shape
from opparity.ops.unary import Unary
from opparity.ops.unary.cast import Cast

Values = tuple[float, ...]

EVERY = (np.nan, np.inf, -np.inf, -0.0)
MASKS = (np.nan, -np.inf, -0.0)
NO_INFINITY = (np.nan, -0.0)
NO_NAN = EVERY[1:]

USUAL, FAR = 0.5, 8.0
"""Finite values that stand in for the others."""

HUGE = np.float64(2**60)
"""Past this, a partial sum or a square may overflow, and then meet an infinity of the input."""


def _table(*rows: tuple[Values, str]) -> dict[str, Values]:
    return {name: values for values, names in rows for name in names.split()}


KEEP_THE_SIGN_OF_ZERO = """
    abs neg mul div sqrt cast dropout channel_shuffle concat crop flatten pad permute pixel_shuffle
    pixel_unshuffle repeat reshape select slice split unsqueeze gather gather_elements gather_nd
    where unfold
"""

TAKEN = _table(
    (EVERY, KEEP_THE_SIGN_OF_ZERO),
    # One IEEE operation, a choice among values, or a function that C defines at each end.
    (EVERY, "add sub maximum minimum eltwise bias_add exp log sigmoid tanh elu selu celu mod"),
    (EVERY, "relu relu6 hardtanh hardsigmoid reduce_max max_pool adaptive_max_pool"),
    (EVERY, "compare classify trilu erf floor ceil round reduce_min fractional_max_pool"),
    (EVERY, "sin cos tan asin acos atan sinh cosh asinh acosh atanh log1p expm1"),
    (EVERY, "embed max_unpool scatter_elements scatter_nd nll_loss"),
    # As in NumPy, argmax and argmin point at a NaN, and a sort takes it for the greatest value.
    (EVERY, "argmax hardmax top_k"),
    # In any order, a sum with one infinity is that infinity, and one with both is NaN.
    (EVERY, "reduce_sum reduce_mean reduce_asum reduce_sumsq avg_pool adaptive_avg_pool"),
    (EVERY, "matmul inner_product cumsum fold embedding_bag reduce_l2 lp_pool reduce_prod cumprod"),
    # Masks are written as -inf. With +inf, subtracting the maximum gives NaN, and a limit does not.
    (MASKS, "softmax log_softmax reduce_logsumexp logcumsumexp attention ctc_loss"),
    # On the way, an infinity may meet a zero or its opposite.
    (NO_INFINITY, "softmin silu hardswish softplus softsign tanhshrink prelu glu scale gelu"),
    (NO_INFINITY, "conv conv_transpose conv_tbc bilinear einsum rotary_embedding pow power"),
    (NO_INFINITY, "batch_norm layer_norm instance_norm group_norm rms_norm normalize lrn"),
    (NO_INFINITY, "interpolate grid_sample affine_grid roi_align dft stft rnn gru lstm"),
    (NO_INFINITY, "pairwise_distance pdist cosine_similarity softmax_cross_entropy kl_div"),
    (NO_INFINITY, "l1_loss mse_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits"),
    (NO_INFINITY, "soft_margin_loss multilabel_soft_margin_loss poisson_nll_loss"),
    (NO_INFINITY, "margin_ranking_loss hinge_embedding_loss cosine_embedding_loss"),
    (NO_INFINITY, "triplet_margin_loss multi_margin_loss multilabel_margin_loss"),
    # A NaN fails both a test and its opposite, and no integer stands for it.
    (NO_NAN, "threshold hardshrink sign quantize"),
)

NONE = {
    name: reason
    for reason, names in {
        "it takes only integers": "bit_shift bitwise invert one_hot conv_integer matmul_integer",
        "its only floats are scales, which are finite": "dequantize qlinear_conv qlinear_matmul",
        "its scale comes from the range of its input": "dynamic_quantize",
        "its count comes from the distance between its ends": "range",
        "no standard says how such a score ranks, or such a box overlaps": "non_max_suppression",
        "it takes only probabilities, and PyTorch refuses a NaN": "binary_cross_entropy",
    }.items()
    for name in names.split()
}

SAMPLING = ("interpolate", "grid_sample", "roi_align")

FIRST_ONLY = (
    *SAMPLING,
    *("fractional_max_pool", "quantize", "softmax_cross_entropy", "kl_div", "poisson_nll_loss"),
    *("binary_cross_entropy_with_logits", "soft_margin_loss", "multilabel_soft_margin_loss"),
    *("margin_ranking_loss", "nll_loss"),
)
"""Their other inputs are places, scales or targets, which have domains of their own."""

SKIP_ZERO_FACTORS = (
    *SAMPLING,
    *("affine_grid", "dft", "stft", "attention", "pow", "power"),
    *("nll_loss", "softmax_cross_entropy", "kl_div", "ctc_loss"),
)
"""One honest kernel multiplies by a weight of zero, and another leaves that term out."""

MASKED = (
    *("softmax", "log_softmax", "reduce_logsumexp", "logcumsumexp", "attention"),
    *("reduce_max", "reduce_min", "argmax", "hardmax", "top_k"),
    *("max_pool", "adaptive_max_pool", "fractional_max_pool"),
)
"""A mask can hide a whole row of their input."""


def applies(case: Case) -> bool:
    if case.invalid or case.op.name not in TAKEN:
        return False
    if isinstance(case.op, Cast) and case.op.past_its_range(case.inputs[0].dtype):
        return True
    # No standard says which integer a NaN becomes.
    return not (isinstance(case.op, Cast) and "int" in case.op.to) and bool(_targets(case))


def _taken(case: Case, at: int) -> Values:
    """Those that have one right answer in this input."""
    name = case.op.name
    taken = TAKEN.get(name, ())
    # A weight may be folded into another, or meet padding that a kernel skips.
    if (at and name in FIRST_ONLY) or (taken != EVERY and at in case.op.weights(case.inputs)):
        return ()
    return NO_INFINITY if name == "attention" and at < 3 else taken


def _targets(case: Case) -> list[int]:
    """Weights stay as in `normal`, so that the two share a build, unless they are all there is."""
    stored = case.op.weights(case.inputs)
    able = [at for at, t in enumerate(case.inputs) if t.is_float and t.size and _taken(case, at)]
    return [at for at in able if at not in stored] or able


def with_special_values(case: Case, values: Sequence[Array], rng: Random) -> list[Array]:
    """Each once in an input's first half, and once near its end, which vector code may leave over.

    They are few, so that most sums stay finite. At the end, two inputs take turns.
    """
    result = list(values)
    taken = {at: _taken(case, at) for at in _targets(case)}
    if isinstance(case.op, Cast):
        taken[0] = (*taken.get(0, ()), *case.op.past_its_range(case.inputs[0].dtype))
    for turn, (at, own) in enumerate(taken.items()):
        x = result[at] = values[at].copy()
        body = rng.choice(x.size // 2, min(x.size // 2, len(own)), replace=False)
        tail = range(x.size - 1 - turn % 2, x.size // 2 - 1, -2)
        for places in (body, tail):
            for place, value in zip(places, own, strict=False):
                x.flat[place] = value
        if case.op.name in MASKED and -np.inf in own:
            _mask_a_row(x, _row_axes(case, x.ndim), np.inf if _seeks_least(case) else -np.inf)
    return result


def _seeks_least(case: Case) -> bool:
    own = case.op.attributes()
    return case.op.name == "reduce_min" or own.get("smallest") or not own.get("largest", True)


def _row_axes(case: Case, rank: int) -> Shape:
    """For attention, the keys in its mask; for a pool, a whole channel."""
    if isinstance(case.op, SoftmaxFamily):
        return case.op.group_axes(rank)
    if case.op.name == "attention":
        return (-1,) if rank else ()
    own = case.op.attributes()
    return (own["axis"],) if "axis" in own else own.get("axes", tuple(range(2, rank)))


def _mask_a_row(x: Array, axes: Shape, value: float) -> None:
    """Of those with the least to lose, the middle one. No NaN is lost, nor an only row."""
    loss = (x.size * np.isnan(x) + np.isinf(x)).sum(axes, keepdims=True)
    rows = np.flatnonzero(loss == loss.min())
    if loss.size > 1 and loss.min() < x.size:
        np.copyto(x, value, where=np.arange(loss.size).reshape(loss.shape) == rows[len(rows) // 2])


def bounds(case: Case, values: Sequence[Array], outputs: Sequence[Array]) -> list[Array] | None:
    """For any operator, and any values: infinite where honest implementations differ.

    A result that is not finite must be met. A NaN elsewhere must not spoil the other bounds.
    """
    if case.has_empty:
        return None
    if isinstance(case.op, Ranking):
        places = np.unique(values[0], return_inverse=True)[1].reshape(values[0].shape)
        ties = case.op.bound([places], outputs)
        return None if ties is None else as_list(ties)
    tame = _replaced(values, [~np.isfinite(x) for x in values], _usual(case))
    tame_outputs = case.reference(tame)
    undefined = _undefined(case, values, outputs)
    if TAKEN.get(case.op.name) != EVERY:
        undefined[0] = undefined[0] | outside(case.op, tame, tame_outputs[0])
    own, usual = case.bounds(values, outputs), case.bounds(tame, tame_outputs)
    if own is None and usual is None and not any(map(np.any, undefined)):
        return None
    result = []
    for at, y in enumerate(outputs):
        mine, other = (0.0 if each is None else each[at] for each in (own, usual))
        is_open = undefined[at] | np.isinf(other) & np.isfinite(tame_outputs[at])
        bound = np.maximum(*(np.where(np.isfinite(each), each, 0) for each in (mine, other)))
        result.append(np.where(is_open, np.inf, np.where(np.isfinite(y), bound, 0)))
    return result


def _usual(case: Case) -> float:
    return float(case.op.into_domain(np.asarray(USUAL))) if isinstance(case.op, Unary) else USUAL


def _replaced(values: Sequence[Array], marks: Sequence[Array], by: float) -> list[Array]:
    return [np.where(m, by, x) if m.any() else x for x, m in zip(values, marks, strict=True)]


def _undefined(case: Case, values: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
    """For each output, the elements to which the special values give no one result."""
    op = case.op
    strays = [_strays(case, at, x) for at, x in enumerate(values)]
    if any(marks.any() and not _taken(case, at) for at, marks in enumerate(strays)):
        return [np.asarray(True)] * len(outputs)
    undefined = _may_read(case, values, strays)
    if isinstance(op, Cast):
        undefined[0] = ~op.fits(values[0])
    elif op.attributes().get("indices"):
        # No standard breaks a pool's ties, among which its padding is.
        ties = inherited(op, values, [None], list(outputs))[1]
        undefined[1] = ~np.isfinite(outputs[0]) | np.isinf(ties)
    if op.name in SKIP_ZERO_FACTORS:
        undefined[0] = undefined[0] | _nan_times_zero(case, values, outputs[0])
    return undefined


def _strays(case: Case, at: int, x: Array) -> Array:
    """The values that it does not take, and those that may overflow on the way to a sum."""
    taken = _taken(case, at)
    marks = np.isinf(x) & ~np.isin(x, taken) | np.isnan(x) & (not np.isnan(taken).any())
    may_sum = not (case.op.name in MASKED or isinstance(case.op, (*LOCAL, Pointwise)))
    if may_sum and x.dtype.kind == "f":
        marks |= np.isfinite(x) & (np.abs(x) > HUGE)
    return np.asarray(marks)


def reached(case: Case, values: Sequence[Array], marks: Sequence[Array]) -> list[Array]:
    """For each output, the elements that are computed from a marked element of the inputs."""
    if not any(map(np.any, marks)):
        return [np.zeros(tensor.shape, bool) for tensor in case.outputs]
    if isinstance(case.op, (*ELEMENTWISE, Pointwise)):
        return [functools.reduce(np.logical_or, marks)]
    first = case.reference(values)
    others = [case.reference(_replaced(values, marks, by)) for by in (USUAL, *EVERY[:3])]
    return [
        np.any([(y != z) & ((y == y) | (z == z)) for z in probes], 0)
        for y, *probes in zip(first, *others, strict=True)
    ]


def _may_read(case: Case, values: Sequence[Array], marks: Sequence[Array]) -> list[Array]:
    """The same, with the elements for which a kernel may read one and give it no weight."""
    (x, *others), name = marks, case.op.name
    if name in (*SAMPLING, "ctc_loss"):
        together = (0, 2) if name == "ctc_loss" else tuple(range(2, x.ndim))
        x = np.broadcast_to(x.any(together, keepdims=True), x.shape)
    found = reached(case, values, [x, *others])
    if name in ("dft", "stft"):
        # An FFT mixes a whole line, its real and imaginary parts too.
        line = (case.op.attributes().get("axis", 2), -1)
        return [np.asarray(found[0].any(line, keepdims=True))]
    return found


def _nan_times_zero(case: Case, values: Sequence[Array], y: Array) -> Array:
    """Where a NaN may be read, though no finite value in its place would move the result."""
    marks = [np.isnan(x) for x in values]
    near, far = (_replaced(values, marks, by) for by in (USUAL, FAR))
    low, high = case.reference(near), case.reference(far)
    errors = (case.bounds(x, z) for x, z in ((near, low), (far, high)))
    rounding = functools.reduce(np.fmax, (each[0] for each in errors if each), np.zeros(()))
    is_read = np.isnan(y) | _may_read(case, values, marks)[0]
    return np.asarray(is_read & ~(np.abs(high[0] - low[0]) > 2 * rounding))
