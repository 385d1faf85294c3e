"""Where a step's result is undefined.

Alone, an operator makes data that stays inside its domain. In a graph it takes what it is given.
"""

from collections.abc import Sequence

import numpy as np

from opparity.ops.binary import Binary, Div, Pow, traps
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.case import Case
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.conv import Conv
from opparity.ops.indexing.ranking import Hardmax
from opparity.ops.linear.matmul import Product
from opparity.ops.logic import Mod
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.probability_losses import MARGIN, BinaryCrossEntropy, BinaryLoss, KlDiv
from opparity.ops.movement import Movement
from opparity.ops.operator import Operator
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Array
from opparity.ops.unary import Exp, Log, Sqrt, Unary
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.elementary import Whole
from opparity.ops.unary.piecewise import HardShrink, Threshold
from opparity.ops.unary.power import RESULT_BINADES, Power

MOVES = (Movement, Concat, ChannelShuffle)
PRODUCTS = (Conv, ConvTranspose, Product)
ELEMENTWISE = (Unary, Binary, Eltwise, Cast)
LOCAL = (*MOVES, *ELEMENTWISE)
"""Through these, an undefined element spoils only those that come from it."""

RESTRICTED = (Exp, Log, Sqrt, Power, Pow, Div, Cast, KlDiv, BinaryLoss, SoftmaxCrossEntropy)


def indices_fit(case: Case, values: Sequence[Array], errors: Sequence[Array | None]) -> bool:
    """Whether they do, and no integer divisor can end the process."""
    if isinstance(case.op, Div) and not case.outputs[0].is_float:
        a, b = case.op.operands(values)
        doubt = 0 if case.op.has_scalar_b or errors[-1] is None else errors[-1]
        return not (traps(a, b) | (np.abs(b * 1.0) <= doubt)).any()
    if isinstance(case.op, Mod) and not case.outputs[0].is_float:
        return errors[1] is None and not traps(*values).any()
    for at, (low, high) in case.op.index_ranges(case.inputs).items():
        indices, error = values[at], errors[at]
        ignored = indices == getattr(case.op, "ignore_index", None)
        is_exact = error is None or not error.any()
        if not (is_exact and ((indices >= low) & (indices < high) | ignored).all()):
            return False
    return True


def is_restricted(case: Case) -> bool:
    """Whether ordinary data can take it outside its domain."""
    if isinstance(case.op, Unary) and type(case.op).into_domain is not Unary.into_domain:
        return True
    return isinstance(case.op, (*RESTRICTED, Mod)) or bool(case.op.index_ranges(case.inputs))


def jumps(case: Case) -> bool:
    """Whether a slight change of an operand can move a result by a whole step."""
    is_choice = not all(tensor.is_float for tensor in case.outputs)
    return is_choice or isinstance(case.op, (Whole, Threshold, HardShrink, Mod, Hardmax))


def outside(op: Operator, values: Sequence[Array], y: Array) -> Array | bool:
    """Which outputs are undefined, besides those that are not finite."""
    x = values[0]
    match op:
        case Unary():
            inside = op.into_domain(x)
            return False if inside is x else np.asarray(inside != x)
        case Pow() if y.dtype.kind == "f":
            base, exponent = op.operands(values)
            natural = (exponent == np.round(exponent)) & (exponent > 0)
            return np.asarray(
                (np.abs(y) < 2.0**-RESULT_BINADES) & ~natural | (base == 0) & ~natural
            )
        case Cast() if op.to != "bool":
            return np.asarray(~op.fits(x))
        case KlDiv():
            return not op.log_target and bool((values[1] < 0).any())
        case BinaryLoss():
            margin = MARGIN if isinstance(op, BinaryCrossEntropy) else -np.inf
            fits = x.min() >= margin and x.max() <= 1 - margin and values[1].max() <= 1
            return not fits or any((value < 0).any() for value in values[1:])
        case SoftmaxCrossEntropy() if op.labels == "dense":
            return bool(values[1].min() < 0 or np.abs(values[1].sum(1) - 1).max() > 1e-6)
        case NllLoss():
            return any((weight <= 0).any() for weight in values[2:])
    return False
