"""The three template languages, each of which escapes whatever is put into it."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import jinja2
from markupsafe import Markup

from opparity.harness.basics.text import printable
from opparity.harness.report import compared, folding, outcomes, verified, wording

TEMPLATES = Path(__file__).parent / "templates"

# An underscore within a word is no emphasis, and stays readable.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
MARKDOWN_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _markup_text(value: object) -> object:
    """Autoescaping follows, but knows nothing of control characters."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _markdown_text(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    text = printable(" ".join(str(value).split()))
    return Markup(MARKDOWN_SYNTAX.sub(r"\\\g<0>", text).translate(MARKDOWN_ENTITIES))


def _code_block(text: str) -> Markup:
    """Indented, since no text can close such a block as it could a fence."""
    return Markup("\n".join(f"    {line}" for line in printable(text).split("\n")))


@functools.cache
def _environment(finalize: Callable[[object], object]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(
        compared=compared, folding=folding, outcomes=outcomes, verified=verified, wording=wording
    )
    environment.filters.update(
        code_block=_code_block,
        counted=wording.counted,
        grouped="{:,}".format,
        one_line=wording.one_line,
        percent=wording.percent,
    )
    return environment


def render(template: str, **context: object) -> str:
    finalize = _markdown_text if template.endswith(".md.j2") else _markup_text
    return _environment(finalize).get_template(template).render(context)
