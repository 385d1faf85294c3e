"""PyTorch's CPU build, run eagerly."""

from dataclasses import replace
from pathlib import Path

from opparity.harness.backend import WORKER, Backend, Modes
from opparity.harness.backends._caps import BLAS, ONEDNN, by_variables
from opparity.harness.backends._ceilings import variance_of_squares
from opparity.harness.backends._cuda import CUDNN, on_cuda
from opparity.harness.backends._int8 import INT8
from opparity.harness.backends._models import MODELS
from opparity.harness.backends._narrowing import NARROW_SUMS
from opparity.harness.environments.environment import Environment
from opparity.ops.tensor import NARROW

# ATen has nothing between AVX2 and its plain kernels, and FBGEMM nothing below AVX2.
ATEN = {
    isa: {"ATEN_CPU_CAPABILITY": kernels, "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    for isa, kernels in (("avx2", "avx2"), ("sse4", "default"))
}
CAPS = by_variables(ATEN, BLAS, ONEDNN)


def on_nvidia(record: Backend) -> Backend:
    """By default only cuDNN may use TF32: matrix products keep float32."""
    record = on_cuda(record, "cuda", CUDNN, "torch.backends.cudnn.allow_tf32 = False")
    return replace(record, lacks_operator=r"Could not run '.*' with arguments from the '\w*CUDA'")


BACKEND = Backend(
    name="torch",
    summary="PyTorch functions, run eagerly",
    dialect="torch",
    driver=WORKER / "torch_driver.py",
    environment=Environment.builtin("torch"),
    known=Path(__file__).parent,
    precisions=NARROW,
    modes=Modes(
        isa=CAPS,
        dynamic="eager calls have no build whose extents could be open",
        threads=True,
    ),
    ceilings={**NARROW_SUMS, **INT8, "variance-of-squares": variance_of_squares},
    models=MODELS,
    lacks_dtype=r"not implemented for '\w+'|floating point or complex|only supported for half"
    "|Unsupported dtype (Half|BFloat16)|Double but found (Half|ComplexHalf|ComplexFloat)",
    lacks_gradient=r"not differentiable|derivative for .* is not implemented"
    r"|modified (by an )?inplace|In-place (leakyReLu|elu) backward",
    weights=("fed",),
    target="cpu",
    devices={"cuda": on_nvidia},
)
