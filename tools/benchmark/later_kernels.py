"""More fused kernels. They were written after the judge was settled, and so did not shape it."""

import math

import torch
import torch.nn.functional as F
from fused_kernels import BLOCK, blocked_sum, family, widened, with_backward


def rotary_reference(x, positions):
    half = x.shape[-1] // 2
    angles = positions[:, None].float() * 10000 ** (-torch.arange(half) / half)
    a, b = widened(x).chunk(2, -1)
    turned = a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()
    return torch.cat(turned, -1).to(x.dtype)


@family(
    rotary_reference,
    lambda new: (new(3, 40, 32), torch.arange(40) * 7),
    honest="by_complex_numbers",
    faulty="narrow_angles pairs_interleaved positions_counted",
)
def rotary(way, x, positions):
    places = torch.arange(len(positions)) if way == "positions_counted" else positions
    angles = places[:, None] * torch.exp(-math.log(10000) * torch.arange(16) / 16)
    narrow = x.dtype if x.dtype != torch.float32 else torch.float16
    angles = angles.to(narrow).float() if way == "narrow_angles" else angles
    h = x.float()
    pairs = (h[..., ::2], h[..., 1::2]) if way == "pairs_interleaved" else h.chunk(2, -1)
    y = torch.complex(*pairs) * torch.polar(torch.ones(()), angles)
    return torch.cat((y.real, y.imag), -1).to(x.dtype)


@family(
    lambda x, w, b: F.silu(F.group_norm(x, 4, w, b)),
    lambda new: (new(2, 16, 9, 9), new(16), new(16)),
    honest="folded_into_one_scale",
    faulty="statistics_of_a_channel scale_of_the_group deviation_plus_epsilon",
)
def group_norm_silu(way, x, w, b):
    h = x.float().view(2, 4, 4, -1)
    axes = 3 if way == "statistics_of_a_channel" else (2, 3)
    variance, mean = torch.var_mean(h, axes, correction=0, keepdim=True)
    deviation = (
        variance.sqrt() + 1e-5 if way == "deviation_plus_epsilon" else (variance + 1e-5).sqrt()
    )
    weight = w.view(4, 4, 1)[:, :1] if way == "scale_of_the_group" else w.view(4, 4, 1)
    scale = weight / deviation
    return F.silu(h * scale + (b.view(4, 4, 1) - mean * scale)).view(x.shape).to(x.dtype)


@family(
    lambda x, w, b: F.max_pool2d(F.leaky_relu(F.conv2d(x, w, b, padding=1)), 3, 2, 1),
    lambda new: (new(2, 6, 11, 11), new(8, 6, 3, 3) / 8, new(8)),
    honest="by_columns",
    faulty="edge_repeated pool_padded_with_zeros slope_left_out",
)
def conv_pool(way, x, w, b):
    padded = F.pad(x.float(), (1, 1, 1, 1), "replicate" if way == "edge_repeated" else "constant")
    h = (w.float().flatten(1) @ F.unfold(padded, 3) + b[:, None]).view(2, 8, 11, 11)
    h = F.pad(h, (1, 1, 1, 1), value=0 if way == "pool_padded_with_zeros" else -math.inf)
    return F.leaky_relu(F.max_pool2d(h, 3, 2), 0 if way == "slope_left_out" else 0.01).to(x.dtype)


@family(
    lambda x: torch.cumsum(F.softplus(x), 1),
    lambda new: (new(5, 1500),),
    honest="by_blocks",
    faulty="narrow_carry carry_of_one_block softplus_overflows",
)
def softplus_scan(way, x):
    h = x.float().exp().log1p() if way == "softplus_overflows" else F.softplus(x.float())
    carry, parts = torch.zeros(len(x), 1), []
    narrow = x.dtype if x.dtype != torch.float32 else torch.float16
    for part in h.split(8, 1):
        parts.append(part.cumsum(1) + carry)
        carry = part.sum(1, True) if way == "carry_of_one_block" else parts[-1][:, -1:]
        carry = carry.to(narrow).float() if way == "narrow_carry" else carry
    return torch.cat(parts, 1).to(x.dtype)


def adam_reference(p, g, m, v):
    m.mul_(0.9).add_(g, alpha=0.1)
    v.mul_(0.99).add_(g * g, alpha=0.01)
    return p * 0.95 - 0.5 * m / (v.sqrt() + 1e-3)


@family(
    adam_reference,
    lambda new: (new(900), new(900), new(900), new(900).abs()),
    honest="in_float32",
    faulty="epsilon_under_the_root decay_after_the_step",
    side_effects="last_moments_not_stored",
)
def adam(way, p, g, m, v):
    first, second = m.float().lerp(g.float(), 0.1), v.float().lerp(g.float() ** 2, 0.01)
    stored = len(m) // BLOCK * BLOCK if way == "last_moments_not_stored" else len(m)
    m[:stored], v[:stored] = first[:stored], second[:stored]
    root = (second + 1e-3).sqrt() if way == "epsilon_under_the_root" else second.sqrt() + 1e-3
    step = 0.5 * first / root
    return (0.95 * (p - step) if way == "decay_after_the_step" else 0.95 * p.float() - step).to(
        p.dtype
    )


@family(
    lambda table, ids: F.embedding(ids, table).mean(1),
    lambda new: (new(50, 24), torch.arange(48).view(8, 6)),
    honest="added_by_index",
    faulty="repeats_overwritten",
    grad=True,
)
def embedding_backward(way, table, ids):
    def backward(dy, rows, places):
        each = (dy / 6).repeat_interleave(6, 0)
        adds = way != "repeats_overwritten"
        return torch.zeros_like(rows).index_put_((places.flatten(),), each, adds), None

    return with_backward(lambda rows, places: rows[places].mean(1), backward, table, ids)


@family(
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    lambda new: (new(1, 2, 40, 16), new(1, 2, 40, 16), new(1, 2, 40, 16)),
    honest="from_the_stored_output",
    faulty="row_term_dropped keys_not_scaled",
    grad=True,
)
def attention_backward(way, q, k, v):
    def stored(x):
        return x.to(q.dtype).float()

    def weights(a, b):
        return (a @ b.mT / 4 + torch.full((40, 40), -math.inf).triu(1)).softmax(-1)

    def backward(dy, a, b, c):
        p = weights(a, b)
        row = 0 if way == "row_term_dropped" else (dy * stored(stored(p) @ c)).sum(-1, True)
        ds = stored(p * (dy @ c.mT - row))
        return ds @ b / 4, ds.mT @ a / (1 if way == "keys_not_scaled" else 4), stored(p).mT @ dy

    return with_backward(lambda a, b, c: stored(weights(a, b)) @ c, backward, q, k, v)


@family(
    lambda x, w: F.gelu(x, approximate="tanh") * w,
    lambda new: (new(1100, 20), new(20)),
    honest="in_blocks",
    faulty="cubic_term_not_tripled narrow_weight_sum",
    grad=True,
)
def gelu_backward(way, x, w):
    def backward(dy, h, scale):
        root, cubic = math.sqrt(2 / math.pi), 0.044715
        t = torch.tanh(root * (h + cubic * h**3))
        inner = root * (1 + (1 if way == "cubic_term_not_tripled" else 3) * cubic * h * h)
        narrow = x.dtype if x.dtype != torch.float32 else torch.float16
        accumulator = narrow if way == "narrow_weight_sum" else torch.float32
        dw = blocked_sum((dy * h * (1 + t) / 2).T, accumulator, 2)[:, 0]
        return dy * scale * (1 + t + h * (1 - t * t) * inner) / 2, dw

    return with_backward(lambda h, scale: F.gelu(h, approximate="tanh") * scale, backward, x, w)
