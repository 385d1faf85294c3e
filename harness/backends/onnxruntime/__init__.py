"""ONNX Runtime."""

from dataclasses import replace
from pathlib import Path

from opparity.harness.backend import WORKER, Backend, Modes
from opparity.harness.backends._caps import ASKS_THE_PROCESSOR
from opparity.harness.backends._cuda import CUDNN, NOT_ON_DEVICE, on_cuda
from opparity.harness.backends._shaders import SHADER_FUNCTIONS
from opparity.harness.backends.onnxruntime.accuracy_level import ACCURACY_LEVEL_4, fitted
from opparity.harness.backends.onnxruntime.ceilings import CEILINGS
from opparity.harness.backends.onnxruntime.models import MODELS
from opparity.harness.environments.environment import Environment
from opparity.ops.tensor import NARROW

DEVICE_OPSETS = 21, 23
"""At the newest opset, half of the operators with a WebGPU kernel fall back to the CPU."""


def on_webgpu(record: Backend) -> Backend:
    return replace(
        record,
        environment=Environment.builtin("onnxruntime-webgpu"),
        needs_vulkan=True,
        # Without a GPU it would list no device.
        environ={**record.environ, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"},
        target="WebGpuExecutionProvider",
        allowances=(*record.allowances, SHADER_FUNCTIONS),
        opsets=DEVICE_OPSETS,
        declines=NOT_ON_DEVICE,
    )


def on_nvidia(record: Backend) -> Backend:
    """`use_tf32` is on by default, and reaches every call of cuBLAS and cuDNN."""
    products = "matmul", "inner_product", "matmul_nbits", "einsum", "bilinear", "attention"
    in_tf32 = *CUDNN, "conv_tbc", *products
    record = on_cuda(record, "CUDAExecutionProvider", in_tf32, "use_tf32 = 0")
    return replace(record, opsets=DEVICE_OPSETS)


BACKEND = Backend(
    name="onnxruntime",
    summary="ONNX Runtime with its default optimisations",
    dialect="onnx",
    driver=WORKER / "onnxruntime_driver.py",
    environment=Environment.builtin("onnxruntime"),
    emulates=True,
    known=Path(__file__).parent,
    precisions=NARROW,
    modes=Modes(isa=ASKS_THE_PROCESSOR, dynamic=True, threads=True),
    allowances=(ACCURACY_LEVEL_4,),
    on_processor=fitted,
    ceilings=CEILINGS,
    models=MODELS,
    environ={"ORT_DISABLE_TELEMETRY": "1"},
    target="CPUExecutionProvider",
    lacks_dtype="Could not find an implementation for|Failed to find kernel for"
    "|Float16 data type is not supported",
    casts_tiny_types=True,
    runs_contrib=True,
    unoptimised={"optimise": False},
    devices={"webgpu": on_webgpu, "cuda": on_nvidia},
)
