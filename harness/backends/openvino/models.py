"""The wrong answers that OpenVINO's known faults give."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.harness.backends import _models
from opparity.harness.backends._fusions import Call, kept_axes, misread
from opparity.ops.binary import Mul
from opparity.ops.case import make_operator
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.graphs.step import Step
from opparity.ops.integers import ends
from opparity.ops.norms.lrn import Lrn
from opparity.ops.operator import Operator
from opparity.ops.oracle.expected import Expected, expect, expect_of_graph
from opparity.ops.quantised.integer_products import QLinearConv
from opparity.ops.quantised.packed import GatherQuantised
from opparity.ops.quantised.quantize import Dequantize
from opparity.ops.reshaping import Reshape
from opparity.ops.rounding import U
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.tensor import Array


def gelu_constants(step: Step, makers: Mapping[str, Operator]) -> Call:
    op = step.case.op
    if isinstance(op, Mul) and op.scalar is not None:
        for own, tolerance in ((0.044715, 0.001), (0.7978846, 0.01)):
            if abs(op.scalar - own) <= tolerance:
                return Mul(own), step.inputs
    return op, step.inputs


def without_pool(step: Step, makers: Mapping[str, Operator]) -> Call:
    op = step.case.op
    return Reshape(step.case.inputs[0].shape) if isinstance(op, MaxPool) else op, step.inputs


def pooled_last(c: Computation) -> Sequence[Expected]:
    """A maximum is off by no more than the largest error in its window."""
    assert isinstance(c.case.op, Graph)
    [pool] = (step.case for step in c.case.op.leaves if isinstance(step.case.op, MaxPool))
    [y] = misread(without_pool)(c)
    [value], [bound] = pool.reference([y.value]), pool.reference([y.tolerance])
    return [Expected(value, bound)]


def constants_by_row(c: Computation) -> Sequence[Expected]:
    """Row n takes channel n's constants. A row past the last channel reads past them."""
    [right], stored = c.outputs, c.facts["s"][1].stored
    value, bound = np.zeros(right.value.shape), np.full(right.value.shape, np.inf)
    for n in range(min(value.shape)):
        given = [
            np.full(x.shape, x.flat[n % x.size]) if is_stored else x
            for x, is_stored in zip(c.values, stored, strict=True)
        ]
        [y] = expect(c.case, given)
        value[n], bound[n] = y.value[n], y.tolerance[n]
    return [Expected(value, bound)]


def scales_along_channels(c: Computation) -> Sequence[Expected]:
    op, sketch = c.case.op, Sketch()
    assert isinstance(op, QLinearConv)
    v = [sketch.input(*tensor.shape, dtype=tensor.dtype) for tensor in c.case.inputs]
    x, w = v[0].then(Dequantize(), *v[1:3]), v[3].then(Dequantize(), *v[4:6])
    y = x.then(op.real, w, *(bias.then(Dequantize(0), v[1] * v[4]) for bias in v[8:]))
    y = y.then(make_operator("quantize", {"to": c.case.outputs[0].dtype}), *v[6:8])
    return expect_of_graph(sketch.graph(y), c.values)


def scales_in_memory_order(c: Computation) -> Sequence[Expected]:
    """Each scale and zero point serves an equal run of the table's memory."""
    op, (x, indices, *grid) = c.case.op, c.values
    assert isinstance(op, GatherQuantised)
    runs = [np.repeat(each.ravel(), -(-x.size // each.size))[: x.size] for each in grid]
    scale, *zero = (run.reshape(x.shape).astype(np.float64) for run in runs)
    y = ((x - sum(zero)) * scale).take(indices, op.axis)
    return [Expected(y, op.bound(c.values, [y]))]


def even_weights(c: Computation) -> Sequence[Expected]:
    values = [*c.values[:3], 2 * np.rint(c.values[3] / 2).astype(np.int16), *c.values[4:]]
    return expect(c.case, values)


def odd_window_and_whole_bias(c: Computation) -> Sequence[Expected]:
    """The bias may become 0, which no case may have."""
    op = c.case.op
    assert isinstance(op, Lrn)
    size = (op.size - 1) | 1
    op = replace(op, size=size, alpha=op.alpha * size / op.size, k=op.k // 1)
    return expect(replace(c.case, op=op), c.values)


def rotary_of_equal_halves(c: Computation) -> Sequence[Expected]:
    """Both halves are as long as the shorter, and what is left over is copied."""
    first, *_, straight, crossed, _ = c.facts["s"]
    x, half, table = first.x[0], first.y.shape[-1], crossed.x[crossed.reads[0] == 3]
    low, high, rest = np.split(x, [half, 2 * half], -1)
    turned = table * np.concatenate([-high, low, rest], -1)
    value = np.where(np.arange(x.shape[-1]) < 2 * half, straight.y + turned, x)
    return [Expected(value, 3 * U * (np.abs(straight.y) + np.abs(turned)))]


def shift_in_float32(c: Computation) -> Sequence[Expected]:
    """The power of two and the result pass through int32. A narrower result saturates."""

    def as_int32(value: Array) -> Array:
        return np.where(np.abs(value) < 2**31, value, -(2.0**31))

    (x, count), dtype = c.values, c.case.outputs[0].dtype
    rounded, power = x.astype(np.float32).astype(float), as_int32(2.0**count)
    y = rounded * power if c.facts["direction"] == "left" else np.floor(rounded / power)
    return [Expected(np.clip(as_int32(y), *ends(dtype)), None)]


def fft_of_first_blocks(c: Computation) -> Sequence[Expected]:
    """Each stage computes only its first block, with the twiddle factor of its last one."""
    [y], is_inverse = c.outputs, c.facts["inverse"]
    axis = 1 if c.facts["fields"]["opset"] >= 20 else c.facts["axis"]
    spectrum = np.moveaxis(y.value[..., 0] + 1j * y.value[..., 1], axis, 0)
    n, signal = len(spectrum), (np.fft.fft if is_inverse else np.fft.ifft)(spectrum, axis=0)
    other, half = np.zeros_like(signal), n // 2
    while half:
        twiddle = np.exp((1j if is_inverse else -1j) * np.pi * (1 - 2 * half / n))
        even, odd = signal[:half], twiddle * signal[half : 2 * half]
        other[:half], other[n // 2 : n // 2 + half] = even + odd, even - odd
        signal, other, half = other, signal, half // 2
    wrong = np.moveaxis(signal / (n if is_inverse else 1), 0, axis)
    return [Expected(np.stack([wrong.real, wrong.imag], -1), y.bound)]


MODELS: Models = {
    **_models.MODELS,
    "constants-by-row": constants_by_row,
    "even-weights": even_weights,
    "fft-of-first-blocks": fft_of_first_blocks,
    "gelu-constants": misread(gelu_constants),
    "kept-axes": misread(kept_axes),
    "odd-window-and-whole-bias": odd_window_and_whole_bias,
    "pooled-last": pooled_last,
    "rotary-of-equal-halves": rotary_of_equal_halves,
    "shift-in-float32": shift_in_float32,
    "scales-along-channels": scales_along_channels,
    "scales-in-memory-order": scales_in_memory_order,
}
