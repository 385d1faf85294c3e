"""Running a layer as its model wrote it."""

import functools
from typing import Any

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.prototxt import moves
from opparity.harness.dialects.prototxt.builder import DIALECT, Blob, NetBuilder
from opparity.harness.dialects.prototxt.normalisation import FACTOR, statistics
from opparity.harness.formats.prototxt.layer import Layer, Meaning
from opparity.harness.formats.prototxt.meanings import meaning_of
from opparity.harness.formats.prototxt.schema import FORK_FIELDS
from opparity.harness.formats.prototxt.syntax import Malformed
from opparity.ops.case import Case
from opparity.ops.operator import Operator
from opparity.ops.tensor import OutOfScope, Shape


@functools.lru_cache
def read(written: str, shapes: tuple[Shape, ...]) -> tuple[Layer, Meaning, str]:
    """The layer, its meaning and that case's id. Each data set and back end asks again."""
    layer = Layer.from_written(written, shapes)
    meaning = meaning_of(layer)
    return layer, meaning, Case.of(meaning.op, meaning.inputs).id


def replayable(b: NetBuilder) -> tuple[Layer, Meaning] | None:
    """The written layer, if this runtime's schema has it and it still means this very case.

    At the quick size it may not, and a case file's text can say anything.
    """
    try:
        layer, meaning, meant = read(b.trial.written or "", tuple(t.shape for t in b.case.inputs))
    except (Malformed, OutOfScope):
        return None
    require_runnable(b, layer, meaning)
    known = b.extended or layer.type != "Permute"
    return (layer, meaning) if meant == b.case.id and known and meaning.as_written else None


def require_runnable(b: NetBuilder, layer: Layer, meaning: Meaning) -> None:
    """Where the model's own layer cannot run, no other may be called right in its place."""
    for name, fork in FORK_FIELDS.items():
        if name in layer.fields and name not in b.roundings:
            raise Unsupported(f"Caffe 1.0 has no field {name}, which belongs to {fork}")
    reshapes = meaning.top_shapes(layer, b.case)[:1] not in ([], [layer.bottoms[0]])
    if layer.in_place and reshapes and not b.extended:
        raise Unsupported(f"in place, Caffe's {layer.type} would reshape the blob that it reads")


@DIALECT.lowers_written
def as_written(b: NetBuilder, op: Operator, *inputs: Blob) -> Any:
    if not (found := replayable(b)):
        return DIALECT.lowering(op)(b, op, *inputs)
    layer, meaning = found
    if [blob.size for blob in inputs] != [tensor.size for tensor in b.case.inputs]:
        raise Unsupported("Caffe gives an earlier step another shape than this one takes")
    kinds = zip(inputs, b.case.inputs, strict=True)
    given = [blob if tensor.is_float else b.indices(blob) for blob, tensor in kinds]
    positions = meaning.positions(layer)
    bottoms = [given[at].viewed(*shape) for at, shape in zip(positions, layer.bottoms, strict=True)]
    blobs = given[max(positions) + 1 :]
    if layer.type == "BatchNorm":
        blobs = statistics(b, inputs[0].shape[1], blobs, FACTOR)
    elif layer.type == "PReLU" and layer.fields["channel_shared"]:
        blobs = [blobs[0].viewed()]
    shapes = meaning.top_shapes(layer, b.case) or [()] * layer.tops
    tops = b.add(layer.type, bottoms, shapes, layer.blocks, blobs, layer.in_place, layer.own_top)
    b.own_layers += len(b.case.outputs)
    return [
        moves.reshape(b, top, output.shape) if top.size == output.size else top
        for top, output in zip(tops, b.case.outputs, strict=False)
    ] or tops
