"""`assert_matches` passes honest kernels, and nothing that it cannot judge."""

import pytest
from matching import DTYPES, F, doubled, failure, nn, rms_norm, torch

import opparity

# Honest kernels


@DTYPES
def test_a_kernel_may_round_less_often_than_its_reference(dtype):
    def reference(x, w):
        return (rms_norm(x, w).float() * 3 - x.float()).to(dtype)

    def kernel(x, w):
        return (rms_norm(x.float(), w.float()) * 3 - x).to(dtype)

    opparity.assert_matches(kernel, reference, *(torch.randn(s).to(dtype) for s in [(9, 70), 70]))


@DTYPES
def test_fused_attention_matches_attention_in_float32(dtype):
    def reference(q, k, v):
        return ((q.float() @ k.float().mT / 4).softmax(-1) @ v.float()).to(dtype)

    inputs = torch.randn(3, 1, 2, 20, 16).to(dtype)
    opparity.assert_matches(F.scaled_dot_product_attention, reference, *inputs)


def test_a_result_that_may_overflow_by_rounding_is_not_demanded():
    def reference(x):
        return (x * 1.001).exp().cumsum(0)

    x = torch.stack([torch.linspace(11, 11.2, 99), torch.rand(99)]).half()
    opparity.assert_matches(reference, reference, x)


def test_a_few_large_terms_may_cancel_in_a_long_sum():
    def reference(x, w):
        return (x @ w.T).relu()

    def kernel(x, w):
        return sum(a @ b.T for a, b in zip(x.split(1, 1), w.split(1, 1), strict=True)).relu()

    x, w = torch.randn(2, 16, 1024)
    x[3, 5], x[3, 200], w[7, 5], w[7, 200] = 200, -200, 200, 199.9
    opparity.assert_matches(kernel, reference, x, w, data="examples")


def test_large_tensors_are_judged_on_every_data_set():
    x = torch.rand(600, 500)
    assert "negative data set" in failure(
        lambda x: doubled(x.clamp(min=-99)), doubled, x, data="negative"
    )


def test_terms_that_always_cancel_are_judged():
    def reference(x):
        return (x - x.mean(1, keepdim=True)).sum(1)

    opparity.assert_matches(reference, reference, torch.randn(5, 33))
    assert failure(lambda x: reference(x) + 1e-3, reference, torch.randn(5, 33))


# What cannot be judged


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (torch.special.bessel_j0, "bessel_j0"),
        (nn.Dropout(0.1), "dropout"),
        (lambda x: x + torch.rand_like(x), "rand_like"),
        (lambda x: x if x.sum() > 0 else -x, "cannot export"),
        (lambda x: (-1 - x * x).log(), "output cannot be judged"),
        (lambda x: (x, (-1 - x * x).sqrt()[:1]), r"output\[1\] cannot be judged"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_cannot_be_judged_never_passes(reference, words):
    with pytest.raises(ValueError, match=words):
        opparity.assert_matches(reference, reference, torch.randn(30))


def test_an_answer_that_no_yardstick_limits_never_passes():
    def reference(x):
        return (x.abs() + 1)[(x * 0).topk(3)[1]]

    with pytest.raises(ValueError, match="cannot be judged"):
        opparity.assert_matches(lambda x: reference(x) * 1.1, reference, torch.randn(30))


def test_an_answer_that_rounding_swamps_never_passes():
    def reference(x):
        return (x.tanh() + 3e4) - 3e4

    with pytest.raises(ValueError, match="cannot be judged"):
        x = torch.randn(99).bfloat16()
        opparity.assert_matches(torch.zeros_like, reference, x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": "wid"}, "did you mean wide"),
        ({"seed": -1}, "a seed from 0 up"),
        ({"vary": ["n"]}, "each axis of input 0"),
        ({"vary": ["n n"]}, "n is 3, but 4"),
        ({"vary": ["n m"], "sizes": {"k": [2]}}, "no extent is named 'k'"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        opparity.assert_matches(doubled, doubled, torch.randn(3, 4), **options)
