"""`assert_matches` says what is wrong with a kernel, as the manual shows."""

import os
import subprocess
import sys

import pytest
from commands import ROOT
from matching import F, doubled, failure, nn, torch

import opparity

# Faults


def unwritten(x):
    y = torch.empty_like(x)
    y[:, :32] = x[:, :32] * 2
    return y


def past_the_end(x):
    y = x.new_empty(x.shape).copy_(x * 2)
    y.as_strided((1,), (1,), y.numel()).zero_()
    return y


def between_the_rows(x):
    x.as_strided((1,), (1,), x.shape[1]).zero_()
    return x * 2


def keeping(key):
    kept = {}
    return lambda x: kept.setdefault(key(x), x * 2)


def keeping_the_input():
    kept = {}
    return lambda x: kept.setdefault(0, x) * 2


def reusing():
    kept = {}
    return lambda x: kept.setdefault(0, x.clone()).copy_(x * 2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: unwritten, "only indices 32 to 34 of axis 1, the last columns"),
        (lambda: unwritten, "never written"),
        (lambda: past_the_end, "wrote past the end of a new tensor of [6, 35]"),
        (lambda: between_the_rows, "wrote outside the elements of input 0"),
        (lambda: lambda x: x.mul_(2), "it changed input 0"),
        (lambda: lambda x: x.mT.reshape(x.shape) * 2, "an assumed layout"),
        (lambda: keeping(torch.Tensor.data_ptr), "the result of an earlier call"),
        (lambda: keeping(torch.Tensor.size), "the result of an earlier call"),
        (keeping_the_input, "wrong on the examples"),
        (reusing, "changed its result 0 of the call before"),
        (lambda: lambda x: x.double() * 2, "wrong dtype: float64, expected float32"),
        (lambda: lambda x: x[None] * 2, "wrong shape"),
        (lambda: lambda x: (x * 2).tolist()[0][0], "expected a tensor on"),
        (lambda: lambda x: x * 2.002, "a constant factor of 1.001"),
        (lambda: lambda x: x * 2 + 0.25, "a constant offset of 0.25"),
        (lambda: lambda x: (x * 2).half().float(), "TF32, a narrower type"),
        (lambda: lambda x: x.abs() * 2, "wrong on the normal data set"),
        (lambda: lambda x: (x * 2.0**120 * 2) / 2.0**120, "an overflow"),
    ],
)
def test_a_fault_is_caught_and_described(make, words):
    assert words in failure(make(), doubled, torch.rand(6, 40)[:, :35])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool], ids=str)
@pytest.mark.parametrize("value", [0, -1])
def test_an_unwritten_element_is_never_right_by_chance(dtype, value):
    def kernel(x):
        y = x.new_empty(8, dtype=dtype)
        y[:4] = x > 0
        return y

    def reference(x):
        return F.pad((x > 0).long(), (0, 4), value=value).to(dtype)

    assert failure(kernel, reference, torch.randn(4))


def test_memory_is_marked_inside_a_custom_operator_too():
    kernel = torch.library.custom_op(
        "tests::half", unwritten, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    assert "never written" in failure(kernel, doubled, torch.randn(6, 35))
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_changed_parameter_is_a_fault_and_is_put_back():
    module = nn.Linear(4, 3)
    before = module.bias.clone()

    def kernel(x):
        return module(x) + 0 * module.bias.zero_()

    assert "it changed parameter bias" in failure(kernel, module, torch.randn(5, 4))
    assert torch.equal(module.bias, before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_narrow_accumulator_is_caught(dtype):
    def kernel(x):
        return sum(part.sum(1) for part in x.split(8, 1))

    assert failure(kernel, lambda x: x.sum(1), torch.randn(4, 4096).to(dtype))


def test_a_failure_can_be_repeated():
    def kernel(x):
        return x.exp() / x.exp().sum(1, keepdim=True)

    def reference(x):
        return x.softmax(1)

    inputs = [torch.rand(4, 9)]
    with pytest.raises(AssertionError) as caught:
        opparity.assert_matches(kernel, reference, *inputs, seed=3)
    message, names = str(caught.value), {**locals(), "assert_matches": failure}
    assert eval(message.split("repeat it with: ")[1], names) == message
    assert kernel(*caught.value.inputs).isnan().any()


def test_an_exception_of_the_kernel_passes_through_with_its_data_set():
    with pytest.raises(RuntimeError) as caught:
        opparity.assert_matches(lambda x: x.view(-1), torch.flatten, torch.randn(3, 4).T)
    assert "on the examples" in caught.value.__notes__[0]


def test_other_sizes_show_a_wrong_tail():
    def reference(x, w):
        return (x * w).sum(1)

    def kernel(x, w):
        return reference(*(t[..., : len(w) // 16 * 16] for t in (x, w)))

    inputs, options = (
        (torch.randn(3, 32), torch.randn(32)),
        {"vary": ["_ n", "n"], "data": "normal"},
    )
    opparity.assert_matches(kernel, reference, *inputs, **options, sizes={"n": [16, 64]})
    assert "sizes={'n': [31]}" in failure(kernel, reference, *inputs, **options)


# The manual


def run_example(source, folder):
    (folder / "example.py").write_text(source)
    settings = {"TRITON_INTERPRET": str(int(not torch.cuda.is_available()))}
    command = [sys.executable, folder / "example.py"]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


def test_the_triton_example_passes_and_fails_as_the_manual_says(tmp_path):
    pytest.importorskip("triton")
    source = (ROOT / "examples/triton_softmax.py").read_text()
    manual = (ROOT / "docs/kernels.md").read_text()
    assert source.split('"""\n\n', 1)[1] in manual
    done = run_example(source, tmp_path)
    assert done.returncode == 0, done.stderr
    done = run_example(source.replace('other=-float("inf")', "other=0"), tmp_path)
    shown = manual.split("```text\n")[1].split("```")[0]
    assert all(part in done.stderr for part in shown.split("...")), done.stderr
