"""Weights for a net that came without any."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from opparity.harness.readers.chains import has_weights
from opparity.harness.readers.wiring import WiredLayer
from opparity.harness.verifying.model import ModelFile, Unknown
from opparity.ops.data import Random
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.tensor import Array, Tensor

NOTE = (
    "The weights were generated, at a scale that keeps the activations near 1. "
    "To verify the trained model, give its own with --weights."
)


def weight_positions(layer: WiredLayer) -> list[int]:
    """The case's inputs that the layer's file holds."""
    literals = layer.case.op.literals()
    return [at for at, value in enumerate(layer.reads) if value is None and at not in literals]


def generate(
    model: ModelFile, store: Callable[[int, Mapping[int, Array]], None], seed: int
) -> None:
    """Runs the net as it goes, and scales each matrix for the activations that reach it."""
    rng, values, document = np.random.default_rng(seed), dict[int, Array](), model.document
    for index, layer, given in model.in_turn(values, model.fed):
        case, place = layer.case, f"{document.path}:{layer.case.origins[0].line}"
        if case.invalid:
            continue
        document.limits.check("elements", max(t.size for t in case.inputs + case.outputs), place)
        inputs = {
            at: _activation(given[value], case.inputs[at], rng)
            for at, value in enumerate(layer.reads)
            if value is not None
        }
        store(index, _weights(layer, next(iter(inputs.values()), np.ones(1)), rng))
        try:
            inputs |= model.stored(index)
        except Unknown:
            continue
        operands = [inputs[at] for at in range(len(case.inputs))]
        if case.is_safe_on(operands, [None] * len(operands)) and not document.limits.refusal(case):
            with np.errstate(all="ignore"):
                values.update(zip(layer.writes, case.reference(operands), strict=False))
    model.notes.append(NOTE)


def _activation(value: Array | None, tensor: Tensor, rng: Random) -> Array:
    """A layer's operand. What an unknown layer gives is taken to be of the usual scale."""
    if value is None or value.size != tensor.size:
        value = rng.standard_normal(tensor.size, np.float32) * tensor.is_float
    return np.asarray(value, tensor.dtype).reshape(tensor.shape)


def _weights(layer: WiredLayer, x: Array, rng: Random) -> dict[int, Array]:
    """Generated weights. A vector stays near a fresh model's, so that a variance is positive."""
    graph, fresh = as_graph(layer.case), dict[str, float]()
    for step in graph.leaves:
        fresh |= {step.inputs[at]: v for at, v in step.case.op.weights(step.case.inputs).items()}
    weights = {}
    for at in weight_positions(layer):
        tensor, usual = layer.case.inputs[at], fresh.get(graph.inputs[at], 0.0)
        if tensor.rank > 1:
            weights[at] = rng.standard_normal(tensor.shape, np.float32) * _spread(layer, tensor, x)
        elif usual:
            weights[at] = np.asarray(usual * rng.uniform(0.5, 1.5, tensor.shape), np.float32)
        else:
            weights[at] = np.asarray(0.1 * rng.standard_normal(tensor.shape), np.float32)
    return weights


def _spread(layer: WiredLayer, weight: Tensor, x: Array) -> float:
    """The weights' deviation with which a sum of products has the mean square 1."""
    if x.dtype.kind != "f":
        return 1.0
    y = layer.case.outputs[0]
    units = y.shape[1 if weight.rank > 2 else -1] if has_weights(layer) else None
    terms = weight.size / units if units else weight.shape[-1]
    squares = float(np.mean(np.square(x, dtype=np.float64)))
    return 1 / math.sqrt(terms * (squares if 0 < squares < math.inf else 1))
