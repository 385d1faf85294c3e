"""Values for a graph's inputs, which keep its steps inside their domains and at a usual scale."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from opparity.ops.binary import Mul
from opparity.ops.conv import Conv
from opparity.ops.data import DataSet, Random
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import walk
from opparity.ops.quantised.grid import Quantised
from opparity.ops.rounding import PRECISIONS
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Array, held
from opparity.ops.traits import Local, SumOfProducts

Values = dict[str, Array]


def graph_data(
    graph: Graph, dataset: DataSet, generator: Callable[[DataSet], Random]
) -> list[Array]:
    """A value for each input. All data sets have the same weights, and so share one build."""
    literals = {graph.inputs[at]: value for at, value in graph.literals().items()}
    stored = {name for name, x in zip(graph.inputs, graph.operands, strict=True) if x.stored}
    weights = _as_first_read(graph, stored - set(literals), "normal", generator("normal"), literals)
    rng = generator(dataset).spawn(1)[0]
    fed = _as_first_read(graph, set(graph.inputs) - stored, dataset, rng, weights | literals)
    for name in filter(fed.__contains__, masks(graph)):
        fed[name] = np.asarray(rng.integers(2, size=fed[name].shape), fed[name].dtype)
    values = {**fed, **weights, **literals}
    if any(step.case.is_restricted for step in graph.leaves):
        best = _undefined_share(graph, values)
        for changes in _alternatives(graph, fed, weights, dataset, rng):
            if not best:
                break
            if (
                share := _undefined_share(graph, other := {**fed, **weights, **literals, **changes})
            ) < best:
                best, values = share, other
    return [held(values[name], graph.tensors[name].dtype) for name in graph.inputs]


def masks(graph: Graph) -> list[str]:
    """The values that come to be multiplied by the lowest float. Only 0 and 1 survive that."""
    found: list[str] = []
    for step in reversed(graph.leaves):
        op, precision = step.case.op, PRECISIONS[step.case.precision]
        hides = isinstance(op, Mul) and (op.scalar or 0) < -precision.largest / 2
        if hides or (isinstance(op, Local) and step.outputs[0] in found):
            found += step.inputs
    return found


def _as_first_read(
    graph: Graph, names: set[str], dataset: DataSet, rng: Random, settled: Values
) -> Values:
    """Each input gets what the first step that reads it would get alone."""
    values: Values = {}
    for step in graph.leaves:
        if wanted := names.intersection(step.inputs).difference(values):
            if isinstance(op := step.case.op, Quantised):
                given = enumerate(map((settled | values).get, step.inputs))
                known = {at: value for at, value in given if value is not None}
                own = op.data_around(dataset, step.case.inputs, rng, known)
            else:
                own = first_read(step, dataset, rng)
            values |= {n: v for n, v in zip(step.inputs, own, strict=True) if n in wanted}
    return values


def first_read(step: Step, dataset: DataSet, rng: Random) -> list[Array]:
    """The step's own data, with a product's result at the scale of its first operand."""
    own = step.case.data(dataset, rng)
    if isinstance(step.case.op, SumOfProducts) and dataset == "normal":
        own[1] = own[1] * np.float32(2.0 ** -(int(math.log2(_fan_in(step))) // 2))
    return own


def _fan_in(step: Step) -> int:
    op, weight = step.case.op, step.case.inputs[1]
    if isinstance(op, Conv | ConvTranspose):
        return weight.size // weight.shape[isinstance(op, ConvTranspose)]
    columns = step.case.outputs[0].shape[-1] if weight.rank > 1 else 1
    return max(1, math.prod(weight.shape[-2:]) // max(1, columns))


def _alternatives(
    graph: Graph, fed: Values, weights: Values, dataset: DataSet, rng: Random
) -> Iterator[Values]:
    """What a later step would get alone; then only positive values; then values around a half."""
    for step in graph.leaves:
        if step.case.is_restricted:
            for read, own in zip(step.inputs, step.case.data(dataset, rng), strict=True):
                alike = {
                    name: own.reshape(value.shape)
                    for name, value in fed.items()
                    if (value.size, value.dtype) == (own.size, own.dtype)
                    and name not in step.inputs
                }
                if alike and read not in graph.inputs:
                    yield alike
    for some in (fed, fed | weights):
        floats = {name: value for name, value in some.items() if value.dtype.kind == "f"}
        yield {name: np.asarray(np.abs(v) + (v == 0), v.dtype) for name, v in floats.items()}
        yield {name: np.asarray(np.abs(v) / 8 % 0.5 + 0.25, v.dtype) for name, v in floats.items()}


def _undefined_share(graph: Graph, values: Values) -> float:
    carried = walk(graph.leaves, values, graph.outputs, bounds=False)
    outputs = (carried[name] for name in graph.outputs)
    return sum(float(np.isinf(y.tolerance).mean()) for y in outputs if not y.defined)
