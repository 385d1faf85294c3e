"""What the loss layers mean."""

import math

from opparity.harness.formats.prototxt.layer import Layer, Meaning
from opparity.ops.losses.distance_losses import MseLoss
from opparity.ops.losses.probability_losses import BinaryCrossEntropyWithLogits
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.tensor import Shape, Tensor, require_scope


def normalization(layer: Layer, default: str) -> str:
    legacy = {True: "VALID", False: "BATCH_SIZE", None: default}[layer.fields["normalize"]]
    return str(layer.fields["normalization"] or legacy)


def summed(meaning: Meaning) -> Meaning:
    return meaning.restated("the loss is tested as a sum, without the layer's constant divisor")


def divisor(layer: Layer, x: Tensor, target: Tensor) -> int:
    """What `summed` leaves out, given the case's inputs."""
    if layer.type == "SoftmaxWithLoss" and normalization(layer, "VALID") == "FULL":
        return target.size
    return math.prod(x.shape[:1]) * (2 if layer.type == "EuclideanLoss" else 1)


def softmax_with_loss(layer: Layer) -> Meaning:
    (logits, labels), axis = layer.exactly(2), layer.axis()
    x = (math.prod(logits[:axis]), *logits[axis:])
    samples = (x[0], *x[2:])
    inputs: list[Tensor | Shape] = [
        x,
        Tensor(samples if math.prod(labels) == math.prod(samples) else labels, "int32"),
    ]
    ignored, mode = layer.fields["ignore_label"], normalization(layer, "VALID")
    counts_all = mode == "FULL" or (mode == "BATCH_SIZE" and math.prod(x[2:]) == 1)
    if mode == "VALID" or (counts_all and ignored is None):
        op = SoftmaxCrossEntropy(
            "sparse", "mean", ignored, "undefined" if ignored is None else "zero"
        )
        return Meaning(op, inputs, [(), logits])
    meaning = Meaning(SoftmaxCrossEntropy("sparse", "sum", ignored), inputs, [(), logits])
    return meaning if mode == "NONE" else summed(meaning)


def sigmoid_cross_entropy(layer: Layer) -> Meaning:
    require_scope("ignore_label" not in layer.fields, "no operator has this loss's ignore_label")
    mode = normalization(layer, "BATCH_SIZE")
    op = BinaryCrossEntropyWithLogits("mean" if mode in ("VALID", "FULL") else "sum")
    meaning = Meaning(op, paired(layer))
    return summed(meaning) if mode == "BATCH_SIZE" else meaning


def paired(layer: Layer) -> list[Shape]:
    """A loss's two bottoms, of which Caffe compares only the counts."""
    x, target = layer.exactly(2)
    return [x, x if math.prod(x) == math.prod(target) else target]


def euclidean(layer: Layer) -> Meaning:
    return summed(Meaning(MseLoss("sum"), paired(layer)))
