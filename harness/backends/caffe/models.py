"""Caffe's own gradients, and what its layers give when they work in place."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Computation, Models, backends
from opparity.harness.dialects.dialect import PLAIN, Trial
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import precise, walk
from opparity.ops.inexact import Inexact
from opparity.ops.norms.lrn import Lrn
from opparity.ops.oracle.backward import Gradients, through_step
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import U

VIEWS = ("reshape", "flatten", "unsqueeze")
POWERS: dict[str, dict[str, float]] = {"neg": {"scale": -1}, "sqrt": {"power": 0.5}, "power": {}}
NEURONS = ("dropout", "elu", "exp", "log", "relu", "sigmoid", "tanh", *POWERS)
OVERWRITING = ("prelu", "scale", "bias_add", "batch_norm")
"""Those that work in place and keep a copy of what their own gradient needs."""


def by_blobs(c: Computation, is_in_place: bool) -> list[Expected]:
    """Each layer's backward pass reads what its blobs hold when the forward pass has ended."""
    stored = [x.astype(tensor.storage) for x, tensor in zip(c.values, c.case.inputs, strict=True)]
    _, trial = backends()["caffe"].language().lower_in_steps(Trial(c.case, PLAIN, stored, False))
    graph, values = as_graph(trial.case), trial.values
    carried = walk(graph.leaves, dict(zip(graph.inputs, values, strict=True)), graph.tensors)
    right = {name: Inexact.of(x.value, x.error) for name, x in carried.items()}
    overwriting = _sharing(graph) if is_in_place else []
    held = dict(right)
    for step in reversed(overwriting):
        held[step.inputs[0]] = held[step.outputs[0]].reshape(*step.case.inputs[0].shape)
    found: dict[str, Inexact] = {}

    def add(names: Sequence[str], gradients: Gradients) -> None:
        for name, gradient in zip(names, gradients, strict=True):
            if gradient:
                found[name] = found[name] + gradient if name in found else gradient

    add(graph.outputs, [None if dy is None else Inexact.of(precise(dy)) for dy in c.cotangents])
    for step in reversed(graph.leaves):
        arriving = [found.pop(name, None) for name in step.outputs]
        x, y = ([held[name] for name in side] for side in (step.inputs, step.outputs))
        dy = arriving[0]
        gradients = _from_blobs(step.case, x, y[0], dy, step in overwriting) if dy else None
        x, y = ([right[name] for name in side] for side in (step.inputs, step.outputs))
        add(step.inputs, gradients or through_step(step.case, x, y, arriving, None))
    wanted = (found.get(f"x{at}", Inexact.of(np.zeros(values[at].shape))) for at in c.wanted)
    return [Expected(dx.value, np.nan_to_num(dx.error, nan=np.inf, posinf=np.inf)) for dx in wanted]


def _sharing(graph: Graph) -> list[Step]:
    """The steps whose top is their first bottom's memory, which nothing else needs."""
    found, shared = [], set(graph.outputs)
    for step in graph.leaves:
        op, bottom = step.case.op, step.inputs[0]
        if bottom in shared or sum(other.inputs.count(bottom) for other in graph.leaves) > 1:
            shared.update(step.outputs if op.name in (*VIEWS, "concat", "split") else ())
        elif op.name in (*NEURONS, *OVERWRITING) or _is_view(step.case) or _is_product(step.case):
            found.append(step)
    return found


def _is_view(case: Case) -> bool:
    """True if the step moves no element, so that its layers share one blob's memory."""
    if case.op.name == "permute":
        moved = [axis for axis in case.op.attributes()["order"] if case.inputs[0].shape[axis] > 1]
        return moved == sorted(moved)
    is_single = len(case.inputs) == len(case.outputs) == 1
    return case.op.name in VIEWS or (is_single and case.op.name in ("concat", "split"))


def _is_product(case: Case) -> bool:
    return case.op.name == "eltwise" and case.op.attributes()["operation"] == "prod"


def _from_blobs(
    case: Case, bottoms: Sequence[Inexact], y: Inexact, dy: Inexact, is_in_place: bool
) -> Gradients | None:
    """Caffe's own formulas, for the layers that read a blob that may be overwritten.

    In place, Power, Log and the product write their slope over the cotangent, and so square it.
    """
    op, x, fields = case.op, bottoms[0], case.op.attributes()
    match op.name:
        case "sigmoid":
            return [dy * y * (1 - y)]
        case "tanh":
            return [dy * (1 - y * y)]
        case "exp":
            return [dy * y]
        case "relu":
            return [_by_sign(x, dy, dy * fields["negative_slope"])]
        case "elu":
            return [_by_sign(x, dy, dy * (y + fields["alpha"]))]
        case "softmax":
            return list(op.backward(dy, y, x) or ())
        case "lrn" if isinstance(op, Lrn) and op.region == "across":
            return [_of_lrn(op, x, y, dy)]
        case "log":
            slope = _over(Inexact.of(1.0), x)
            return [slope * (slope if is_in_place else dy)]
        case name if name in POWERS:
            slope = _of_power(x, y, **fields, **POWERS[name])
            return [slope * (slope if is_in_place else dy)]
    if not (is_in_place and _is_product(case)):
        return None
    first, *others = (
        functools.reduce(operator.mul, [*bottoms[:at], *bottoms[at + 1 :]])
        for at in range(len(bottoms))
    )
    return [first * first, *(each * first * first for each in others)]


def _by_sign(x: Inexact, above: Inexact, below: Inexact) -> Inexact:
    chosen = above.where(x.value > 0, below)
    doubt = (np.abs(x.value) <= x.error) & (x.error > 0)
    return Inexact(chosen.value, chosen.error + doubt * (above - below).reach)


def _over(a: Inexact, b: Inexact) -> Inexact:
    """A quotient by a divisor of either sign. By an exact zero it is exactly what IEEE gives."""
    quotient = a * np.sign(b.value) / abs(b)
    return quotient.where(b.reach > 0, Inexact.of(a.value / b.value))


def _of_power(
    x: Inexact, y: Inexact, power: float = 1, scale: float = 1, shift: float = 0
) -> Inexact:
    if power in (0, 1, 2):
        return (x * scale + shift if power == 2 else Inexact.of(np.ones(x.shape))) * (power * scale)
    return _over(y, x * scale + shift) * (power * scale)


def _of_lrn(op: Lrn, x: Inexact, y: Inexact, dy: Inexact) -> Inexact:
    base = _base(op, x)
    return dy / base**op.beta - x * _sums(op, dy * y / base) * (2 * op.alpha * op.beta / op.size)


def _base(op: Lrn, x: Inexact) -> Inexact:
    return _sums(op, x * x) * (op.alpha / op.size) + op.k


def _sums(op: Lrn, terms: Inexact) -> Inexact:
    """LRN's sums slide along the channels, and keep the rounding of all earlier terms."""
    found = terms.moved(lambda t: functools.reduce(np.add, op.window(t.ndim).taps(t)))
    return Inexact(found.value, found.error + 4 * U * np.cumsum(found.reach, 1))


def squared_factor(c: Computation) -> list[Expected]:
    """LRN's factor times itself."""
    op, x = c.case.op, Inexact.of(c.values[0])
    assert isinstance(op, Lrn)
    y = Inexact.of(1.0) / _base(op, x) ** (2 * op.beta)
    return [Expected(y.value, np.nan_to_num(y.error, nan=np.inf, posinf=np.inf))]


MODELS: Models = {
    "in-place": functools.partial(by_blobs, is_in_place=True),
    "own-formulas": functools.partial(by_blobs, is_in_place=False),
    "squared-factor": squared_factor,
}
