"""What the dialect and the reader both know of ncnn's param format: above all, its field numbers.

A tuple holds the numbers of one field for several axes, with the innermost axis last.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final, Self

from opparity.ops.reductions import reduce
from opparity.ops.reductions.min_prod_l2 import ReduceL2, ReduceMin, ReduceProd

MAGIC = 7767517
ARRAY = -23300
"""An array's key may be written as this minus its number, and then starts with its length."""

SHAPE_HINTS = 30
FEATURE_MASK = 31
"""The last key. It turns kernels off, and leaves the meaning alone."""

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
FIELD = re.compile(rf'-?[0-9]{{1,5}}=(?:{NUMBER}(?:,{NUMBER})*|"[!#-~]*")')

REQUANTISES = 100
"""Added to a convolution's int8_scale_term if its output is int8 too."""

UNSET = -233
SAME_UPPER, SAME_LOWER = -233, -234

Keys = Mapping[str, int | tuple[int, ...]]


def _numbered(names: str, **others: int | tuple[int, ...]) -> Keys:
    return {name: key for key, name in enumerate(names.split())} | others


_SHAPE = _numbered("w h c", d=11)
_FILTERS = _numbered(
    "num_output",
    kernel=(21, 11, 1),
    dilation=(22, 12, 2),
    stride=(23, 13, 3),
    pad_before=(24, 14, 4),
    pad_after=(17, 16, 15),
    bias_term=5,
    weight_data_size=6,
    group=7,
    int8_scale_term=8,
    activation_type=9,
    activation_params=10,
)
_CONVOLUTION = {**_FILTERS, "pad_value": 18, "dynamic_weight": 19}
_DECONVOLUTION = {**_FILTERS, "output_pad": (20, 19, 18), "dynamic_weight": 28}
_POOLING = _numbered(
    "pooling_type",
    kernel=(21, 11, 1),
    stride=(22, 12, 2),
    pad_before=(23, 13, 3),
    pad_after=(16, 15, 14),
    global_pooling=4,
    pad_mode=5,
    count_include_pad=6,
    adaptive_pooling=7,
    out_size=(28, 18, 8),
)
_BLOCKS = {
    key: _FILTERS[key] for key in ("kernel", "dilation", "stride", "pad_before", "pad_after")
}
_RECURRENT = _numbered("num_output weight_data_size direction", int8_scale_term=8)

RANK_SUFFIX = {1: "1D", 2: "", 3: "3D"}

KEYS: Mapping[str, Keys] = {
    **{
        f"{kind}{grouped}{suffix}": keys
        for grouped in ("", "DepthWise")
        for rank, suffix in RANK_SUFFIX.items()
        for kind, keys in (
            ("Convolution", _CONVOLUTION),
            (
                "Deconvolution",
                {**_DECONVOLUTION, "out_size": (27, 26, 25) if rank > 2 else (21, 20)},
            ),
        )
    },
    **{f"Pooling{suffix}": _POOLING for suffix in RANK_SUFFIX.values()},
    "BatchNorm": _numbered("channels eps"),
    "Bias": _numbered("bias_data_size"),
    "BinaryOp": _numbered("op_type with_scalar b"),
    "Cast": _numbered("type_from type_to"),
    "CELU": _numbered("alpha"),
    "Clip": _numbered("min max"),
    "Concat": _numbered("axis"),
    "Crop": _numbered(
        "woffset hoffset coffset outw outh outc woffset2 hoffset2 coffset2 starts ends axes",
        doffset=13,
        outd=14,
        doffset2=15,
        starts_expr=19,
        ends_expr=20,
        axes_expr=21,
    ),
    "CumulativeSum": _numbered("axis"),
    "Dequantize": _numbered("scale_data_size bias_data_size"),
    "Dropout": _numbered("scale"),
    "Eltwise": _numbered("op_type coeffs"),
    "ELU": _numbered("alpha"),
    "Embed": _numbered("num_output input_dim bias_term weight_data_size", int8_scale_term=18),
    "Exp": _numbered("base scale shift"),
    "ExpandDims": {"axes": 3},
    "Flip": _numbered("axes"),
    "GELU": _numbered("fast_gelu"),
    "Gemm": _numbered(
        "alpha beta trans_a trans_b constant_a constant_b constant_c m n k broadcast_c",
        output_n1m=11,
        output_elempack=12,
        output_elemtype=13,
        output_transpose=14,
        tile=(20, 21, 22),
        int8_scale_term=18,
    ),
    "GLU": _numbered("axis"),
    "GroupNorm": _numbered("group channels eps affine"),
    "HardSigmoid": _numbered("alpha beta"),
    "HardSwish": _numbered("alpha beta"),
    "InnerProduct": _numbered(
        "num_output bias_term weight_data_size",
        int8_scale_term=8,
        activation_type=9,
        activation_params=10,
    ),
    "Input": _SHAPE,
    "InstanceNorm": _numbered("channels eps affine"),
    "Interp": _numbered(
        "resize_type height_scale width_scale",
        scale=(1, 2),
        out_size=(3, 4),
        dynamic_target_size=5,
        align_corner=6,
        size_expr=9,
    ),
    "LayerNorm": _numbered("affine_size eps affine"),
    "Log": _numbered("base scale shift"),
    "LRN": _numbered("region_type local_size alpha beta bias"),
    "MatMul": _numbered("trans_b"),
    "MemoryData": _SHAPE,
    "LSTM": {**_RECURRENT, "hidden_size": 3},
    **dict.fromkeys(("GRU", "RNN"), _RECURRENT),
    "Einsum": _numbered("equation"),
    "PriorBox": _numbered("min_sizes max_sizes aspect_ratios", flip=7, image_size=(10, 9)),
    "ROIAlign": _numbered(
        "pooled_width pooled_height spatial_scale sampling_ratio aligned version"
    ),
    "ROIPooling": _numbered("pooled_width pooled_height"),
    "GridSample": _numbered("sample_type padding_mode align_corner permute_fusion"),
    "Unfold": {**_BLOCKS, "pad_value": 18},
    "Fold": {**_BLOCKS, "out_size": (21, 20)},
    "Spectrogram": _numbered(
        "n_fft power hoplen winlen window_type center pad_type normalized onesided"
    ),
    "DeformableConv2D": _FILTERS,
    "MultiHeadAttention": _numbered(
        "embed_dim num_heads weight_data_size kdim vdim attn_mask scale kv_cache",
        int8_scale_term=18,
    ),
    "Normalize": _numbered(
        "across_spatial channel_shared eps scale_data_size across_channel", eps_mode=9
    ),
    "Padding": _numbered("", before=(7, 0, 2), after=(8, 1, 3), type=4, value=5, per_channel=6),
    "Permute": _numbered("order_type"),
    "PixelShuffle": _numbered("factor mode"),
    "Power": _numbered("power scale shift"),
    "PReLU": _numbered("num_slope"),
    "Quantize": _numbered("scale_data_size"),
    "Reduction": _numbered("operation reduce_all coeff axes keepdims fixbug0"),
    "ReLU": _numbered("slope"),
    "Reorg": _numbered("factor mode"),
    "Requantize": _numbered(
        "scale_data_size scale_out_data_size bias_data_size activation_type activation_params"
    ),
    "Reshape": {**_SHAPE, "permute": 3, "shape_expr": 6, "batch_in": 12, "batch_out": 13},
    "RMSNorm": _numbered("affine_size eps affine"),
    "RotaryEmbed": _numbered("interleaved"),
    "SDPA": {"attn_mask": 5, "scale": 6, "kv_cache": 7, "int8_scale_term": 18},
    "Scale": _numbered("scale_data_size bias_term"),
    "SELU": _numbered("alpha scale"),
    "Shrink": _numbered("bias lambd"),
    "ShuffleChannel": _numbered("group reverse"),
    "Slice": _numbered("slices axis indices"),
    "Softmax": _numbered("axis fixbug0"),
    "Squeeze": _numbered("w h c axes", d=11),
    "Threshold": _numbered("threshold"),
    "Tile": _numbered("axis tiles repeats"),
    "UnaryOp": _numbered("op_type"),
}

AXIS_NAMES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
"""What a Mat of each rank calls its axes, outermost first."""

# The values of the fields that choose an operation, in ncnn's order.
BINARY_OPS = (
    *("add", "sub", "mul", "div", "max", "min", "pow", "rsub", "rdiv", "rpow", "atan2", "ratan2"),
    *("fmod", "rfmod", "logaddexp", "floor_divide", "rfloor_divide", "remainder", "rremainder"),
)
UNARY_OPS = (
    *("abs", "neg", "floor", "ceil", "square", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "reciprocal", "tanh", "log10", "round", "trunc", "sign", "expm1"),
    *("sinh", "asinh", "cosh", "acosh", "atanh", "log1p"),
)
DIRECTIONS: Final = ("forward", "reverse", "bidirectional")
SAMPLE_TYPES: Final = (None, "linear", "nearest", "cubic")
SAMPLE_PADDINGS: Final = (None, "zeros", "border", "reflection")
REDUCTIONS = (
    *("sum", "asum", "sumsq", "mean", "max", "min", "prod", "l1", "l2", "logsum", "logsumexp"),
)
REDUCERS: Mapping[str, type[reduce.Reduction]] = {
    op.name.removeprefix("reduce_"): op
    for op in (
        *(reduce.ReduceSum, reduce.ReduceMean, reduce.ReduceAsum, reduce.ReduceSumsq),
        *(reduce.ReduceMax, reduce.ReduceLogsumexp, ReduceMin, ReduceProd, ReduceL2),
    )
} | {"l1": reduce.ReduceAsum}


@dataclass(frozen=True)
class BlobRef:
    """A blob that a layer reads: `x1`, `x0:1x6`, or `:1x3x8x8` where only its shape counts."""

    position: int | None
    """Among the inputs of the case."""
    shape: tuple[int, ...] = ()
    """Where it has other axes of extent 1 than that input, or the layer `follows_size`."""

    @classmethod
    def of(cls, text: str) -> Self:
        name, _, shape = text.partition(":")
        return cls(int(name[1:]) if name else None, _shape_of(shape))

    def __str__(self) -> str:
        name = "" if self.position is None else f"x{self.position}"
        return f"{name}:{_shape_text(self.shape)}".rstrip(":")


@dataclass(frozen=True)
class WrittenLayer:
    """A user's layer without its names, as in `Bias 0=1 reads=x0:1x3x4 writes=1x3x4`."""

    kind: str
    fields: tuple[str, ...] = ()
    reads: tuple[BlobRef, ...] = ()
    """Empty if it reads, in order and as they are, the case's inputs that are not weights."""
    writes: tuple[int, ...] = ()
    """The output blob's shape, where it has other axes of extent 1 than the case's output."""

    @classmethod
    def of(cls, text: str) -> Self | None:
        if not (match := _WRITTEN.fullmatch(text)):
            return None
        reads = tuple(BlobRef.of(part) for part in (match["reads"] or "").split(",") if part)
        fields = tuple(match["fields"].split())
        return cls(match["kind"], fields, reads, _shape_of(match["writes"] or ""))

    def stated(self, name: str, axis: int = -1) -> str:
        """The text of a field, or nothing."""
        key = KEYS.get(self.kind, {}).get(name)
        number = key[axis] if isinstance(key, tuple) else key
        return dict(word.split("=", 1) for word in self.fields).get(str(number), "")

    @property
    def pads_same(self) -> bool:
        by_pads = self.stated("pad_before") in (str(SAME_UPPER), str(SAME_LOWER))
        by_mode = self.stated("pad_mode") in ("2", "3")
        return by_mode or (by_pads and self.kind.startswith("Convolution"))

    @property
    def follows_size(self) -> bool:
        """Whether the fields may mean other attributes on an input of another size."""
        copies = self.kind.startswith("Pooling") and any(f"={UNSET}" in w for w in self.fields)
        return self.kind == "Crop" or self.pads_same or copies or bool(self.stated("size_expr"))

    def __str__(self) -> str:
        notes = {"reads": ",".join(map(str, self.reads)), "writes": _shape_text(self.writes)}
        return " ".join([self.kind, *self.fields, *(f"{k}={v}" for k, v in notes.items() if v)])


_EXTENTS = r"[0-9]{1,12}(?:x[0-9]{1,12})*"
_OPERAND = rf"(?:x[0-9]{{1,9}}(?::{_EXTENTS})?|:{_EXTENTS})"
_WRITTEN = re.compile(
    rf"(?P<kind>\w+)(?P<fields>(?: {FIELD.pattern})*)"
    rf"(?: reads=(?P<reads>{_OPERAND}(?:,{_OPERAND})*))?(?: writes=(?P<writes>{_EXTENTS}))?"
)


def _shape_of(text: str) -> tuple[int, ...]:
    return tuple(int(extent) for extent in text.split("x") if extent)


def _shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def key_number(key: str) -> int:
    """A field's number, whether or not it is written as an array."""
    return ARRAY - int(key) if int(key) <= ARRAY else int(key)
