"""Judging a kernel against a PyTorch reference; see docs/kernels.md."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def assert_matches(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    *inputs: Any,
    grad: bool = False,
    seed: int = 0,
    data: str | Sequence[str] = (),
    vary: Sequence[str] = (),
    sizes: Mapping[str, Sequence[int]] | None = None,
) -> None:
    """Raise `AssertionError` unless `kernel(*inputs)` is `reference(*inputs)` but for rounding.

    It is judged on these examples and on other data of their shapes, dtypes and strides; `data`
    names the data sets to keep. With `grad`, so are the gradients of inputs and parameters.
    `vary` names the axes of each input, as in `("rows width", "width")`, and each named extent is
    then tried at other sizes, or at its `sizes`. What cannot be judged raises `ValueError`.
    """
    __tracebackhide__ = True
    from opparity.harness.api.matching.trials import MatchOptions, judge_kernel  # imports PyTorch

    if not (callable(kernel) and callable(reference)) or not isinstance(seed, int) or seed < 0:
        raise ValueError("it takes a kernel and a reference first, and a seed from 0 up")
    names = [data] if isinstance(data, str) else data
    axes = (vary,) if isinstance(vary, str) else vary
    judge_kernel(kernel, reference, inputs, MatchOptions(grad, seed, names, axes, sizes))
