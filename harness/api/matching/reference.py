"""A PyTorch function or module, exported and read as a graph."""

import contextlib
import dataclasses
import inspect
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from opparity.harness.api.matching.memory import as_array, same_bits
from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.pytorch.whole import read_whole

Function = Callable[..., Any]


class NotExported(ValueError):
    """The reference does not run on these inputs, or not without their values."""


class Reference:
    """Its dictionaries of tensors go by their places among the inputs of `whole.case`."""

    def __init__(self, function: Function, inputs: Sequence[Any], grad: bool) -> None:
        self._function = function
        paths, self._nesting = tree_flatten_with_path(tuple(inputs))
        self._leaves = [leaf for _, leaf in paths]
        tensors = [(path, leaf) for path, leaf in paths if torch.is_tensor(leaf)]
        self.returned: dict[str, Any] = {}
        """Each leaf of its result by name. The tensors among them hold no values."""
        # An export would take a tensor that is passed twice for one input.
        apart = tuple(x.new_empty_strided(x.shape, x.stride()) for _, x in tensors)
        try:
            with torch.set_grad_enabled(grad):
                program = torch.export.export(self._flat(), apart)
            program.example_inputs = None
            with warnings.catch_warnings(action="ignore"):  # of weights, which are not read from it
                torch.export.save(program, saved := io.BytesIO())
        except Exception as failure:
            raise NotExported(f"torch.export cannot export the reference: {failure}") from failure
        try:
            self.whole = read_whole(saved.getvalue())
        except BadInput as failure:
            raise ValueError(f"opparity cannot compute the reference: {failure}") from None
        every, live = dict(enumerate(self.whole.inputs)), program.state_dict | program.constants
        fed = sorted((x.position or 0, at) for at, x in every.items() if x.kind == "input")
        self.examples = {at: tensors[place][1] for place, at in fed}
        self._paths = {at: tensors[place][0] for place, at in fed}
        others = {at: x for at, x in every.items() if x.kind != "input"}
        self.stored = {at: live[x.name] for at, x in others.items() if x.name in live}
        """The user's own parameters, buffers and constants."""
        self.values = {
            at: as_array(self.stored[at]) if at in self.stored else x.load()
            for at, x in others.items()
        }

    def arguments(self, tensors: Iterable[torch.Tensor]) -> Sequence[Any]:
        """The inputs, with these tensors in place of the examples."""
        rest = iter(tensors)
        leaves = [next(rest) if torch.is_tensor(leaf) else leaf for leaf in self._leaves]
        return list(self._nesting.unflatten(leaves))

    def name(self, at: int) -> str:
        if path := self._paths.get(at):
            return f"input {path[0].idx}{keystr(path[1:])}"
        return f"{self.whole.inputs[at].kind} {self.path(at)}"

    def path(self, at: int) -> str:
        """A stored tensor's name in its module."""
        return str(self.whole.inputs[at].name.removeprefix("module."))

    def trained(self) -> list[int]:
        """The stored tensors that get a gradient. Of a closure's, only a real run tells."""
        with self.state_kept(), torch.enable_grad():
            copies = (x.detach().clone() for x in self.examples.values())
            results = dict(named_leaves(self._function(*self.arguments(copies))))
        leaves = leaves_of(filter(torch.is_tensor, results.values()))
        return [at for at, x in self.stored.items() if any(map(x.is_set_to, leaves))]

    @contextlib.contextmanager
    def state_kept(self, others: Iterable[torch.Tensor] = ()) -> Iterator[None]:
        """The `others` are a kernel's. They may be its caches, unless the reference has state."""
        has_state = not self.stored.keys().isdisjoint(self.whole.mutated)
        state = [*self.stored.values(), *(others if has_state else ())]
        saved = [tensor.detach().clone() for tensor in state]
        try:
            yield
        finally:
            for tensor, before in zip(state, saved, strict=True):
                if not same_bits(tensor, before):
                    tensor.data.copy_(before)

    def _flat(self) -> torch.nn.Module:
        """A module from tensors to tensors, since an export can store few other types."""

        def call(*tensors: torch.Tensor) -> list[torch.Tensor | None]:
            self.returned = dict(named_leaves(self._function(*self.arguments(tensors))))
            return list(filter(torch.is_tensor, self.returned.values())) or [None]

        flat = torch.nn.Module()
        flat._modules.update(modules_of(self._function))
        flat.forward = call
        return flat


def modules_of(function: Function) -> dict[str, torch.nn.Module]:
    """The module that it is, is a method of, or closes over. Several keep their own names."""
    owner = inspect.unwrap(getattr(function, "__self__", function))
    named: Mapping[str, Any] = {"module": owner}
    if inspect.isfunction(owner):
        closure = inspect.getclosurevars(owner)
        named = {**closure.globals, **closure.nonlocals}
    modules = {name: each for name, each in named.items() if isinstance(each, torch.nn.Module)}
    names = modules if len(modules) != 1 else ["module"]
    return {n: getattr(m, "_orig_mod", m) for n, m in zip(names, modules.values(), strict=True)}


def named_leaves(result: Any, name: str = "output") -> Iterator[tuple[str, Any]]:
    """Tuples, named tuples and lists are alike, and so are dictionaries and dataclasses."""
    if dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = vars(result)
    if isinstance(result, Mapping | tuple | list):
        for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from named_leaves(part, f"{name}[{key!r}]")
    elif result is not None:
        yield name, result


def leaves_of(outputs: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors that a backward pass from these outputs would reach."""
    nodes = [torch.autograd.graph.get_gradient_edge(y).node for y in outputs if y.requires_grad]
    seen = set(nodes)
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)
    return [node.variable for node in dict.fromkeys(nodes) if hasattr(node, "variable")]
