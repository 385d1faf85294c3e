"""The names that become no case, and why."""

UNCOVERED = {
    **dict.fromkeys(
        ("gumbel_softmax", "gumbel_softmax hard"),
        "random, so there is no one right answer",
    ),
    **dict.fromkeys(
        ("batch_norm size_zero", "batch_norm size_zero_inference"),
        "its batch is empty, and the suite has no such case of batch_norm",
    ),
}
