"""Run by PyTorch's own interpreter: writes small .pt2 files into a folder, with what they compute.

Beside NAME.pt2 and NAME.core.pt2, which is core ATen, NAME.npz has the inputs, and what PyTorch
makes of them in float64. Each expression is one result of its family's program.
"""

import copy
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

INF = float("inf")
FAMILIES = {
    "elementwise": """
        x.abs(); -x; x.exp(); p.log(); p.sqrt(); x.tanh(); x.erf(); x.square(); p.rsqrt()
        p.reciprocal(); x.sin(); x.cos(); p.tan(); p.asin(); p.acos(); x.atan(); x.sinh(); x.cosh()
        x.asinh(); (p + 1).acosh(); p.atanh(); x.expm1(); p.log1p(); x.floor(); x.ceil(); x.round()
        x.sign(); x.trunc(); x.frac(); x.exp2(); p.log2(); p.log10(); x.add(y, alpha=2); 2 - x
        x.sub(3, alpha=2); torch.rsub(x, y, alpha=3); x * y; 3 / p; x / p; x // p; (i - 2) // 2
        x.div(p, rounding_mode="trunc"); (i - 2).div(2, rounding_mode="trunc"); p ** y; 2 ** x
        x ** 3; x.maximum(y); x.minimum(y); x % p; x.fmod(0.75); (i - 2) % 3; x.lerp(y, 0.25)
        x.addcmul(y, p, value=2); x.addcdiv(y, p); x.lerp(y, p); x.clamp(-0.5, 0.25); x.clamp_min(0)
        x.clamp(max=y); i.clamp(1, 2); x.clamp(1, -1); x.masked_fill(m, -INF).clamp(max=0)
        x.masked_fill(m, INF).nan_to_num(posinf=4); x == y; x != 0; x < 0.5; x <= y; i > 1; i >= 1.5
        torch.where(m, x, 2); torch.where(m, 1.0, 0.0); x.isnan(); x.masked_fill(m, INF).isinf()
        m & (x > 0); m | (x > 0); m ^ (x > 0); ~m; i & 1; x.logical_and(m); m.logical_or(x > 0)
        m.logical_xor(x); x.logical_not(); m * (x > 0); m + (x > 0); x * m; i / 2; i * 0.5
        i.int() + i; i.sqrt(); x.long(); i.type_as(x); x.bool(); x.relu(); F.leaky_relu(x, 0.25)
        F.rrelu(x); F.relu6(x * 9); F.hardtanh(x, -0.5, 2); F.threshold(x, 0.5, 3); F.hardshrink(x)
        F.hardsigmoid(x); F.hardswish(x); F.elu(x, 0.5); F.selu(x); F.celu(x, 2); F.gelu(x)
        F.gelu(x, approximate="tanh"); x.sigmoid(); F.logsigmoid(x); F.silu(x); F.mish(x)
        F.softplus(x, 2, 1); F.glu(x, 1); F.dropout(x, training=False); F.dropout(x, 0.0)
        F.softshrink(x); x.logaddexp(y); x.masked_fill(m, INF).isfinite(); x.erfc(); i << 2
        i >> 1; x.negative(); x.greater(0); x.atan2(y); x.atan2(y * m); x.relu().xlogy(x.relu() * p)
    """,
    "reductions": """
        x.sum(); x.sum((0, -1), True); m.sum(1); i.int().sum(); x.mean(2); x.prod(1); x.amax((1, 2))
        x.amin(0); x.logsumexp(1); m.any(1); m.all(); x.max(); x.max(1); x.min(-1, True)[1]
        x.max(y); x.argmax(); x.argmin(1, True)
        x.var(1); x.var(unbiased=False); x.std((1, 2), keepdim=True)
        torch.var_mean(x, 3, correction=2); torch.std_mean(x); x.norm(); x.norm(1, 2); x.norm(3, 1)
        x.norm(INF, 1); torch.linalg.norm(x, dim=1); F.normalize(x); x.cumsum(1); m.cumsum(-1)
        x.cumprod(2); x.logcumsumexp(3); x.topk(2, 1); x.topk(1, largest=False); x.sort(1, True)
        x.argsort(); x.softmax(1); x.log_softmax(-1); F.softmin(x, 0); F.pairwise_distance(a, a * a)
        F.cosine_similarity(x, y); F.mse_loss(x, y); F.l1_loss(x, y, reduction="sum"); x.sum().sum()
        F.smooth_l1_loss(x, y, beta=0.5); F.huber_loss(x, y, "none", 0.5)
        F.kl_div(x, p, reduction="batchmean"); F.binary_cross_entropy(p, p * p, p)
        F.binary_cross_entropy_with_logits(x, p, pos_weight=p[0, 0, 0]); F.nll_loss(a, i)
        F.cross_entropy(a, i, v.abs(), ignore_index=1); F.cross_entropy(a, a.softmax(1))
        F.cross_entropy(a, i, label_smoothing=0.25, ignore_index=1); x.aminmax(dim=1)
        F.cross_entropy(a, a.softmax(1), label_smoothing=0.25); torch._weight_norm(a, a[:, :1])
        F.triplet_margin_loss(a, a * a, -a, 0.5); x.cummax(2); x.round().cummin(-1); x[:1].cummax(0)
        torch.cdist(x, y[0]); torch.cdist(a, -a, 1.5); torch.cdist(x.view(-1, 6), a)
    """,
    "movement": """
        x.view(8, -1); x.mT.reshape(-1); x.view_as(y); x.flatten(1, 2); x.unflatten(1, (2, -1))
        x[:1].squeeze(); x[:1, :1].squeeze(1); x[None]; x.permute(2, 0, 3, 1); a.t(); a.T; x.clone()
        x.transpose(0, -1); x.movedim((0, 1), (3, 0)); v.expand(2, 3, -1); a[0].expand_as(a)
        torch.broadcast_tensors(a, v); x[:, 1::2, :-1]; x.narrow(2, -3, 2); x[:, -1]; a.unbind(1)
        x.chunk(3, 2); x.split(4, 3); x.split([1, 3], 1); x.tensor_split(3, 2); x.detach()
        x.tensor_split([1, -1], 3); a.slice_scatter(a[:, :2], 1, 1, 5, 2)
        a.select_scatter(v, 0, -1)
        torch.cat([x, m], 1); torch.cat([v[:0], a]); torch.stack([x, y], -2); x.flip(0, -1)
        x.roll((1, -2), (1, 3)); a.roll(3); a.repeat(2, 1, 2); a.tile(2); a.repeat_interleave(2, 0)
        F.pad(x, (1, 2, 0, 1), value=2); F.pad(x, (-1, 2)); F.pad(x, (1, 0), value=-INF)
        F.pad(i, (0, 2), value=3); F.pad(x, (1, 2, 2, 0), "reflect")
        F.pad(x, (1, 2, 2, 0), "replicate")
        F.pad(x, (1, 2, 2, 0), "circular"); F.channel_shuffle(x, 2); F.pixel_shuffle(x, 2)
        torch.ops.aten.reflection_pad1d(a, (2, 1)); torch.ops.aten.replication_pad1d(a, (2, 1))
        F.pixel_unshuffle(x[:, :, 1:], 2); torch.zeros(2, 3); torch.ones_like(a) + a
        a.new_full((2,), 3)
        torch.arange(1, 9, 3); torch.arange(0, 1, 0.25); torch.tensor([1.0, 2.0]); torch.eye(3, 2)
        torch.full((3, 3), -INF).triu(1); x.tril(-1); x.diagonal(1, 1, 3); a.diagonal(-1); v.diag()
        x.unfold(2, 2, 2); a.gather(1, i[:, None]); x.index_select(2, i); x[:, i]; x[:, i, i - 3]
        x[:, i, :, i[:, None]]; x[i % 2, :, i]; a.index_put((i,), v); a.index_add(1, i, a[:, :4])
        a.index_put((i % 2, i), v[:4], True); a.index_copy(0, i, -a); a.index_fill(1, i[:2], 7)
        a.scatter(1, i[:, None], -a); a.scatter(1, i[:, None], 2.0); a.scatter_add(1, i[None], a)
        a.scatter_reduce(1, i[None] % 2, -a, "amax"); F.one_hot(i, 5); torch.linspace(0, 1, 5)
        a.swapaxes(0, 1); a[1:].t().as_strided((2, 3), (2, 5), 7); a.as_strided((24,), (1,))
        torch.hstack([a, a]); torch.vstack([v, v]); torch.vstack([a, a]); a.ravel()
        a.take_along_dim(i[:, None], 1); torch.meshgrid(v, v[:2], indexing="ij")
    """,
    "layers": """
        F.conv2d(x, w, v[:4], (2, 1), (1, 2), (1, 2), 2); F.conv2d(x[0, :2], w, padding="same")
        F.conv1d(x[0, :2].mT[:, :2], w[0:4, :, 0]); F.conv3d(x[:, None], w[:, None])
        F.conv_transpose2d(x, w, v[:4], 2, 1, (0, 1), 2); F.linear(x, a, v[:4]); F.embedding(i, a)
        F.prelu(x, v[:4]); x @ y.mT; a @ v; v @ v; torch.addmm(v[:4], a, a.T, beta=2, alpha=3)
        torch.baddbmm(v[:5], x[0], y[0].mT); v.outer(v); torch.einsum("abij, kj -> aik", x, a)
        F.scaled_dot_product_attention(x, y, p); F.scaled_dot_product_attention(x, y, p, x[..., :5])
        F.scaled_dot_product_attention(x[0], y[0], p[0], is_causal=True, scale=0.5)
        F.scaled_dot_product_attention(x, y[:, :2], p[:, :2], (x > -1.5)[..., :5], enable_gqa=True)
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True); F.max_pool2d(x, 2, return_indices=True)
        F.max_pool1d(a, 2, dilation=2); F.avg_pool2d(x, 3, 2, 1, True, False); F.lp_pool2d(x, 2, 2)
        F.avg_pool2d(x, 2, divisor_override=3); F.adaptive_avg_pool2d(x, (2, None))
        F.adaptive_max_pool2d(x, 2); F.batch_norm(x, v[:4], v[:4] ** 2, v[1:5], v[2:])
        F.batch_norm(x, None, None, training=True); F.instance_norm(x, weight=v[:4], bias=v[2:])
        F.group_norm(x, 2, v[:4], v[2:]); F.layer_norm(x, (6,), v, -v); F.rms_norm(x, (6,), v, 1e-3)
        torch.native_layer_norm(x, (5, 6), None, None, 1e-3); F.local_response_norm(x, 2)
        F.interpolate(x, scale_factor=1.5); F.interpolate(x, (7, 4), mode="nearest-exact")
        F.interpolate(x, (7, 4), mode="bilinear"); F.interpolate(x[0], 9, mode="linear")
        F.interpolate(x, scale_factor=2, mode="bicubic", align_corners=True)
        F.grid_sample(x, y[..., :2], "bilinear", "border", True); F.unfold(x, 2, 1, 1, 2)
        F.affine_grid(x[:, 0, :2, :3], (2, 1, 3, 4), False); F.fold(x[0, :, :4], (4, 3), 2)
        torch.tensordot(x, a, ([-1, 1], [1, 0])); torch.tensordot(v, a, 0)
    """,
}


def family(text):
    expressions = [x.strip() for line in text.strip().split("\n") for x in line.split(";")]

    def forward(x, y, p, m, i, a, v, w):
        scope = {**globals(), **locals()}
        results = {expression: eval(expression, scope) for expression in expressions}
        # PyTorch cannot save its own named tuples.
        return {key: tuple(y) if isinstance(y, tuple) else y for key, y in results.items()}

    x, y, p = torch.randn(2, 4, 5, 6), torch.randn(2, 4, 5, 6), torch.rand(2, 4, 5, 6) * 0.9 + 0.05
    others = torch.tensor([2, 0, 3, 1]), torch.randn(4, 6), torch.randn(6), torch.randn(4, 2, 2, 3)
    return Function(forward), (x, y, p, torch.randn(2, 4, 5, 6) > 0, *others)


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, *inputs):
        return self.function(*inputs, **self.parts)


def updates(x, y, z, i):
    row, columns, flat = x[1], x.t()[2:], x.view(-1)
    copied, same = x.t().reshape(-1), x.contiguous().float() if x.dtype == torch.float32 else x
    x[1:] = x[:-1].clone()
    before = row + 0
    x.t().add_(y.t())
    x[i] = y[:2]
    x += x.flip(0)
    columns.chunk(2, 1)[1].mul_(3)
    flat[::5].zero_()
    x[:, -1].relu_()
    x.diagonal().fill_(7)
    x[y > 0.5] = -1
    copied.neg_()
    z[:, i] += 1
    z.unsqueeze(0)[0, 0].copy_(i[0])
    own = torch.zeros(4, 6)
    own[1:3].masked_fill_(y[1:3] > 0, 2)
    torch.add(y[0], 1, out=z[2])
    return before, row, columns, copied, same * 2, own, y, None, y


def recurrent(x, lstm, gru, rnn, relu):
    return lstm(x), gru(x), rnn(x)[0], relu(x)[1]


def mixed(x, half, linear, norm):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        y = linear(x)
    return norm(y), half + x, half * x.sum(), half > x, half.sum(dtype=torch.float32), x.detach()


class Net(nn.Module):
    """Its weights are views of one storage, a buffer that is not saved, and a constant."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(2, 3, 2), nn.ReLU(inplace=True))
        self.whole = nn.Parameter(torch.arange(12.0).reshape(3, 4))
        self.part = nn.Parameter(self.whole.data[:, 1:].T)
        self.narrow = nn.Parameter(torch.tensor([1.5, -3, 2**100]).bfloat16())
        self.register_buffer("shift", torch.tensor([1.0, 2, 3]), persistent=False)

    def forward(self, image, scale):
        y = self.block(image).flatten(2).mean(2) @ self.part + self.shift
        return y.reshape(image.shape[0] * 3) * scale.sum() + self.narrow[0] + self.whole[0, 1]


def lacking(x):
    y = torch.special.i0(x).relu()
    x[1:].lgamma_()
    return y, x.tanh(), F.dropout(x), x[x > 0].exp()


def leaves(result, name=""):
    if isinstance(result, (dict, list, tuple)):
        pairs = result.items() if isinstance(result, dict) else enumerate(result)
        return [leaf for key, each in pairs for leaf in leaves(each, f"{name} {key}")]
    return [(name, result)]


def save(name, module, inputs, core=True, computes=True, **options):
    program = torch.export.export(module, tuple(x.clone() for x in inputs), **options)
    torch.export.save(program, folder / f"{name}.pt2")
    if core:
        torch.export.save(program.run_decompositions(), folder / f"{name}.core.pt2")
    if computes:
        wide = [x.double() if x.is_floating_point() else x.clone() for x in inputs]
        module = copy.deepcopy(module).double()
        results = leaves(module(*wide))
        named = {f"input {at}": x for at, x in enumerate(inputs)}
        named |= {f"result {at}": y for at, (_, y) in enumerate(results) if y is not None}
        named |= {f"after {key}": x for key, x in (*enumerate(wide), *module.named_buffers())}
        arrays = {key: x.detach().numpy() for key, x in named.items()}
        np.savez(folder / name, titles=[title for title, _ in results], **arrays)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    folder, matrix = Path(sys.argv[1]), lambda: torch.randn(4, 6)
    for name, text in FAMILIES.items():
        save(name, *family(text))
    save("updates", Function(updates), (matrix(), matrix(), matrix(), torch.tensor([3, 0])))
    norms = {
        "a": nn.BatchNorm1d(3, momentum=0.25),
        "b": nn.InstanceNorm1d(3, 1e-3, 0.5, True, True),
    }
    save("training", Function(lambda x, a, b: (a(x), b(x)), **norms), (torch.randn(2, 3, 4),))
    cells = {
        "lstm": nn.LSTM(3, 2, 2, bidirectional=True),
        "gru": nn.GRU(3, 2, batch_first=True),
        "rnn": nn.RNN(3, 2, bias=False),
        "relu": nn.RNN(3, 2, nonlinearity="relu"),
    }
    save("recurrent", Function(recurrent, **cells), (torch.randn(4, 2, 3),), core=False)
    parts = {"linear": nn.Linear(6, 6), "norm": nn.LayerNorm(6)}
    save("mixed", Function(mixed, **parts), (matrix(), matrix().half()), False, False)
    batch = torch.export.Dim("batch", max=64)
    inputs, shapes = (torch.randn(2, 2, 4, 4), torch.randn(2)), ({0: batch}, {0: batch})
    save("net", Net(), inputs, core=False, dynamic_shapes=shapes)
    save("lacking", Function(lacking), (matrix(),), False, False)
    torch.save(Net().state_dict(), folder / "weights.pt")
    torch.jit.save(torch.jit.trace(nn.ReLU(), matrix()), folder / "script.pt")
