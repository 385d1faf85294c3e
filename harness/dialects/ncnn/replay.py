"""Puts a user's own layer in the net: every field of it, on blobs of its model's ranks."""

import math
from collections.abc import Sequence

import numpy as np

from opparity.harness.dialects.dialect import Unsupported, only_if
from opparity.harness.dialects.ncnn.builder import RAW_FLOAT32, Mat, Net, hints
from opparity.harness.dialects.ncnn.int8_weights import replayed_weights
from opparity.harness.formats import ncnn
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.graphs.sketch import as_graph, is_quantised
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.norms.per_sample import LayerNorm
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.operator import Operator
from opparity.ops.slicing import Slice, Split
from opparity.ops.tensor import Array, Shape

CANNOT = "the layer cannot run as written"


def replay(net: Net, op: Operator, *inputs: Mat) -> list[Mat]:
    layer = ncnn.WrittenLayer.of(net.trial.written or "")
    if layer is None or any((x.position or 0) >= len(inputs) for x in layer.reads):
        raise Unsupported(f"{CANNOT}: its text is not that of an ncnn layer on these inputs")
    stored = op.weights(net.case.inputs)
    reads = layer.reads or [ncnn.BlobRef(at) for at in range(len(inputs)) if at not in stored]
    positions = {operand.position for operand in reads}
    others = [at for at in range(len(inputs)) if at not in positions]
    if is_quantised(net.case):
        net.dtypes |= {"int8", "int32"}
        weights: Sequence[Array] = replayed_weights(layer, as_graph(net.case), inputs, others)
    else:
        weights = _in_file_order(layer, op, [inputs[at].stored() for at in others])
    # An invalid case has no shapes, and any answer to it is a finding.
    count = len(op.sizes) if isinstance(op, Split) else 1
    shapes = [tensor.shape for tensor in net.case.outputs] or [inputs[0].shape] * count
    blobs = [_blob(net, layer, operand, inputs, shapes[0]) for operand in reads]
    if layer.follows_size and reads[0].shape:
        _require_same_meaning(layer, op, reads[0].shape, blobs[0].shape)
    if layer.kind == "Embed":
        blobs = [net.indices(x, "int32") for x in blobs]
    if layer.kind == "BinaryOp" and len(blobs) == 2:
        _require_rows_stay_rows(blobs, [inputs[x.position or 0] for x in reads])
    made = [_resized(layer.writes, shape) for shape in shapes]
    outputs = net.fork(layer.kind, blobs, made, weights)
    net.layers[-1].fields = _at_this_size(layer, op, inputs, made)
    return [y.view(*shape) for y, shape in zip(outputs, shapes, strict=True)]


def _blob(
    net: Net, layer: ncnn.WrittenLayer, operand: ncnn.BlobRef, inputs: Sequence[Mat], out: Shape
) -> Mat:
    if operand.position is not None:
        x = inputs[operand.position]
        return x.view(*_resized(operand.shape, x.shape))
    # Only the shape of this blob counts. A Crop's is its output's, also at the quick size.
    is_template = layer.kind == "Crop" and not layer.stated("starts_expr")
    shape = out if is_template else operand.shape
    return net.constant(np.zeros((1, *shape[1:]), np.float32))


def _resized(stated: Shape, shape: Shape) -> Shape:
    """`shape`, with its axes of extent 1 where `stated` has them."""
    extents = [n for n in shape if n > 1]
    if stated and len(extents) != sum(n > 1 for n in stated):
        raise Unsupported(f"{CANNOT} on a tensor of the shape {list(shape)}")
    return tuple(extents.pop(0) if n > 1 else 1 for n in stated) or shape


def _require_rows_stay_rows(blobs: Sequence[Mat], aligned: Sequence[Mat]) -> None:
    """ncnn takes a vector for a row only if it does not fit the other blob's outermost axis."""
    for vector, other, tensor in zip(blobs, blobs[::-1], aligned, strict=True):
        fits = vector.rank == 2 < other.rank and vector.shape[1] == other.shape[1]
        if fits and tensor.shape[1] != vector.shape[1]:
            raise Unsupported(f"{CANNOT} at this size, where a row would be taken for a column")


def _require_same_meaning(layer: ncnn.WrittenLayer, op: Operator, model: Shape, now: Shape) -> None:
    """A case may have been cut to the quick size, while its attributes are those of the model."""
    changes = [a - b for a, b in zip(model, now, strict=True)]
    if layer.pads_same:
        # The pads follow from what the strides leave over.
        axes = range(2 - len(now), 0)
        strides = (int(layer.stated("stride", at) or layer.stated("stride") or 1) for at in axes)
        differs = any(changes[at] % stride for at, stride in zip(axes, strides, strict=True))
    else:
        differs = any(
            changes[at] for at in (op.axes if isinstance(op, Slice) else range(2, len(now)))
        )
    only_if(not differs, f"{CANNOT} at this size, where its fields would mean something else")


def _in_file_order(
    layer: ncnn.WrittenLayer, op: Operator, weights: Sequence[Array]
) -> Sequence[Array]:
    if not weights:
        return []
    first, *others = weights
    if layer.kind == "Gemm":
        return [array for weight in weights for array in (RAW_FLOAT32, weight)]
    if layer.kind == "MultiHeadAttention":
        pairs = zip(weights[::2], weights[1::2], strict=True)
        return [array for weight, bias in pairs for array in (RAW_FLOAT32, weight, bias)]
    if layer.kind.startswith("Deconvolution"):
        # A file holds each group's filters before its channels.
        groups = int(layer.stated("group") or 1) if "DepthWise" in layer.kind else 1
        return [RAW_FLOAT32, first.reshape(groups, -1, *first.shape[1:]).swapaxes(1, 2), *others]
    if layer.kind.startswith(("Convolution", "InnerProduct", "Embed")):
        return [RAW_FLOAT32, *weights]
    if isinstance(op, BatchNorm):
        bias, mean, variance = others
        # A converter that states no epsilon has added it to the variance.
        folded = np.float32(0 if float(layer.stated("eps") or 0) else op.epsilon)
        return [first, mean, variance + folded, bias]
    return weights


def _at_this_size(
    layer: ncnn.WrittenLayer, op: Operator, inputs: Sequence[Mat], outputs: Sequence[Shape]
) -> list[str]:
    """The fields, of which those that repeat an extent follow a case cut to the quick size."""
    keys, most = ncnn.KEYS.get(layer.kind, {}), {}
    if layer.kind == "InnerProduct" and isinstance(op, InnerProduct):
        most = {keys["weight_data_size"]: inputs[1].size}
    elif isinstance(op, LayerNorm | RmsNorm):
        most = {keys["affine_size"]: math.prod(inputs[0].shape[op.axis :])}
    elif layer.kind.startswith("Deconvolution"):
        most = dict(zip(np.ravel(keys["out_size"])[::-1], outputs[0][:1:-1], strict=False))
    fields = []
    for word in layer.fields:
        key, value = word.split("=", 1)
        if ncnn.key_number(key) == ncnn.SHAPE_HINTS:
            fields.append(hints(outputs))
        else:
            is_cut = int(key) in most and value.isdigit() and int(value) > most[int(key)]
            fields.append(f"{key}={most[int(key)]}" if is_cut else word)
    return fields
