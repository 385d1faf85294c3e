"""The names that become no case, and why."""


def lacking(what: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, f"no operator {what}")


UNCOVERED = {
    **dict.fromkeys(
        ("alpha_dropout", "feature_alpha_dropout", "dropout2d", "dropout2d batched", "dropout3d"),
        "random in training; at inference it is the identity, as dropout is",
    ),
    "rrelu": "random in training; at inference it is leaky_relu with the mean slope",
    **dict.fromkeys(
        ("fractional_max_pool2d", "gumbel_softmax", "gumbel_softmax hard"),
        "random, so there is no one right answer",
    ),
    **dict.fromkeys(
        ("batch_norm size_zero", "batch_norm size_zero_inference"),
        "its batch is empty, and empty tensors are not tested",
    ),
    "softmax with_all_args": "it asks for a float64 result, and the error bounds are for float32",
    "mse_loss with_grad": "it differs only in its gradient, and only forward results are tested",
    **lacking("convolves in the (time, batch, channel) layout", "conv_tbc"),
    **lacking("scatters values to pooling indices", "max_unpool1d", "max_unpool2d", "max_unpool3d"),
    **lacking("computes a bilinear form", "bilinear"),
    **lacking("reduces bags of embeddings", "embedding_bag"),
    **lacking("makes or samples a grid of coordinates", "affine_grid", "grid_sample"),
    **lacking("turns sliding blocks into columns, or back", "unfold", "fold"),
    **lacking("compares pairs of vectors", "pairwise_distance", "pdist", "cosine_similarity"),
    **lacking(
        "computes this loss",
        "poisson_nll_loss",
        "poisson_nll_loss full",
        "margin_ranking_loss",
        "hinge_embedding_loss",
        "soft_margin_loss",
        "multilabel_soft_margin_loss",
        "cosine_embedding_loss",
        "triplet_margin_loss",
        "multilabel_margin_loss",
        "multi_margin_loss",
        "ctc_loss",
    ),
}
