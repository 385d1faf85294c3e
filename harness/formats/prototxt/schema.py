"""The fields of caffe.proto that bear on a layer's result, with their types and defaults."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from opparity.harness.formats.prototxt.syntax import Field, Malformed, Message, Quoted
from opparity.ops.tensor import OutOfScope

INTEGER = re.compile(r"[+-]?(?:(0[xX][\da-fA-F]{1,16})|(0[0-7]{0,22})|([1-9]\d{0,18}))", re.ASCII)
REAL = re.compile(
    r"([+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|inf(?:inity)?|nan))f?",
    re.ASCII | re.IGNORECASE,
)
BOOLEANS = {
    **dict.fromkeys(("true", "True", "t", "1"), True),
    **dict.fromkeys(("false", "False", "f", "0"), False),
}


class Refused(OutOfScope):
    """Caffe refuses the layer, in a way that no invalid case can stand for."""


def require_valid(condition: object, problem: str) -> None:
    if not condition:
        raise Refused(problem)


def bare(field: Field) -> str:
    if isinstance(field.text, Quoted):
        raise Malformed(field.line, f"{field.name} takes no quotes")
    return field.text


def integer(field: Field) -> int:
    if not (digits := INTEGER.fullmatch(bare(field))):
        raise Malformed(field.line, f"{field.name} takes an integer, not {field.text[:40]!r}")
    return int(field.text, 16 if digits[1] else 8 if digits[2] else 10)


def count(field: Field) -> int:
    if not 0 <= (value := integer(field)) < 1 << 32:
        raise Malformed(field.line, f"{field.name} takes an unsigned 32-bit integer, not {value}")
    return value


def real(field: Field) -> float:
    if not (number := REAL.fullmatch(bare(field))):
        raise Malformed(field.line, f"{field.name} takes a number, not {field.text[:40]!r}")
    return float(number[1])


def flag(field: Field) -> bool:
    if bare(field) not in BOOLEANS:
        raise Malformed(field.line, f"{field.name} takes true or false, not {field.text[:40]!r}")
    return BOOLEANS[field.text]


def dims(field: Field) -> Mapping[str, tuple[int, ...]]:
    return {"dim": tuple(map(integer, field.block.all("dim")))}


def one_of(*names: str, first: int = 0) -> Callable[[Field], str]:
    """An enum, whose values may be written by number too."""
    spellings = {str(number): name for number, name in enumerate(names, first)}
    spellings |= {name: name for name in names}

    def enum(field: Field) -> str:
        if bare(field) not in spellings:
            stated = f"{field.name}: {field.text[:40]} on line {field.line}"
            raise Refused(f"{stated} is not among {', '.join(names)}")
        return spellings[field.text]

    return enum


Rule = tuple[Callable[[Field], Any], Any]
"""How a field is read, and its default: () if it repeats, None if only its presence can tell."""

PHASE = one_of("TRAIN", "TEST")
AXIS: Rule = (integer, 1)
COUNTS: Rule = (count, ())
OPTIONAL_COUNT: Rule = (count, None)
H_AND_W = {
    f"{name}_{side}": OPTIONAL_COUNT for name in ("kernel", "stride", "pad") for side in "hw"
}
AFFINE: dict[str, Rule] = {"scale": (real, 1.0), "shift": (real, 0.0)}

BLOCKS: Mapping[str, Mapping[str, Rule]] = {
    "batch_norm_param": {
        "use_global_stats": (flag, None),
        "moving_average_fraction": (real, 0.999),
        "eps": (real, 1e-5),
    },
    "bias_param": {"axis": AXIS, "num_axes": (integer, 1)},
    "concat_param": {"axis": AXIS, "concat_dim": OPTIONAL_COUNT},
    "convolution_param": {
        "num_output": (count, 0),
        "bias_term": (flag, True),
        **dict.fromkeys(("kernel_size", "stride", "pad", "dilation"), COUNTS),
        **H_AND_W,
        "group": (count, 1),
        "axis": AXIS,
        "force_nd_im2col": (flag, False),
    },
    "crop_param": {"axis": (integer, 2), "offset": COUNTS},
    "dropout_param": {"dropout_ratio": (real, 0.5)},
    "eltwise_param": {"operation": (one_of("PROD", "SUM", "MAX"), "SUM"), "coeff": (real, ())},
    "elu_param": {"alpha": (real, 1.0)},
    "embed_param": {"num_output": (count, 0), "input_dim": (count, 0), "bias_term": (flag, True)},
    "exp_param": {"base": (real, -1.0), **AFFINE},
    "flatten_param": {"axis": AXIS, "end_axis": (integer, -1)},
    "inner_product_param": {
        "num_output": (count, 0),
        "bias_term": (flag, True),
        "axis": AXIS,
        "transpose": (flag, False),
    },
    "log_param": {"base": (real, -1.0), **AFFINE},
    "loss_param": {
        "ignore_label": (integer, None),
        "normalization": (one_of("FULL", "VALID", "BATCH_SIZE", "NONE"), None),
        "normalize": (flag, None),
    },
    "lrn_param": {
        "local_size": (count, 5),
        "alpha": (real, 1.0),
        "beta": (real, 0.75),
        "norm_region": (one_of("ACROSS_CHANNELS", "WITHIN_CHANNEL"), "ACROSS_CHANNELS"),
        "k": (real, 1.0),
    },
    "mvn_param": {
        "normalize_variance": (flag, True),
        "across_channels": (flag, False),
        "eps": (real, 1e-9),
    },
    "pooling_param": {
        "pool": (one_of("MAX", "AVE", "STOCHASTIC"), "MAX"),
        "kernel_size": OPTIONAL_COUNT,
        "stride": (count, 1),
        "pad": (count, 0),
        **H_AND_W,
        "global_pooling": (flag, False),
        # A later Caffe's field, and the forks' name for it.
        "round_mode": (one_of("CEIL", "FLOOR"), None),
        "ceil_mode": (flag, None),
    },
    "power_param": {"power": (real, 1.0), **AFFINE},
    "prelu_param": {"channel_shared": (flag, False)},
    "reduction_param": {
        "operation": (one_of("SUM", "ASUM", "SUMSQ", "MEAN", first=1), "SUM"),
        "axis": (integer, 0),
        "coeff": (real, 1.0),
    },
    "relu_param": {"negative_slope": (real, 0.0)},
    "reshape_param": {"shape": (dims, None), "axis": (integer, 0), "num_axes": (integer, -1)},
    "scale_param": {"axis": AXIS, "num_axes": (integer, 1), "bias_term": (flag, False)},
    "slice_param": {"axis": AXIS, "slice_point": COUNTS, "slice_dim": OPTIONAL_COUNT},
    "softmax_param": {"axis": AXIS},
    "threshold_param": {"threshold": (real, 0.0)},
    "tile_param": {"axis": AXIS, "tiles": (integer, 0)},
    # Forks, and a later Caffe.
    "clip_param": {"min": (real, None), "max": (real, None)},
    "norm_param": {
        "across_spatial": (flag, True),
        "channel_shared": (flag, True),
        "eps": (real, 1e-10),
    },
    "permute_param": {"order": COUNTS},
    "shuffle_channel_param": {"group": (count, 1)},
    "swish_param": {"beta": (real, 1.0)},
}

FORK_BLOCKS = ("clip_param", "norm_param", "permute_param", "shuffle_channel_param", "swish_param")
FORK_FIELDS = {"round_mode": "a later Caffe", "ceil_mode": "a fork"}
"""The fields above that Caffe 1.0 lacks in a layer of its own, and who has them."""

CONVOLUTION = ("convolution_param",)
BLOCKS_BY_TYPE = {
    "Deconvolution": CONVOLUTION,
    "ConvolutionDepthwise": CONVOLUTION,
    "DepthwiseConvolution": CONVOLUTION,
    "Normalize": ("norm_param",),
    "SoftmaxWithLoss": ("loss_param", "softmax_param"),
    "SigmoidCrossEntropyLoss": ("loss_param",),
}
BLOCK_BY_LETTERS = {name.removesuffix("_param").replace("_", ""): name for name in BLOCKS}


def blocks_of(layer_type: str) -> tuple[str, ...]:
    """The blocks that a layer of this type reads; Caffe lets any other stand unread."""
    named_alike = BLOCK_BY_LETTERS.get(layer_type.lower())
    return BLOCKS_BY_TYPE.get(layer_type, (named_alike,) if named_alike else ())


@dataclass(frozen=True)
class Fields:
    """A layer's typed fields by block. Indexing falls back on the defaults; `in` does not."""

    stated: Mapping[str, Mapping[str, Any]]
    given: Mapping[str, Field]
    """As the file has them, those without effect too."""

    @classmethod
    def of(cls, layer_type: str, layer: Message) -> "Fields":
        """Other fields than those of `BLOCKS` are for `vocabulary` to judge."""
        stated: dict[str, dict[str, Any]] = {block: {} for block in blocks_of(layer_type)}
        given = {}
        for block, values in stated.items():
            repeats: dict[str, list[Any]] = {}
            for field in (field for item in layer.all(block) for field in item.block.fields):
                given[field.name] = field
                if field.name in BLOCKS[block]:
                    repeats.setdefault(field.name, []).append(BLOCKS[block][field.name][0](field))
            for name, items in repeats.items():
                values[name] = tuple(items) if BLOCKS[block][name][1] == () else items[-1]
        return cls(stated, given)

    def __contains__(self, name: str) -> bool:
        return any(name in values for values in self.stated.values())

    def __getitem__(self, name: str) -> Any:
        block = next(block for block in self.stated if name in BLOCKS[block])
        return self.stated[block].get(name, BLOCKS[block][name][1])
