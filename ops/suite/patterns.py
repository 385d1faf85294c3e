"""The graphs that runtimes rewrite, each under the names that their sources give the rewrite."""

from dataclasses import dataclass

from opparity.ops.binary import Add, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.concat import Concat
from opparity.ops.indexing.ranking import ArgMax
from opparity.ops.linear.matmul import Matmul
from opparity.ops.reductions.cumulative import CumSum
from opparity.ops.suite import blocks as b
from opparity.ops.suite import transformers as t
from opparity.ops.suite import updates as u
from opparity.ops.suite import written_out as f
from opparity.ops.suite.qdq import FULL_RANGE, SIGNED, USUAL
from opparity.ops.unary import Abs, Log, Sqrt
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.gaussian import GELU
from opparity.ops.unary.piecewise import HardTanh, ReLU, ReLU6
from opparity.ops.unary.power import Power
from opparity.ops.unary.smooth import Sigmoid


@dataclass(frozen=True)
class Pattern:
    name: str
    rewrites: str
    block: b.Block
    rank: int = 4
    """That of its input, by first choice."""


def pattern(name: str, rewrites: str, *blocks: b.Block, rank: int = 4) -> Pattern:
    return Pattern(name, rewrites, b.series(*blocks), rank)


relu, plus_other = b.apply(ReLU()), b.each(b.same, b.other, join=Add())
kept, dropped = b.reduction(keepdims=True), b.reduction(keepdims=False)
affine = b.series(b.by_column(Mul), b.by_column(Add))

PATTERNS = (
    # Around a convolution
    pattern(
        "conv_batch_norm",
        "ConvBNFusion SimplifyInference FoldBatchnormToConv2D",
        b.conv,
        b.batch_norm,
    ),
    pattern("conv_add", "ConvAddFusion", b.conv, b.by_channel(Add)),
    pattern("conv_mul", "ConvMulFusion ConvolutionMultiplyFusion", b.conv, b.by_channel(Mul)),
    pattern(
        "mul_conv", "MultiplyConvolutionFusion ForwardFoldScaleAxis", b.by_channel(Mul), b.conv
    ),
    pattern("conv_activation", "ConvActivationFusion FuseOps", b.conv, b.activation),
    pattern("conv_prelu", "FuseConvolutionAndSimpleOperation", b.conv, b.prelu),
    pattern(
        "conv_sum",
        "ConvAddActivationFusion FuseConvolutionSumAndConvolutionSumActivation",
        b.each(b.conv, b.pointwise, join=Add()),
        b.activation,
    ),
    pattern(
        "conv_pool_activation",
        "FuseConvolutionAndSimpleOperationThroughMaxPool",
        b.conv,
        b.max_pool,
        b.activation,
    ),
    pattern("scale_through_relu", "BackwardFoldScaleAxis", b.conv, relu, b.by_channel(Mul)),
    pattern(
        "strided_pointwise",
        "StridesOptimization",
        b.conv,
        b.activation,
        b.convolution(kernel=1, stride=2),
    ),
    pattern(
        "separable", "FuseConvolutionAndDWConvolution", b.pointwise, b.convolution(depthwise=True)
    ),
    pattern(
        "parallel_convs",
        "CombineParallelConv2D NchwcTransformer",
        b.each(b.pointwise, b.pointwise, b.pointwise, join=Concat(1)),
    ),
    pattern("conv_resize", "NchwcTransformer AlterOpLayout", b.conv, b.resize),
    pattern(
        "squeeze_excite", "NchwcTransformer", b.conv, b.each(b.same, b.global_pool, join=Mul())
    ),
    pattern(
        "deconv_arithmetic",
        "FuseDeconvolutionAndSimpleOperation",
        b.deconv,
        b.by_channel(Add),
        b.activation,
    ),
    pattern("pad_conv", "PadFusion FoldExplicitPadding", b.pad, b.conv),
    pattern("pad_deconv", "PadFusionConvolutionBackpropData", b.pad, b.deconv),
    pattern("pad_max_pool", "PadFusion FoldExplicitPadding", b.pad, b.max_pool),
    pattern("pad_avg_pool", "PadFusion PadFusionAvgPool FoldExplicitPadding", b.pad, b.avg_pool),
    # What Relay's Caffe importer does across layers
    pattern("batch_norm_scale", "op_fuse", b.bare_batch_norm, b.scale),
    pattern("caffe_block", "op_fuse", b.conv, b.bare_batch_norm, b.scale, relu),
    pattern("two_scales", "op_fuse", b.bare_batch_norm, b.each(b.scale, b.scale, join=Eltwise())),
    pattern("dropout", "EliminateDropout SimplifyInference", relu, b.apply(Dropout()), b.bias),
    # Around a matrix product
    pattern(
        "matmul_add",
        "MatMulAddFusion GemmActivationFusion",
        b.matmul,
        b.by_column(Add),
        b.activation,
        rank=2,
    ),
    pattern("matmul_mul", "MatMulMultiplyFusion", b.matmul, b.by_column(Mul), rank=3),
    pattern(
        "scaled_product", "MatMulScaleFusion", b.by_number(Mul), b.product, b.by_number(Div), rank=3
    ),
    pattern(
        "transpose_product", "MatmulTransposeFusion TransposeMatMul", b.transpose, b.product, rank=3
    ),
    pattern("product_transpose", "FuseTransposeMatmul", b.product, b.transpose, rank=3),
    pattern("transposed_dense", "GemmTransposeFusion", b.transpose, b.dense, b.transpose, rank=2),
    pattern("dense_sum", "GemmSumFusion", b.dense, plus_other, rank=2),
    pattern("matmul_batch_norm", "MatmulBNFusion", b.matmul, b.batch_norm, rank=2),
    pattern("two_products", "AdjustMatmulOrder", b.matmul, b.matmul, rank=3),
    pattern(
        "parallel_matmuls",
        "CombineParallelDense CombineParallelMatmul",
        b.each(b.matmul, b.matmul, b.matmul, join=Concat(-1)),
        rank=2,
    ),
    pattern("attention", "SDPAFusion", f.attention),
    # Operators that are written out
    pattern("layer_norm", "LayerNormFusion MVNFusion", f.standardised, affine, rank=3),
    pattern(
        "rms_norm",
        "SimplifiedLayerNormFusion RMSFusion",
        f.root_mean_square,
        b.by_column(Mul),
        rank=3,
    ),
    pattern(
        "skip_layer_norm", "SkipLayerNormFusion", b.by_column(Add), plus_other, b.layer_norm, rank=3
    ),
    pattern("unit_length", "NormalizeL2Fusion", f.unit_length, rank=3),
    pattern(
        "group_norm",
        "GroupNormalizationFusion",
        f.grouped_norm,
        b.by_channel(Mul),
        b.by_channel(Add),
    ),
    pattern("softmax", "SoftmaxFusion", f.exp_over_sum, rank=3),
    pattern("bias_softmax", "BiasSoftmaxFusion", plus_other, b.softmax, b.apply(Log()), rank=3),
    pattern("swish", "QuickGeluFusion SwishFusionWithSigmoid", f.swish, rank=2),
    pattern("swish_by_exp", "SwishFusionWithBeta", f.swish_by_exp, rank=2),
    pattern(
        "gelu",
        "FastGeluFusion BiasGeluFusion GeluFusionWithTanh",
        b.by_column(Add),
        f.tanh_gelu,
        rank=3,
    ),
    pattern("hard_sigmoid", "HSigmoidFusion", f.hard_sigmoid, rank=2),
    pattern("hard_swish", "HSwishFusion", f.hard_swish, rank=2),
    pattern("softplus", "SoftPlusFusion", f.softplus, rank=2),
    pattern("mish", "MishFusion SoftPlusToMishFusion", f.mish, rank=2),
    pattern("leaky_relu", "LeakyReluFusion", f.leaky_by_maximum, rank=3),
    pattern("prelu", "PReluFusion", f.leaky_by_sides, rank=3),
    pattern("gated", "GLUFusion", f.gated, rank=3),
    pattern("clamp", "ClampFusion", b.by_number(Maximum, -1.0), b.by_number(Minimum), rank=2),
    # Arithmetic
    pattern(
        "linear_sequence",
        "LinOpSequenceFusion SimplifyAdjacentMultiplyOrAdd",
        b.by_column(Add),
        b.by_number(Mul),
        affine,
        rank=3,
    ),
    pattern(
        "identities",
        "NoopElimination EliminateEltwise EliminateIdentity",
        b.activation,
        b.apply(Add(0.0)),
        b.apply(Mul(1.0)),
        b.activation,
        rank=2,
    ),
    pattern(
        "reciprocal",
        "DivMulFusion SimplifyRSqrt",
        b.apply(Abs()),
        b.apply(Sqrt()),
        b.apply(Div(1.0, True)),
        b.each(b.same, b.other, join=Mul()),
        rank=2,
    ),
    pattern(
        "powers",
        "ConvertToPowerStatic",
        b.by_number(Pow, 2.0),
        b.apply(Power(0.5, 2.0, 1.0)),
        rank=2,
    ),
    pattern(
        "two_clips",
        "FuseReluClip SimplifyExpr",
        relu,
        b.apply(HardTanh(-1.0, 2.0)),
        b.apply(HardTanh(0.5, 3.0)),
        rank=2,
    ),
    pattern(
        "casts",
        "CastElimination SimplifyConsecutiveCast EliminateConvert",
        b.cast,
        b.activation,
        rank=2,
    ),
    pattern(
        "twins",
        "CommonSubexpressionElimination EliminateCommonSubexpr SharedOpOptimization",
        b.each(b.activation, b.activation, join=Sub()),
        rank=2,
    ),
    pattern(
        "norm_arithmetic", "FuseMVNAndSimpleOperation", b.instance_norm, b.arithmetic, b.activation
    ),
    pattern("reduce_arithmetic", "FuseReduceAndSimpleOperation", kept, b.arithmetic, b.activation),
    pattern("resize_arithmetic", "FuseInterpolateAndSimpleOperation", b.resize, b.arithmetic),
    # Moving data
    pattern("two_transposes", "TransposeFuse SimplifyTranspose", b.transpose, b.transpose),
    *(
        pattern(f"transposed_{name}", "TransposeOptimizer TransposeSinking", b.transposed(block))
        for name, block in {
            "arithmetic": b.arithmetic,
            "reduce": kept,
            "softmax": b.softmax,
            "pad": b.pad,
            "slice": b.crop,
            "concat": b.concat,
            "split": b.split,
            "repeat": b.repeat,
            "unsqueeze": b.unsqueeze,
            "select": b.select,
            "resize": b.resize,
            "pool": b.max_pool,
            "conv": b.conv,
            "reshape": b.reshape,
        }.items()
    ),
    pattern("reduce_transpose", "TSReductionBackward", dropped, b.transpose),
    pattern("transpose_reduce", "TransposeReduction", b.transpose, dropped),
    pattern("two_reductions", "ReduceMerge", dropped, dropped),
    pattern("reduce_reshape", "ReduceReshapeFusion", dropped, b.reshape),
    pattern("unsqueeze_reduce", "PullUnsqueezeThroughReduce", b.unsqueeze, dropped, rank=3),
    pattern("reshape_reduce", "PullReshapeThroughReduce", b.reshape, dropped),
    pattern("stack_reduce", "ConcatReduceFusion", f.stacked, rank=2),
    pattern(
        "two_reshapes", "ReshapeFusion ReshapeSequenceFusion SimplifyReshape", b.reshape, b.reshape
    ),
    pattern("reshaped_arithmetic", "MoveEltwiseUpThroughDataMov", b.reshaped(b.arithmetic)),
    pattern("reshaped_softmax", "CanonicalizeOps", b.reshaped(b.softmax)),
    pattern("channel_shuffle", "ShuffleChannelsFusion", f.shuffle),
    pattern("depth_to_space", "DepthToSpaceFusion", f.depth_to_space),
    pattern("space_to_depth", "SliceConcatToSpaceToDepthFusion", f.space_to_depth),
    pattern("split_concat", "EliminateSplitConcat", f.rejoined, b.activation, rank=3),
    pattern("concat_slices", "EliminateConcatStridedSlice", f.unjoined, rank=3),
    pattern(
        "slices", "GatherSliceToSplitFusion GroupedSliceToVSplitOptimization", f.sliced_up, rank=3
    ),
    pattern("two_slices", "SliceSequenceToSingleSlice", b.crop, b.crop, rank=3),
    pattern("two_concats", "ConcatFusion", b.concat, b.concat, rank=3),
    pattern("restacked", "SplitSqueezeConcatFusion", f.restacked, rank=3),
    pattern("two_resizes", "InterpolateSequenceFusion", b.resize, b.resize),
    pattern("unsqueeze_select", "EliminateUnsqueezeGather", b.unsqueeze, b.select, rank=3),
    pattern("concat_abs", "AbsSinking", b.concat, b.apply(Abs()), rank=2),
    pattern("repeat_product", "BroadcastMatMulFusion", b.repeat, b.product, rank=3),
    pattern("reshaped_matmul", "ReshapeSinkingMatMul", f.flattened_matmul, rank=3),
    pattern("grouped_conv", "ConvolutionToGroupConvolutionFusion", f.grouped_conv),
    pattern("reversed_channels", "ReverseInputChannelsFusion", f.reversed_channels, b.conv),
    pattern("rotary", "RoPEFusion", f.rotary),
    pattern("two_pads", "EliminatePad", b.pad, b.pad),
    pattern("upsampling", "NearestNeighborUpsamplingFusion", f.doubled),
    pattern("repeat_arithmetic", "BroadcastElementwiseFusion", b.repeat, b.arithmetic, rank=2),
    # With masks and indices. New patterns go last, since a pattern's place picks its near miss.
    pattern("erf_gelu", "GeluFusion GeluFusionWithErfOne", t.erf_gelu, rank=3),
    pattern("bias_gelu", "BiasGeluFusion", b.by_column(Add), b.apply(GELU()), rank=3),
    pattern("masked_attention", "AttentionFusion SDPAFusion", t.masked_attention),
    pattern("not_where", "NotWhereFusion", t.unless, relu, rank=2),
    pattern("constant_where", "SelectWithOneValueCondition", t.one_sided, rank=2),
    pattern("compare_where", "FuseOps", t.leaky_by_where, rank=2),
    pattern("by_norm", "ReduceL2Decomposition NormalizeL2Fusion", t.by_norm, rank=3),
    pattern(
        "transpose_gather", "TSGatherForward GatherNopElimination", b.transpose, t.picked, rank=3
    ),
    pattern("transpose_cumsum", "TSCumSumForward", b.transpose, b.apply(CumSum(1)), rank=3),
    pattern("transpose_argmax", "TransposeOptimizer", b.transpose, b.apply(ArgMax(1)), rank=3),
    # Quantised
    *(
        pattern(f"qdq_{name}", "QDQSelectorActionTransformer LowPrecision", block, rank=rank)
        for name, (rank, block) in {
            "conv": (4, USUAL.around(USUAL.conv)),
            "signed_conv": (4, SIGNED.around(SIGNED.conv)),
            "full_range_conv": (4, FULL_RANGE.around(FULL_RANGE.conv)),
            "dense": (2, USUAL.around(USUAL.dense)),
            "matmul": (3, SIGNED.around(SIGNED.matmul)),
            "product": (3, USUAL.joined(Matmul())),
            "add": (4, USUAL.joined(Add())),
            "mul": (4, SIGNED.joined(Mul())),
            "concat": (4, USUAL.joined(Concat(1), 0.021)),
            "where": (2, USUAL.around(USUAL.chosen)),
            "avg_pool": (4, USUAL.around(b.avg_pool)),
            "global_pool": (4, SIGNED.around(b.global_pool, scale=0.007)),
            "sigmoid": (2, USUAL.around(b.apply(Sigmoid()), scale=1 / 255, offset=-128)),
            "leaky_relu": (2, SIGNED.around(b.apply(ReLU(0.25)))),
            "softmax": (3, USUAL.around(b.softmax, scale=1 / 255, offset=-128)),
            "max_pool": (4, b.series(USUAL.pair(), b.max_pool, USUAL.pair())),
            "resize": (4, b.series(SIGNED.pair(), b.resize, SIGNED.pair())),
            "pad": (4, b.series(USUAL.pair(), b.pad, USUAL.pair())),
        }.items()
    ),
    pattern("qdq_relu", "ReluQuantFusion", USUAL.around(USUAL.conv, relu, offset=-128)),
    pattern("qdq_clip", "ClipQuantFusion", USUAL.around(b.apply(ReLU6()), offset=-128), rank=2),
    pattern("qdq_twice", "DoubleQDQPairsRemover FakeQuantizeFusion", USUAL.around(), rank=2),
    pattern(
        "qdq_transposed",
        "TransposeOptimizer PullTransposeThroughFQUp",
        b.transposed(SIGNED.pair(per_axis=True)),
    ),
    pattern("quantised_weights", "DQMatMulToMatMulNBits", USUAL.matmul, rank=3),
    pattern(
        "dynamic_quantisation",
        "MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion",
        USUAL.dynamic,
        b.by_column(Add),
        rank=3,
    ),
    pattern(
        "shared_dynamic_quantisation",
        "MatMulIntegerToFloatFusion",
        lambda x, d: USUAL.dynamic(x, d, shown=True),
        rank=2,
    ),
    # Updates in place. A copy that overlaps is right as long as one vector holds it all.
    *(pattern(name, u.REWRITES, program, rank=3) for name, program in u.PROGRAMS.items()),
)
