"""OpenCV's dnn module, through its ONNX importer."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend, Modes
from opparity.harness.backends._caps import BLAS, OPENCV, by_variables
from opparity.harness.backends.opencv.ceilings import CEILINGS
from opparity.harness.backends.opencv.models import MODELS
from opparity.harness.environments.environment import Environment

FILLED_MEMORY = {"GLIBC_TUNABLES": "glibc.malloc.perturb=191:glibc.malloc.tcache_count=0"}
"""Some layers leave their output unwritten, and memory that is used again may hold the right
answer. This fills fresh memory with the byte 64, so that they fail on every run."""

BACKEND = Backend(
    name="opencv",
    summary="OpenCV's dnn module, through its ONNX importer",
    dialect="onnx",
    driver=WORKER / "opencv_driver.py",
    environment=Environment.builtin("opencv"),
    known=Path(__file__).parent,
    modes=Modes(isa=by_variables(OPENCV, BLAS), dynamic=True, threads=True),
    ceilings=CEILINGS,
    models=MODELS,
    environ={
        **FILLED_MEMORY,
        # Threads that spin while they wait take the cores from the other workers.
        "OPENCV_THREAD_POOL_ACTIVE_WAIT_MAIN": "0",
        "OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER": "0",
    },
    lacks_dtype=r"getTypes|unsupported input/output type|src.type\(\) == CV_32F"
    "|Cast: unsupported 'to'",
    lacks_operator="Unsupported operations",
    # It lacks so much that many a sound model would fail for those who never deploy with it.
    in_native=False,
)
