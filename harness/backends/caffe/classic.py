"""The operators of the convolutional nets that Caffe was made for."""

CLASSIC = frozenset(
    """abs adaptive_avg_pool adaptive_max_pool add avg_pool batch_norm bias_add
    binary_cross_entropy binary_cross_entropy_with_logits cast celu channel_shuffle concat conv
    conv_transpose crop div dropout eltwise elu embed exp flatten glu group_norm hardshrink
    hardsigmoid hardswish hardtanh huber_loss inner_product instance_norm interpolate kl_div
    l1_loss layer_norm log log_softmax lp_pool lrn matmul max_pool maximum minimum mse_loss mul
    neg nll_loss normalize one_hot pad permute pixel_shuffle pixel_unshuffle pow power prelu
    reduce_asum reduce_logsumexp reduce_max reduce_mean reduce_sum reduce_sumsq relu relu6
    repeat reshape scale select selu sigmoid silu slice smooth_l1_loss softmax
    softmax_cross_entropy softmin softplus softsign split sqrt sub tanh tanhshrink threshold
    unsqueeze
    """.split()  # noqa: SIM905
)
