"""ncnn's layers for speech and vision."""

import dataclasses
from collections.abc import Mapping

from opparity.harness.formats.ncnn import DIRECTIONS, SAMPLE_PADDINGS, SAMPLE_TYPES
from opparity.harness.readers.param.ncnn_fields import NcnnLayer, Rule
from opparity.harness.readers.param.ncnn_layers import quantised, window_of
from opparity.harness.readers.param.recurrence import stack
from opparity.harness.readers.param.step import Operation, need, sketched
from opparity.ops.graphs.sketch import Value
from opparity.ops.reductions.reduce import ReduceSumsq
from opparity.ops.reshaping import Permute
from opparity.ops.reshaping.pad_repeat import Pad, PadMode
from opparity.ops.sequence.fourier import Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn
from opparity.ops.spatial.detection import RoiAlign
from opparity.ops.spatial.sampling import GridSample, Mode, Padding
from opparity.ops.spatial.unfolding import Fold, Unfold
from opparity.ops.unary import Sqrt

CELLS: Mapping[str, type[Recurrent]] = {"RNN": Rnn, "GRU": Gru, "LSTM": Lstm}
"""Their weights lie in another order in a file, so the dialect writes these layers anew."""
PAD_TYPES: tuple[PadMode, ...] = ("constant", "replicate", "reflect")


def recurrent(layer: NcnnLayer) -> Operation:
    kind, units = layer.line.node.type, layer.integer("num_output")
    is_projected = kind == "LSTM" and layer.integer("hidden_size", units) != units
    need(not is_projected, "no operator projects an LSTM's output")
    cell = CELLS[kind](layer.choice("direction", DIRECTIONS))
    step = stack(cell, layer.inputs, len(layer.line.outputs), units, batch_first="xh")
    size = len(cell.backwards) * len(cell.gates) * units * layer.x.shape[2]
    need(layer.integer("weight_data_size") == size, "its weight_data_size does not fit its input")
    return dataclasses.replace(step, untested=quantised(layer))


def grid_sample(layer: NcnnLayer) -> Operation:
    mode: Mode | None = layer.choice("sample_type", SAMPLE_TYPES, 1)
    padding: Padding | None = layer.choice("padding_mode", SAMPLE_PADDINGS, 1)
    need(mode and padding and len(layer.inputs) == 2, "has no grid, or no way to sample it")
    assert mode and padding
    op = GridSample(mode, padding, bool(layer.integer("align_corner")))
    if not layer.integer("permute_fusion"):
        return Operation(op, layer.inputs)
    return sketched(
        layer.inputs, lambda x, grid: x.then(op, grid.then(Permute((0, *range(2, x.rank), 1))))
    )


def unfold(layer: NcnnLayer) -> Operation:
    need(not layer.real("pad_value", 0), "no operator unfolds with other padding than zeros")
    return Operation(Unfold(**vars(window_of(layer, 2))), [layer.image(2)])


def roi_align(layer: NcnnLayer) -> Operation:
    need(layer.integer("version") == 1, "no operator clips a region's bins, as its version 0 does")
    need(len(layer.inputs) == 2 and layer.x.shape[0] == 1, "has not one image and one region")
    sizes = layer.integer("pooled_height"), layer.integer("pooled_width")
    samples, is_aligned = max(layer.integer("sampling_ratio"), 0), bool(layer.integer("aligned"))
    op = RoiAlign(sizes, layer.real("spatial_scale", 1), samples, is_aligned)
    return Operation(op, [layer.image(2), layer.inputs[1]])


def spectrogram(layer: NcnnLayer) -> Operation:
    length, power = layer.integer("n_fft"), layer.choice("power", range(3))
    is_plain = layer.integer("winlen", length) == length and not layer.integer("window_type")
    need(is_plain and not layer.integer("normalized"), "no operator makes its window or its norm")
    need(layer.x.rank == 2, "has no signal")
    op = Stft(length, layer.integer("hoplen", length // 4), bool(layer.integer("onesided", 1)))

    def write(x: Value) -> Value:
        if layer.integer("center", 1) == 1:
            x = x.then(Pad((0, length // 2) * 2, layer.choice("pad_type", PAD_TYPES, 2)))
        y = x.reshaped(*x.shape, 1).then(op).then(Permute((0, 2, 1, 3)))
        y = y.then(ReduceSumsq((3,))) if power else y
        return y.then(Sqrt()) if power == 1 else y

    return sketched([layer.x], write)


RULES: Mapping[str, Rule] = {
    **dict.fromkeys(CELLS, recurrent),
    "GridSample": grid_sample,
    "Unfold": unfold,
    "Fold": lambda layer: Fold(**vars(window_of(layer, 2)), sizes=layer.per_axis("out_size", 2, 0)),
    "ROIAlign": roi_align,
    "Spectrogram": spectrogram,
}
