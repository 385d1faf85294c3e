"""An entry's expressions: checked as they are read, and evaluated by a restricted interpreter."""

import ast
import difflib
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from simpleeval import EvalWithCompoundTypes

from opparity.harness.judging.known import facts, formula
from opparity.harness.judging.known.entry import Entry

FUNCTIONS = {
    f.__name__: f
    for f in (abs, all, any, len, max, min, sum, zip, math.prod, dict, list, set, tuple)
}
METHODS = {name for kind in (str, list, dict, set, float, int) for name in dir(kind)}
FORMULA_FUNCTIONS = FUNCTIONS | formula.ARRAY_FUNCTIONS


def holds(predicate: ast.expr, names: facts.Facts) -> bool:
    return bool(EvalWithCompoundTypes(None, FUNCTIONS, names).eval("", predicate))


def value(text: str, names: facts.Facts) -> Any:
    return formula.evaluate(text, names, FORMULA_FUNCTIONS)


def mistakes(entry: Entry, text: str, is_formula: bool = False) -> Iterator[str]:
    """What would stop the evaluation, on whichever case reaches it."""
    parts = list(ast.walk(formula.parse(text)))
    functions = FORMULA_FUNCTIONS if is_formula else FUNCTIONS
    arrays = formula.OF_ARRAYS if is_formula else frozenset()
    names = facts.names_of(entry.operators) | facts.OF_TRIAL | facts.OF_VALUES | facts.OF_MODE
    names |= facts.OF_NODE if entry.node else set()
    names |= {"s"} if entry.steps else set()
    local = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
    steps = [facts.names_of(ops) | facts.OF_STEP | arrays for ops in entry.choices]
    names |= arrays
    # An array's own methods can write files.
    attributes = {"get"}.union(*steps)
    syntax = {*EvalWithCompoundTypes().nodes, ast.Starred}
    for part in parts:
        match part:
            case ast.Call(func=ast.Name(id=name)) if name not in functions:
                yield f"no function is named {misspelt(name, functions)}"
            case ast.Attribute(attr=name) if is_formula and name not in attributes:
                yield f"nothing has an attribute {misspelt(name, attributes)}"
            case ast.Name(id=name) if name not in {*names, *local, *functions}:
                yield f"nothing is named {misspelt(name, names | local)}"
            case ast.Call(func=ast.Attribute(attr=name)) if name not in METHODS:
                yield f"no method is named {misspelt(name, METHODS)}"
            case ast.Attribute() if steps and "s" not in local:
                yield from _step_mistakes(part, steps, _loops_over_steps(parts))
            case ast.expr() if type(part) not in syntax:
                yield f"`{ast.unparse(part)}` is not allowed"


def misspelt(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f"`{name}`; did you mean `{close[0]}`?" if close else f"`{name}`"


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
