"""PyTorch's activations, reductions and data movement, as PNNX writes them."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from opparity.harness.readers.param.operations import (
    ARITHMETIC,
    FUNCTIONS,
    arithmetic,
    function,
    reshape,
    split_at,
)
from opparity.harness.readers.param.pnnx_fields import PnnxNode
from opparity.harness.readers.param.step import Step, axis_of, need
from opparity.ops import piecewise, reduce, smooth
from opparity.ops.cast import Cast
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.dropout import Dropout
from opparity.ops.extending import Pad, PadMode, Repeat
from opparity.ops.glu import GLU
from opparity.ops.operator import Operator
from opparity.ops.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.softmax import LogSoftmax, Softmax, Softmin
from opparity.ops.tensor import DType

LARGEST = float(np.finfo(np.float32).max)
NO_SELECT = 2**31 - 1
PAD_MODES: Mapping[str, PadMode] = {
    "constant": "constant",
    "zero": "constant",
    "reflect": "reflect",
    "reflection": "reflect",
    "replicate": "replicate",
    "replication": "replicate",
    "circular": "circular",
}
TORCH_DTYPES: Mapping[str, DType] = {
    "torch.float": "float32",
    "torch.half": "float16",
    "torch.double": "float64",
    "torch.int": "int32",
    "torch.long": "int64",
    "torch.int8": "int8",
    "torch.uint8": "uint8",
    "torch.bool": "bool",
}


def transpose(node: PnnxNode) -> Operator:
    order, first, second = list(range(node.x.rank)), node.axis("dim0"), node.axis("dim1")
    order[first], order[second] = second, first
    return Permute(tuple(order))


def squeeze(node: PnnxNode) -> Operator:
    shape = node.x.shape
    axes = {axis_of(axis, len(shape)) for axis in node.integers("dim", tuple(range(len(shape))))}
    return Reshape(tuple(n for axis, n in enumerate(shape) if n > 1 or axis not in axes))


def slice_(node: PnnxNode) -> Operator:
    selects = node.integers("selects" if node.has("selects") else "select", NO_SELECT)
    need(set(selects) == {NO_SELECT}, "slices and selects at once")
    s = "s" if node.has("dims") else ""
    axes = node.integers(f"dim{s}")
    starts, ends = node.integers(f"start{s}", 0), node.integers(f"end{s}", NO_SELECT)
    return Slice(axes, starts, ends, node.integers(f"step{s}", ()))


def parts_of(node: PnnxNode, size: int) -> Operator:
    axis = node.axis(default=0)
    count = len(node.line.outputs)
    return Split(axis, (*[size] * (count - 1), node.x.shape[axis] - size * (count - 1)))


def chunk(node: PnnxNode) -> Operator:
    chunks = node.integer("chunks")
    need(chunks > 0, "has no chunks")
    return parts_of(node, -(-node.x.shape[node.axis(default=0)] // chunks))


def split(node: PnnxNode) -> Operator:
    sizes = node.integers("split_size_or_sections")
    return parts_of(node, sizes[0]) if len(sizes) == 1 else Split(node.axis(default=0), sizes)


def tensor_split(node: PnnxNode) -> Operator:
    axis, count = node.axis(default=0), len(node.line.outputs)
    if node.has("indices"):
        return split_at(node.x, axis, node.integers("indices")).op
    need(node.integer("sections") == count > 0, "has not one output for each section")
    size, longer = divmod(node.x.shape[axis], count)
    return Split(axis, tuple(size + (part < longer) for part in range(count)))


def pad(node: PnnxNode, mode: str = "constant") -> Operator:
    """PyTorch lists a pair of pads for each axis, starting from the last."""
    mode, pads = node.word("mode", mode), node.integers("pad" if node.has("pad") else "padding")
    need(mode in PAD_MODES, f"has the unknown mode {mode}")
    pads += (0,) * (2 * node.x.rank - len(pads))
    return Pad(pads[-2::-2] + pads[::-2], PAD_MODES[mode], node.real("value", 0.0))


def reduction(kind: type[reduce.Reduction], node: PnnxNode) -> Operator:
    return kind(node.integers("dim", ()) or tuple(range(node.x.rank)), node.flag("keepdim"))


def cast(node: PnnxNode) -> Operator:
    dtype = node.word("dtype")
    need(dtype in TORCH_DTYPES, f"casts to {dtype}, which no case can hold")
    return Cast(TORCH_DTYPES[dtype])


ON_ONE_TENSOR: Mapping[str, Callable[[PnnxNode], Operator]] = {
    "relu": lambda node: piecewise.ReLU(),
    "leakyrelu": lambda node: piecewise.ReLU(node.real("negative_slope", 0.01)),
    "relu6": lambda node: piecewise.ReLU6(),
    "hardtanh": lambda node: piecewise.HardTanh(node.real("min_val", -1), node.real("max_val", 1)),
    "clamp": lambda node: piecewise.HardTanh(node.real("min", -LARGEST), node.real("max", LARGEST)),
    "threshold": lambda node: piecewise.Threshold(node.real("threshold"), node.real("value")),
    "hardshrink": lambda node: piecewise.HardShrink(node.real("lambd", 0.5)),
    "hardsigmoid": lambda node: piecewise.HardSigmoid(),
    "hardswish": lambda node: piecewise.HardSwish(),
    "elu": lambda node: smooth.ELU(node.real("alpha", 1)),
    "selu": lambda node: smooth.SELU(),
    "celu": lambda node: smooth.CELU(node.real("alpha", 1)),
    "sigmoid": lambda node: smooth.Sigmoid(),
    "silu": lambda node: smooth.SiLU(),
    "tanhshrink": lambda node: smooth.TanhShrink(),
    "softsign": lambda node: smooth.Softsign(),
    "softplus": lambda node: smooth.Softplus(node.real("beta", 1), node.real("threshold", 20)),
    "glu": lambda node: GLU(node.integer("dim", -1)),
    "dropout": lambda node: Dropout(node.real("p", 0.5)),
    "softmax": lambda node: Softmax(node.integer("dim", -3)),
    "softmin": lambda node: Softmin(node.integer("dim")),
    "logsoftmax": lambda node: LogSoftmax(node.integer("dim")),
    "sum": functools.partial(reduction, reduce.ReduceSum),
    "mean": functools.partial(reduction, reduce.ReduceMean),
    "amax": functools.partial(reduction, reduce.ReduceMax),
    "logsumexp": functools.partial(reduction, reduce.ReduceLogsumexp),
    "to": cast,
    "channelshuffle": lambda node: ChannelShuffle(node.integer("groups")),
    "pixelshuffle": lambda node: PixelShuffle(node.integer("upscale_factor")),
    "pixelunshuffle": lambda node: PixelUnshuffle(node.integer("downscale_factor")),
    "view": lambda node: reshape(node.x, node.integers("shape")).op,
    "reshape": lambda node: reshape(node.x, node.integers("shape")).op,
    "flatten": lambda node: Flatten(node.integer("start_dim", 0), node.integer("end_dim", -1)),
    "squeeze": squeeze,
    "unsqueeze": lambda node: Unsqueeze(node.integer("dim")),
    "permute": lambda node: Permute(node.integers("dims")),
    "transpose": transpose,
    "select": lambda node: Select(node.integer("dim"), node.integer("index")),
    "slice": slice_,
    "chunk": chunk,
    "split": split,
    "tensorsplit": tensor_split,
    "pad": pad,
    **{f"{mode}pad": functools.partial(pad, mode=mode) for mode in PAD_MODES},
}


def repeat(node: PnnxNode) -> Step:
    x, sizes = node.x, node.integers("sizes")
    return Step(Repeat(sizes), [x.view(*[1] * (len(sizes) - x.rank), *x.shape)])


def on_two_tensors(name: str, node: PnnxNode) -> Step:
    need(len(node.line.inputs) == 2 and node.real("alpha", 1) == 1, "is not of two plain tensors")
    return arithmetic(name, *node.inputs)


def on_one_tensor(name: str, node: PnnxNode) -> Step:
    if name in FUNCTIONS:
        return function(name, node.x)
    return Step(ON_ONE_TENSOR[name](node), [node.x])


RULES: Mapping[str, Callable[[PnnxNode], Step]] = {
    **{name: functools.partial(on_one_tensor, name) for name in (*ON_ONE_TENSOR, *FUNCTIONS)},
    **{name: functools.partial(on_two_tensors, name) for name in ARITHMETIC},
    "cat": lambda node: Step(Concat(node.integer("dim", 0)), node.inputs),
    "repeat": repeat,
}
