"""ncnn nets. A Mat has no batch axis, so each tensor gets one in front: of 1, or `--input`'s."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from opparity.harness.formats import ncnn
from opparity.harness.readers.document import Skip
from opparity.harness.readers.param import (
    ncnn_activations,
    ncnn_int8,
    ncnn_layers,
    ncnn_signals,
    ncnn_tensors,
    ncnn_transformers,
)
from opparity.harness.readers.param.graph import ParamGraph
from opparity.harness.readers.param.lines import Line
from opparity.harness.readers.param.ncnn_fields import NcnnLayer, Rule, whole, words
from opparity.harness.readers.param.ncnn_shapes import SHAPES
from opparity.harness.readers.param.step import Idle, Operand, Operation, need, require
from opparity.ops.case import Case
from opparity.ops.tensor import Shape, Tensor

PARTS = ncnn_activations, ncnn_int8, ncnn_layers, ncnn_signals, ncnn_tensors, ncnn_transformers
RULES: dict[str, Rule] = {kind: rule for part in PARTS for kind, rule in part.RULES.items()}
PASSING_ON = ("Split", "Noop", "DeepCopy")
KEY = re.compile(r"-?[0-9]{1,5}")
C_FLOAT = re.compile(r"(\.[0-9]*)f(?=,|$)")
"""ncnn stops reading a number at a letter, so some files say 2.f."""


class NcnnGraph(ParamGraph):
    dialect = "ncnn"

    def declared(self, line: Line) -> dict[str, Tensor]:
        """Shape hints: for each output, its rank and then w, h, c or w, h, d, c."""
        try:
            hints = [whole(word) for word in words(line, ncnn.SHAPE_HINTS)]
            step = len(hints) // max(len(line.outputs), 1)
            need(step in (4, 5) or not hints, "they are not four or five numbers for each output")
        except Skip as flaw:
            self.warn(line, f"has shape hints that are not used: {flaw}")
            return {}
        found = {}
        for position, name in enumerate(line.outputs if hints else ()):
            rank, *extents = hints[position * step : (position + 1) * step]
            named = dict(zip("whdc" if step == 5 else "whc", extents, strict=True))
            mat = [named.get(axis, 0) for axis in ncnn.AXIS_NAMES.get(rank, "")]
            if min(mat, default=0) > 0:
                found[name] = Tensor((1, *mat))
        return found

    def meaning(self, line: Line) -> Operation | Idle:
        fields = {key: C_FLOAT.sub(r"\1", value) for key, value in line.fields.items()}
        line = dataclasses.replace(line, fields=fields)
        layer, kind = NcnnLayer(self, line), line.node.type
        match kind:
            case "Input":
                return Idle("an input of the graph", self._input(layer))
            case "MemoryData":
                return Idle("a constant", complete(stated_axes(layer)), stored=True)
            case _ if kind in PASSING_ON:
                need(len(line.inputs) < 2, "passes on several blobs, which is not followed")
                return Idle("passes its input on", source=next(iter(line.inputs), None))
        need(kind in RULES, f"no operator computes {kind}")
        for key, value in line.fields.items():
            is_key = KEY.fullmatch(key) and 0 <= ncnn.key_number(key) <= ncnn.FEATURE_MASK
            require(is_key, f"ncnn refuses it: {key[:40]} is not the number of a field")
            need(ncnn.FIELD.fullmatch(f"{key}={value}"), f"its field {key} is not a number")
        made = RULES[kind](layer)
        step = made if isinstance(made, Operation) else Operation(made, [layer.x])
        if step.untested:
            return step
        known = {ncnn.SHAPE_HINTS, ncnn.FEATURE_MASK}.union(
            *map(np.ravel, ncnn.KEYS.get(kind, {}).values())
        )
        unknown = [key for key in line.fields if ncnn.key_number(key) not in known]
        if kind not in ncnn_signals.CELLS:
            step = dataclasses.replace(step, written=str(as_written(layer, step)))
        return self.with_unknown_fields(line, step, unknown)

    def untested_outputs(self, line: Line) -> Sequence[Tensor]:
        rule = SHAPES.get(line.node.type)
        shapes = rule(NcnnLayer(self, line)) if rule else ()
        need(all(2 <= len(s) <= 5 and min(s) > 0 for s in shapes), "gives no Mat")
        return [Tensor(shape) for shape in shapes]

    def supplied(self, line: Line, name: str) -> Shape | None:
        return self._batched(line, name, super().supplied(line, name))

    def _batched(self, line: Line, name: str, shape: Shape | None) -> Shape | None:
        if shape is not None and not 2 <= len(shape) <= 5:
            problem = f"--input {name} must have a batch extent, and then one to four others"
            raise self.document.error(line.node.line, problem)
        return shape

    def _input(self, layer: NcnnLayer) -> Tensor | None:
        line = layer.line
        if len(line.outputs) != 1:  # the caches of attention layers, which may stay empty
            return None
        name, axes = line.outputs[0], stated_axes(layer)
        stated = self.declared(line).get(name) or complete(axes)
        shape = self.input_shape(line, name, stated, axes if any(axes[1:]) else ())
        return Tensor(shape) if shape and self._batched(line, name, shape) else None


def stated_axes(layer: NcnnLayer) -> list[int | None]:
    extents = {name: layer.integer(name) for name in "whcd"}
    rank = max((rank for rank, name in enumerate(extents, 1) if extents[name]), default=1)
    return [1, *(extents[name] if extents[name] > 0 else None for name in ncnn.AXIS_NAMES[rank])]


def complete(axes: Sequence[int | None]) -> Tensor | None:
    return None if None in axes else Tensor(tuple(n for n in axes if n))


def as_written(layer: NcnnLayer, step: Operation) -> ncnn.WrittenLayer:
    case = Case.of(step.op, step.tensors)
    is_whole = case.invalid or len(case.outputs) == len(layer.line.outputs)
    need(is_whole, f"has {len(layer.line.outputs)} outputs, not {len(case.outputs)}")
    fields = tuple(f"{key}={value}" for key, value in layer.line.fields.items())
    written = ncnn.WrittenLayer(layer.line.node.type, fields)
    unplaced = {at: x for at, x in enumerate(step.inputs) if isinstance(x, Operand)}
    reads = []
    for blob in layer.inputs:
        at = next((at for at, x in unplaced.items() if x.name == blob.name), None)
        is_as_it_is = at is not None and unplaced.pop(at).shape == blob.shape
        reads.append(
            ncnn.BlobRef(at, () if is_as_it_is and not written.follows_size else blob.shape)
        )
    weights = case.op.weights(case.inputs)
    usual = [ncnn.BlobRef(at) for at in range(len(case.inputs)) if at not in weights]
    differs = case.outputs and step.result != case.outputs[0].shape
    return dataclasses.replace(
        written,
        reads=() if reads == usual else tuple(reads),
        writes=step.result if step.result and differs else (),
    )
