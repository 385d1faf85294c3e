"""PyTorch's activations, reductions and data movement, as PNNX writes them."""

import functools
import math
from collections.abc import Callable, Mapping

from opparity.harness.readers.param.operations import (
    ARITHMETIC,
    FUNCTIONS,
    arithmetic,
    clip,
    flip,
    function,
    mish,
    reshape,
    split_at,
)
from opparity.harness.readers.param.pnnx_fields import PnnxNode
from opparity.harness.readers.param.step import Step, axis_of, need, sketched
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.operator import Operator
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, Softmin
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, PadMode, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import DType
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.glu import GLU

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
    "torch.bfloat16": "bfloat16",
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


def slice_(node: PnnxNode) -> Step:
    """PNNX merges the slices and selections of one subscript."""
    s = "s" if node.has("dims") else ""
    axes = node.integers(f"dim{s}")
    starts, ends = node.integers(f"start{s}", 0), node.integers(f"end{s}", NO_SELECT)
    steps = node.integers(f"step{s}", (1,) * len(axes))
    selects = node.integers(f"select{s}", (NO_SELECT,) * len(axes))
    if set(selects) == {NO_SELECT}:
        return Step(Slice(axes, starts, ends, steps), [node.x])
    need(len({*map(len, (axes, starts, ends, steps, selects))}) == 1, "its lists differ in length")
    chosen = {
        axis_of(a, node.x.rank): n for a, n in zip(axes, selects, strict=True) if n != NO_SELECT
    }
    rows = [
        (axis, *bounds) if n == NO_SELECT else (axis, n, n + 1 or NO_SELECT, 1)
        for n, axis, *bounds in zip(selects, axes, starts, ends, steps, strict=True)
    ]
    step = Step(Slice(*zip(*rows, strict=True)), [node.x])
    return step.then(lambda y: y.reshaped(*(n for at, n in enumerate(y.shape) if at not in chosen)))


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
    widens = kind is reduce.ReduceSum and not node.x.is_float and node.x.dtype != "int64"
    need(not widens, "sums into int64, which no operator does")
    return kind(node.integers("dim", ()) or tuple(range(node.x.rank)), node.flag("keepdim"))


def softmax_axis(node: PnnxNode) -> int:
    """Without a `dim`, PyTorch goes by the rank."""
    return node.integer("dim", int(node.x.rank not in (0, 1, 3)))


def dropout(node: PnnxNode) -> Operator:
    need(not node.flag("training"), "drops at random")
    return Dropout(node.real("p", 0.5))


def unflatten(node: PnnxNode) -> Operator:
    shape, axis = node.x.shape, node.axis()
    return reshape(node.x, (*shape[:axis], *node.integers("sizes"), *shape[axis + 1 :])).op


def narrow(node: PnnxNode) -> Operator:
    axis = node.axis()
    start = node.integer("start") % max(node.x.shape[axis], 1)
    return Slice((axis,), (start,), (start + node.integer("length"),))


def cast(node: PnnxNode) -> Operator:
    dtype = node.word("dtype")
    need(dtype in TORCH_DTYPES, f"casts to {dtype}, which no case can hold")
    return Cast(TORCH_DTYPES[dtype])


ON_ONE_TENSOR: Mapping[str, Callable[[PnnxNode], Operator]] = {
    "relu": lambda node: piecewise.ReLU(),
    "leakyrelu": lambda node: piecewise.ReLU(node.real("negative_slope", 0.01)),
    "relu6": lambda node: piecewise.ReLU6(),
    "hardtanh": lambda node: piecewise.HardTanh(node.real("min_val", -1), node.real("max_val", 1)),
    "clamp": lambda node: clip(node.real("min", -math.inf), node.real("max", math.inf)),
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
    **dict.fromkeys(("dropout", "alphadropout", "featurealphadropout"), dropout),
    "softmax": lambda node: Softmax(softmax_axis(node)),
    "softmin": lambda node: Softmin(softmax_axis(node)),
    "logsoftmax": lambda node: LogSoftmax(softmax_axis(node)),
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
    **dict.fromkeys(("viewas", "reshapeas"), lambda node: Reshape(node.inputs[-1].shape)),
    "unflatten": unflatten,
    "t": lambda node: Permute(tuple(reversed(range(node.x.rank)))),
    "narrow": narrow,
    "flip": lambda node: flip(
        node.x, tuple(axis_of(n, node.x.rank) for n in node.integers("dims"))
    ),
    "squeeze": squeeze,
    "unsqueeze": lambda node: Unsqueeze(node.integer("dim")),
    "permute": lambda node: Permute(node.integers("dims")),
    "transpose": transpose,
    "select": lambda node: Select(node.integer("dim"), node.integer("index")),
    "chunk": chunk,
    "split": split,
    "tensorsplit": tensor_split,
    "pad": pad,
    **{f"{mode}pad": functools.partial(pad, mode=mode) for mode in PAD_MODES},
}


def repeat(node: PnnxNode) -> Step:
    x, sizes = node.x, node.integers("sizes" if node.has("sizes") else "dims")
    sizes = (1,) * (x.rank - len(sizes)) + sizes
    return Step(Repeat(sizes), [x.view(*[1] * (len(sizes) - x.rank), *x.shape)])


def cat(node: PnnxNode) -> Step:
    need(len({x.dtype for x in node.inputs}) < 2, "promotes a dtype, which no operator does")
    return Step(Concat(node.integer("dim", 0)), node.inputs)


def on_two_tensors(name: str, node: PnnxNode) -> Step:
    need(len(node.line.inputs) == 2 and node.real("alpha", 1) == 1, "is not of two plain tensors")
    need(not node.has("rounding_mode"), "rounds its quotient, which no operator does")
    return arithmetic(name, *node.inputs)


def on_one_tensor(name: str, node: PnnxNode) -> Step:
    if name in FUNCTIONS:
        return function(name, node.x)
    return Step(ON_ONE_TENSOR[name](node), [node.x])


RULES: Mapping[str, Callable[[PnnxNode], Step]] = {
    **{name: functools.partial(on_one_tensor, name) for name in (*ON_ONE_TENSOR, *FUNCTIONS)},
    **{name: functools.partial(on_two_tensors, name) for name in ARITHMETIC},
    "slice": slice_,
    "cat": cat,
    **dict.fromkeys(("repeat", "tile"), repeat),
    "mish": lambda node: sketched([node.x], mish),
}
