"""What back ends share on `--device cuda`."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.backend import WORKER, Allowance, Backend
from opparity.harness.worker import cuda_device
from opparity.ops.case import Case
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import Expected
from opparity.ops.tensor import Array
from opparity.ops.traits import SumOfProducts

NOT_ON_DEVICE = "^NotOnDevice: "
CUDNN = "conv", "conv_transpose", "rnn", "gru", "lstm"

STEP = 2.0**-10
"""The distance of two TF32 numbers, at most, as a share of either."""
DROPPED_BITS = np.uint32(0x1FFF)


def on_cuda(record: Backend, target: str, in_tf32: Collection[str], switch: str) -> Backend:
    """`in_tf32` names the operators whose products the runtime leaves to TF32 by default."""
    tf32 = Allowance(
        name="tf32",
        reason="By default the runtime lets a GPU round the factors of a product to TF32, which "
        f"keeps three digits, in: {', '.join(in_tf32)}. `{switch}` keeps float32.",
        applies=lambda case: case.op.name in in_tf32 and _is_in_float32(case),
        extra=_rounded_factors,
    )
    return replace(
        record,
        environment=None,
        unlocked=_why_unlocked(),
        target=target,
        declines="|".join(filter(None, (record.declines, NOT_ON_DEVICE))),
        allowances=(*record.allowances, tf32),
        wrappers=(*record.wrappers, WORKER / "cuda_device.py"),
    )


@functools.cache
def _why_unlocked() -> str:
    try:
        cuda_device.library()
    except LookupError as lack:
        return f"{lack}, and opparity installs no CUDA build"
    return "opparity installs no CUDA build, since that must suit the GPU and its driver"


def _is_in_float32(case: Case) -> bool:
    return not case.invalid and not case.has_empty and case.outputs[0].dtype == "float32"


def _rounded_factors(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """How far an output moves if its factors keep TF32's bits."""
    operands = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in values]
    errors: list[Array | None] = [None] * len(values)
    if isinstance(case.op, SumOfProducts):
        errors[:2] = map(_lost, values[:2])
        return np.nan_to_num(case.op.inherited(operands, errors, [y.value]), posinf=0)
    # Later operands meet a value of the operator's own, such as a state, and bear its error too.
    for at, x in enumerate(operands):
        share = STEP if at < 2 else 2 * STEP
        errors[at] = np.nan_to_num(share * np.abs(x), posinf=0) if x.dtype.kind == "f" else None
    outputs = case.reference(operands)
    moves = as_list(case.op.inherited(operands, errors, outputs))
    alike = [move for move, own in zip(moves, outputs, strict=True) if own.shape == y.value.shape]
    return np.asarray(np.max(alike, 0))


def _lost(x: Array) -> Array:
    """A step, as a GPU may cut a factor short; nothing if TF32 holds all of them."""
    is_held = not (x.astype(np.float32).view(np.uint32) & DROPPED_BITS).any()
    return np.nan_to_num(STEP * np.abs(x, dtype=np.float64) * (not is_held), posinf=0)
