"""Pairs the inputs and the outputs of two models: by name, then by order and shape."""

import math
import shlex
from collections.abc import Mapping

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.comparing.layouts import SAME, Layout, between, squeezed
from opparity.harness.readers.document import Axes
from opparity.harness.verifying.input_files import NUMBERED
from opparity.harness.verifying.inputs import Fitting, Given
from opparity.ops.tensor import Array, Shape


def paired(
    theirs: Mapping[str, Shape],
    ours: Mapping[str, Axes | None],
    stated: Mapping[str, str],
    what: str,
) -> dict[str, str]:
    """The source's name for each of ours that has a partner. `stated` is from `--pair`."""
    found = {own: name for name, own in stated.items() if name in theirs and own in ours}
    found |= {
        name: name for name in ours if name in theirs and name not in {*found, *found.values()}
    }
    rest = [name for name in ours if name not in found]
    free = [name for name in theirs if name not in found.values()]
    fitting = {own: [x for x in free if fit(theirs[x], ours[own])] for own in rest}
    in_order = dict(zip(rest, free, strict=False))
    if len(rest) == len(free) and (len(rest) == 1 or all(in_order[x] in fitting[x] for x in rest)):
        return found | in_order
    for own, names in fitting.items():
        rivals = [other for other in rest if names and names[0] in fitting[other]]
        if names[1:] or rivals[1:]:
            option = shlex.quote(f"{names[0]}={own}")
            raise BadInput(
                f"the source's {what} {' or '.join(names)} may be the converted model's "
                f"{' or '.join(rivals)}; say which, as in --pair {option}"
            )
        found.update(dict.fromkeys([own] * len(names), "".join(names)))
    return found


def fit(shape: Shape, axes: Axes | None) -> tuple[Layout, Shape] | None:
    """How a tensor fits these axes: as it is, with other axes of 1, transposed, or reshaped."""
    if axes is None:
        return SAME, shape
    bare, room = squeezed(shape), len(axes) - len(squeezed(shape))
    ways = [
        (SAME, shape),
        (SAME, (1,) * room + bare),
        (SAME, (*shape[:1], *[1] * (len(axes) - len(shape)), *shape[1:])),
    ]
    if all(isinstance(extent, int) for extent in axes):
        own = tuple(int(extent or 0) for extent in axes)
        layouts = [] if squeezed(own) == bare else between(shape, own)
        ways += [((layouts or [SAME])[0], own)] * (math.prod(own) == math.prod(shape))
    for order in (0, 2, 3, 1), (0, 3, 1, 2):
        if len(shape) == len(order):
            ways.append((Layout(shape, order), tuple(shape[axis] for axis in order)))
    for layout, new in ways:
        pairs = zip(axes, new, strict=False)
        if len(new) == len(axes) and all(n == own for n, own in pairs if isinstance(n, int)):
            return layout, new
    return None


class Lent(Fitting):
    """The source's inputs, for the converted model."""

    def __init__(self, feeds: Mapping[str, Array], stated: Mapping[str, str]) -> None:
        self._feeds, self._stated = feeds, stated
        self.names: dict[str, str] = {}
        self._ways: dict[str, tuple[Layout, Shape]] = {}

    def fitted(self, declared: Mapping[str, Axes | None]) -> Given:
        shapes = {name: x.shape for name, x in self._feeds.items()}
        self.names = paired(shapes, declared, self._stated, "input")
        for own, axes in declared.items():
            if own not in self.names:
                names = ", ".join(shapes)
                raise BadInput(f"the converted model's input {own} is not the source's: {names}")
            if (way := fit(shapes[self.names[own]], axes)) is None:
                raise BadInput(
                    f"the converted model's input {own} takes {list(axes or ())}, and the "
                    f"source's {self.names[own]} has the shape {list(shapes[self.names[own]])}"
                )
            self._ways[own] = way
        return self.of(self._feeds)

    def of(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        ways = self._ways.items()
        return {own: np.array(way.of(feeds[self.names[own]], shape)) for own, (way, shape) in ways}


class Renamed(Fitting):
    """A user's inputs, for the source. They may have the converted model's names."""

    def __init__(self, given: Given, stated: Mapping[str, str]) -> None:
        super().__init__(given)
        self._stated = stated
        self.names: dict[str, str] = {}
        """For each input that was renamed, its name as it was given."""

    def fitted(self, declared: Mapping[str, Axes | None]) -> Given:
        has_values = all(key and isinstance(x, np.ndarray) for key, x in self.items())
        if len(self) == len(declared) and has_values and not any(map(NUMBERED.fullmatch, self)):
            shapes = {k: np.shape(x) for k, x in self.items()}
            turned = {own: name for name, own in self._stated.items()}
            self.names = {
                k: x for k, x in paired(shapes, declared, turned, "input").items() if k != x
            }
        renamed = {given: name for name, given in self.names.items()}
        return {renamed.get(key, key): value for key, value in self.items()}
