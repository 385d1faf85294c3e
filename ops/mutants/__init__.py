"""Wrong and honest float32 implementations, which measure the judge. No back end uses them.

Each is a function of the operator and its input arrays, in the inputs' own dtypes. Its outputs are
rounded to the declared dtypes before they are judged. That of a graph gives None for a graph
that it does not rewrite.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from opparity.ops.operator import Arrays, Operator
from opparity.ops.tensor import Array

Function = TypeVar("Function", bound=Callable[..., Arrays | None])
Op = TypeVar("Op", bound=Operator)


@dataclass(frozen=True)
class Implementation:
    op: type[Operator]
    name: str
    run: Callable[..., Arrays | None]
    is_honest: bool
    is_backward: bool = False
    """Whether it computes gradients, as those of `gradients.py` do."""


_REGISTERED: list[Implementation] = []


def _register(
    ops: tuple[type[Operator], ...], is_honest: bool, backward: bool
) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        _REGISTERED.extend(
            Implementation(op, function.__name__, function, is_honest, backward) for op in ops
        )
        return function

    return decorate


def mutant(*ops: type[Operator], backward: bool = False) -> Callable[[Function], Function]:
    """Marks a plausible mistake, which some case of each operator must expose."""
    return _register(ops, is_honest=False, backward=backward)


def honest(*ops: type[Operator], backward: bool = False) -> Callable[[Function], Function]:
    """Marks a right float32 implementation, which every case must accept."""
    return _register(ops, is_honest=True, backward=backward)


def variants(
    register: Callable[[Any], object], kernel: Callable[..., Arrays], **changes: dict[str, Any]
) -> None:
    """Registers, by name, the kernel with each set of its keyword arguments."""
    for name, change in changes.items():
        variant: Any = functools.partial(kernel, **change)
        variant.__name__ = name
        register(variant)


def wrong_formulas(*ops: type[Operator], **formulas: Callable[..., Any]) -> None:
    """Mutants, by name, that are one expression each."""
    for name, formula in formulas.items():
        _REGISTERED.extend(Implementation(op, name, formula, is_honest=False) for op in ops)


def wrong_gradients(*ops: type[Operator], **formulas: Callable[..., Any]) -> None:
    """The same for backward passes."""
    for name, formula in formulas.items():
        _REGISTERED.extend(Implementation(op, name, formula, False, is_backward=True) for op in ops)


def wrong_attributes(*ops: type[Op], **mistakes: Callable[[Op], Operator]) -> None:
    """Mutants, by name, that are right for the operator which each mistake gives."""

    def kernel(op: Op, *values: Array, mistake: Callable[[Op], Operator]) -> Arrays:
        return mistake(op).reference(*values)

    variants(mutant(*ops), kernel, **{name: {"mistake": m} for name, m in mistakes.items()})


def misread(name: str, value: object, other: object) -> Callable[[Any], Operator]:
    """The mistake of taking one value of an attribute for another."""
    return lambda op: replace(op, **{name: other}) if getattr(op, name) == value else op


def wrong_inputs(*ops: type[Operator], **mistakes: Callable[..., Iterable[Any]]) -> None:
    """Mutants, by name, that are right for the inputs which each mistake makes of the true ones."""

    def kernel(op: Operator, *values: Array, mistake: Callable[..., Iterable[Array]]) -> Arrays:
        return op.reference(*mistake(*values))

    variants(mutant(*ops), kernel, **{name: {"mistake": m} for name, m in mistakes.items()})


@functools.cache
def implementations(backward: bool = False) -> list[Implementation]:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return [each for each in _REGISTERED if each.is_backward == backward]
