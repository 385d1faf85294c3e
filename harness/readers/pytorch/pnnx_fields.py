"""One PNNX node: its operands, its weights and its parameters."""

import re
from collections.abc import Mapping

from opparity.harness.formats.ncnn import NUMBER
from opparity.harness.readers.document import Axes, Skip
from opparity.harness.readers.param.graph import ParamGraph
from opparity.harness.readers.param.lines import Line
from opparity.harness.readers.param.step import Operand, need
from opparity.harness.readers.pytorch.call import Call
from opparity.ops.tensor import DType, Tensor

DTYPES: Mapping[str, DType] = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
}
TORCH_DTYPES: Mapping[str, DType] = {
    "torch.float": "float32",
    "torch.half": "float16",
    "torch.double": "float64",
    "torch.int": "int32",
    "torch.long": "int64",
    **{f"torch.{dtype}": dtype for dtype in DTYPES.values()},
}
TENSOR = re.compile(r"\(((?:[0-9]{1,12}(?:,[0-9]{1,12}){0,15})?)\)(\w+)")
INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
REAL = re.compile(rf"{NUMBER}|[+-]?inf")
WORDS = {"None": None, "True": True, "False": False}
REDUNDANT = {
    *("in_channels", "out_channels", "kernel_size", "in_features", "out_features", "bias"),
    *("num_features", "num_channels", "num_parameters", "num_embeddings", "embedding_dim"),
    *("affine", "elementwise_affine", "track_running_stats", "return_indices"),
    *("momentum", "sparse", "scale_grad_by_freq", "padding_idx"),
    *("inplace", "copy", "memory_format"),
}
"""These repeat what the weights and outputs show, or do not bear on inference."""


def tensor_of(text: str) -> Tensor | None:
    """(1,3,8,8)f32. None if an extent is symbolic, or the dtype is none of ours."""
    match = TENSOR.fullmatch(text)
    if not match or match[2] not in DTYPES:
        return None
    return Tensor(tuple(int(n) for n in match[1].split(",") if n), DTYPES[match[2]])


def axes_of(text: str) -> Axes:
    """(1,3,?,%height)f32 has two open axes."""
    extents = text.partition(")")[0].removeprefix("(").split(",")
    return [int(n) if INTEGER.fullmatch(n) else n.lstrip("%?") or None for n in extents if n]


def number_of(text: str) -> float | None:
    if INTEGER.fullmatch(text):
        return int(text)
    return float(text) if REAL.fullmatch(text) else None


def value_of(text: str) -> object:
    def scalar(word: str) -> object:
        number = number_of(word)
        return WORDS.get(word, word) if number is None else number

    if text[:1] + text[-1:] in ("()", "[]"):
        return tuple(scalar(word) for word in text[1:-1].split(",") if word)
    return scalar(text)


class PnnxNode(Call):
    def __init__(self, graph: ParamGraph, line: Line) -> None:
        super().__init__(len(line.outputs))
        self.graph, self.line = graph, line

    def unread(self) -> list[str]:
        """The fields that no rule has asked for, though they may change the result."""
        return [
            key
            for key, text in self.line.fields.items()
            if key[:1] not in "#$"
            and key.removeprefix("@") not in self.asked
            and key not in REDUNDANT
            and text != "None"
        ]

    @property
    def blobs(self) -> list[Operand]:
        return [self.graph.tensor(n) for n in self.line.inputs if n not in self.graph.constants]

    @property
    def dtype(self) -> DType:
        if not self.has("dtype"):
            return self.blobs[-1].dtype if self.blobs else "float32"
        dtype = self.word("dtype")
        need(dtype in TORCH_DTYPES, f"casts to {dtype}, which no case can hold")
        return TORCH_DTYPES[dtype]

    def argument(self, name: str) -> object:
        fields, constants = self.line.fields, self.graph.constants
        if stored := fields.get(f"@{name}"):
            tensor = tensor_of(stored)
            if tensor is None:
                raise Skip(f"the shape or dtype of its {name} is not understood")
            return Operand(tensor.shape, tensor.dtype, f"its {name}", stored=True)
        if name not in fields and (operand := fields.get(f"${name}")):
            return constants[operand] if operand in constants else self.graph.tensor(operand)
        return value_of(fields.get(name, "None"))
