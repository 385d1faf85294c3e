"""What the dialect and the reader both know of ncnn's param format: above all, its field numbers.

A tuple holds the numbers of one field for several axes, with the innermost axis last.
"""

from collections.abc import Mapping

MAGIC = 7767517
ARRAY = -23300
"""An array's key may be written as this minus its number, and then starts with its length."""

SHAPE_HINTS = 30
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
    ),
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
        output_transpose=14,
        int8_scale_term=18,
    ),
    "GLU": _numbered("axis"),
    "GroupNorm": _numbered("group channels eps affine"),
    "HardSigmoid": _numbered("alpha beta"),
    "HardSwish": _numbered("alpha beta"),
    "InnerProduct": _numbered(
        "num_output bias_term weight_data_size", int8_scale_term=8, activation_type=9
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
    "Normalize": _numbered(
        "across_spatial channel_shared eps scale_data_size across_channel", eps_mode=9
    ),
    "Padding": _numbered("", before=(7, 0, 2), after=(8, 1, 3), type=4, value=5, per_channel=6),
    "Permute": _numbered("order_type"),
    "PixelShuffle": _numbered("factor mode"),
    "Power": _numbered("power scale shift"),
    "PReLU": _numbered("num_slope"),
    "Reduction": _numbered("operation reduce_all coeff axes keepdims fixbug0"),
    "ReLU": _numbered("slope"),
    "Reorg": _numbered("factor mode"),
    "Reshape": {**_SHAPE, "permute": 3, "shape_expr": 6, "batch_in": 12, "batch_out": 13},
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
BINARY_OPS = ("add", "sub", "mul", "div", "max", "min", "pow", "rsub", "rdiv", "rpow")
UNARY_OPS = (
    *("abs", "neg", "floor", "ceil", "square", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "reciprocal", "tanh", "log10", "round", "trunc", "sign", "expm1"),
    *("sinh", "asinh", "cosh", "acosh", "atanh", "log1p"),
)
REDUCTIONS = (
    *("sum", "asum", "sumsq", "mean", "max", "min", "prod", "l1", "l2", "logsum", "logsumexp"),
)
