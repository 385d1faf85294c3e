"""OpenVINO's allowances and defaults on ARM, where many kernels are the Compute Library's."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.backend import Allowance, Backend
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import PRECISIONS
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import NARROW, Array


def is_winograd(case: Case) -> bool:
    """The library spreads the input out and convolves it, by Winograd's algorithm if it can."""
    op = case.op
    if not isinstance(op, ConvTranspose) or case.invalid:
        return False
    channels, _, *kernel = case.inputs[1].shape
    has_tile = kernel in ([3, 3], [5, 5]) or sorted(kernel) in ([1, 3], [1, 5], [1, 7])
    return has_tile and channels >= 16 and op.groups == 1 and op.dilations == (1, 1)


def winograd_bound(case: Case, values: Sequence[Array], expected: Expected) -> Array:
    """32 u R, where R^2 sums each channel's largest square times its weights' squares."""
    x, weight = (np.square(value, dtype=np.float64) for value in values[:2])
    reach = np.sqrt(x.max((2, 3)) @ weight.sum((2, 3)))[..., None, None]
    extra = 32 * PRECISIONS[case.precision].roundoff * np.nan_to_num(reach, nan=np.inf)
    return np.broadcast_to(extra, expected.value.shape)


WINOGRAD = Allowance(
    name="winograd",
    reason="On ARM, a small dense transposed convolution of 16 channels or more runs by Winograd's "
    "algorithm, whose transforms spread rounding errors over a tile of inputs.",
    applies=is_winograd,
    extra=winograd_bound,
)


def fitted(record: Backend, features: Container[str]) -> Backend:
    if "asimd" not in features:
        return record
    said = "It ran without dynamic quantisation: deploy with DYNAMIC_QUANTIZATION_GROUP_SIZE=0."
    if "asimdhp" in features:
        said += (
            " It ran in float32, but by default it computes in float16 on this processor: deploy "
            "with INFERENCE_PRECISION_HINT=f32, or judge that default with --precision float16."
        )
        record = replace(record, narrows_by_option=NARROW)
    return replace(record, allowances=(*record.allowances, WINOGRAD), unlike_default=said)
