"""A model's edges: which layer reads what another has written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opparity.ops.case import Case
from opparity.ops.graphs.sketch import is_quantised
from opparity.ops.tensor import Array

SMALL_CONSTANT = 64
"""A constant of up to this many elements keeps its values, since a rewrite may look at them."""


@dataclass(frozen=True)
class WiredLayer:
    """Values are numbered, because a name that is written again means another value."""

    case: Case
    """With this layer as its one origin."""
    reads: tuple[int | None, ...]
    """For each input of the case; None for one that the model stores."""
    writes: tuple[int, ...]
    constants: Mapping[int, Array]
    """The values of the small stored inputs, by position."""


@dataclass
class Wiring:
    layers: list[WiredLayer] = field(default_factory=list)
    """In the order of the file."""
    read_elsewhere: set[int] = field(default_factory=set)
    """The model's outputs, and what its untested layers read."""
    names: dict[int, str] = field(default_factory=dict)
    _values: dict[str, int] = field(default_factory=dict)

    def add(
        self,
        case: Case,
        reads: Sequence[str | None],
        writes: Sequence[str],
        constants: Mapping[int, Array],
    ) -> None:
        """Adds a layer. Inputs beyond `reads` are stored ones."""
        names = [*reads, *[None] * len(case.inputs)][: len(case.inputs)]
        read = tuple(None if name is None else self.value(name) for name in names)
        # Fused kernels take for granted that the scale of a bias is the product of the other two.
        has_scales = is_quantised(case)
        small = {
            at: value
            for at, value in constants.items()
            if value.size <= SMALL_CONSTANT or (has_scales and value.ndim == 1)
        }
        self.layers.append(WiredLayer(case, read, tuple(map(self.fresh, writes)), small))

    def add_untested(self, reads: Sequence[str], writes: Sequence[str]) -> None:
        self.read_elsewhere.update(map(self.value, reads))
        for name in writes:
            self.fresh(name)

    def alias(self, name: str, source: str) -> None:
        """Records a node that only hands a value on, such as a Split or an Identity."""
        self._values[name] = self.value(source)

    def output(self, name: str) -> None:
        self.read_elsewhere.add(self.value(name))

    def value(self, name: str) -> int:
        """The value that the name stands for by now."""
        return self._values[name] if name in self._values else self.fresh(name)

    def fresh(self, name: str) -> int:
        value = self._values[name] = len(self.names) + 1
        self.names[value] = name
        return value
