"""A Triton kernel, judged against PyTorch. Without a GPU, set TRITON_INTERPRET=1."""

import torch
import triton
import triton.language as tl

import opparity


@triton.jit
def softmax_rows(x, y, row_stride, column_stride, width, scale, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    places = row * row_stride + columns * column_stride
    scores = tl.load(x + places, inside, other=-float("inf")).to(tl.float32) * scale
    powers = tl.exp(scores - tl.max(scores, 0))
    tl.store(y + row * width + columns, powers / tl.sum(powers, 0), inside)


def kernel(x, scale):
    rows, width = x.shape
    y = x.new_empty(rows, width)
    softmax_rows[(rows,)](x, y, *x.stride(), width, scale, triton.next_power_of_2(width))
    return y


def reference(x, scale):
    return torch.softmax(x * scale, dim=-1)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for dtype in (torch.float32, torch.float16):
        x = torch.randn(6, 64, dtype=dtype, device=device)
        opparity.assert_matches(kernel, reference, x, 0.125, vary=["_ width"])
