"""Open axes of one name have one extent, and a decoder's lengths follow from each other."""

import ast
import contextlib
import math
import operator
import re
from collections.abc import Mapping

from simpleeval import InvalidExpression, simple_eval

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Axes
from opparity.harness.readers.roles import is_mask
from opparity.ops.tensor import Shape

Declared = Mapping[str, Axes | None]

NAMELESS = ("?", "None")
"""What exporters call open axes that have nothing to do with each other."""
WORD = re.compile(r"[A-Za-z_]\w*")
EXPRESSION = re.compile(r"(?=.*[+*/-])[\w ()+*/-]{3,200}", re.ASCII)
ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
PAST = re.compile(r"past|(key|value|k|v)_cache", re.IGNORECASE)
OF_AN_ENCODER = re.compile(r"encoder|cross", re.IGNORECASE)


def named_extents(shapes: Mapping[str, Shape | None], declared: Declared) -> dict[str, int]:
    """What the inputs' shapes make of each name. One that they give two extents says nothing."""
    found: dict[str, set[int]] = {}
    for name, axes in declared.items():
        for axis, extent in zip(axes or (), shapes.get(name) or (), strict=False):
            if isinstance(axis, str) and axis not in NAMELESS:
                found.setdefault(axis, set()).add(extent)
    return {axis: extents.pop() for axis, extents in found.items() if len(extents) == 1}


def extent_of(axis: int | str | None, extents: Mapping[str, int]) -> int | None:
    """An axis's extent, also where its name is an expression such as `past_length + 1`."""
    if not isinstance(axis, str):
        return axis
    if axis not in extents and EXPRESSION.fullmatch(axis):
        with contextlib.suppress(InvalidExpression, SyntaxError, TypeError, ArithmeticError):
            value = simple_eval(axis, ARITHMETIC, {"floor": math.floor}, dict(extents))
            return int(value) if 0 <= value < 2**63 and value % 1 == 0 else None
    return extents.get(axis)


def stated_extents(given: Mapping[str, Shape], declared: Declared) -> dict[str, int]:
    """Those of `--input` that name no input but an open axis, as in `past_length=0`."""
    axes = {axis for each in declared.values() for axis in each or () if isinstance(axis, str)}
    names = axes.union(*map(WORD.findall, axes)).difference(declared, NAMELESS)
    return {name: shape[0] for name, shape in given.items() if name in names and len(shape) == 1}


def implied_shapes(
    given: Mapping[str, Shape], declared: Declared, fixed: Mapping[str, int]
) -> dict[str, Shape]:
    """Each input's shape, where `given` states it or it follows from that and `fixed` axes."""
    stated, extents = stated_extents(given, declared), named_extents(given, declared)
    for name in (name for name in stated if extents.get(name, stated[name]) != stated[name]):
        raise BadInput(f"--input: {name} is {extents[name]} in an input, not {stated[name]}")
    lengths = _decoder_lengths(given, stated, declared)
    axes_of = {name: list(axes) for name, axes in declared.items() if axes is not None}
    extents = {**fixed, **extents, **stated}
    for (name, at), length in lengths.items():
        if not isinstance(axis := axes_of[name][at], int):
            axes_of[name][at] = extents.get(axis or "", length) if at == 0 else length
            if axis and axis not in NAMELESS:
                extents.setdefault(axis, length)
    for expression in filter(EXPRESSION.fullmatch, list(extents)):
        for name in set(WORD.findall(expression)).difference(extents):
            # Exporters write expressions that are linear in their unknown.
            others = {word: n for word, n in extents.items() if word != expression}
            one, two = (extent_of(expression, {**others, name: n}) or 0 for n in (64, 128))
            if two > one:
                extents[name] = max(0, 64 + (extents[expression] - one) * 64 // (two - one))
    found = {name: given[name] for name in declared if name in given}
    for name, axes in axes_of.items():
        shape = tuple(n for axis in axes if (n := extent_of(axis, extents)) is not None)
        if len(shape) == len(axes):
            found.setdefault(name, shape)
    return found


def past_axes(declared: Declared) -> dict[str, int]:
    """The inputs that are a decoder's past keys and values, with the axis of their tokens."""
    return {
        name: next((at for at, n in enumerate(axes) if "past" in str(n)), len(axes) - 2)
        for name, axes in declared.items()
        if axes and len(axes) > 2 and PAST.search(name) and not OF_AN_ENCODER.search(name)
    }


def _decoder_lengths(
    given: Mapping[str, Shape], stated: Mapping[str, int], declared: Declared
) -> dict[tuple[str, int], int]:
    """By input and axis, a decoder's extents. Its mask spans the past and the new tokens.

    The file does not tell that: it calls the sum `total_length`, or falsely `past_length + 1`.
    """
    own = {n: x for n, x in declared.items() if x and x[1:] and not OF_AN_ENCODER.search(n)}
    pasts = past_axes(declared)
    masks = {name: -1 for name in own if is_mask(name) and name not in pasts}
    tokens = {name: 1 for name in own if re.search("input_ids|embeds|tokens", name)}

    def known(places: Mapping[str, int]) -> int | None:
        """The first extent that the user gave, or else that the file fixes."""
        shown = [given[n][at] for n, at in places.items() if len(given.get(n, ())) == len(own[n])]
        axes = [own[name][at] for name, at in places.items()]
        named = [stated.get(axis) for axis in axes if isinstance(axis, str)]
        return next((n for n in (*shown, *named, *axes) if isinstance(n, int)), None)

    past, new, total = known(pasts), known(tokens), known(masks)
    if not (pasts and tokens) or past is new is total is None:
        return {}
    if new is None:
        new = max(1, (total or 0) - (past or 0))
    if past is None:
        past = max(0, (total or 0) - new)
    lengths = (dict.fromkeys(tokens, 0), 1), (tokens, new), (pasts, past), (masks, past + new)
    return {place: length for places, length in lengths for place in places.items()}
