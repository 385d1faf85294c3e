"""The normalisations."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.torch.builder import CHANNELS_LAST, DIALECT, TorchBuilder
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.lrn import Lrn
from opparity.ops.norms import GroupNorm, InstanceNorm, LayerNorm, Normalize, SampleNorm

KEYWORDS = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}


def keywords(op: BatchNorm | SampleNorm, parameters: tuple[Symbol, ...]) -> dict[str, object]:
    named = zip(op.parameters, parameters, strict=True)
    return {**{KEYWORDS[name]: value for name, value in named}, "eps": op.epsilon}


@DIALECT.lowers(BatchNorm, spellings=[CHANNELS_LAST])
def batch_norm(b: TorchBuilder, op: BatchNorm, x: Symbol, *parameters: Symbol) -> Symbol:
    named = {"running_mean": None, "running_var": None, **keywords(op, parameters)}
    return b.F.batch_norm(x, **named, training=op.training)


@DIALECT.lowers(InstanceNorm, spellings=[CHANNELS_LAST])
def instance_norm(b: TorchBuilder, op: InstanceNorm, x: Symbol, *parameters: Symbol) -> Symbol:
    return b.F.instance_norm(x, **keywords(op, parameters))


@DIALECT.lowers(LayerNorm)
def layer_norm(b: TorchBuilder, op: LayerNorm, x: Symbol, *parameters: Symbol) -> Symbol:
    return b.F.layer_norm(x, op.parameter_shape(b.shape), **keywords(op, parameters))


@DIALECT.lowers(GroupNorm, spellings=[CHANNELS_LAST])
def group_norm(b: TorchBuilder, op: GroupNorm, x: Symbol, *parameters: Symbol) -> Symbol:
    return b.F.group_norm(x, op.groups, **keywords(op, parameters))


@DIALECT.lowers(Normalize)
def normalize(b: TorchBuilder, op: Normalize, x: Symbol) -> Symbol:
    axes = tuple(map(b.axis, op.axes))
    if op.guard == "max":
        return b.F.normalize(x, op.p, axes, op.epsilon)
    b.compose()
    return x / (x.abs().pow(op.p).sum(axes, keepdim=True) + op.epsilon).pow(1 / op.p)


@DIALECT.lowers(Lrn, spellings=[CHANNELS_LAST])
def lrn(b: TorchBuilder, op: Lrn, x: Symbol) -> Symbol:
    if op.region == "within":
        b.compose()
        means = b.F.avg_pool2d(b.padded(x.square(), [op.reach] * 2), op.size, 1)
        return x / (means * op.alpha + op.k).pow(op.beta)
    arguments = op.size, op.alpha, op.beta, op.k
    if op.reach[0] == op.size // 2:
        return b.F.local_response_norm(x, *arguments)
    # PyTorch's even window favours the channels before its centre.
    b.compose()
    return b.F.local_response_norm(x.flip(1), *arguments).flip(1)
