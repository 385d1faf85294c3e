"""The second yardstick, which judges whole tensors by their typical error, and both together."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from opparity.harness.judging.judge import Judgement, error_shares, judge, wrong_values
from opparity.ops.oracle.expected import Expected, finite_sizes, too_wide
from opparity.ops.oracle.typical import Typical, least_error
from opparity.ops.rounding import FLUSHED
from opparity.ops.tensor import Array, Tensor, Tensors

BLUNT = 0.1
"""Where the bound is too wide for this share of the elements, the typical error decides."""
CHANCE = 3
"""The root mean square of n elements may pass its limit by so much over the root of n."""
FEW_BATCHES, HOPELESS = 4, 8
"""After so many batches of reruns, more of them would not admit an error of this share."""

Envelopes = Iterable[Sequence[Expected]]
"""What a `Typical` yields."""


def by_both(
    declared: Tensors, expected: Sequence[Expected], actual: Sequence[Array], typical: Envelopes
) -> Judgement:
    """Each element must be within its bound, and each tensor within its typical error."""
    first = judge(declared, expected, actual)
    if first.problem:
        return first
    wide, floats = too_wide(expected), _inexact_floats(declared, expected)
    if wide < BLUNT and is_within_least_error(declared, expected, actual, floats):
        return dataclasses.replace(first, unjudged=wide)
    second, limits = by_typical(declared, actual, typical, floats)
    if second.problem:
        return second
    decisive = first if wide < BLUNT else second
    return dataclasses.replace(decisive, unjudged=too_wide(_tighter(expected, limits, floats)))


def unjudged(declared: Tensors, expected: Sequence[Expected], typical: Typical) -> float:
    """The share of the elements for which both yardsticks are too wide."""
    if (wide := too_wide(expected)) < BLUNT:
        return wide
    floats = _inexact_floats(declared, expected)
    return too_wide(_tighter(expected, list(map(limit, declared, next(iter(typical)))), floats))


def _inexact_floats(declared: Tensors, expected: Sequence[Expected]) -> list[int]:
    """The places of the outputs that the typical error judges."""
    return [at for at, e in enumerate(expected) if e.bound is not None and declared[at].is_float]


def is_within_least_error(
    declared: Tensors, rights: Sequence[Expected], actual: Sequence[Array], places: Sequence[int]
) -> bool:
    """Whether the outputs at these places pass without any rerun, as most honest ones do."""
    for at in places:
        right, got = rights[at], actual[at]
        with np.errstate(all="ignore"):
            if np.array_equal(got, right.value.astype(got.dtype)):
                continue
        has_open = right.bound is not None and not right.bound.max(initial=0) < np.inf
        unlimited = np.where(np.isinf(right.tolerance), np.inf, 0) if has_open else None
        shares = error_shares(limit(declared[at], Expected(right.value, unlimited)), got)
        if shares.max(initial=0) > 1 and _worst(shares.reshape(right.value.shape))[0] > 1:
            return False
    return True


def by_typical(
    declared: Tensors, actual: Sequence[Array], typical: Envelopes, places: Sequence[int]
) -> tuple[Judgement, list[Expected]]:
    """The judgement of the outputs at these places, and all outputs' limits.

    Each batch of reruns can only raise the limits, so the first that admits the outputs decides.
    """
    share, limits = 0.0, list[Expected]()
    for batch, envelopes in enumerate(typical if places else (), 1):
        limits = list(map(limit, declared, envelopes))
        shares = {at: error_shares(limits[at], actual[at]) for at in places}
        worst = {at: _worst(each.reshape(declared[at].shape)) for at, each in shares.items()}
        at = max(worst, key=worst.__getitem__)
        share, where = worst[at]
        if share <= 1 or (batch >= FEW_BATCHES and share > HOPELESS):
            break
    if share <= 1:
        return Judgement(share=share, yardstick="typical"), limits
    wrong = wrong_values(declared, at, limits[at], actual[at], shares[at])
    if math.isfinite(share):
        remark = f"; {where} is off by {share:.3g} times the limit of its typical error"
        wrong = dataclasses.replace(wrong.remarked(remark), share=share)
    return dataclasses.replace(wrong, yardstick="typical"), limits


def limit(tensor: Tensor, envelope: Expected) -> Expected:
    """The root mean square that each element's error may have.

    Each gets the tensor's usual one too, since all reruns of an element can agree by chance.
    """
    size = finite_sizes(envelope.value)
    own = np.asarray(least_error(tensor.dtype) * size + FLUSHED * (size > 0))
    own = own if envelope.bound is None else np.maximum(envelope.bound, own)
    sample = own.reshape(-1)[:: 1 + own.size // 4099]
    sample = sample[np.isfinite(sample)]
    usual = min(np.median(sample[sample > 0]), sample.mean()) if sample.any() else 0.0
    is_tame = own.max(initial=0) < 1e150 and usual > 1e-150  # np.hypot takes ten times as long
    return Expected(envelope.value, np.sqrt(own**2 + usual**2) if is_tame else np.hypot(own, usual))


def _worst(shares: Array) -> tuple[float, str]:
    """The largest root mean square of a group of elements over its limit, and that group."""
    if not shares.size:
        return 0.0, ""
    squares = np.square(shares, dtype=np.float64)
    found = [(float(shares.max()) / (1 + CHANCE), "that element")]
    for axes, name in _groups(shares.ndim):
        means = squares.mean(axes)
        room = 1 + CHANCE * math.sqrt(means.size / shares.size)
        # One rounding, as of a logit, can move a whole row, and a tensor has many rows.
        room = room if means.size == 1 else max(room, 2)
        found.append((math.sqrt(means.max()) / room, name))
    return max(found)


def _groups(rank: int) -> Iterator[tuple[tuple[int, ...], str]]:
    every = tuple(range(rank))
    yield every, "the whole tensor"
    for axis in every if rank > 1 else ():
        yield every[:axis] + every[axis + 1 :], f"a slice along axis {axis}"
    if rank > 2:
        yield every[-1:], "a row"


def _tighter(
    expected: Sequence[Expected], limits: Sequence[Expected], places: Sequence[int]
) -> list[Expected]:
    """The outputs, with the most that either yardstick lets one element be off."""
    found = list(expected)
    for at in places:
        most = np.minimum(expected[at].tolerance, (1 + CHANCE) * limits[at].tolerance)
        found[at] = Expected(limits[at].value, most)
    return found
