"""Calling a kernel, and watching what else it does than return a result."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opparity.harness.api.matching.memory import Allocations, Guarded, as_array, same_bits
from opparity.harness.api.matching.reference import (
    Function,
    Reference,
    leaves_of,
    modules_of,
    named_leaves,
)
from opparity.ops.oracle.gradients import Cotangents
from opparity.ops.tensor import Array


class KernelFault(Exception):
    """What a kernel did wrong, in lines that follow the name of the data set."""


@dataclass(frozen=True)
class Returned:
    name: str
    at: int
    """Its place among the graph's outputs, or for a gradient, among its inputs."""
    tensor: torch.Tensor | None


class Caller:
    """It keeps its input tensors from call to call, as a loop that refills them does."""

    def __init__(self, kernel: Function, reference: Reference, mark: int) -> None:
        self._kernel, self._reference, self._mark = kernel, reference, mark
        self._inputs = {at: Guarded(example) for at, example in reference.examples.items()}
        self._own = {
            f"{owner}.{name}".removeprefix("module."): tensor
            for owner, module in modules_of(kernel).items()
            for name, tensor in (*module.named_parameters(), *module.named_buffers())
        }
        self._earlier: list[torch.Tensor] = []

    def fill(self, values: Sequence[Array]) -> dict[int, Array]:
        """The values as the tensors hold them, which differ where elements share memory."""
        for at, guarded in self._inputs.items():
            guarded.write(values[at])
        return {at: as_array(guarded.tensor) for at, guarded in self._inputs.items()}

    def call(
        self, wanted: Collection[int], cotangents: Cotangents
    ) -> tuple[list[Returned], list[Returned]]:
        """The outputs and updated inputs, and the gradients of the inputs that are `wanted`."""
        reference, updated = self._reference, self._reference.whole.mutated
        own = {at: x.tensor.requires_grad_(at in wanted) for at, x in self._inputs.items()}
        every = own | reference.stored
        kept = {reference.name(at): x for at, x in every.items() if at not in updated}
        kept |= {f"its result {at} of the call before": y for at, y in enumerate(self._earlier)}
        with reference.state_kept(self._own.values()), self._watched(kept):
            # Autograd lets nothing update a leaf.
            given = {
                at: x.clone() if at in updated and at in wanted else x for at, x in own.items()
            }
            with torch.set_grad_enabled(bool(wanted)):
                outputs = self._outputs(self._kernel(*reference.arguments(given.values())))
            results = [*map(_copied, outputs), *map(_copied, self._updates(given))]
            gradients = self._gradients(outputs, cotangents, {at: every[at] for at in wanted})
        theirs = {x.untyped_storage().data_ptr() for x in every.values()}
        made = (y.tensor for y in (*outputs, *gradients) if y.tensor is not None)
        self._earlier = [y for y in made if y.untyped_storage().data_ptr() not in theirs]
        return results, gradients

    @contextlib.contextmanager
    def _watched(self, kept: dict[str, torch.Tensor]) -> Iterator[None]:
        before = {name: tensor.detach().clone() for name, tensor in kept.items()}
        with Allocations(self._mark) as allocations:
            yield
        for at in (at for at, guarded in self._inputs.items() if guarded.has_stray_writes()):
            raise KernelFault(f"it wrote outside the elements of {self._reference.name(at)}")
        for guarded in filter(Guarded.has_stray_writes, allocations.made):
            raise KernelFault(
                f"it wrote past the end of a new tensor of {list(guarded.tensor.shape)}"
            )
        for name in (name for name in kept if not same_bits(kept[name], before[name])):
            raise KernelFault(f"it changed {name}, which the reference does not")

    def _outputs(self, answer: Any) -> list[Returned]:
        got, returned = dict(named_leaves(answer)), self._reference.returned
        if got.keys() != returned.keys():
            lists = (", ".join(names) or "nothing" for names in (got, returned))
            raise KernelFault("it returns {}, and the reference {}".format(*lists))
        for name, right in returned.items():
            a, b = (
                f"a tensor on {y.device}" if torch.is_tensor(y) else y for y in (got[name], right)
            )
            if type(a) is not type(b) or a != b:
                raise KernelFault(
                    f"{name} is {a if torch.is_tensor(got[name]) else repr(a)}, expected {b}"
                )
        names = [name for name, right in returned.items() if torch.is_tensor(right)]
        places = self._reference.whole.results.items()
        return [Returned(names[leaf], at, got[names[leaf]]) for leaf, at in places]

    def _updates(self, given: dict[int, torch.Tensor]) -> Iterator[Returned]:
        """A buffer counts if the kernel has one of its name, or has changed the reference's."""
        reference = self._reference
        for source, at in reference.whole.mutated.items():
            name = f"the updated {reference.name(source)}"
            if source in given:
                yield Returned(name, at, given[source])
            elif (shared := reference.stored[source]).is_floating_point():
                if reference.path(source) in self._own:
                    yield Returned(name, at, self._own[reference.path(source)])
                elif (as_array(shared) != reference.values[source]).any():
                    yield Returned(name, at, shared)

    def _gradients(
        self, outputs: Sequence[Returned], cotangents: Cotangents, wanted: dict[int, torch.Tensor]
    ) -> list[Returned]:
        """`autograd.grad` leaves each `.grad` of the user's as it is."""
        tracked = {
            y.at: y.tensor for y in outputs if y.tensor is not None and y.tensor.requires_grad
        }
        leaves = leaves_of(tracked.values())
        partners = {at: self._partner(at, x, leaves, wanted.values()) for at, x in wanted.items()}
        asked, found = {at: x for at, x in partners.items() if x is not None}, {}
        if asked:
            arriving = [torch.tensor(cotangents[at]).to(y) for at, y in tracked.items()]
            given = [dy.clone() for dy in arriving]
            each = torch.autograd.grad(
                [*tracked.values()], [*asked.values()], given, allow_unused=True
            )
            found = dict(zip(asked, each, strict=True))
            if not all(map(same_bits, arriving, given)):
                raise KernelFault("its backward pass changed the gradient that it was given")
        return [
            Returned(f"the gradient of {self._reference.name(at)}", at, found.get(at))
            for at in wanted
        ]

    def _partner(
        self, at: int, x: torch.Tensor, leaves: list[torch.Tensor], wanted: Collection[torch.Tensor]
    ) -> torch.Tensor | None:
        """The kernel's own tensor for one of the reference's: the same, a namesake, or a copy."""
        if at in self._inputs:
            return x
        if same := [leaf for leaf in leaves if leaf.is_set_to(x)]:
            return same[0]
        if (namesake := self._own.get(self._reference.path(at))) is not None and same_bits(
            namesake, x
        ):
            return namesake if namesake.requires_grad else None
        others = [leaf for leaf in leaves if not any(map(leaf.is_set_to, wanted))]
        if len(copies := [leaf for leaf in others if same_bits(leaf, x)]) == 1 or not others:
            return next(iter(copies), None)
        raise ValueError(
            f"no one parameter of the kernel stands for {self._reference.name(at)}: "
            "give one that name and the same values"
        )


def _copied(result: Returned) -> Returned:
    return Returned(
        result.name, result.at, None if result.tensor is None else result.tensor.detach().clone()
    )
