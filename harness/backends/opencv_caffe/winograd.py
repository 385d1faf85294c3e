"""Where OpenCV 4 convolves by Winograd's F(6, 3)."""

from functools import partial

from opparity.harness.backend import Allowance
from opparity.harness.backends.ncnn import winograd
from opparity.ops.case import Case

LEAST_EXTENT = 12


def applies(case: Case) -> bool:
    if not winograd.applies(case, least=1):
        return False
    (x, weight, *_), attrs = case.inputs, case.op.attributes()
    pairs = list(zip(attrs["pads"][:2], attrs["pads"][2:], strict=True))
    # Uneven padding is added before the layer.
    extents = [n + abs(a - b) for n, (a, b) in zip(x.shape[2:], pairs, strict=True)]
    is_depthwise = 1 < attrs["groups"] == x.shape[1] == weight.shape[0]
    return min(extents) >= LEAST_EXTENT and not (is_depthwise and max(map(min, pairs)) <= 1)


WINOGRAD = Allowance(
    "winograd",
    "By default OpenCV runs a 3x3 convolution of planes from 12x12 on by Winograd's algorithm, "
    "whose transforms spread rounding errors over a tile of 8x8 inputs",
    applies,
    partial(winograd.extra_bound, tiles=lambda *_: [winograd.F63]),
)
