"""The dialect's table, and which invalid cases ncnn may be sent.

It checks few shapes, and reads past its buffers.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from opparity.harness.dialects.dialect import Dialect, Program, Trial, Unsupported
from opparity.harness.dialects.ncnn.builder import HINTED, Net
from opparity.harness.dialects.ncnn.replay import replay
from opparity.ops.case import Case
from opparity.ops.tensor import Tensors


def _surplus_per_channel(op: Any, inputs: Tensors) -> bool:
    """Layers walk the input's channels, and so never reach the surplus of a longer parameter."""
    x, *parameters = inputs
    lists = {tensor.shape for tensor in parameters}
    fits = len(lists) == 1 and x.rank == 4 and getattr(op, "axis", 1) == 1
    return fits and parameters[0].rank == 1 and parameters[0].size > x.shape[1]


def _filters_do_not_divide(op: Any, inputs: Tensors) -> bool:
    """The layer is refused on loading, before anything is read."""
    return bool(inputs[0].rank == 4 and inputs[1].shape[0] % op.groups)


HARMLESS: Mapping[str, Callable[[Any, Tensors], bool]] = {
    "batch_norm": lambda op, inputs: not op.training and _surplus_per_channel(op, inputs),
    "bias_add": lambda op, inputs: op.stored and _surplus_per_channel(op, inputs),
    "scale": lambda op, inputs: (
        (op.stored or len(inputs) == 2) and _surplus_per_channel(op, inputs)
    ),
    "prelu": _surplus_per_channel,
    "conv": _filters_do_not_divide,
    # These round their extents down, and leave the remainder unread.
    "glu": lambda op, inputs: 0 <= op.axis < inputs[0].rank and inputs[0].shape[op.axis] > 1,
    "pixel_shuffle": lambda op, inputs: inputs[0].shape[1] > op.factor**2,
    "pixel_unshuffle": lambda op, inputs: min(inputs[0].shape[2:]) >= op.factor,
    "split": lambda op, inputs: (
        0 <= op.axis < inputs[0].rank and sum(op.sizes) < inputs[0].shape[op.axis]
    ),
    # Only the unpacked kernel, which serves channels that fill no vector, checks the groups.
    "channel_shuffle": lambda op, inputs: inputs[0].shape[1] % 4 > 0,
}


def require_harmless(case: Case) -> None:
    if not case.invalid:
        return
    if any(tensor.dtype != "float32" and tensor.is_float for tensor in case.inputs):
        raise Unsupported("ncnn's layers have no dtypes to mix: they read every blob as float32")
    harmless = HARMLESS.get(case.op.name)
    if not (harmless and harmless(case.op, case.inputs)):
        raise Unsupported(
            f"ncnn cannot state this, or would read out of bounds unchecked: {case.invalid}"
        )


class NcnnDialect(Dialect):
    def lower(self, trial: Trial) -> Program:
        require_harmless(trial.case)
        # Only stored weights are checked on loading, and a user's layer stores its own.
        stored = trial.constant_weights or bool(trial.case.invalid or trial.written)
        return super().lower(dataclasses.replace(trial, constant_weights=stored))


DIALECT = NcnnDialect("ncnn", Net, graph_spellings=[HINTED])
DIALECT.lowers_written(replay)
