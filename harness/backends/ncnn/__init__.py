"""ncnn."""

from dataclasses import replace
from pathlib import Path

from opparity.harness.backend import WORKER, Allowance, Backend, Modes
from opparity.harness.backends._caps import ASKS_THE_PROCESSOR
from opparity.harness.backends.ncnn import arm, float16_weights, vulkan, winograd
from opparity.harness.backends.ncnn.ceilings import CEILINGS
from opparity.harness.environments.environment import Environment
from opparity.ops.tensor import NARROW

WINOGRAD = Allowance(
    name="winograd",
    reason="By default ncnn runs a dense 3x3 convolution of more than 8 channels by Winograd's "
    "algorithm, whose transforms spread rounding errors over a tile of up to 8x8 inputs. "
    "A tile that holds a NaN is not judged.",
    applies=winograd.applies,
    extra=winograd.extra_bound,
)

FLOAT16_WEIGHTS = Allowance(
    name="float16-weights",
    reason="By default ncnn stores InnerProduct's weights as float16, which keeps three digits. "
    "A weight past 65504 is not allowed for. `use_fp16_storage = false` keeps float32.",
    applies=float16_weights.applies,
    extra=float16_weights.extra_bound,
)

IN_FLOAT32 = Backend(
    name="ncnn",
    summary="ncnn on the CPU",
    dialect="ncnn",
    driver=WORKER / "ncnn_driver.py",
    environment=Environment.builtin("ncnn"),
    emulates=True,
    wrappers=(WORKER / "ncnn_warm_up.py",),
    known=Path(__file__).parent,
    precisions=NARROW,
    narrows_by_option=NARROW,
    modes=Modes(
        isa=ASKS_THE_PROCESSOR,
        dynamic="a net has no extents to fix or open: each layer reads them from its input",
        threads=True,
    ),
    devices={"vulkan": vulkan.record},
    ceilings=CEILINGS,
    allowances=(WINOGRAD,),
    on_processor=arm.fitted,
)
BY_DEFAULT = replace(
    IN_FLOAT32, settings={"defaults": True}, allowances=(WINOGRAD, FLOAT16_WEIGHTS)
)
BACKEND = replace(IN_FLOAT32, by_default=BY_DEFAULT)
