"""A kernel's examples at other sizes of their named extents."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from opparity.harness.basics.errors import no_such


def resized(
    inputs: Sequence[Any], vary: Sequence[str], sizes: Mapping[str, Sequence[int]] | None
) -> Iterator[tuple[str, int, list[Any]]]:
    """One name at a time: the name, its size, and the inputs."""
    axes = [names.split() for names in (*vary, *[""] * (len(inputs) - len(vary)))]
    if len(axes) > len(inputs):
        raise ValueError(f"vary names the axes of {len(axes)} inputs, but there are {len(inputs)}")
    extents: dict[str, int] = {}
    for at, (x, names) in enumerate(zip(inputs, axes, strict=True)):
        if names and len(names) != getattr(x, "ndim", 0):
            raise ValueError(f"vary must name each axis of input {at}, with _ for one that stays")
        for name, extent in zip(names, x.shape if names else (), strict=True):
            if name != "_" and extents.setdefault(name, extent) != extent:
                raise ValueError(f"{name} is {extents[name]}, but {extent} in input {at}")
    for name in (sizes or {}).keys() - extents.keys():
        raise ValueError(no_such("extent", name, extents))
    for name, n in extents.items():
        # Each side of a block's end, more than the next power of two, and a single element.
        usual = (n - 1, n + 1, 2 * n + 3, 1) if sizes is None else sizes.get(name, ())
        for size in dict.fromkeys(size for size in usual if 0 < size != n):
            yield (
                name,
                size,
                [_resized(x, own, name, size) for x, own in zip(inputs, axes, strict=True)],
            )


def _resized(x: Any, names: Sequence[str], name: str, size: int) -> Any:
    """Its values repeat, and its axes lie in memory in the same order."""
    if name not in names:
        return x
    values = x.detach()
    for axis in (axis for axis, own in enumerate(names) if own == name):
        values = values.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])
    made = torch.empty_permuted(values.shape, x.dim_order(), dtype=x.dtype, device=x.device)
    return made.copy_(values).requires_grad_(x.requires_grad)
