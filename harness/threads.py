"""One thread a process: with default pools, two processes slow each other's GEMM fourfold."""

import os

ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "TVM_NUM_THREADS"), "1"
)


def thread_variables(count: int) -> dict[str, str]:
    """Several workers share the cores, so their threads neither spin nor pin themselves."""
    if count == 1:
        return ONE_THREAD
    sharing = {"OMP_WAIT_POLICY": "PASSIVE", "TVM_BIND_THREADS": "0"}
    return {**dict.fromkeys(ONE_THREAD, str(count)), **sharing}


def use_one_thread() -> None:
    """Takes effect only before NumPy is imported."""
    os.environ.update(ONE_THREAD)


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
