"""One thread a process: with default pools, two processes slow each other's GEMM fourfold."""

import os

ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "TVM_NUM_THREADS"), "1"
)


def use_one_thread() -> None:
    """Takes effect only before NumPy is imported."""
    os.environ.update(ONE_THREAD)


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
