"""Run by PyTorch's own interpreter: writes the .pt2 files for `verify`'s tests into a folder."""

import sys
from pathlib import Path

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.inner, self.head = nn.Conv2d(8, 8, 1), nn.Linear(8, 5)

    def forward(self, x):
        x = self.norm(self.conv(x)).relu_()
        y = self.inner(x)
        y += x
        return self.head(y.tanh().mean((2, 3)))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 16)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, ids):
        return self.block(self.table(ids), torch.full((6, 6), float("-inf")).triu(1))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.register_buffer("cache", torch.rand(4, 8))

    def forward(self, x):
        old, row = self.cache.clone(), self.cache[0]
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            y = self.linear(x)
        self.cache[:2] = y.float()
        x.t().view(-1)[1:].mul_(2)
        return {"sum": old + row, "unknown": torch.special.i0(x) + 1}


class Shift(nn.Module):
    def forward(self, x):
        x[1:] = x[:-1].clone()
        return x.sum()


class Mirror(nn.Module):
    def forward(self, x, rows, values):
        x[rows] = values
        x += x.flip(0)
        return x


def save(name, module, *inputs, **options):
    program = torch.export.export(module.eval(), inputs, **options)
    torch.export.save(program, Path(sys.argv[1], f"{name}.pt2"))


torch.manual_seed(0)
image, last = torch.randn(2, 3, 6, 6), {"memory_format": torch.channels_last}
save("net", Net(), image, dynamic_shapes=[{0: torch.export.Dim("batch", max=64)}])
save("half", Net().half().to(**last), image.half().to(**last))
save("transformer", Transformer().bfloat16(), torch.randint(50, (2, 6)))
save("stateful", Stateful(), torch.randn(8, 2).t())
save("shift", Shift(), torch.randn(8, 16))
save("mirror", Mirror(), torch.randn(8, 16), torch.tensor([1, 5]), torch.randn(2, 16))
