"""Write the operators' reference page from their docstrings: `write_operator_docs.py [PAGE]`."""

import dataclasses
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from opparity.ops import traits
from opparity.ops.operator import ABOVE_THE_OPERATORS, Operator, operators

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
HEAD = """\
# Operators

Generated from the docstrings in `ops/` by `python tools/write_operator_docs.py`.

In the bounds, u = 2^-24 is float32's unit roundoff, f = 8u is the relative error allowed to a
function such as exp, and y is the right output. [Judging](judging.md) gives the reasoning. An
attribute shown without a value has no default."""

Kind = type[Operator]


def prose(text: str) -> str:
    """One paragraph, in which nothing outside backticks is markup."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"[*<](?=\S)|(?<=\S)\*", r"\\\g<0>", part) for part in parts[::2]]
    return re.sub(r"`\w+\.\w+_(?:bound|error)`", r"[\g<0>](#shared-bounds)", "`".join(parts))


def wrapped(text: str, first: str = "") -> str:
    # An operator that began a line would start a list or a quotation.
    glued = re.sub(r" (?=(?:[-+*>#]|\d+[.)]) )", "\0", text)
    wrapper = textwrap.TextWrapper(100, first, " " * len(first))
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return wrapper.fill(glued).replace("\0", " ")


def family(kind: Kind) -> type:
    """The base that states the operator's bound; failing that, its outermost one."""
    bases = [b for b in kind.__mro__[: -len(Operator.__mro__)] if b.__module__ != traits.__name__]
    bounding = (b for b in bases[1:] if "bound" in vars(b) and issubclass(b, bases[-1]))
    chosen = next(bounding, bases[-1])
    return chosen if sum(issubclass(k, chosen) for k in operators().values()) > 1 else kind


def meaning(kind: type) -> str:
    # A dataclass without a docstring is given its signature for one.
    text = kind.__doc__ or ""
    return "" if text.startswith(f"{kind.__name__}(") else prose(text)


def attributes(kind: Kind) -> list[str]:
    return [
        f"`{f.name}`" if f.default is dataclasses.MISSING else f"`{f.name}={f.default!r}`"
        for f in dataclasses.fields(kind)
    ]


def reasons(kind: Kind) -> list[str]:
    """The docstrings of the bound, and of the method by which a family's row supplies its part."""
    methods = (getattr(kind, name, None) for name in ("error", "errors", "bound"))
    return [prose(method.__doc__) for method in methods if method and method.__doc__]


def shared(lists: Sequence[list[str]]) -> list[str]:
    return [item for item in lists[0] if all(item in other for other in lists)]


def section(base: type, members: Sequence[Kind]) -> Iterator[str]:
    """An operator on its own, or a family: what its rows share, then each row's own part."""
    common_attributes = shared([attributes(kind) for kind in members])
    common_reasons = shared([reasons(kind) for kind in members])
    yield f"## {title(base)}"
    if text := meaning(base):
        yield wrapped(text)
    if common_attributes:
        yield wrapped(f"Attributes: {', '.join(common_attributes)}.")
    if common_reasons:
        yield wrapped(f"**Bound.** {' '.join(common_reasons)}")
    rows = []
    for kind in (kind for kind in members if kind is not base):
        own = ", ".join(a for a in attributes(kind) if a not in common_attributes)
        bound = " ".join(reason for reason in reasons(kind) if reason not in common_reasons)
        words = [f"**`{kind.name}`**", own and f"({own})", meaning(kind)]
        rows.append(
            wrapped(" ".join(filter(None, [*words, bound and f"**Bound.** {bound}"])), "- ")
        )
    if rows:
        yield "\n".join(rows)


def title(base: type) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", base.__name__).lower().removesuffix(" family")
    return str(vars(base).get("name") or f"The {words} family")


def shared_bounds() -> Iterator[str]:
    """The documented functions on which several operators' bounds build."""
    modules = [module for name, module in sys.modules.items() if name.startswith("opparity.ops.")]
    modules = [m for m in modules if m.__name__.split(".")[2] not in ABOVE_THE_OPERATORS]
    functions = {
        f"{module.__name__.rpartition('.')[2]}.{name}": function.__doc__
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and name.endswith(("_bound", "_error"))
    }
    for name, text in sorted(functions.items()):
        if text:
            yield wrapped(f"`{name}`: {prose(text)}", "- ")


def page() -> str:
    families: dict[type, list[Kind]] = {}
    for kind in operators().values():
        families.setdefault(family(kind), []).append(kind)
    links = [
        f"[{name}](#{title(family(kind)).lower().replace(' ', '-')})"
        for name, kind in operators().items()
    ]
    blocks = [HEAD, wrapped(f"The {len(links)} operators: {', '.join(links)}.")]
    for base in sorted(families, key=lambda base: ("name" not in vars(base), title(base))):
        blocks += section(base, families[base])
    return "\n\n".join([*blocks, "## Shared bounds", "\n".join(shared_bounds())]) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else PAGE).write_text(page(), encoding="utf-8")
