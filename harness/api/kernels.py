"""Judging a Python function as if it were a runtime."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opparity.harness.basics.errors import no_such
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.trials import datasets
from opparity.ops.case import Case, make_operator
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import Array, OutOfScope, Tensor


def cases(
    op: str, *, dtype: str | None = None, invalid: bool = False, **attributes: Any
) -> list[Case]:
    """The operator's designed cases, for `pytest.mark.parametrize`.

    `dtype` keeps those whose first input has it, and an attribute those with that value. With
    `invalid`, they are the cases that a kernel must refuse.
    """
    require_operator(op)
    kept = [case for case in designed_cases(op) if bool(case.invalid) == invalid]
    for name, wanted in {**({"dtype": dtype} if dtype else {}), **attributes}.items():
        if name != "dtype" and name not in (names := _defaults(op)):
            raise ValueError(no_such(f"attribute of {op}", name, names))
        values = [getattr(c.inputs[0] if name == "dtype" else c.op, name) for c in kept]
        kept = [c for c, value in zip(kept, values, strict=True) if _plain(value) == _plain(wanted)]
        if not kept:
            there_are = ", ".join(dict.fromkeys(map(repr, values)))
            raise ValueError(f"no such case of {op} has {name}={wanted!r}; there are: {there_are}")
    return kept


def assert_conforms(
    function: Callable[..., Any],
    op: str | Case,
    shapes: Sequence[Sequence[int] | str] | None = None,
    *,
    seed: int = 0,
    **attributes: Any,
) -> None:
    """Raise `AssertionError` unless `function` computes the operator on every data set.

    `op` is an operator's name, with a shape for each input and its attributes, or one of `cases`.
    A shape stands for a float32 tensor; write another as "int64[4]". The function gets the inputs
    as NumPy arrays, and by keyword each attribute for which it has a parameter. It returns an
    array, or a tuple or list of several. Arguments that describe no case raise `ValueError`.
    """
    __tracebackhide__ = True
    if isinstance(op, Case) and (shapes is not None or attributes):
        raise ValueError("a case has its own shapes and attributes, so it takes no others")
    if not callable(function) or not isinstance(seed, int) or seed < 0:
        raise ValueError("it takes a function first, and a seed from 0 up")
    case = op if isinstance(op, Case) else _case(op, shapes, attributes)
    stated = case.op.stated() if isinstance(op, Case) else attributes
    keywords = _attributes_for(function, case, stated)
    for dataset in (name for name in datasets(case) if name != "wide_inputs"):
        values, where = make_data(case, dataset, seed), f"the {dataset} data set, seed {seed}"
        try:
            answer = function(*(value.copy() for value in values), **keywords)
        except Exception as failure:
            if case.invalid:
                return
            failure.add_note(f"in {case}, on {where}")
            raise
        if case.invalid:
            raise AssertionError(f"{case}\n  accepted an invalid case: {case.invalid}")
        judgement = Sample.of(case, dataset, values).judge(_as_outputs(answer))
        if judgement.problem:
            lines = [f"{case}, on {where}", *explained(judgement)]
            if isinstance(op, Case) and (unseen := [key for key in stated if key not in keywords]):
                lines.append(f"the function has no parameter for: {', '.join(unseen)}")
            raise AssertionError("\n  ".join(lines))


def require_operator(name: str) -> None:
    if not isinstance(name, str) or name not in operators():
        raise ValueError(no_such("operator", str(name), operators()))


def _defaults(op: str) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(operators()[op])}


def _case(name: str, shapes: Any, attributes: dict[str, Any]) -> Case:
    require_operator(name)
    try:
        if isinstance(shapes, str) or not isinstance(shapes, Sequence) or not shapes:
            raise OutOfScope("takes a list with one shape for each input")
        inputs = [Tensor.of(shape) for shape in shapes]
        plain = {key: _plain(value) for key, value in attributes.items()}
        case = Case.of(make_operator(name, plain, inputs[0].dtype), inputs)
        problem = case.invalid
    except OutOfScope as failure:
        problem = str(failure)
    if problem:
        fields = [
            key if default is dataclasses.MISSING else f"{key}={default!r}"
            for key, default in _defaults(name).items()
        ]
        lines = [
            f"{name}: {problem.removeprefix(name).lstrip(': ')}",
            f"its attributes are: {', '.join(fields) or 'none'}",
            *(f"a valid case: {valid}" for valid in cases(name)[:3]),
        ]
        raise ValueError("\n  ".join(lines))
    return case


def _plain(value: Any) -> Any:
    """NumPy's numbers, as Python's."""
    if isinstance(value, tuple | list):
        return [*map(_plain, value)]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _attributes_for(
    function: Callable[..., Any], case: Case, stated: Iterable[str]
) -> dict[str, Any]:
    """The attributes that the function names, and the stated ones if it takes any keyword."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return {}  # a compiled function need not have a signature
    for_inputs = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(case.inputs)]
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if any(p.kind == p.VAR_KEYWORD for p in parameters):
        named.update(stated)
    named.difference_update(p.name for p in for_inputs)
    return {name: value for name, value in case.op.attributes().items() if name in named}


def _as_outputs(answer: Any) -> list[Array]:
    several = answer if isinstance(answer, tuple | list) else [] if answer is None else [answer]
    return [np.asarray(output) for output in several]


def explained(judgement: Judgement, name: str | None = None) -> list[str]:
    if not (evidence := judgement.evidence):
        return [str(judgement.problem)]
    lines = [
        f"at {list(e.index)}: expected {e.expected}, actual {e.actual}, bound {e.bound}"
        for e in evidence.elements
    ]
    count = f"{evidence.wrong} of {int(np.prod(evidence.shape))} values"
    name = name or f"output {evidence.output}"
    return [f"{count} are wrong in {name}", f"worst {lines[0]}", *lines[1:4]]
