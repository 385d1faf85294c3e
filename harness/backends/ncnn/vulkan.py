"""ncnn on Vulkan, whose shaders share no code with its kernels for the CPU."""

from collections.abc import Sequence
from dataclasses import replace

from opparity.harness.backend import Allowance, Backend
from opparity.harness.backends._shaders import SHADER_FUNCTIONS
from opparity.harness.backends.ncnn import winograd
from opparity.harness.backends.ncnn.arm import FLOAT16_SUMS
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import Array

LEAST_CHANNELS = 16


def _is_winograd(case: Case) -> bool:
    """A grouped convolution has shaders of its own, which compute directly."""
    is_dense = winograd.applies(case, LEAST_CHANNELS) and case.op.attributes()["groups"] == 1
    return is_dense and min(case.inputs[1].shape[:2]) >= LEAST_CHANNELS


def _winograd(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The size of the image and the kind of GPU choose the tile, so the worse one counts."""
    roundoff = PRECISIONS[case.precision].roundoff
    return winograd.extra_bound(case, values, y, lambda *_: (winograd.F23, winograd.F43), roundoff)


WINOGRAD = Allowance(
    name="winograd",
    reason="On Vulkan, ncnn runs a dense 3x3 convolution with 16 or more channels on both sides by "
    "Winograd's algorithm, whose transforms spread rounding errors over a tile of up to 6x6 "
    "inputs. A tile that holds a NaN is not judged.",
    applies=_is_winograd,
    extra=_winograd,
)


def record(on_cpu: Backend) -> Backend:
    return replace(
        on_cpu,
        needs_vulkan=True,
        may_overrun=True,
        declines="^NotOnDevice: ",
        settings={},
        allowances=(WINOGRAD, FLOAT16_SUMS, SHADER_FUNCTIONS),
        default_precision="float16",
        unlike_default="It ran in float32, as the other back ends did. On Vulkan it computes in "
        "float16 by default: name it alone to judge that.",
    )
