"""An entry's expressions: checked as they are read, and evaluated by a restricted interpreter."""

import ast
import difflib
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from simpleeval import EvalWithCompoundTypes

from opparity.harness.judging.known import facts, formula
from opparity.harness.judging.known.entry import KnownEntry

FUNCTIONS = formula.ARRAY_FUNCTIONS | {
    f.__name__: f
    for f in (abs, all, any, len, max, min, sum, zip, math.prod, dict, list, set, tuple)
}
METHODS = {name for kind in (str, list, dict, set, float, int) for name in dir(kind)}


def holds(predicate: ast.expr, names: facts.Facts) -> bool:
    return bool(formula.evaluate(predicate, names, FUNCTIONS))


def value(text: str, names: facts.Facts) -> Any:
    return formula.evaluate(formula.parse(text), names, FUNCTIONS)


def reads_arrays(expression: ast.expr) -> bool:
    """Whether the expression names the operands `x`, and not a loop's variable of that name."""
    loops = (p for p in ast.walk(expression) if isinstance(p, ast.Name) and p.id == "x")
    return {type(name.ctx) for name in loops} == {ast.Load}


def mistakes(entry: KnownEntry, text: str, is_formula: bool = False) -> Iterator[str]:
    """What would stop the evaluation, on whichever case reaches it."""
    parts = list(ast.walk(formula.parse(text)))
    arrays = formula.OF_ARRAYS if is_formula else frozenset()
    names = facts.names_of(entry.operators) | facts.OF_TRIAL | facts.OF_VALUES | facts.OF_MODE
    names |= facts.OF_NODE if entry.node else set()
    names |= {"s"} if entry.steps else set()
    local = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
    steps = [facts.names_of(ops) | facts.OF_STEP | arrays for ops in entry.choices]
    names |= {"x", *formula.CONSTANTS, *arrays}
    # An array's own methods can write files.
    barred = {*dir(np.ndarray)} - METHODS.union(*steps)
    syntax = {*EvalWithCompoundTypes().nodes, ast.Starred}
    for part in parts:
        match part:
            case ast.Call(func=ast.Name(id=name)) if name not in FUNCTIONS:
                yield f"no function is named {misspelt(name, FUNCTIONS)}"
            case ast.Attribute(attr=name) if name in barred:
                yield f"`.{name}` is not allowed"
            case ast.Name(id=name) if name not in {*names, *local, *FUNCTIONS}:
                yield f"nothing is named {misspelt(name, names | local)}"
            case ast.Call(func=ast.Attribute(attr=name)) if name not in METHODS:
                yield f"no method is named {misspelt(name, METHODS)}"
            case ast.Attribute() if steps and "s" not in local:
                yield from _step_mistakes(part, steps, _loops_over_steps(parts))
            case ast.Tuple(elts=each) | ast.Call(args=each) if is_formula and _is_starred(each):
                yield "`*` unpacks only in a list"
            case ast.expr() if type(part) not in syntax:
                yield f"`{ast.unparse(part)}` is not allowed"


def misspelt(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f"`{name}`; did you mean `{close[0]}`?" if close else f"`{name}`"


def _is_starred(parts: Sequence[ast.expr]) -> bool:
    return any(isinstance(part, ast.Starred) for part in parts)


def _loops_over_steps(parts: Sequence[ast.AST]) -> set[str]:
    loops = (part for part in parts if isinstance(part, ast.comprehension))
    return {ast.unparse(loop.target) for loop in loops if ast.unparse(loop.iter) == "s"}


def _step_mistakes(
    part: ast.Attribute, steps: Sequence[set[str]], loops: Collection[str]
) -> Iterator[str]:
    owner = ast.unparse(part.value)
    names = set[str]().union(*steps)
    match part.value:
        case ast.Subscript(value=ast.Name(id="s"), slice=ast.Constant(value=int(index))):
            if index >= len(steps):
                yield f"there is no `{owner}`, since `steps` names {len(steps)}"
                return
            names = steps[index]
        case ast.Subscript(value=ast.Name(id="s")):
            pass
        case _ if owner not in loops:
            return
    if part.attr not in names:
        yield f"`{owner}` has no {misspelt(part.attr, names)}"
