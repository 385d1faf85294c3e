"""Normalisations and the softmax family."""

import math
from collections.abc import Sequence

import numpy as np

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.ncnn import axes
from opparity.harness.dialects.ncnn.builder import Mat, Net, any_computed
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.ops.batch_norm import FRESH, BatchNorm
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize, SampleNorm
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.tensor import Array

AFFINE = ("scale", "bias")


def stored(op: BatchNorm | SampleNorm, given: Sequence[Mat], *names: str) -> list[Array]:
    """The weights of these names. ncnn has both a scale and a bias, or neither."""
    if not given:
        return []
    if any_computed(*given):
        raise Decompose
    named = {name: blob.stored() for name, blob in zip(op.parameters, given, strict=True)}
    return [named.get(name, np.full(given[0].size, FRESH[name], np.float32)) for name in names]


def image(x: Mat) -> Mat:
    """The view with two spatial axes, for the layers that know no other."""
    return x if x.rank == 4 else x.view(*x.shape[:2], 1, math.prod(x.shape[2:]))


@DIALECT.lowers(InstanceNorm)
def instance_norm(net: Net, op: InstanceNorm, x: Mat, *given: Mat) -> Mat:
    view, weights = x if x.rank > 3 else image(x), stored(op, given, *AFFINE)
    fields = {"channels": x.shape[1], "eps": op.epsilon, "affine": bool(given)}
    return view.then("InstanceNorm", weights=weights, **fields).view(*x.shape)


@DIALECT.lowers(BatchNorm)
def batch_norm(net: Net, op: BatchNorm, x: Mat, *given: Mat) -> Mat:
    if op.training:
        raise Decompose
    weights = stored(op, given, "scale", "mean", "variance", "bias")
    return x.then("BatchNorm", channels=given[0].size, eps=op.epsilon, weights=weights)


@DIALECT.lowers(GroupNorm)
def group_norm(net: Net, op: GroupNorm, x: Mat, *given: Mat) -> Mat:
    fields = {"group": op.groups, "channels": x.shape[1], "eps": op.epsilon, "affine": bool(given)}
    return x.then("GroupNorm", weights=stored(op, given, *AFFINE), **fields)


@DIALECT.lowers(LayerNorm, RmsNorm)
def layer_norm(net: Net, op: LayerNorm | RmsNorm, x: Mat, *given: Mat) -> Mat:
    size = math.prod(x.shape[op.axis :])
    # The layer never spans a Mat's outermost axis, unless that is its only one.
    direct = x.rank <= 5 and (op.axis >= 2 or (x.rank, op.axis) == (2, 1))
    view = x if direct else x.view(1, x.size // size, size)
    fields = {"affine_size": size, "eps": op.epsilon, "affine": bool(given)}
    if isinstance(op, RmsNorm):
        return view.then("RMSNorm", weights=[s.stored() for s in given], **fields).view(*x.shape)
    return view.then("LayerNorm", weights=stored(op, given, *AFFINE), **fields).view(*x.shape)


@DIALECT.lowers(Normalize)
def normalize(net: Net, op: Normalize, x: Mat) -> Mat:
    spatial = tuple(range(2, x.rank))
    if op.p == 2 and x.rank >= 2 and op.axes in ((1,), spatial, (1, *spatial)):
        y = (x if x.rank == 5 else image(x)).then(
            "Normalize",
            across_spatial=op.axes != (1,),
            across_channel=1 in op.axes,
            channel_shared=1,
            eps=op.epsilon,
            eps_mode=op.guard == "max",
            scale_data_size=1,
            weights=[np.ones(1, np.float32)],
        )
        return y.view(*x.shape)
    raise Decompose


@DIALECT.lowers(Lrn)
def lrn(net: Net, op: Lrn, x: Mat) -> Mat:
    # An even window favours the side before its centre.
    mirrored = op.size % 2 == 0 and op.favours == "after"
    flipped = [1, 2] if op.region == "within" else [0]
    view = image(x).then("Flip", axes=flipped) if mirrored else image(x)
    y = view.then(
        "LRN",
        region_type=op.region == "within",
        local_size=op.size,
        alpha=op.alpha,
        beta=op.beta,
        bias=op.k,
    )
    return (y.then("Flip", axes=flipped) if mirrored else y).view(*x.shape)


@DIALECT.lowers(Softmax)
def softmax(net: Net, op: Softmax, x: Mat) -> Mat:
    rows = x.view(*x.shape[: op.axis], op.classes(x.shape)) if op.flatten else x
    view, place = axes.along(rows, op.axis)
    return view.then("Softmax", axis=net.mat_axis(place, view.rank), fixbug0=1).view(*x.shape)
