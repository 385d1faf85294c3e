"""Hypothesis strategies of valid cases, made from each operator's own `draw`."""

import contextlib
import functools

from hypothesis import assume, reject
from hypothesis import strategies as st

from opparity.ops.case import Case
from opparity.ops.draws import Draws
from opparity.ops.operator import GRAPH, operators
from opparity.ops.oracle.precisions import in_precision
from opparity.ops.suite.drawing import USUAL, draw_graph
from opparity.ops.tensor import DTypes, OutOfScope, Tensor


def valid_cases(op: str, precisions: DTypes = ()) -> st.SearchStrategy[Case]:
    """The valid cases of an operator, or graphs, each in one of the precisions."""
    if op == GRAPH:
        draw_graph(USUAL)  # builds the patterns now, or the health check would time that
    return _cases(op, precisions or ("float32",))


def past_simplest(cases: st.SearchStrategy[Case]) -> st.SearchStrategy[Case]:
    """The cases without the smallest, with which Hypothesis would begin each short run."""
    return st.integers(0, 99).flatmap(lambda number: cases if number else st.nothing())


@st.composite
def _cases(draw: st.DrawFn, op: str, precisions: DTypes) -> Case:
    def pick(low: int, high: int) -> int:
        if high - low < 100:
            return low + draw(_up_to(high - low)) if high > low else low
        # From 100 up, Hypothesis mixes in constants of whichever modules are loaded, and a seed
        # would not repeat in another process.
        return low + (100 * pick(0, 99) + pick(0, 99)) * (high - low + 1) // 100**2

    draws = Draws(pick)
    try:
        precision = draws.choice(*precisions)
        case = draw_graph(draws) if op == GRAPH else _single_case(op, draws)
        case = case if precision == "float32" else in_precision(case, precision)
    except OutOfScope:
        reject()
    assume(not case.invalid)
    return case


@functools.cache
def _up_to(most: int) -> st.SearchStrategy[int]:
    return st.integers(0, most)


def _single_case(op: str, draws: Draws) -> Case:
    """One case in four has another of the operator's dtypes, if its attributes suit that."""
    case = Case.of(*operators()[op].draw(draws))
    if len(case.op.dtypes) > 1 and draws.integer(0, 3) == 3:
        dtype = draws.choice(*case.op.dtypes)
        inputs = [Tensor(t.shape, dtype) if t.dtype == "float32" else t for t in case.inputs]
        with contextlib.suppress(OutOfScope):
            return Case.of(case.op, inputs)
    return case
