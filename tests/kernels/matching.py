"""What the tests of `assert_matches` share. Importing it skips them without PyTorch."""

import copy

import pytest

import opparity

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        opparity.assert_matches(*arguments, **options)
    return str(caught.value)


def data_seen(reference, *inputs, **options):
    """The inputs of each call of a kernel that is the reference."""
    seen = []

    def kernel(*given):
        seen.append(copy.deepcopy([x.detach() if torch.is_tensor(x) else x for x in given]))
        return reference(*given)

    opparity.assert_matches(kernel, reference, *inputs, **options)
    return seen


def rms_norm(x, w):
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def doubled(x):
    return x * 2


def network(dtype=torch.float32):
    layers = nn.Linear(12, 20), nn.BatchNorm1d(20), nn.ReLU(), nn.Linear(20, 8), nn.LayerNorm(8)
    return nn.Sequential(*layers).to(dtype)
