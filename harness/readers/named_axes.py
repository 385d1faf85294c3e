"""Open axes of one name have one extent."""

from collections.abc import Mapping

from opparity.harness.readers.document import Axes
from opparity.ops.tensor import Shape

NAMELESS = ("?", "None")
"""What exporters call open axes that have nothing to do with each other."""


def named_extents(
    shapes: Mapping[str, Shape | None], declared: Mapping[str, Axes | None]
) -> dict[str, int]:
    """What the inputs' shapes make of each name. One that they give two extents says nothing."""
    found: dict[str, set[int]] = {}
    for name, axes in declared.items():
        for axis, extent in zip(axes or (), shapes.get(name) or (), strict=False):
            if isinstance(axis, str) and axis not in NAMELESS:
                found.setdefault(axis, set()).add(extent)
    return {axis: extents.pop() for axis, extents in found.items() if len(extents) == 1}


def filled(axes: Axes | None, extents: Mapping[str, int]) -> Shape | None:
    """The shape with its named axes filled in, or None if one stays open."""
    known = [extents.get(axis) if isinstance(axis, str) else axis for axis in axes or ()]
    shape = tuple(extent for extent in known if extent is not None)
    return shape if axes is not None and len(shape) == len(axes) else None
