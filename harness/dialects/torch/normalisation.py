"""The normalisations."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.torch.builder import CHANNELS_LAST, DIALECT, TorchBuilder
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize, SampleNorm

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
    if op.guard != "max":
        raise Decompose
    return b.F.normalize(x, op.p, tuple(map(b.axis, op.axes)), op.epsilon)


@DIALECT.lowers(Lrn, spellings=[CHANNELS_LAST])
def lrn(b: TorchBuilder, op: Lrn, x: Symbol) -> Symbol:
    # PyTorch's even window favours the channels before its centre.
    if op.region == "within" or op.reach[0] != op.size // 2:
        raise Decompose
    return b.F.local_response_norm(x, op.size, op.alpha, op.beta, op.k)
