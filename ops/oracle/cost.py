"""What the oracle needs for a case, estimated from its shapes before anything is allocated."""

import functools
import math
from dataclasses import dataclass

from opparity.ops.case import Case
from opparity.ops.conv import Conv, rows_in_a_band
from opparity.ops.formula import Formula
from opparity.ops.graphs.graph import Graph
from opparity.ops.linear.distances import Pdist
from opparity.ops.linear.einsum import Einsum
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc, EmbeddingBag
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.losses.margin_losses import MultilabelMarginLoss
from opparity.ops.norms.lrn import Lrn
from opparity.ops.operator import Operator
from opparity.ops.quantised.integer_products import IntegerProduct
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.fourier import Stft
from opparity.ops.sequence.recurrent import Recurrent
from opparity.ops.spatial.adaptive_pool import AdaptivePool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.detection import MOST_SAMPLES, NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import Pool
from opparity.ops.spatial.unfolding import Blocks, Fold
from opparity.ops.tensor import Shape
from opparity.ops.unary.gaussian import GELU, Erf
from opparity.ops.windows import Window

# Work is counted in steps: what NumPy takes to add one element, about a nanosecond.
ELEMENT_STEPS = 10
LOOP_STEPS = 4000
PRODUCTS_PER_STEP = 16
FORMULA_STEPS = 60
FORMULA_COPIES = 8
GRAPH_PASSES = 2
"""A graph's step also passes on its operands' errors and magnitudes."""

FLOAT64_BYTES = 8
INPUT_BYTES = 16
"""The data, its float64 copy, and its magnitudes."""
VALUE_BYTES = 24
"""A computed value, its bound, and its magnitudes or the runtime's answer."""


@dataclass(frozen=True)
class Cost:
    """Of one data set."""

    elements: int
    """Those of the largest tensor, with its padding."""
    memory: int
    """In bytes."""
    work: int


@dataclass(frozen=True)
class Extra:
    """What a reference needs beyond a few passes over its inputs and outputs."""

    work: int = 0
    tensor: int = 0
    """The elements of a padded or half-resized tensor."""
    scratch: int = 0


def cost(case: Case) -> Cost:
    is_graph = isinstance(case.op, Graph)
    steps = [step.case for step in case.op.leaves] if isinstance(case.op, Graph) else [case]
    extras = [Extra() if step.invalid else extra(step.op, step) for step in steps]
    given = [tensor.size for tensor in case.inputs]
    made = [tensor.size for step in steps for tensor in step.outputs]
    temporary = FLOAT64_BYTES * max(more.tensor + more.scratch for more in extras)
    work = sum(ELEMENT_STEPS * s.size + more.work for s, more in zip(steps, extras, strict=True))
    return Cost(
        elements=max(*given, *made, *(more.tensor for more in extras)),
        memory=INPUT_BYTES * sum(given) + VALUE_BYTES * sum(made) + temporary,
        work=work * (GRAPH_PASSES if is_graph else 1),
    )


@functools.singledispatch
def extra(op: Operator, case: Case) -> Extra:
    """Register an operator here if its reference can outgrow its tensors."""
    return Extra()


def _padded(window: Window, shape: Shape) -> int:
    rank = len(window.kernel)
    extents = zip(shape[-rank:], window.pad_pairs, strict=True)
    return math.prod(shape[:-rank]) * math.prod(n + sum(pads) for n, pads in extents)


def _sliding(window: Window, case: Case) -> Extra:
    padded = _padded(window, case.inputs[0].shape)
    each_tap = LOOP_STEPS + sum(tensor.size for tensor in case.outputs)
    return Extra(padded + math.prod(window.kernel) * each_tap, padded)


@extra.register
def _pool(op: Pool, case: Case) -> Extra:
    return _sliding(op.floor_window(case.inputs[0].shape[2:]), case)


@extra.register
def _lrn(op: Lrn, case: Case) -> Extra:
    return _sliding(op.window(case.inputs[0].rank), case)


@extra.register
def _conv(op: Conv, case: Case) -> Extra:
    (x, weight, *_), (y,) = case.inputs, case.outputs
    taps, padded = math.prod(weight.shape[2:]), _padded(op.window(weight.shape), x.shape[1:])
    columns = x.shape[1] * taps * math.prod(y.shape[2:])
    each_image = padded + columns + (taps + 10) * LOOP_STEPS
    products = y.size * weight.shape[1] * taps
    work = x.shape[0] * each_image + products // PRODUCTS_PER_STEP
    bands = math.ceil(y.shape[2] / rows_in_a_band(y.shape[2:]))
    # One band's columns are alive while the next one's are made.
    return Extra(work, padded, min(bands, 2) * columns // bands)


@extra.register
def _conv_transpose(op: ConvTranspose, case: Case) -> Extra:
    (x, weight, *_), (y,) = case.inputs, case.outputs
    uncropped = _padded(op.window(weight.shape), y.shape)
    spread = x.size // x.shape[1] * y.shape[1]
    products = x.size * weight.shape[1]
    each_tap = (x.shape[0] + 2) * LOOP_STEPS + 2 * spread + products // PRODUCTS_PER_STEP
    work = uncropped + math.prod(weight.shape[2:]) * each_tap
    return Extra(work, uncropped, spread // x.shape[0])


@extra.register
def _resizing(op: AdaptivePool | Interpolate, case: Case) -> Extra:
    """One axis is resized at a time, so a stage can be larger than both ends."""
    x, y = case.inputs[0].shape, case.outputs[0].shape
    stages = [math.prod(y[:axis] + x[axis:]) for axis in range(3, len(x) + 1)]
    by_image = isinstance(op, Interpolate) and op.mode != "area"
    loops = 10 * x[0] * len(stages) if by_image else 2 * sum(y[2:])
    largest = max(stages) // (x[0] if by_image else 1)
    return Extra(ELEMENT_STEPS * sum(stages) + loops * LOOP_STEPS, largest, largest)


@extra.register
def _inner_product(op: InnerProduct, case: Case) -> Extra:
    terms = case.inputs[1].shape[not op.transpose]
    return Extra(case.outputs[0].size * terms // PRODUCTS_PER_STEP)


@extra.register
def _erf(op: Erf | GELU, case: Case) -> Extra:
    """Python's erf takes one element at a time."""
    return Extra(10 * ELEMENT_STEPS * case.inputs[0].size)


@extra.register
def _einsum(op: Einsum, case: Case) -> Extra:
    return Extra(math.prod(op.extents(case.inputs).values()) // PRODUCTS_PER_STEP)


@extra.register
def _attention(op: Attention, case: Case) -> Extra:
    """The bound keeps about a dozen tensors of scores."""
    q, _, v = (tensor.shape for tensor in case.inputs[:3])
    scores = math.prod(q[:3]) * v[2]
    each = 12 * ELEMENT_STEPS + (q[3] + v[3]) // PRODUCTS_PER_STEP
    return Extra(scores * each, scores, 12 * scores)


@extra.register
def _matmul(op: Matmul, case: Case) -> Extra:
    terms = case.inputs[0].shape[-1 - op.transpose_a]
    return Extra(case.outputs[0].size * terms // PRODUCTS_PER_STEP)


@extra.register
def _integer_product(op: IntegerProduct, case: Case) -> Extra:
    named = op.named(case.inputs)
    return extra(op.real, Case(op.real, (named["x"], named["w"]), case.outputs))


@extra.register
def _formula(op: Formula, case: Case) -> Extra:
    """Each of its steps makes values and errors, once for the reference and once for the bound."""
    terms, loops = _terms(op, [tensor.shape for tensor in case.inputs], case.outputs[0].size)
    largest = max(terms, case.size)
    return Extra(FORMULA_STEPS * (largest + loops * LOOP_STEPS), 0, FORMULA_COPIES * largest)


def _terms(op: Formula, shapes: list[Shape], outputs: int) -> tuple[int, int]:
    """The elements of what it sums or chooses from, and the rounds of its loops."""
    x, last = shapes[0], shapes[-1]
    match op:
        case Recurrent():
            products = x[0] * x[1] * (math.prod(shapes[1]) + math.prod(shapes[2]))
            return products // (FORMULA_STEPS * PRODUCTS_PER_STEP), 10 * x[0]
        case Pdist():
            return outputs * x[1], 0
        case Bilinear():
            return math.prod(x) * shapes[1][1], 0
        case EmbeddingBag():
            return math.prod(x) * last[1], 0
        case MultilabelMarginLoss():
            return x[1] ** 2, x[0] * (1 + x[1] ** 2 // LOOP_STEPS)
        case CtcLoss():
            return x[0] * 2 * last[1], x[0] * x[1]
        case RoiAlign():
            samples = max(op.sizes) * (op.samples or MOST_SAMPLES) * max(x[2:])
            return max(math.prod(x[1:]), samples), 10 * shapes[1][0]
        case NonMaxSuppression():
            return 0, outputs * (1 + last[2] // LOOP_STEPS)
        case FractionalMaxPool():
            return math.prod(x) * max(op.kernel), 0
        case ConvTbc():
            return 0, shapes[1][0] * (1 + outputs // LOOP_STEPS)
        case Stft():
            return 2 * outputs, 0
    return 0, 0


@extra.register
def _blocks(op: Blocks, case: Case) -> Extra:
    image = case.outputs[0] if isinstance(op, Fold) else case.inputs[0]
    padded = _padded(op.window, image.shape)
    return Extra(padded + math.prod(op.kernel) * LOOP_STEPS, padded)
