"""Hypothesis strategies of valid cases. docs/api.md has examples."""

from hypothesis.strategies import SearchStrategy

from opparity.harness.api.kernels import require_operator
from opparity.ops.case import Case
from opparity.ops.operator import GRAPH
from opparity.ops.strategies import valid_cases

__all__ = ["cases", "graphs"]


def cases(op: str) -> SearchStrategy[Case]:
    """A strategy of the operator's valid cases, which shrink to small shapes and plain attributes.

    Each can go into `opparity.assert_conforms`. An unknown name raises `ValueError`.
    """
    require_operator(op)
    return valid_cases(op)


def graphs() -> SearchStrategy[Case]:
    """A strategy of cases of several steps: rewrite patterns, near misses and random layers."""
    return valid_cases(GRAPH)
