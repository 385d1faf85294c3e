"""A live PyTorch module as the source of `compare`."""

import contextlib
import inspect
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from opparity.harness.api.matching.memory import as_array
from opparity.harness.basics.errors import BadInput
from opparity.harness.comparing.comparison import Side
from opparity.harness.readers.limits import Limits
from opparity.harness.verifying.samples import samples_of


@contextlib.contextmanager
def exported(
    module: object, converted: str | os.PathLike[str], options: Mapping[str, Any]
) -> Iterator[tuple[Path, list[Mapping[str, Any]]]]:
    """The module in a temporary .pt2, and the inputs on which it was exported."""
    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"the source is a path or a torch.nn.Module, not {type(module).__name__}")
    try:
        given = _examples(options.get("inputs"), converted, options)
    except BadInput as problem:
        raise ValueError(str(problem)) from None
    tensors = {name: torch.as_tensor(x).detach().cpu().clone() for name, x in given.items()}
    own = next((x.dtype for x in module.parameters() if x.is_floating_point()), torch.float32)
    tensors = {name: x.to(own) if x.is_floating_point() else x for name, x in tensors.items()}
    by_name = tensors.keys() <= inspect.signature(module.forward).parameters.keys()
    arguments = ((), tensors) if by_name else (tuple(tensors.values()), {})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / f"{type(module).__name__}.pt2"
        try:
            program = torch.export.export(module, *arguments)
            program.example_inputs = None
            torch.export.save(program, path)
        except Exception as failure:
            raise ValueError(f"torch.export cannot export the source: {failure}") from failure
        names = program.graph_signature.user_inputs
        yield path, [dict(zip(map(str, names), map(as_array, tensors.values()), strict=False))]


def _examples(inputs: Any, converted: Any, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """The user's, or else generated ones in the converted model's shapes."""
    if isinstance(inputs, torch.Tensor | np.ndarray | tuple | list):
        some = inputs if isinstance(inputs, tuple | list) else [inputs]
        return {f"argument {at}": x for at, x in enumerate(some)}
    if isinstance(inputs, Mapping):
        return inputs
    named = dict(options.get("input") or {}).items()
    shapes = {k: tuple(x) if isinstance(x, tuple | list) else Path(x) for k, x in named}
    given = samples_of([inputs] if inputs else [], shapes)[0].given
    if given and all(isinstance(x, np.ndarray) for x in given.values()):
        return given
    side = Side(Path(converted), options.get("weights") and Path(options["weights"]))
    return side.opened(given, Limits(), options.get("seed") or 0)[0].feeds
