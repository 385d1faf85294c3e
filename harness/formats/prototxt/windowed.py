"""What Convolution, Deconvolution and Pooling mean."""

import dataclasses
import math
import operator

from opparity.harness.formats.prototxt.layer import Layer, Meaning
from opparity.harness.formats.prototxt.schema import require_valid
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.pool import AvgPool, MaxPool
from opparity.ops.tensor import Shape, require_scope


def per_axis(layer: Layer, name: str, rank: int, default: int) -> Shape:
    """A field that is given once, once for each axis, or as _h and _w."""
    fields, stem = layer.fields, name.removesuffix("_size")
    sides = [f"{stem}_{side}" for side in "hw"]
    if any(side in fields for side in sides):
        require_valid(rank == 2, f"Caffe takes {stem}_h and {stem}_w for two spatial axes only")
        require_valid(name not in fields, f"Caffe takes {name} or {stem}_h and {stem}_w, not both")
        # Convolution takes the other side as 0, which will do for its padding.
        both = all(side in fields for side in sides) or (stem == "pad" and layer.type != "Pooling")
        require_valid(both, f"Caffe takes {stem}_h and {stem}_w only together")
        return tuple(fields[side] or 0 for side in sides)
    given = default if fields[name] in ((), None) else fields[name]
    values: Shape = given if isinstance(given, tuple) else (given,)
    require_valid(len(values) in (1, rank), f"has {len(values)} values of {name} for {rank} axes")
    return values * (rank // len(values))


def convolution(layer: Layer) -> Meaning:
    shape, axis = layer.bottoms[0], layer.axis()
    require_valid(set(layer.bottoms) == {shape}, "Caffe refuses bottoms of different shapes")
    require_valid(layer.tops == len(layer.bottoms), "Caffe needs one top for each bottom")
    channels, *spatial = shape[axis:]
    rank = len(spatial)
    require_scope(1 <= rank <= 3, "takes 1 to 3 spatial axes")
    kernel, strides, pads, dilations = (
        per_axis(layer, name, rank, default)
        for name, default in (("kernel_size", 0), ("stride", 1), ("pad", 0), ("dilation", 1))
    )
    filters, groups = layer.fields["num_output"], layer.fields["group"]
    require_valid(min(filters, groups, *kernel) > 0, "needs a num_output, a group and a kernel")
    require_valid(min(strides) > 0, "Caffe refuses a stride of 0")
    op: Conv | ConvTranspose
    if layer.type == "Deconvolution":
        require_valid(filters % groups == 0, f"{groups} groups do not divide {filters} filters")
        op = ConvTranspose(strides, pads * 2, dilations, groups)
        weight = (channels, filters // groups, *kernel)
    else:
        op = Conv(strides, pads * 2, dilations, groups)
        weight = (filters, -(-channels // groups), *kernel)
    # All the axes before the channels are one batch.
    x = (math.prod(shape[:axis]), channels, *spatial)
    inputs = [x, weight, (filters,)] if layer.fields["bias_term"] else [x, weight]
    tops = [shape[:axis] + y.shape[1:] for y in Case.of(op, inputs).outputs]
    return Meaning(op, inputs, tops, shared=True)


def depthwise(layer: Layer) -> Meaning:
    """The forks' layers have one group for each channel, whether they say so or not."""
    stated = {"group": layer.bottoms[0][layer.axis()], **layer.fields.stated["convolution_param"]}
    fields = dataclasses.replace(layer.fields, stated={"convolution_param": stated})
    return convolution(dataclasses.replace(layer, fields=fields))


def pooling(layer: Layer) -> Meaning:
    x, fields = layer.x, layer.fields
    require_valid(len(x) == 4, "Caffe pools only tensors of four axes")
    require_scope(fields["pool"] != "STOCHASTIC", "stochastic pooling has no CPU implementation")
    is_max = fields["pool"] == "MAX"
    require_valid(layer.tops <= 1 + is_max, "has more tops than Caffe allows")
    assumed = ("the mask in the second top is not judged",) if layer.tops > 1 else ()
    kernel, strides, pads = (
        per_axis(layer, name, 2, default)
        for name, default in (("kernel_size", 0), ("stride", 1), ("pad", 0))
    )
    if fields["global_pooling"]:
        plain = (strides, pads) == ((1, 1), (0, 0)) and not {"kernel_size", "kernel_h"} & {
            *fields.given
        }
        require_valid(plain, "Caffe refuses a kernel, stride or pad with global_pooling")
        return Meaning((AdaptiveMaxPool if is_max else AdaptiveAvgPool)((1, 1)), [x], (), assumed)
    require_valid(min(*kernel, *strides) > 0, "needs a kernel and a stride")
    require_valid(all(map(operator.lt, pads, kernel)), "Caffe needs a pad smaller than the kernel")
    ceil = fields["round_mode"] != "FLOOR" and fields["ceil_mode"] is not False
    window = (kernel, strides, pads * 2, ceil)
    op = MaxPool(*window) if is_max else AvgPool(*window, divisor="padded")
    # Only with padding does Caffe drop a last window that starts past the input.
    axes = zip(x[2:], kernel, strides, strict=True)
    undropped = (*x[:2], *(1 - (size - extent) // stride for extent, size, stride in axes))
    return Meaning(op, [x], [undropped] if ceil and not any(pads) else (), assumed)
