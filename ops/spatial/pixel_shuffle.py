"""Pixel shuffle and its inverse."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.draws import Draws
from opparity.ops.movement import Movement, only
from opparity.ops.operator import Example, Value, shrink_tensor
from opparity.ops.reshaping import Permute
from opparity.ops.tensor import Array, Tensor, Tensors, require, require_scope


@dataclass(frozen=True)
class PixelBlocks(Movement):
    """Trades channels for blocks of `factor` by `factor` pixels."""

    factor: int
    mode: Literal["CRD", "DCR"] = "CRD"

    def image(self, inputs: Tensors) -> Tensor:
        x = only(inputs)
        require_scope(x.rank == 4 and self.factor > 0, "takes (N, C, H, W) and a positive factor")
        return x


class PixelShuffle(PixelBlocks):
    """(N, C r r, H, W) becomes (N, C, H r, W r), where r is `factor`.

    y[n, c, h r + i, w r + j] = x[n, k, h, w]. In mode "CRD", PyTorch's, k = (c r + i) r + j. In
    mode "DCR", the default of ONNX's DepthToSpace, k = (i r + j) C + c.
    """

    name = "pixel_shuffle"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, r = self.image(inputs), self.factor
        n, channels, h, w = x.shape
        require(
            channels % r**2 == 0, f"blocks of {r**2} do not divide {channels} channels", "groups"
        )
        return [Tensor((n, channels // r**2, h * r, w * r), x.dtype)]

    def reference(self, x: Array) -> Array:
        r = self.factor
        n, _, h, w = x.shape
        if self.mode == "CRD":
            blocks = x.reshape(n, -1, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
        else:
            blocks = x.reshape(n, r, r, -1, h, w).transpose(0, 3, 4, 1, 5, 2)
        return blocks.reshape(n, -1, h * r, w * r)

    def decomposed(self, x: Value) -> Value:
        r = self.factor
        n, channels, h, w = x.shape
        if self.mode == "DCR":
            x = x.then(ChannelShuffle(r**2))
        blocks = x.reshaped(n * channels // r**2, r, r, h, w).then(Permute((0, 3, 1, 4, 2)))
        return blocks.reshaped(n, channels // r**2, h * r, w * r)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(3), [(1, 9, 4, 4)]
        yield cls(2), [(2, 12, 2, 3)]
        yield cls(2, "DCR"), [(2, 12, 2, 3)]
        yield cls(2), [(1, 6, 2, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        n, channels, h, w = draws.shape(4, 4)
        r = draws.choice(2, 1, 3, 4)
        return cls(r, draws.choice("CRD", "DCR")), [(n, channels * r * r, h, w)]


class PixelUnshuffle(PixelBlocks):
    """The inverse of pixel_shuffle: (N, C, H r, W r) becomes (N, C r r, H, W).

    Mode "CRD" is PyTorch's, and "DCR" is ONNX's SpaceToDepth.
    """

    name = "pixel_unshuffle"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, r = self.image(inputs), self.factor
        n, channels, h, w = x.shape
        require(h % r == w % r == 0, f"the factor {r} does not divide the image", "groups")
        return [Tensor((n, channels * r**2, h // r, w // r), x.dtype)]

    def reference(self, x: Array) -> Array:
        r = self.factor
        n, channels, h, w = x.shape
        order = (0, 1, 3, 5, 2, 4) if self.mode == "CRD" else (0, 3, 5, 1, 2, 4)
        blocks = x.reshape(n, channels, h // r, r, w // r, r).transpose(order)
        return blocks.reshape(n, -1, h // r, w // r)

    def decomposed(self, x: Value) -> Value:
        r = self.factor
        n, channels, h, w = x.shape
        blocks = x.reshaped(n * channels, h // r, r, w // r, r).then(Permute((0, 2, 4, 1, 3)))
        y = blocks.reshaped(n, channels * r**2, h // r, w // r)
        return y.then(ChannelShuffle(channels)) if self.mode == "DCR" else y

    def shrink(self, inputs: Tensors) -> Example:
        (x,), r = inputs, self.factor
        blocks = shrink_tensor(Tensor((*x.shape[:2], *(n // r for n in x.shape[2:])))).shape
        spatial = (count * r + n % r for count, n in zip(blocks[2:], x.shape[2:], strict=True))
        return self, [Tensor((*blocks[:2], *spatial), x.dtype)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(3), [(1, 1, 12, 12)]
        yield cls(2), [(2, 3, 4, 6)]
        yield cls(2, "DCR"), [(2, 3, 4, 6)]
        yield cls(2), [(1, 2, 4, 5)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        n, channels, h, w = draws.shape(4, 4)
        r = draws.choice(2, 1, 3, 4)
        return cls(r, draws.choice("CRD", "DCR")), [(n, channels, h * r, w * r)]
