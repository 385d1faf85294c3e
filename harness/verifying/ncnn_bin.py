"""ncnn's weights file: the arrays of each layer in turn, with no names and no sizes."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opparity.harness.readers.param.ncnn_fields import NcnnLayer, whole
from opparity.ops.tensor import Array

HALF, BRAIN, INT8, SCALED = 0x01306B47, 0x01348B83, 0x000D4B38, 0x0002C056
GATES = {"RNN": (1, 1), "GRU": (3, 4), "LSTM": (4, 4)}
"""How many gates a cell has, and how many biases."""
HAVE_SCALES = ("Convolution", "ConvolutionDepthWise", "InnerProduct", "Embed")
IN_BLOCKS = 400
"""From here on, a term's digits are the bits, whether inputs have scales, and the block's size."""


@dataclass(frozen=True)
class Chunk:
    size: int
    is_tagged: bool = False
    """Whether four bytes before it say how it is encoded. The others are float32."""
    is_packed: bool = False
    """Whether it is bytes, which hold integers of a few bits each."""


def layout(layer: NcnnLayer) -> list[Chunk]:
    """What a layer loads. Raises `Skip` for a field that is no number."""
    return [part for part in _layout(layer, layer.line.node.type) if part.size > 0]


def _layout(layer: NcnnLayer, kind: str) -> list[Chunk]:
    def key(number: int, default: int = 0) -> int:
        return whole(layer.line.fields.get(str(number), str(default)))

    def raw(*sizes: int) -> list[Chunk]:
        return list(map(Chunk, sizes))

    n = layer.integer
    if kind.startswith(
        ("Convolution", "Deconvolution", "DeformableConv2D", "InnerProduct", "Embed")
    ):
        if "onvolution" in kind and n("dynamic_weight"):
            return []
        units, term = n("num_output"), n("int8_scale_term") if kind in HAVE_SCALES else 0
        scales = [1] if kind == "Embed" else [units, 1, int(term > 100 and kind != "InnerProduct")]
        if "DepthWise" in kind:
            scales[0] = n("group", 1) if term % 100 == 1 else 1
        bias = units * bool(n("bias_term"))
        return [Chunk(n("weight_data_size"), True), *raw(bias, *(scales if term else ()))]
    if kind in GATES:
        (gates, biases), units = GATES[kind], n("num_output")
        hidden = n("hidden_size", units) if kind == "LSTM" else units
        rows = hidden * (2 if n("direction") == 2 else 1)
        sizes = n("weight_data_size"), biases * rows, gates * rows * units
        tagged = [Chunk(size, True) for size in (*sizes, rows * units * (hidden != units))]
        return tagged + raw(gates * rows, gates * rows) * bool(n("int8_scale_term"))
    match kind:
        case "BatchNorm":
            return raw(n("channels")) * 4
        case "InstanceNorm" | "GroupNorm":
            return raw(n("channels")) * 2 * bool(n("affine", 1))
        case "LayerNorm" | "RMSNorm":
            return raw(n("affine_size")) * (1 + (kind == "LayerNorm")) * bool(n("affine", 1))
        case "Scale":
            return raw(n("scale_data_size")) * (1 + bool(n("bias_term")))
        case "Bias" | "PReLU":
            return raw(key(0))
        case "Normalize":
            return raw(n("scale_data_size"))
        case "Padding":
            return raw(n("per_channel"))
        case "Quantize":
            return raw(key(0, 1))
        case "Dequantize":
            return raw(key(0, 1), key(1))
        case "Requantize":
            return raw(key(0, 1), key(1, 1), key(2))
        case "MemoryData":
            size = math.prod(n(axis) or 1 for axis in "whcd") * any(map(n, "whcd"))
            return [Chunk(size, not key(21, 1))]
        case "Gemm":
            rows, columns, terms = map(n, "mnk")
            of_c = {0: 1, 1: rows, 2: rows, 3: rows * columns, 4: columns}.get(n("broadcast_c"), 0)
            a, b, c = (bool(n(f"constant_{name}")) for name in "abc")
            tagged = [
                Chunk(size, True) for size in (a * rows * terms, b * columns * terms, c * of_c)
            ]
            if (term := n("int8_scale_term")) >= IN_BLOCKS:
                packed, *of_blocks = _in_blocks(term, columns, terms)
                return [packed, tagged[2], *of_blocks]
            return tagged + raw(a * rows, b) * bool(term)
        case "MultiHeadAttention":
            width, size = n("embed_dim"), n("weight_data_size")
            features, term = size // max(width, 1), n("int8_scale_term")
            shapes = [(width, k) for k in (features, n("kdim", width), n("vdim", width))]
            shapes.append((features, width))
            matrices = [Chunk(rows * columns, True) for rows, columns in shapes]
            after = raw(width, width, width, 1) * bool(term)
            if term >= IN_BLOCKS:
                blocks = [_in_blocks(term, *shape) for shape in shapes]
                matrices, after = [x[0] for x in blocks], [x[at] for at in (1, 2) for x in blocks]
            pairs = zip(matrices, shapes, strict=True)
            return [part for w, (rows, _) in pairs for part in (w, Chunk(rows))] + after
    return []


def _in_blocks(term: int, rows: int, columns: int) -> list[Chunk]:
    """A matrix's packed rows, the scales of their blocks, and those of the input."""
    row_bytes, blocks = -(-columns * (term // 100) // 8), -(-columns // (32 << term % 10))
    return [
        Chunk(rows * row_bytes, is_packed=True),
        Chunk(rows * blocks),
        Chunk(term // 10 % 2 * columns),
    ]


def encoded(part: Chunk, array: Array) -> bytes:
    """A part as a file holds it. Packed bytes are made of floats near zero."""
    data = (32 * array).astype("i1").tobytes() if part.is_packed else array.astype("<f4").tobytes()
    return bytes(4 * part.is_tagged) + data + bytes(-len(data) % 4)


class Bin:
    """Reading past the end raises `EOFError`."""

    def __init__(self, path: Path) -> None:
        self.data = np.fromfile(path, np.uint8)
        self.position = 0

    def read(self, part: Chunk) -> Array:
        tag = int(self._next(1, "<u4")[0]) if part.is_tagged else 0
        if tag == INT8 or part.is_packed:
            return self._next(part.size, "i1")
        if tag in (0, SCALED):
            return self._next(part.size, "<f4")
        if tag == HALF:
            return self._next(part.size, "<f2")
        if tag == BRAIN:
            return (self._next(part.size, "<u2").astype(np.uint32) << 16).view(np.float32)
        table = self._next(256, "<f4")
        return np.asarray(table[self._next(part.size, "u1")])

    def _next(self, count: int, dtype: str) -> Array:
        start, length = self.position, count * np.dtype(dtype).itemsize
        if start + length > self.data.size:
            raise EOFError
        self.position += -(-length // 4) * 4
        return self.data[start : start + length].view(dtype)
