"""BVLC Caffe 1.0 on the CPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from opparity.harness.backend import WORKER, Allowance, Backend
from opparity.harness.environments.environment import Environment
from opparity.ops.case import Case
from opparity.ops.lrn import Lrn
from opparity.ops.oracle import Expected
from opparity.ops.rounding import U
from opparity.ops.tensor import Array


def running_sum_error(case: Case, values: Sequence[Array], expected: Expected) -> Array:
    """Each channel's base enters and leaves the running sum, at two roundings each time.

    So a base is off by 4u of all the bases up to it. Where that reaches the base itself, Caffe's
    may be zero or negative, and the element is not judged.
    """
    assert isinstance(case.op, Lrn)
    base = case.op.base(values[0].astype(np.float64))
    remaining = 1 - 4 * U * np.cumsum(base, 1) / base
    growth = np.where(remaining > 0, remaining, 1) ** -abs(case.op.beta)
    return np.where(remaining > 0, np.abs(expected.value) * (growth - 1), np.inf)


RUNNING_SUM = Allowance(
    "lrn-running-sum",
    "LRN slides one sum along the channels, so a large square leaves its rounding error behind",
    lambda case: isinstance(case.op, Lrn) and case.op.region == "across" and case.op.size % 2 == 1,
    running_sum_error,
)

BACKEND = Backend(
    name="caffe",
    summary="Caffe 1.0 on the CPU, through pycaffe",
    dialect="prototxt",
    driver=WORKER / "caffe_driver.py",
    environment=Environment.builtin("caffe"),
    known=Path(__file__).parent,
    weights=("constant",),
    allowances=(RUNNING_SUM,),
    refusal=r"Check failed|Cannot copy param",
)
