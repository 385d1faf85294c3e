"""The `special` data set: NaN, the infinities and negative zero.

An operator gets only those for which every honest way to compute it gives the same result.
One that this file does not name gets none.
"""

from collections.abc import Sequence

import numpy as np

from opparity.ops.case import Case
from opparity.ops.data import Random
from opparity.ops.tensor import Array

EVERY = (np.nan, np.inf, -np.inf, -0.0)


def _table(*rows: tuple[tuple[float, ...], str]) -> dict[str, tuple[float, ...]]:
    return {name: values for values, names in rows for name in names.split()}


KEEP_THE_SIGN_OF_ZERO = """
    abs neg mul div sqrt cast dropout channel_shuffle concat crop flatten pad permute pixel_shuffle
    pixel_unshuffle repeat reshape select slice split unsqueeze gather gather_elements gather_nd
    where
"""

TAKEN = _table(
    (EVERY, KEEP_THE_SIGN_OF_ZERO),
    # One IEEE operation, a choice among values, or a function with a limit at each end.
    (EVERY, "add sub maximum minimum eltwise bias_add exp log sigmoid tanh elu selu celu"),
    (EVERY, "relu relu6 hardtanh hardsigmoid reduce_max max_pool adaptive_max_pool"),
    (EVERY, "compare classify trilu erf floor ceil reduce_min"),
    # In any order, a sum with one infinity is that infinity, and one with both is NaN.
    (EVERY, "reduce_sum reduce_mean reduce_asum reduce_sumsq avg_pool adaptive_avg_pool"),
    (EVERY, "matmul inner_product cumsum"),
    # Masks are written as -inf. With +inf, subtracting the maximum gives NaN, and a limit does not.
    ((np.nan, -np.inf, -0.0), "softmax log_softmax reduce_logsumexp"),
    # On the way, an infinity may meet a zero or its opposite.
    ((np.nan, -0.0), "softmin silu hardswish softplus softsign tanhshrink prelu glu scale"),
    ((np.nan, -0.0), "conv batch_norm layer_norm instance_norm group_norm rms_norm gelu"),
    ((np.nan, -0.0), "l1_loss mse_loss smooth_l1_loss huber_loss"),
)


def applies(case: Case) -> bool:
    # No standard says where the index of a NaN points, or which integer a NaN becomes.
    is_defined = all(t.is_float or t.dtype == "bool" for t in case.outputs)
    return case.op.name in TAKEN and not case.invalid and is_defined and bool(_targets(case))


def _targets(case: Case) -> list[int]:
    """Weights stay as in `normal`, so that the two share a build."""
    stored = case.op.weights(case.inputs)
    return [at for at, t in enumerate(case.inputs) if t.is_float and t.size and at not in stored]


def with_special_values(case: Case, values: Sequence[Array], rng: Random) -> list[Array]:
    """Each once in an input's first half, and once near its end, which vector code may leave over.

    They are few, so that most sums stay finite. At the end, two inputs take turns.
    """
    taken, result = TAKEN[case.op.name], list(values)
    for turn, at in enumerate(_targets(case)):
        x = result[at] = values[at].copy()
        body = rng.choice(x.size // 2, min(x.size // 2, len(taken)), replace=False)
        tail = range(x.size - 1 - turn % 2, x.size // 2 - 1, -2)
        for places in (body, tail):
            for place, value in zip(places, taken, strict=False):
                x.flat[place] = value
    return result


def bounds(case: Case, values: Sequence[Array], outputs: Sequence[Array]) -> list[Array] | None:
    """A result that is not finite must be met. A NaN elsewhere must not spoil the other bounds."""
    if (own := case.bounds(values, outputs)) is None:
        return None
    tame = [np.where(np.isfinite(x), x, 1).astype(x.dtype) for x in values]
    usual = case.bounds(tame, case.reference(tame)) or own
    return [
        np.where(np.isfinite(y), np.fmax(np.where(np.isfinite(mine), mine, 0), other), 0)
        for y, mine, other in zip(outputs, own, usual, strict=True)
    ]
