"""The typical error of gradients: a backward pass after each honest rerun of the forward one."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from opparity.ops.binary import Sub
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_case
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import Carried, Widen, precise, walk
from opparity.ops.inexact import Inexact
from opparity.ops.logic import Where
from opparity.ops.movement import Movement
from opparity.ops.operator import Operator
from opparity.ops.oracle.backward import Gradients, parts_of, through_step, walk_back
from opparity.ops.oracle.gradients import Cotangents
from opparity.ops.oracle.typical import DEVIATIONS, RUNS, Batch, deviation_of, largest_likeness
from opparity.ops.reductions.reduce import ReduceMean
from opparity.ops.rounding import PRECISIONS, TINY, Precision, rounding_in
from opparity.ops.sequence.attention import Attention
from opparity.ops.tensor import Array, DType, Tensor

EXACT = Precision(0, 0, 0, np.inf, summing=0)
BEFORE_A_KINK = 2
"""So many times its largest error in any rerun may take an operand to either side of a kink."""


class BackwardReruns:
    """Gives the inputs' gradients with their reruns, as a walk gives a graph's outputs."""

    def __init__(
        self,
        graph: Graph,
        values: Sequence[Array],
        cotangents: Cotangents,
        widen: Widen | None,
        detached: Collection[str],
    ) -> None:
        self._graph, self._detached, self._count = _in_parts(graph), detached, len(values)
        constants = [x.array() for x in self._graph.operands[len(values) :]]
        self._inputs = dict(zip(self._graph.inputs, [*values, *constants], strict=True))
        self._cotangents = [None if dy is None else Inexact.of(precise(dy)) for dy in cotangents]
        self._widen, self._rights = widen, list[Carried]()

    def __call__(self, batch: Batch | None) -> list[Carried]:
        steps = self._graph.leaves
        names = {*self._inputs, *(name for step in steps for name in step.outputs)}
        forward = walk(steps, self._inputs, names, False, self._widen, rerun=batch)
        with np.errstate(all="ignore"):
            self._rights = self._rights or self._pass(forward, None, 0)
            reruns = [self._pass(forward, batch, way) for way in range(RUNS if batch else 0)]
        return [
            Carried(
                y.value,
                np.max([y.tolerance, *(r.tolerance for r in own)], 0),
                runs=tuple(r.value for r in own),
            )
            for y, *own in zip(self._rights, *reruns, strict=True)
        ]

    def _pass(self, forward: dict[str, Carried], batch: Batch | None, way: int) -> list[Carried]:
        centres = {s.inputs[-1] for s in self._graph.leaves if isinstance(s.case.op, Sub)}

        def known(name: str, is_in_doubt: bool) -> Inexact:
            x = forward[name]
            if not (batch and x.runs):
                return Inexact.of(x.value, x.error)
            doubt = np.abs(np.subtract(x.runs, 1.0 * x.value)).max(0) if is_in_doubt else 0
            return Inexact.of(x.runs[way], x.tolerance + BEFORE_A_KINK * np.nan_to_num(doubt))

        def rounded(dy: Inexact, tensor: Tensor) -> Inexact:
            deviation = deviation_of(dy.error, dy.value, tensor.dtype)
            value = batch.moved(dy.value, deviation, way) if batch else dy.value
            return Inexact.of(value).undefined_where(~np.isfinite(dy.error))

        def back(step: Step, arriving: Gradients) -> Gradients:
            case = step.case
            if (
                batch
                and arriving[0]
                and isinstance(case.op, ReduceMean)
                and step.outputs[0] in centres
            ):
                arriving = [
                    _off_centre(arriving[0], forward[step.inputs[0]].value, case.op, case.precision)
                ]
            arriving = [dy and rounded(dy, t) for dy, t in zip(arriving, case.outputs, strict=True)]

            def formula(model: Precision, is_in_doubt: bool = False) -> Gradients:
                x, y = (
                    [known(n, is_in_doubt) for n in side] for side in (step.inputs, step.outputs)
                )
                with rounding_in(model):
                    return through_step(case, x, y, arriving, None)

            terms = [x for dy in arriving if dy and batch for x in (dy.value, dy.value.T)]
            alike = max(map(largest_likeness, terms), default=0.0)
            found = formula(replace(PRECISIONS[case.precision], likeness=alike))
            if not batch or case.op.is_linear:
                return found
            ends = zip(found, formula(EXACT), formula(EXACT, is_in_doubt=True), strict=True)
            return [_with_kinks(g, a, b) if g and a and b else g for g, a, b in ends]

        found = walk_back(self._graph, self._cotangents, back, self._detached)[: self._count]
        pairs = zip(found, (x.tensor for x in self._graph.operands), strict=False)
        ends = (rounded(g or Inexact.of(np.zeros(t.shape)), t) for g, t in pairs)
        return [Carried(g.value, g.error) for g in ends]


def _with_kinks(rounded: Inexact, exact: Inexact, in_doubt: Inexact) -> Inexact:
    """At a kink or a tie, and within an operand's error of one, either slope is a usual answer."""
    is_near = (in_doubt.value != exact.value) | (exact.error > rounded.error / 2)
    jump = np.where(is_near, 2 * DEVIATIONS * in_doubt.error, 0)
    return Inexact(np.where(is_near, in_doubt.value, rounded.value), rounded.error + jump)


def _off_centre(dy: Inexact, x: Array, mean: ReduceMean, precision: DType) -> Inexact:
    """The usual backward formula of a norm takes the centred values to sum to zero.

    They do so only up to the rounding of their mean, which moves a whole group one way.
    """
    offset = np.abs(x.mean(mean.axes) / (x.std(mean.axes) + TINY)).reshape(dy.shape)
    share = np.minimum(PRECISIONS[precision].roundoff * offset, 1)
    size = np.abs(dy.value) + np.median(np.nan_to_num(np.abs(dy.value)))
    return Inexact(dy.value, dy.error + DEVIATIONS * share * size)


def _in_parts(graph: Graph) -> Graph:
    """Each step without a short formula in its parts, whose errors then do not add up at worst."""
    operands, steps = list(graph.operands), []
    for step in graph.leaves:
        if parts := _parts(step.case.op, step.case.inputs):
            constants = parts.operands[len(step.inputs) :]
            more = (f"x{len(operands) + at}" for at in range(len(constants)))
            step = Step(as_case(parts), (*step.inputs, *more), step.outputs)
            operands += constants
        steps.append(step)
    nested = Graph(tuple(operands), tuple(steps), graph.outputs)
    return replace(nested, steps=tuple(nested.leaves))


@functools.lru_cache(maxsize=256)
def _parts(op: Operator, inputs: tuple[Tensor, ...]) -> Graph | None:
    output = Case.of(op, inputs).outputs[0]
    if isinstance(op, Movement | Where) or not (
        output.is_float and any(t.is_float for t in inputs)
    ):
        return None
    y, *x = (Inexact.of(precise(np.zeros(t.shape, t.storage))) for t in (output, *inputs))
    with np.errstate(all="ignore"):
        is_short = not isinstance(op, Attention) and op.backward(y, y, *x)
    return None if is_short else _in_parts(parts_of(op, inputs))
