"""The case that each type of layer means."""

import dataclasses
import math
from collections.abc import Callable, Iterator

from opparity.harness.formats.prototxt import losses, windowed
from opparity.harness.formats.prototxt.layer import Layer, Meaning
from opparity.harness.formats.prototxt.schema import FORK_FIELDS, require_valid
from opparity.ops import unary
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Maximum, Minimum, Pow
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import Normalize
from opparity.ops.operator import Operator
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.reshaping import Flatten, Permute, Reshape
from opparity.ops.reshaping.pad_repeat import Repeat
from opparity.ops.slicing import Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.tensor import OutOfScope, Shape, Tensor, require_scope, with_extent
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU

Rule = Callable[[Layer], Meaning]

REDUCTIONS: dict[str, type[reduce.Reduction]] = {
    "SUM": reduce.ReduceSum,
    "ASUM": reduce.ReduceAsum,
    "SUMSQ": reduce.ReduceSumsq,
    "MEAN": reduce.ReduceMean,
}


def by_fields(kind: Callable[..., Operator], *names: str) -> Rule:
    """A layer of one bottom whose fields are the operator's attributes, in order."""
    return lambda layer: Meaning(kind(*(layer.fields[name] for name in names)), [layer.x])


def optional_bias(layer: Layer, shape: Shape) -> list[Shape]:
    return [shape] if layer.fields["bias_term"] else []


def legacy_axis(layer: Layer, legacy: str) -> str:
    both = legacy in layer.fields and "axis" in layer.fields
    require_valid(not both, f"Caffe takes axis or {legacy}, not both")
    return legacy if legacy in layer.fields else "axis"


def batch_norm(layer: Layer) -> Meaning:
    stated = layer.fields["use_global_stats"]
    training = layer.training if stated is None else not stated
    op = BatchNorm(layer.fields["eps"], training, scale=False, bias=False)
    return Meaning(*op.example(*layer.x))


def concat(layer: Layer) -> Meaning:
    return Meaning(Concat(layer.fields[legacy_axis(layer, "concat_dim")]), layer.bottoms)


def crop(layer: Layer) -> Meaning:
    return Meaning(Crop(layer.fields["axis"], layer.fields["offset"]), layer.exactly(2))


def eltwise(layer: Layer) -> Meaning:
    require_valid(len(layer.bottoms) > 1, "Eltwise takes two or more bottoms")
    return Meaning(Eltwise(layer.fields["operation"].lower(), layer.fields["coeff"]), layer.bottoms)


def embed(layer: Layer) -> Meaning:
    table = (layer.fields["input_dim"], layer.fields["num_output"])
    require_valid(min(table) > 0, "needs an input_dim and a num_output")
    return Meaning(Embed(), [Tensor(layer.x, "int32"), table, *optional_bias(layer, table[1:])])


def exponential(layer: Layer) -> Meaning:
    base, scale, shift = (layer.fields[name] for name in ("base", "scale", "shift"))
    require_valid(base == -1 or base > 0, "Caffe needs a base above 0")
    plain = (scale, shift) == (1, 0) and (base == -1 or layer.type == "Exp")
    require_scope(plain, f"no operator has {layer.type}'s base, scale and shift")
    if layer.type == "Log":
        return Meaning(unary.Log(), [layer.x])
    return Meaning(unary.Exp() if base == -1 else Pow(base, scalar_first=True), [layer.x])


def inner_product(layer: Layer) -> Meaning:
    op, units = InnerProduct(layer.axis(), layer.fields["transpose"]), layer.fields["num_output"]
    require_valid(units, "needs a num_output")
    return Meaning(op, [layer.x, op.weight_shape(layer.x, units), *optional_bias(layer, (units,))])


def lrn(layer: Layer) -> Meaning:
    size, alpha, beta, k = (layer.fields[name] for name in ("local_size", "alpha", "beta", "k"))
    require_valid(size % 2, "Caffe refuses an even local_size")
    require_valid(len(layer.x) == 4, "Caffe's LRN takes only tensors of four axes")
    within = layer.fields["norm_region"] == "WITHIN_CHANNEL"
    return Meaning(Lrn(size, alpha, beta, k, "within" if within else "across"), [layer.x])


def normalize(layer: Layer) -> Meaning:
    axes = tuple(range(1, len(layer.x))) if layer.fields["across_spatial"] else (1,)
    op = Normalize(axes, epsilon=layer.fields["eps"], guard="add")
    return Meaning(op, [layer.x], assumed=("Normalize's learned scale is left out",))


def prelu(layer: Layer) -> Meaning:
    require_valid(len(layer.x) > 1, "Caffe's PReLU needs a channel axis")
    return Meaning(PReLU(), [layer.x, (1,) if layer.fields["channel_shared"] else layer.x[1:2]])


def reduction(layer: Layer) -> Meaning:
    axes = tuple(range(layer.axis(), len(layer.x)))
    op = REDUCTIONS[layer.fields["operation"]](axes, coeff=layer.fields["coeff"])
    return Meaning(op, [layer.x])


def reshape(layer: Layer) -> Meaning:
    x, axis, count = layer.x, layer.fields["axis"], layer.fields["num_axes"]
    start = axis if axis >= 0 else len(x) + axis + 1
    stop = len(x) if count == -1 else start + count
    require_valid(0 <= start <= stop <= len(x), "Caffe refuses this axis and num_axes")
    dims = (layer.fields["shape"] or {"dim": ()})["dim"]
    require_valid(0 not in dims[len(x) - start :], "has a dim of 0 with no axis to copy")
    require_valid(min(dims, default=0) >= -1 and dims.count(-1) <= 1, "can infer only one dim")
    shape = [*x[:start], *(n or x[at] for at, n in enumerate(dims, start)), *x[stop:]]
    if -1 in shape:
        shape[shape.index(-1)] = max(1, math.prod(x) // -math.prod(shape))
    return Meaning(Reshape(tuple(shape)), [x])


def scale_or_bias(layer: Layer) -> Meaning:
    x, *second = layer.bottoms
    require_valid(len(second) <= 1, f"{layer.type} takes one or two bottoms")
    axis, count = 0 if second == [()] else layer.axis(), layer.fields["num_axes"]
    if second:
        operand = second[0]
    else:
        require_valid(-1 <= count <= len(x) - axis, f"Caffe refuses num_axes: {count} here")
        operand = x[axis:] if count == -1 else x[axis : axis + count]
    if layer.type == "Bias":
        return Meaning(BiasAdd(axis, stored=not second), [x, operand])
    return Meaning(Scale(axis, stored=not second), [x, operand, *optional_bias(layer, operand)])


def slice_(layer: Layer) -> Meaning:
    axis, points = layer.axis(legacy_axis(layer, "slice_dim")), layer.fields["slice_point"]
    extent = layer.x[axis]
    require_valid(len(points) in (0, layer.tops - 1), "needs one top more than slice points")
    sizes = [stop - start for start, stop in zip((0, *points), (*points, extent), strict=True)]
    require_valid(min(sizes) > 0, "Caffe needs slice points that rise within the axis")
    equal = [extent // layer.tops] * layer.tops
    return Meaning(Split(axis, tuple(sizes if points else equal)), [layer.x])


def swish(layer: Layer) -> Meaning:
    require_scope(layer.fields["beta"] == 1, "no operator has Swish's beta")
    return Meaning(smooth.SiLU(), [layer.x])


def tile(layer: Layer) -> Meaning:
    require_valid(layer.fields["tiles"] > 0, "needs tiles above 0")
    repeats = with_extent((1,) * len(layer.x), layer.axis(), layer.fields["tiles"])
    return Meaning(Repeat(repeats), [layer.x])


def clip(layer: Layer) -> Meaning:
    require_valid("min" in layer.fields and "max" in layer.fields, "needs a min and a max")
    low, high = layer.fields["min"], layer.fields["max"]
    if high == math.inf:
        return Meaning(Power() if low == -math.inf else Maximum(low), [layer.x])
    return Meaning(Minimum(high) if low == -math.inf else piecewise.HardTanh(low, high), [layer.x])


STOCK: dict[str, Rule] = {
    "AbsVal": by_fields(unary.Abs),
    "BatchNorm": batch_norm,
    "Bias": scale_or_bias,
    "BNLL": by_fields(smooth.Softplus),
    "Concat": concat,
    "Convolution": windowed.convolution,
    "Crop": crop,
    "Deconvolution": windowed.convolution,
    "Dropout": by_fields(Dropout, "dropout_ratio"),
    "Eltwise": eltwise,
    "ELU": by_fields(smooth.ELU, "alpha"),
    "Embed": embed,
    "EuclideanLoss": losses.euclidean,
    "Exp": exponential,
    "Flatten": by_fields(Flatten, "axis", "end_axis"),
    "InnerProduct": inner_product,
    "Log": exponential,
    "LRN": lrn,
    "Pooling": windowed.pooling,
    "Power": by_fields(Power, "power", "scale", "shift"),
    "PReLU": prelu,
    "Reduction": reduction,
    "ReLU": by_fields(piecewise.ReLU, "negative_slope"),
    "Reshape": reshape,
    "Scale": scale_or_bias,
    "Sigmoid": by_fields(smooth.Sigmoid),
    "SigmoidCrossEntropyLoss": losses.sigmoid_cross_entropy,
    "Slice": slice_,
    "Softmax": by_fields(Softmax, "axis"),
    "SoftmaxWithLoss": losses.softmax_with_loss,
    "TanH": by_fields(smooth.Tanh),
    "Tile": tile,
    # The SSD fork's, but Relay's importer knows it.
    "Permute": by_fields(Permute, "order"),
}

FORKS: dict[str, Rule] = {
    "Clip": clip,
    "ConvolutionDepthwise": windowed.depthwise,
    "DepthwiseConvolution": windowed.depthwise,
    "Normalize": normalize,
    "ReLU6": by_fields(piecewise.ReLU6),
    "ShuffleChannel": by_fields(ChannelShuffle, "group"),
    "Swish": swish,
}

RULES = STOCK | FORKS

MANY_TOPS = ("Convolution", "Deconvolution", "Pooling", "Slice", "SoftmaxWithLoss")
NEVER_IN_PLACE = ("AbsVal", "Flatten", "Reshape")


def notes(layer: Layer) -> Iterator[str]:
    given = layer.fields.given
    for name in (name for name in FORK_FIELDS if name in layer.fields):
        stated = f"{name} (line {given[name].line})"
        yield f"Caffe 1.0 has no field {stated}; it is read as in {FORK_FIELDS[name]}"
    if "engine" in given and given["engine"].text in ("CUDNN", "2"):
        yield "engine: CUDNN is left out, since the layer runs on the CPU"
    if layer.type == "Dropout" and layer.training:
        yield "Dropout runs as at inference"


def meaning_of(layer: Layer) -> Meaning:
    """Raises `OutOfScope` if the layer means no case, and `Refused` if that is its own fault."""
    if layer.type not in RULES:
        raise OutOfScope(f"no operator stands for the layer type {layer.type}")
    require_valid(layer.bottoms, "has no bottom")
    require_valid(layer.tops == 1 or (layer.tops and layer.type in MANY_TOPS), "needs one top")
    in_place = layer.in_place and layer.type in NEVER_IN_PLACE
    require_valid(not in_place, f"Caffe refuses {layer.type} in place")
    meaning = RULES[layer.type](layer)
    meaning = dataclasses.replace(meaning, assumed=(*meaning.assumed, *notes(layer)))
    if layer.type in FORKS:
        return meaning.restated(
            f"neither Caffe 1.0 nor Relay's importer has {layer.type}; "
            "its meaning runs as stock layers"
        )
    return meaning
