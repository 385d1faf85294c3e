"""What the approximations in MindSpore's kernels add to each operator's bound."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opparity.ops.case import Case
from opparity.ops.graphs.sketch import decomposition
from opparity.ops.inexact import sigmoid
from opparity.ops.oracle.expected import Expected, expect_of_graph
from opparity.ops.rounding import TINY, U
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.recurrent import Lstm
from opparity.ops.spatial.interpolate import Interpolate, resample
from opparity.ops.tensor import Array, Tensor

TAYLOR = 3.5e-6
"""The remainder of exp's series of degree 5 within ln 2 / 2 of zero, as a share of the result."""

PER_UNIT = 2.7e-7
"""ln 2 is written as 0.693147, which costs this much for each unit of exp's argument."""

SIGMOID = 1e-6
"""The largest of sigmoid(x) (1 - sigmoid(x)) times exp's error."""

CUBIC_TABLE = 1024
"""The entries for each pixel in the table of bicubic weights."""

Extra = Callable[[Any, Sequence[Array], Array], Array | float]
"""From the operator, its inputs and its right output."""


def exp_error(argument: Array | float) -> Array:
    """The relative error of its exp."""
    return np.asarray(TAYLOR + PER_UNIT * np.abs(argument))


def log_error(result: Array | float) -> Array:
    """The absolute error of its log: the remainder of its series, and the same ln 2."""
    return np.asarray(3e-7 + PER_UNIT * np.abs(result))


def log_sum_error(x: Array) -> Array:
    """The error of log(sum(exp)). Weighed by their results, the arguments average under log K."""
    return np.asarray(exp_error(np.log(x.size)) + log_error(np.log(x.size)))


def tanh_error(x: Array) -> Array:
    """A rational function that is 1e-4 off at 5, and from there on the constant 1."""
    size = np.abs(x)
    return np.where(size <= 5, 1.1e-4 * (np.minimum(size, 5) / 5) ** 7, 2 * np.exp(-2 * size))


def _softmax(op: Any, values: Sequence[Array], y: Array) -> Array:
    return np.asarray((exp_error(np.log(np.maximum(y, TINY))) + log_sum_error(values[0])) * y)


def _softplus(op: Any, values: Sequence[Array], y: Array) -> Array:
    x = op.beta * values[0].astype(np.float64)
    return np.asarray((sigmoid(x) * exp_error(x) + log_error(op.beta * y)) / op.beta)


def _cross_entropy(op: Any, values: Sequence[Array], y: Array) -> Array:
    samples = values[0][:, 0].size if op.reduction == "sum" else 1
    return np.asarray(samples * (log_sum_error(values[0]) + TAYLOR) + PER_UNIT * np.nan_to_num(y))


def _kl_div(op: Any, values: Sequence[Array], y: Array) -> Array | float:
    if not op.log_target:
        return 0.0
    x, log_t = (value.astype(np.float64) for value in values)
    return np.asarray(op.reduce(np.exp(log_t) * exp_error(log_t) * (np.abs(log_t - x) + 1)))


def _soft_margins(op: Any, values: Sequence[Array], y: Array) -> Array:
    rows = (exp_error(values[0]) + log_error(np.abs(values[0]) + 1)).mean(1)
    return np.asarray(rows if op.reduction == "none" else getattr(np, op.reduction)(rows))


def _capped_scores(op: Any, values: Sequence[Array], y: Array) -> Array | float:
    """Each score is off by the cap times tanh's error, and each weight by twice that share."""
    score = float(op.softcap * tanh_error(np.asarray(5.0)))
    if op.gives == "output":
        return 2 * score * float(np.abs(values[2]).max())
    return np.asarray(2 * score * y) if op.gives == "weights" else score * (op.gives != "products")


def _carried(allowance: str) -> Extra:
    """What the steps' allowances come to, if an operator runs as its decomposition."""

    def widen(step: Case, values: Sequence[Array], y: Array, bound: Array | None) -> Array | None:
        if not applies(allowance, step):
            return bound
        right = Expected(y, bound)
        return right.widened(extra_bound(allowance, step, values, right)).bound

    def extra(op: Any, values: Sequence[Array], y: Array) -> Array | float:
        inputs = (x.shape if x.dtype.kind == "f" else f"{x.dtype}{[*x.shape]}" for x in values)
        if not (graph := decomposition(Case.of(op, list(map(Tensor.of, inputs))))):
            return 0.0
        given = [*values, *graph.literals().values()]
        outputs = zip(
            expect_of_graph(graph, given), expect_of_graph(graph, given, widen), strict=True
        )
        alike = [pair for pair in outputs if pair[0].value.shape == y.shape]
        own, wider = min(alike, key=lambda pair: np.nansum(np.abs(pair[0].value - y)))
        plain, allowed = (0.0 if each.bound is None else each.bound for each in (own, wider))
        return np.asarray(np.nan_to_num(allowed - plain))

    return extra


def _bicubic(op: Interpolate, values: Sequence[Array], y: Array) -> Array:
    """As far as y moves when each place goes to its nearest entry, or to either of two."""
    x, choices = values[0].astype(np.float64), []
    for axis in range(x.ndim - 2):
        places, _ = op.places(x.shape[2:], axis)
        doubt = 4 * U * (np.abs(places) + 1)
        entries = (np.round((places + side * doubt) * CUBIC_TABLE) for side in (-1, 1))
        choices.append([op.taps(entry / CUBIC_TABLE) for entry in entries])
    moves = (np.abs(resample(x, taps) - y) for taps in itertools.product(*choices))
    return np.asarray(functools.reduce(np.maximum, moves))


EXTRA: dict[str, dict[str, Extra]] = {
    "fast-exp": {
        "exp": lambda op, values, y: exp_error(values[0]) * y + 2 * TINY,
        "elu": lambda op, values, y: abs(op.alpha) * exp_error(1),
        "sigmoid": lambda op, values, y: SIGMOID,
        "silu": lambda op, values, y: SIGMOID * np.abs(values[0]),
        "glu": lambda op, values, y: SIGMOID * np.abs(np.split(values[0], 2, op.axis)[0]),
        "softplus": _softplus,
        "softmax": _softmax,
        "softmin": _softmax,
        "log_softmax": lambda op, values, y: log_sum_error(values[0]),
        "reduce_logsumexp": lambda op, values, y: abs(op.coeff) * log_sum_error(values[0]),
        "softmax_cross_entropy": _cross_entropy,
        "kl_div": _kl_div,
        "multilabel_soft_margin_loss": _soft_margins,
        **dict.fromkeys(
            ("attention", "gru", "lstm", "poisson_nll_loss", "soft_margin_loss"),
            _carried("fast-exp"),
        ),
    },
    "fast-log": {
        "log": lambda op, values, y: log_error(y),
        **dict.fromkeys(("poisson_nll_loss", "soft_margin_loss"), _carried("fast-log")),
    },
    "fast-tanh": {
        **dict.fromkeys(("tanh", "tanhshrink"), lambda op, values, y: tanh_error(values[0])),
        **dict.fromkeys(("rnn", "gru", "lstm"), _carried("fast-tanh")),
        "attention": _capped_scores,
    },
    "cubic-table": {"interpolate": _bicubic},
}
"""By allowance, then by operator."""


def applies(allowance: str, case: Case) -> bool:
    other_mode = isinstance(case.op, Interpolate) and case.op.mode != "cubic"
    # The LSTM primitive is oneDNN's.
    other_mode |= isinstance(case.op, Lstm) and not case.op.peepholes
    if allowance == "fast-tanh":
        other_mode |= isinstance(case.op, Attention) and not case.op.softcap
    return case.op.name in EXTRA[allowance] and not other_mode


def extra_bound(allowance: str, case: Case, values: Sequence[Array], y: Expected) -> Array | float:
    return EXTRA[allowance][case.op.name](case.op, values, y.value)
