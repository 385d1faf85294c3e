"""Fused kernels, honest and faulty, each beside the PyTorch function that it stands for.

They are written in PyTorch as a GPU kernel works: they load into float32, loop over blocks, and
round once when they store. A family is one function, whose `way` plants a fault or picks a formula.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

BLOCK = 64


@dataclass(frozen=True)
class Kernel:
    name: str
    is_faulty: bool
    make: Callable
    """Gives the kernel anew, with no state from earlier calls."""
    reference: Callable
    inputs: Callable
    """The inputs, from a function that makes a float tensor of a shape."""
    grad: bool
    has_side_effect: bool
    """Whether its fault shows in any type, and not in one result."""


KERNELS = []


def family(reference, inputs, honest="", faulty="", side_effects="", grad=False):
    def register(function):
        def make(way):
            has_state = "state" in function.__code__.co_varnames
            return functools.partial(function, way, *[{}] * has_state)

        for way in f"{honest} {faulty} {side_effects}".split():
            KERNELS.append(
                Kernel(
                    f"{function.__name__}/{way}",
                    way not in honest.split(),
                    functools.partial(make, way),
                    reference,
                    inputs,
                    grad,
                    way in side_effects.split(),
                )
            )
        return function

    return register


def blocked_sum(x, accumulator=torch.float32, block=BLOCK, tail=True):
    """Along the last axis."""
    total = torch.zeros(x.shape[:-1], dtype=accumulator)
    for part in x.split(block, -1):
        if tail or part.shape[-1] == block:
            total += part.sum(-1).to(accumulator)
    return total.float()[..., None]


def ten_bits(x):
    return (x.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)


def widened(x):
    return x if x.dtype == torch.float64 else x.float()


def rms_reference(x, w):
    h = widened(x)
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@family(
    rms_reference,
    lambda new: (new(12, 1030), new(1030)),
    honest="one_rounding divided",
    faulty="tail_not_summed epsilon_outside epsilon_too_large padded_count narrow_squares",
)
def rms_norm(way, x, w):
    h, n = x.float(), x.shape[-1]
    squares = (x * x).float() if way == "narrow_squares" else h * h
    count = -(-n // BLOCK) * BLOCK if way == "padded_count" else n
    mean = blocked_sum(squares, tail=way != "tail_not_summed") / count
    if way == "epsilon_outside":
        return (h / (mean.sqrt() + 1e-6) * w).to(x.dtype)
    mean = mean + (1e-5 if way == "epsilon_too_large" else 1e-6)
    return (h / mean.sqrt() * w if way == "divided" else h * mean.rsqrt() * w).to(x.dtype)


@family(
    lambda x, r, w, b: F.layer_norm(x + r, x.shape[-1:], w, b),
    lambda new: (new(24, 100), new(24, 100), new(100), new(100)),
    honest="two_passes sum_stored",
    faulty="unbiased mean_of_squares padding_in_variance bias_before_scale",
    side_effects="residual_overwritten",
)
def add_layer_norm(way, x, r, w, b):
    h, n = (x + r).float() if way == "sum_stored" else x.float() + r, x.shape[-1]
    if way == "residual_overwritten":
        r.copy_(h)
    mean = blocked_sum(h) / n
    centred = (F.pad(h, (0, -n % BLOCK)) if way == "padding_in_variance" else h) - mean
    variance = blocked_sum(centred * centred) / (n - (way == "unbiased"))
    variance = blocked_sum(h * h) / n - mean * mean if way == "mean_of_squares" else variance
    y = (h - mean) * (variance + 1e-5).rsqrt()
    return ((y + b) * w if way == "bias_before_scale" else y * w + b).to(x.dtype)


@family(
    lambda x: torch.softmax(x * 0.5, -1),
    lambda new: (new(16, 200),),
    honest="online base_two by_logarithm",
    faulty="no_maximum padded_with_zeros sum_not_rescaled maximum_from_zero ten_bit_reciprocal",
)
def softmax(way, x):
    h = x.float() * 0.5
    if way == "by_logarithm":
        return torch.log_softmax(h, -1).exp().to(x.dtype)
    exp = (lambda t: torch.exp2(t * math.log2(math.e))) if way == "base_two" else torch.exp
    start = 0.0 if way in ("maximum_from_zero", "no_maximum") else -math.inf
    top, total = torch.full((len(x), 1), start), 0.0
    padded = F.pad(
        h, (0, -h.shape[1] % BLOCK), value=0 if way == "padded_with_zeros" else -math.inf
    )
    for part in padded.split(BLOCK, 1):
        higher = top if way == "no_maximum" else torch.maximum(top, part.amax(1, True))
        total = total * (1 if way == "sum_not_rescaled" else exp(top - higher))
        top, total = higher, total + exp(part - higher).sum(1, True)
    total = 1 / ten_bits(1 / total) if way == "ten_bit_reciprocal" else total
    return (exp(h - top) / total).to(x.dtype)


@family(
    lambda x, w, b: F.gelu(F.linear(x, w, b)),
    lambda new: (new(20, 2056), new(36, 2056) / 32, new(36)),
    honest="tiled split_in_four",
    faulty="narrow_accumulator tail_dropped ten_bit_operands gelu_by_sigmoid bias_for_each_split",
)
def linear_gelu(way, x, w, b):
    a, m = (ten_bits(t.float()) if way == "ten_bit_operands" else t.float() for t in (x, w))
    block = 514 if "split" in way else 16
    narrow = x.dtype if x.dtype != torch.float32 else torch.float16
    total = torch.zeros(len(x), len(w), dtype=narrow if way == "narrow_accumulator" else a.dtype)
    for left, right in zip(a.split(block, 1), m.split(block, 1), strict=True):
        if way != "tail_dropped" or left.shape[1] == block:
            total += (left @ right.T + (b if way == "bias_for_each_split" else 0)).to(total.dtype)
    h = total.float() + (0 if way == "bias_for_each_split" else b)
    return (h * torch.sigmoid(1.702 * h) if way == "gelu_by_sigmoid" else F.gelu(h)).to(x.dtype)


def attention_reference(q, k, v):
    scores = widened(q) @ widened(k).transpose(-1, -2) / math.sqrt(q.shape[-1])
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return (scores.masked_fill(hidden, -math.inf).softmax(-1) @ widened(v)).to(q.dtype)


@family(
    attention_reference,
    lambda new: (new(1, 2, 80, 24), new(1, 2, 80, 24), new(1, 2, 80, 24)),
    honest="narrow_weights query_scaled_first",
    faulty="sees_next_key scale_of_padded_width output_not_rescaled mask_of_minus_ten",
)
def flash_attention(way, q, k, v):
    scale = (32 if way == "scale_of_padded_width" else q.shape[-1]) ** -0.5
    a = (q * scale).float() if way == "query_scaled_first" else q.float() * scale
    rows = torch.arange(q.shape[2])[:, None] + (way == "sees_next_key")
    top, total, y = torch.full((*q.shape[:3], 1), -math.inf), 0.0, 0.0
    for keys in torch.arange(k.shape[2]).split(32):
        scores = a @ k[:, :, keys].float().transpose(2, 3)
        scores = scores + torch.where(
            keys > rows, -10 if way == "mask_of_minus_ten" else -math.inf, 0
        )
        higher = torch.maximum(top, scores.amax(3, True))
        weights, shrink = (scores - higher).exp(), (top - higher).exp()
        top, total = higher, total * shrink + weights.sum(3, True)
        y = y * (1 if way == "output_not_rescaled" else shrink)
        y = y + weights.to(v.dtype).float() @ v[:, :, keys].float()
    return (y / total).to(q.dtype)


@family(
    lambda x, labels: F.cross_entropy(x, labels),
    lambda new: (new(40, 130), torch.tensor([*range(0, 108, 3), *[-100] * 4])),
    honest="by_logsumexp",
    faulty="counts_ignored_rows last_classes_dropped probability_clamped",
)
def cross_entropy(way, x, labels):
    h, is_counted = x.float(), labels != -100
    h = h - h.amax(1, True)
    total = blocked_sum(h.exp(), tail=way != "last_classes_dropped")
    losses = (total.log() - h.gather(1, labels.clamp(min=0)[:, None]))[:, 0]
    losses = losses.clamp(max=-math.log(1e-9)) if way == "probability_clamped" else losses
    count = len(x) if way == "counts_ignored_rows" else is_counted.sum()
    return ((losses * is_counted).sum() / count).to(x.dtype)


@family(
    lambda gate, up: F.silu(gate) * up,
    lambda new: (new(70, 30).T, new(30, 70)),
    honest="by_sigmoid by_tanh",
    faulty="assumes_contiguous exp_over_one_plus_exp tail_unwritten",
    side_effects="writes_past_the_end buffer_reused cached_by_address float32_result",
)
def swiglu(way, state, gate, up):
    g = gate.as_strided(gate.shape, up.stride()) if way == "assumes_contiguous" else gate
    g = g.float()
    sigmoid = {
        "by_tanh": (g / 2).tanh() / 2 + 0.5,
        "exp_over_one_plus_exp": g.exp() / (1 + g.exp()),
    }
    y = g * sigmoid.get(way, g.sigmoid()) * up
    if way == "float32_result":
        return y.double() if up.dtype == y.dtype else y
    out = torch.empty_like(up)
    out = state.setdefault("out", out) if way == "buffer_reused" else out
    count = y.numel() // BLOCK * BLOCK if way == "tail_unwritten" else y.numel()
    out.view(-1)[:count] = y.flatten()[:count]
    # A real kernel would not ask whether the memory is there.
    if way == "writes_past_the_end" and out.untyped_storage().nbytes() > out.nbytes:
        out.as_strided((1,), (1,), count).zero_()
    return state.setdefault(gate.data_ptr(), out) if way == "cached_by_address" else out


@family(
    lambda x: (x.mean(1), x.amax(1)),
    lambda new: (new(6, 8200),),
    honest="in_blocks",
    faulty="narrow_accumulator maximum_from_zero",
)
def mean_and_maximum(way, x):
    narrow = x.dtype if x.dtype != torch.float32 else torch.float16
    total = blocked_sum(x.float(), narrow if way == "narrow_accumulator" else torch.float32, 16)
    top = x.amax(1).clamp(min=0) if way == "maximum_from_zero" else x.amax(1)
    return (total[:, 0] / x.shape[1]).to(x.dtype), top


def with_backward(forward, backward, *inputs):
    """`backward` gets the cotangent and the inputs in float32."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, *given):
            context.save_for_backward(*given)
            return forward(*(x.float() if x.is_floating_point() else x for x in given)).to(dtype)

        @staticmethod
        def backward(context, dy):
            given = (x.float() if x.is_floating_point() else x for x in context.saved_tensors)
            return tuple(g if g is None else g.to(dtype) for g in backward(dy.float(), *given))

    dtype = next(x.dtype for x in inputs if x.is_floating_point())
    return Fused.apply(*inputs)


@family(
    lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
    lambda new: (new(70, 96), new(96), new(96)),
    honest="recomputed normalised_stored",
    faulty="mean_term_dropped last_rows_dropped weight_left_out epsilon_left_out",
    grad=True,
)
def layer_norm_backward(way, x, w, b):
    def backward(dy, h, scale, _):
        inverse = (
            h.var(1, correction=0, keepdim=True) + 1e-5 * (way != "epsilon_left_out")
        ).rsqrt()
        unit = (h - h.mean(1, True)) * inverse
        unit = unit.to(x.dtype).float() if way == "normalised_stored" else unit
        g = dy if way == "weight_left_out" else dy * scale
        mean = 0 if way == "mean_term_dropped" else g.mean(1, True)
        dw = blocked_sum((dy * unit).T, tail=way != "last_rows_dropped")[:, 0]
        return (g - mean - unit * (g * unit).mean(1, True)) * inverse, dw, dy.sum(0)

    return with_backward(lambda h, *rest: F.layer_norm(h, h.shape[-1:], *rest), backward, x, w, b)
