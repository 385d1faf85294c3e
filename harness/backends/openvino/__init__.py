"""OpenVINO."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend, Modes
from opparity.harness.backends._caps import ONEDNN, by_variables
from opparity.harness.backends.openvino import arm
from opparity.harness.backends.openvino.ceilings import CEILINGS
from opparity.harness.backends.openvino.models import MODELS
from opparity.harness.environments.environment import Environment
from opparity.ops.tensor import NARROW

# With oneDNN's variable alone, the plugin picks kernels that oneDNN may not generate, and crashes.
PLUGIN = {isa: {"OV_CPU_MAX_ISA": cap["ONEDNN_MAX_CPU_ISA"]} for isa, cap in ONEDNN.items()}

BACKEND = Backend(
    name="openvino",
    summary="OpenVINO, through its ONNX front end",
    dialect="onnx",
    driver=WORKER / "openvino_driver.py",
    environment=Environment.builtin("openvino"),
    emulates=True,
    known=Path(__file__).parent,
    precisions=NARROW,
    narrows_by_option=("bfloat16",),
    lacks_dtype="cannot compute in bfloat16",
    modes=Modes(isa=by_variables(ONEDNN, PLUGIN), dynamic=True, threads=True),
    ceilings=CEILINGS,
    models=MODELS,
    target="CPU",
    on_processor=arm.fitted,
    unlike_default="It ran in float32, without dynamic quantisation. By default it computes in "
    "bfloat16 where the processor has that: deploy with INFERENCE_PRECISION_HINT=f32 and "
    "DYNAMIC_QUANTIZATION_GROUP_SIZE=0, or judge that default with --precision bfloat16.",
)
