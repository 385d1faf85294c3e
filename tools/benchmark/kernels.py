"""Faulty and honest kernels, judged by `assert_matches` and by three customary checks."""

import subprocess
import sys

import later_kernels  # noqa: F401  (it adds to KERNELS)
import torch
from fused_kernels import KERNELS

import opparity

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
PROBES = ((1, 0), (30, 0), (300, 0), (0.003, 0), (1, 4), (1, 300), (1, -300))
"""Scales and offsets of normal data, for the first input, on which a fault may show."""
SHOWS = 4

TIMED = """
import time, torch, opparity
def reference(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w
class Module(torch.nn.Module):
    forward = staticmethod(reference)
inputs = torch.randn(1024, 1024).to({dtype}), torch.randn(1024).to({dtype})
started = time.process_time()
{call}
print(time.process_time() - started)
"""


def inputs_of(kernel, dtype, draw=torch.randn, seed=0):
    torch.manual_seed(seed)
    return kernel.inputs(lambda *shape: draw(shape).to(dtype))


def results(function, inputs, grad, dtype=None):
    """The outputs of a call on copies of the inputs, and with `grad` the gradients too."""
    given = [x.to(dtype or x.dtype, copy=True) if x.is_floating_point() else x for x in inputs]
    floats = [x.requires_grad_(grad) for x in given if x.is_floating_point()]
    y = function(*given)
    if not grad:
        return list(y) if isinstance(y, tuple) else [y]
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y.dtype)
    return [y.detach(), *torch.autograd.grad(y, floats, dy)]


def both(kernel, inputs):
    return [results(each, inputs, kernel.grad) for each in (kernel.make(), kernel.reference)]


def errors(kernel, inputs):
    """For each result: the kernel's error and eager PyTorch's, and the value in float64."""
    rights = results(kernel.reference, inputs, kernel.grad, torch.float64)
    for got, eager, right in zip(*both(kernel, inputs), rights, strict=True):
        yield (got - right).abs().nan_to_num(torch.inf), (eager - right).abs(), right.abs()


def can_show(kernel, dtype):
    """Whether on some probe its error is four times both eager's and the type's own spacing.

    The largest error and the root mean square both count. Nothing here asks opparity.
    """
    first, *rest = inputs_of(kernel, dtype)
    spacing = max(torch.finfo(dtype).eps, 2.0**-20)
    probes = [(first * scale + offset, *rest) for scale, offset in PROBES]
    probes.append(inputs_of(kernel, dtype, torch.rand))
    return kernel.has_side_effect or any(
        size(own) > SHOWS * max(size(eager), spacing * size(right))
        for inputs in probes
        for own, eager, right in errors(kernel, inputs)
        for size in (torch.max, torch.norm)
        if eager.isfinite().all()
    )


def by_opparity(kernel, dtype):
    inputs = inputs_of(kernel, dtype)
    opparity.assert_matches(kernel.make(), kernel.reference, *inputs, grad=kernel.grad)


def by_kernelbench(kernel, dtype):
    """Five draws of uniform data, with its tolerance for the type."""
    tolerance = 1e-4 if dtype == torch.float32 else 1e-2
    for seed in range(5):
        for got, right in zip(
            *both(kernel, inputs_of(kernel, dtype, torch.rand, seed)), strict=True
        ):
            assert got.dtype == right.dtype and torch.allclose(right, got, tolerance, tolerance)


def by_assert_close(kernel, dtype):
    torch.testing.assert_close(*both(kernel, inputs_of(kernel, dtype)))


def by_twice_eager(kernel, dtype):
    for own, eager, _ in errors(kernel, inputs_of(kernel, dtype)):
        assert own.max() <= 2 * eager.max()


METHODS = {
    "`assert_matches`": by_opparity,
    "KernelBench's check": by_kernelbench,
    "`assert_close`": by_assert_close,
    "Twice eager's error": by_twice_eager,
}


def rejects(method, kernel, dtype):
    try:
        method(kernel, dtype)
    except AssertionError:
        return True
    return False


def seconds(call, dtype):
    """In a new process, since the first export imports much of PyTorch."""
    script = TIMED.format(call=call, dtype=dtype)
    return float(subprocess.check_output([sys.executable, "-c", script]))


def figures(_):
    honest = [kernel for kernel in KERNELS if not kernel.is_faulty]
    for dtype in DTYPES:
        shown = [kernel for kernel in KERNELS if kernel.is_faulty and can_show(kernel, dtype)]
        of_all = f"{len(shown)} of {len(KERNELS) - len(honest)}"
        yield f"Faults that {dtype} can show", of_all
        for name, method in METHODS.items():
            missed = [kernel.name for kernel in shown if not rejects(method, kernel, dtype)]
            alarms = [kernel.name for kernel in honest if rejects(method, kernel, dtype)]
            measured = f"{len(shown) - len(missed)} of {len(shown)}; {len(alarms)} of {len(honest)}"
            is_ours = method is by_opparity
            measured += f" ({', '.join(missed + alarms)})" if is_ours and missed + alarms else ""
            yield f"{name} in {dtype}: caught; false alarms", measured
    export = seconds("torch.export.export(Module(), inputs)", torch.float32)
    for dtype in DTYPES:
        call = seconds("opparity.assert_matches(reference, reference, *inputs)", dtype)
        measured = f"{call:.1f} s, {call / export:.1f} times the export's {export:.1f} s"
        yield f"A first call on a million elements of {dtype}", measured
