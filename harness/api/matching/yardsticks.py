"""The oracle's answers for a kernel's outputs and gradients, in the form that the judge takes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.yardsticks import by_both, is_within_least_error
from opparity.ops.binary import Mul
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_case
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import Carried
from opparity.ops.movement import Movement
from opparity.ops.oracle.expected import Expected, expect_of_graph, too_wide
from opparity.ops.oracle.gradients import Cotangents, expect_gradients
from opparity.ops.oracle.precisions import in_precision_or_itself
from opparity.ops.oracle.typical import Batch, Typical
from opparity.ops.oracle.typical_gradients import BackwardReruns
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.rounding import U
from opparity.ops.sequence.attention import Attention
from opparity.ops.tensor import NARROW, Array, Tensor, precision_of
from opparity.ops.traits import SumOfProducts
from opparity.ops.unary.cast import Cast


def as_fused(graph: Graph) -> Graph:
    """The graph, with the roundings that honest kernels move where a reference goes to float32.

    They feed narrow operands to matrix units, and round a result earlier, later or not at all.
    """
    narrow = precision_of([graph.tensors[name] for name in graph.outputs])

    # The narrow inputs, and then their copies, which no rounding changes.
    given = {name for name in graph.inputs if graph.tensors[name].dtype in NARROW}
    steps = list[Step]()

    def rounded(name: str, tensor: Tensor) -> str:
        steps.append(Step(Case.of(Mul(1.0), [tensor]), (name,), (f"{name}.{len(steps)}",)))
        return steps[-1].outputs[0]

    for step in graph.leaves:
        case, op, names = step.case, step.case.op, step.inputs
        is_computed = names[0] not in graph.inputs and case.inputs[0].is_float
        if isinstance(op, Cast | Movement) and given.issuperset(names):
            given.update(step.outputs)
        elif case.has_empty or case.is_narrow:
            pass
        elif isinstance(op, Cast) and op.to in NARROW and is_computed:
            case = Case.of(Mul(1.0), case.outputs)
        elif isinstance(op, SumOfProducts | Attention) and narrow in NARROW:
            case = in_precision_or_itself(case, narrow)
            factors = zip(names[:2], case.inputs, strict=False)
            names = (*(n if n in given else rounded(n, t) for n, t in factors), *names[2:])
        steps.append(Step(case, names, step.outputs))
    return dataclasses.replace(graph, steps=tuple(steps))


def _rebuilt(case: Case, values: Sequence[Array], y: Array, error: Array | None) -> Array | None:
    """A fused backward pass rebuilds a softmax from the log of its total, kept in float32."""
    if not isinstance(case.op, Softmax):
        return error
    top = np.abs(values[0].max(case.op.group_axes(y.ndim), keepdims=True))
    return np.asarray(np.nan_to_num(4 * U * top * y, posinf=0) + (0 if error is None else error))


class Answers:
    """The right values of some tensors. Each yardstick is computed when it is first needed.

    With `is_quick`, an answer within the least limit of the typical error passes without its bound.
    """

    def __init__(
        self,
        walked: Callable[[Batch | None], Sequence[Carried]],
        bounded: Callable[[], list[Expected]],
        is_quick: bool,
    ) -> None:
        self._bounded, self._typical = functools.cache(bounded), Typical(walked)
        self._is_quick = is_quick
        self.rights = [Expected(y.value, y.tolerance) for y in walked(None)]
        """Without any error, but an infinite one where they are undefined."""

    def judge(self, at: int, declared: Tensor, actual: Array) -> Judgement:
        right = self.rights[at]
        if self._is_quick and is_within_least_error([declared], [right], [actual], [0]):
            return Judgement()
        # Most kernels are so near that no rerun is needed, however blunt the bound is.
        envelopes = itertools.chain([[right]], ([batch[at]] for batch in self._typical))
        return by_both([declared], [self._bounded()[at]], [actual], envelopes)

    def unjudged(self, at: int, declared: Tensor, actual: Array) -> tuple[bool, float]:
        """Of an answer that passed: whether the right one is constant, and the share of elements
        that are undefined, or passed though they are off by a quarter of their size."""
        right = self.rights[at]
        is_open = np.isinf(right.tolerance)
        if not is_within_least_error([declared], [right], [actual], [0]):
            # An index that rounding may change leaves both yardsticks without a limit.
            both = self._bounded()[at], next(iter(self._typical))[at]
            is_open = is_open | np.isinf(np.minimum(*(y.tolerance for y in both)))
        value = np.where(is_open, 0.0, np.nan_to_num(1.0 * right.value, posinf=0, neginf=0))
        error = np.where(np.isfinite(right.value) & ~is_open, np.abs(actual - value), 0)
        # Terms that cancel by their construction leave only rounding, in float64 too.
        if np.abs(value).max(initial=0) <= 1e-6 * min(error.max(initial=0), 1):
            return True, too_wide([Expected(right.value, np.where(is_open, np.inf, 0))])
        shown = Expected(right.value, np.where(is_open, np.inf, 4 * error))
        return bool(value.size > 1 and value.min() == value.max()), too_wide([shown])


class Outputs(Answers):
    """Those of a graph's outputs, on these values of its inputs."""

    def __init__(self, graph: Graph, values: Sequence[Array], is_quick: bool) -> None:
        def walked(rerun: Batch | None) -> list[Carried]:
            return graph.walked(values, bounds=False, rerun=rerun)

        super().__init__(walked, lambda: expect_of_graph(graph, values), is_quick)
        self._graph, self.values = graph, values

    @property
    def undefined(self) -> float:
        """The largest share of an output. A NaN, as of a row that a mask hides, spoils all."""
        if any((np.isnan(y.value) & np.isfinite(y.tolerance)).any() for y in self.rights):
            return 1.0
        return max((np.isinf(y.tolerance).mean() for y in self.rights if y.value.size), default=0.0)

    def gradients(self, cotangents: Cotangents, detached: Collection[str]) -> Answers:
        """Those of all its inputs."""
        graph, values = self._graph, self.values
        return Answers(
            BackwardReruns(graph, values, cotangents, _rebuilt, detached),
            lambda: expect_gradients(
                as_case(graph), values, self.rights, cotangents, _rebuilt, detached
            ),
            self._is_quick,
        )
