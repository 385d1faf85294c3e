"""Implementations of softmax cross-entropy."""

from dataclasses import replace

import numpy as np

from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16, lane_sum, running_sum
from opparity.ops.reductions.softmax import neg_log_softmax
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy as Loss
from opparity.ops.tensor import Array


def finish(op: Loss, surprises: Array, labels: Array) -> Array:
    targets = op.targets(surprises, labels)
    losses = np.where(targets, targets * surprises, 0).sum(1)
    if op.reduction == "none":
        return np.asarray(losses)
    counted = np.float32(targets.any(1).sum() if op.reduction == "mean" else 1)
    return running_sum(losses.ravel()) / (max(counted, 1) if op.all_ignored == "zero" else counted)


@mutant(Loss)
def maximum_added_back(op: Loss, logits: Array, labels: Array) -> Array:
    top = logits.max(1, keepdims=True)
    total = running_sum(np.exp(logits - top).swapaxes(0, 1))[:, None]
    return finish(op, np.log(total) + top - logits, labels)


@honest(Loss)
def shifted_by_the_maximum(op: Loss, logits: Array, labels: Array) -> Array:
    shifted = logits - logits.max(1, keepdims=True)
    total = running_sum(np.exp(shifted).swapaxes(0, 1))[:, None]
    return finish(op, np.log(total) - shifted, labels)


@honest(Loss)
def base_two_in_vector_lanes(op: Loss, logits: Array, labels: Array) -> Array:
    shifted = (logits - logits.max(1, keepdims=True)) * np.float32(np.log2(np.e))
    total = lane_sum(np.exp2(shifted).swapaxes(0, 1))[:, None]
    return finish(op, (np.log2(total) - shifted) * np.float32(np.log(2)), labels)


@mutant(Loss)
def maximum_not_subtracted(op: Loss, logits: Array, labels: Array) -> Array:
    return finish(op, np.log(np.exp(logits).sum(1, keepdims=True)) - logits, labels)


@mutant(Loss)
def one_maximum_for_the_batch(op: Loss, logits: Array, labels: Array) -> Array:
    return maximum_not_subtracted(op, logits - logits.max(), labels)


@mutant(Loss)
def probability_clamped(op: Loss, logits: Array, labels: Array) -> Array:
    return finish(op, np.minimum(neg_log_softmax(logits), 87.3365), labels)


@mutant(Loss)
def epsilon_inside_the_log(op: Loss, logits: Array, labels: Array) -> Array:
    return finish(op, -np.log(np.exp(-neg_log_softmax(logits)) + 1e-8), labels)


@mutant(Loss)
def mean_over_ignored_labels_too(op: Loss, logits: Array, labels: Array) -> Array:
    losses = replace(op, reduction="none").reference(logits, labels)
    return replace(op, ignore_index=None).reduce(losses, labels)


@mutant(Loss)
def mean_over_the_batch_alone(op: Loss, logits: Array, labels: Array) -> Array:
    positions = logits[0, 0].size if op.reduction == "mean" else 1
    return np.asarray(op.reference(logits, labels) * positions)


@mutant(Loss)
def only_stray_labels_ignored(op: Loss, logits: Array, labels: Array) -> Array:
    is_a_class = op.ignore_index in range(logits.shape[1])
    return (replace(op, ignore_index=None) if is_a_class else op).reference(logits, labels)


@mutant(Loss)
def softmax_over_the_last_axis(op: Loss, logits: Array, labels: Array) -> Array:
    return finish(op, neg_log_softmax(logits.swapaxes(1, -1)).swapaxes(1, -1), labels)


@mutant(Loss)
def dense_labels_taken_as_one_hot(op: Loss, logits: Array, labels: Array) -> Array:
    if op.labels == "dense":
        labels = (labels == labels.max(1, keepdims=True)).astype(np.float32)
    return op.reference(logits, labels)


wrong_attributes(Loss, empty_mean_divides_by_zero=lambda op: replace(op, all_ignored="nan"))
wrong_inputs(Loss, bfloat16_logits=lambda logits, labels: [bfloat16(logits), labels])
