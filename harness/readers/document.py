"""What every reader is given, and the ledger in which it accounts for each node."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import UNSET

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import read_text
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.wiring import Wiring
from opparity.ops.case import Case, Origin
from opparity.ops.operator import Operator
from opparity.ops.suite.casefile import Skipped
from opparity.ops.tensor import Array, OutOfScope, Shape, Tensor

Axes = Sequence[int | str | None]
"""Each axis's extent or, where that is open, its name if it has one."""


class Skip(Exception):
    """This node cannot become a case, for the reason given."""

    def __init__(self, reason: str, follows: int | None = None, *, invalid: bool = False) -> None:
        super().__init__(reason)
        self.invalid = invalid
        """Whether the node breaks its format's rules, so that a runtime is right to refuse it."""
        self.follows = follows
        """The line of an earlier node, or input, that is the cause."""


def need(condition: object, reason: str) -> None:
    """A reader's guard: without the condition, the node is skipped."""
    if not condition:
        raise Skip(reason)


@dataclass(frozen=True)
class SourceNode:
    line: int
    type: str
    name: str = ""
    reads: Sequence[str] = ()
    """The names of the values that it takes, without those that the model stores."""
    writes: Sequence[str] = ()
    module: str = ""


@dataclass
class Document:
    path: Path
    limits: Limits = field(default_factory=Limits)
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    """What `--input` supplies."""
    takes_open_batch: bool = False
    """Whether an input of which only the first extent is open is read as one sample."""
    will_run: bool = False
    """Whether its layers are to go to a runtime, and not only to be listed."""
    cases: list[Case] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    used_inputs: set[str] = field(default_factory=set)
    intermediates: set[str] = field(default_factory=set)
    lacking_inputs: list[str] = field(default_factory=list)
    wiring: Wiring = field(default_factory=Wiring)

    @cached_property
    def text(self) -> str:
        """Split it on "\\n" alone: `splitlines` also splits on form feeds, and miscounts lines."""
        self.limits.check("text_mb", self.path.stat().st_size / 2**20, str(self.path))
        return read_text(self.path)

    def error(self, line: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}:{line}: {problem}")

    def input_shape(
        self, name: str, declared: Shape | None, line: int, axes: Axes | None = None
    ) -> Shape | None:
        """The shape of a graph's input: from `--input`, or else the file's own.

        `axes` are what the file says of a shape that it leaves partly open.
        """
        self.used_inputs.add(name)
        shape = self.input_shapes.get(name, declared)
        shape = self.one_sample(axes) if shape is None else shape
        if shape is None:
            self.lacking_inputs.append(f"{self.path}:{line}: {lacks_shape(name, axes)}")
        return shape

    def one_sample(self, axes: Axes | None) -> Shape | None:
        fixed = tuple(extent for extent in (axes or ())[1:] if isinstance(extent, int))
        fits = self.takes_open_batch and axes and len(fixed) == len(axes) - 1
        return (1, *fixed) if fits else None

    def value_shape(self, name: str) -> Shape | None:
        """What `--input` gives for a value that a node writes. Ask for each one."""
        self.intermediates.add(name)
        return self.input_shapes.get(name)

    def add(
        self,
        node: SourceNode,
        op: Operator,
        inputs: Sequence[Tensor | Shape],
        *,
        declared: Sequence[Shape | None] = (),
        assumed: Iterable[str] = (),
        dialect: str | None = None,
        written: str | None = None,
        unspecified: str | None = None,
        reads: Sequence[str | None] | None = None,
        constants: Mapping[int, Array] | None = None,
    ) -> Case:
        """Record the node as a case. An invalid one has no outputs. Use it inside `reading`.

        `reads` names the value behind each input, where that is not the node's own order; None
        stands for a stored one. `constants` has the known values of stored inputs, by position.
        """
        own = self.path.name, node.line, node.name, dialect, written
        origin = Origin(*own, type=node.type, unspecified=unspecified, module=node.module or UNSET)
        case = Case.of(op, inputs, [origin], assumed)
        place = f"{self.path}:{node.line}"
        self._count(node)
        self.cases.append(case)
        self.wiring.add(case, node.reads if reads is None else reads, node.writes, constants or {})
        inferred: list[Shape | None] = [tensor.shape for tensor in case.outputs]
        for theirs, ours in zip(declared, inferred or [None] * len(declared), strict=False):
            if theirs is not None and tuple(theirs) != ours:
                gives = f"refuses it: {case.invalid}" if ours is None else f"gives {list(ours)}"
                self.warnings.append(
                    f"{place}: {node.type} declares {list(theirs)}, but the oracle {gives}"
                )
        return case

    def skip(
        self,
        node: SourceNode,
        reason: str,
        *,
        computes: bool = True,
        follows: int | None = None,
        invalid: bool = False,
    ) -> None:
        """A node that does not compute leaves the wiring to its reader."""
        self._count(node)
        if computes:
            self.wiring.add_untested(node.reads, node.writes)
        own = self.path.name, node.line, node.type, reason, node.name
        self.skipped.append(Skipped(*own, computes, follows, invalid, node.module or UNSET))

    @contextlib.contextmanager
    def reading(self, node: SourceNode) -> Iterator[None]:
        """Whatever keeps this node from being a case skips it, and never stops the rest."""
        try:
            yield
        except Skip as reason:
            self.skip(node, str(reason), follows=reason.follows, invalid=reason.invalid)
        except OutOfScope as reason:
            self.skip(node, str(reason))

    def _count(self, node: SourceNode) -> None:
        count = len(self.cases) + len(self.skipped) + 1
        if count > self.limits.nodes:
            self.limits.check("nodes", count, f"{self.path}:{node.line}")


def lacks_shape(name: str, axes: Axes | None = None) -> str:
    if not axes:
        option = shlex.quote(f"{name}=1x3x224x224")
        return f"the file gives no shape for the input {name}; supply it as --input {option}"
    # Only a suggestion: one sample, and a short sequence or a small image.
    guess = [n if isinstance(n, int) else 1 if at == 0 else 32 for at, n in enumerate(axes)]
    option = shlex.quote(f"{name}={'x'.join(map(str, guess))}")
    declared = ", ".join("?" if n is None else str(n) for n in axes)
    return f"the input {name} has open axes, [{declared}]; supply them as in --input {option}"


def marked_by(mark: re.Pattern[str]) -> Callable[[Document], bool]:
    """Recognises the text documents in which the pattern occurs."""
    return lambda document: bool(mark.search(document.text))


@dataclass(frozen=True)
class Format:
    """A module or package of `readers` offers its formats as a list named `FORMATS`."""

    name: str
    recognises: Callable[[Document], bool]
    """Judges by the content alone, and says yes to a truncated file of its format too."""
    read: Callable[[Document], object]
    order: int
    """Lower is asked first: binary formats 0, exact marks 10, looser ones 20 and up."""
    dialect: str = ""
    """That of the back ends which `native` stands for."""
    weights: Literal["caffemodel", "bin"] | None = None
    """The kind of file that holds a model's weights, where they are kept apart."""
