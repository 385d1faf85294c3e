"""PyTorch's layers for speech and vision, and its distances, as PNNX writes them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from opparity.harness.readers.param.pnnx_fields import PnnxNode
from opparity.harness.readers.param.recurrence import stack
from opparity.harness.readers.param.step import Step, need
from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, Unfold
from opparity.ops.tensor import Shape
from opparity.ops.unary.piecewise import ReLU


def recurrent(kind: type[Recurrent], node: PnnxNode) -> Step:
    need(not node.integer("proj_size", 0), "no operator projects an LSTM's output")
    # The weights' shapes follow from the other fields.
    node.asked.update(key for key in node.line.fields if key.startswith(("@weight_", "@bias_")))
    node.asked.update(("input_size", "dropout"))
    own: dict[str, Any] = {"activation": node.word("nonlinearity", "tanh")} if kind is Rnn else {}
    direction: Any = "bidirectional" if node.flag("bidirectional") else "forward"
    return stack(
        kind(direction, node.flag("bias", True), **own),
        node.inputs,
        len(node.line.outputs),
        node.integer("hidden_size"),
        node.integer("num_layers", 1),
        "x" * node.flag("batch_first"),
    )


def grid_sample(node: PnnxNode) -> Step:
    mode: Any = node.word("mode", "bilinear").removeprefix("bi")
    padding: Any = node.word("padding_mode", "zeros")
    return Step(GridSample(mode, padding, node.flag("align_corners")), node.inputs)


def pair(node: PnnxNode, key: str, *default: int) -> Shape:
    return (node.integers(key, *default) * 2)[:2]


def blocks(node: PnnxNode) -> tuple[Shape, Shape, Shape, Shape]:
    pads = pair(node, "padding", 0) * 2
    return pair(node, "kernel_size"), pair(node, "stride", 1), pads, pair(node, "dilation", 1)


def unfold(node: PnnxNode) -> Step:
    need(node.line.node.type != "Tensor.unfold", "no operator computes Tensor.unfold")
    return Step(Unfold(*blocks(node)), [node.x])


def pairwise_distance(node: PnnxNode) -> Step:
    step = Step(PairwiseDistance(node.real("p", 2.0), node.real("eps", 1e-6)), node.inputs)
    return step.then(lambda y: y.reshaped(*y.shape, 1)) if node.flag("keepdim") else step


def rrelu(node: PnnxNode) -> Step:
    need(not node.flag("training"), "draws its slopes at random")
    return Step(ReLU((node.real("lower", 1 / 8) + node.real("upper", 1 / 3)) / 2), [node.x])


RULES: Mapping[str, Callable[[PnnxNode], Step]] = {
    **{kind.name: functools.partial(recurrent, kind) for kind in (Rnn, Gru, Lstm)},
    "gridsample": grid_sample,
    "affinegrid": lambda node: Step(
        AffineGrid(node.integers("size")[2:], node.flag("align_corners")), [node.x]
    ),
    "unfold": unfold,
    "fold": lambda node: Step(Fold(*blocks(node), pair(node, "output_size")), [node.x]),
    "pairwisedistance": pairwise_distance,
    "cosinesimilarity": lambda node: Step(
        CosineSimilarity(node.axis(default=1), node.real("eps", 1e-8)), node.inputs
    ),
    "rrelu": rrelu,
}
