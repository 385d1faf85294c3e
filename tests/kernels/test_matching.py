"""`assert_matches` passes honest kernels, and says what is wrong with the others."""

import copy
import dataclasses
import math
import os
import subprocess
import sys

import pytest
from commands import ROOT

import opparity

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def device():
    """Every tensor and module of a test is on the GPU, where there is one."""
    torch.manual_seed(0)
    torch.set_default_device("cuda" if torch.cuda.is_available() else None)
    yield
    torch.set_default_device(None)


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


# What users pass


def test_inputs_and_outputs_may_be_nested_and_hold_plain_values():
    @dataclasses.dataclass
    class Both:
        top: tuple
        more: dict

    def reference(pair, scale, bias, named):
        return Both(pair[0].max(1), {"same": pair[1], "y": named["x"] * scale, "n": 3, "no": bias})

    def kernel(pair, scale, bias, named, n=3, factor=1):
        more = {"n": n, "y": named["x"] * scale * factor, "same": pair[1]}
        return {"more": more, "top": list(pair[0].max(1))}

    inputs = [torch.randn(4, 5), torch.randn(3)], 0.5, None, {"x": torch.randn(20)}
    opparity.assert_matches(kernel, reference, *inputs)
    assert "output['more']['y']" in failure(lambda *x: kernel(*x, factor=2), reference, *inputs)
    assert "is 4, expected 3" in failure(lambda *x: kernel(*x, n=4), reference, *inputs)
    assert "it returns output, and" in failure(lambda *x: x[0][0], reference, *inputs)


def test_the_kernel_gets_the_examples_strides():
    x, row = torch.randn(6, 10)[1:, ::2].T, torch.randn(5).expand(5, 5)
    layouts = set()

    def kernel(*given):
        layouts.add(tuple((t.stride(), t.storage_offset(), t.device) for t in given))
        return torch.mul(*given)

    opparity.assert_matches(kernel, torch.mul, x, row)
    assert layouts == {(((2, 10), 10, x.device), ((0, 1), 0, x.device))}


def test_a_tensor_that_is_passed_twice_stands_for_two_inputs():
    x = torch.randn(30)
    opparity.assert_matches(torch.sub, torch.sub, x, x)
    assert failure(lambda a, b: b - a, torch.sub, x, x)


@pytest.mark.parametrize("kind", ["itself", "copy", "closure", "closure of a copy", "compiled"])
def test_modules_match_and_are_left_as_they_were(kind):
    module, x = network(), torch.randn(16, 12, requires_grad=True)
    twin = copy.deepcopy(module)
    kernel = {
        "itself": module,
        "copy": twin,
        "closure": lambda x: module(x),
        "closure of a copy": lambda x: twin(x),
        "compiled": torch.compile(module, backend="aot_eager"),
    }[kind]
    before = copy.deepcopy((module.state_dict(), module.state_dict(), x, torch.get_rng_state()))
    opparity.assert_matches(kernel, module, x, grad=True, data=["normal", "integers"])
    after = module.state_dict(), twin.state_dict(), x, torch.get_rng_state()
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert all(t.grad is None for t in (x, *module.parameters(), *twin.parameters()))


def test_inference_mode_and_a_size_that_the_reference_refuses():
    with torch.inference_mode():
        module = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        x = torch.randn(2, 3, 6, 6)
        opparity.assert_matches(module, module, x, vary=["_ _ _ width"], data="normal")


def test_the_gradients_of_a_whole_block_are_judged_in_bfloat16():
    module = nn.TransformerEncoderLayer(16, 2, 32, dropout=0).bfloat16()
    x = torch.randn(6, 2, 16).bfloat16()
    opparity.assert_matches(module, module, x, grad=True, data="examples")


def test_a_compiled_kernel_runs_compiled():
    def miscompile(graph, _):
        return lambda *inputs: [y * 1.01 for y in graph(*inputs)]

    kernel = torch.compile(doubled, backend=miscompile)
    assert "a constant factor of 1.01" in failure(kernel, doubled, torch.randn(40))


def test_running_statistics_are_judged():
    module = nn.BatchNorm1d(6)
    message = failure(nn.BatchNorm1d(6, momentum=0.2), module, torch.randn(9, 6))
    assert "the updated buffer running_" in message


def test_a_function_may_close_over_several_modules():
    first, second = nn.BatchNorm1d(6), nn.BatchNorm1d(6)

    def reference(x):
        return second(first(x).exp())

    opparity.assert_matches(reference, reference, torch.randn(9, 6), grad=True, data="normal")
    assert not first.running_mean.any() and not second.running_mean.any()


def test_an_update_in_place_is_judged():
    def step(weight, gradient):
        weight.sub_(gradient, alpha=0.1)

    inputs = torch.randn(2, 40)
    before = inputs.clone()
    opparity.assert_matches(step, step, *inputs)
    assert "the updated input 0" in failure(lambda weight, gradient: None, step, *inputs)
    assert torch.equal(inputs, before)


def test_indices_stay_valid_and_reach_the_last_row():
    def reference(ids, table):
        return F.embedding(ids.view(-1), table) + 1

    seen = data_seen(reference, torch.zeros(4, 5, dtype=torch.long), torch.randn(7, 3))
    assert {int(n) for ids, _ in seen for n in ids.flatten()} == set(range(7))


def test_labels_come_to_hold_the_ignored_index():
    def kernel(x, labels):
        return F.cross_entropy(x, labels, reduction="sum") / len(x)

    inputs = torch.randn(12, 5), torch.arange(12) % 5
    opparity.assert_matches(F.cross_entropy, F.cross_entropy, *inputs, grad=True)
    assert "normal data set" in failure(kernel, F.cross_entropy, *inputs)


@pytest.mark.parametrize("hidden", [None, -math.inf, -1e4, torch.finfo().min])
def test_masks_vary_and_hide_no_whole_row(hidden):
    def reference(x, mask):
        return (x + mask if hidden else x.masked_fill(mask, -math.inf)).softmax(-1)

    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    example = torch.zeros(5, 5).masked_fill(causal, hidden) if hidden else causal
    masks = [mask for _, mask in data_seen(reference, torch.randn(3, 5, 5), example)]
    assert all(torch.equal(m.unique(), example.unique()) and not m.all(1).any() for m in masks)
    assert failure(lambda x, _: reference(x, example), reference, torch.randn(3, 5, 5), example)


def test_only_the_input_that_has_a_domain_is_kept_inside_it():
    def reference(x, y):
        return x * torch.log(y * 2) / (y + 1).sqrt()

    inputs = torch.rand(2, 50)
    seen = data_seen(reference, *inputs)
    assert len(seen) == 9 and all((y > 0).all() for _, y in seen)
    assert failure(lambda x, y: reference(x.abs(), y), reference, *inputs)


@pytest.mark.parametrize("guarded", [torch.log, torch.rsqrt, lambda x: x.log().long() * 1.0])
def test_what_a_where_does_not_choose_may_be_undefined(guarded):
    def reference(x, other=2.0):
        return torch.where(x > 0, guarded(x), other).cumsum(0)

    x = torch.randn(40)
    assert any((given <= 0).any() for [given] in data_seen(reference, x)[1:-1])
    assert "on the examples" in failure(lambda x: reference(x, 2.01), reference, x)


def test_what_a_where_chooses_stays_undefined():
    def reference(x):
        return torch.where(x == x, (-1 - x * x).log(), x)

    with pytest.raises(ValueError, match="cannot be judged"):
        opparity.assert_matches(torch.zeros_like, reference, torch.randn(40))


@DTYPES
def test_what_the_best_indices_pick_is_judged_though_narrow_values_tie(dtype):
    def routed(x):
        weights, experts = x.softmax(-1).topk(2)
        return torch.zeros_like(x).scatter(1, experts, weights)

    x = torch.randn(200, 64).to(dtype)
    opparity.assert_matches(routed, routed, x)
    assert failure(lambda x: routed(x) * 1.2, routed, x)
    assert failure(torch.zeros_like, routed, x)


def test_a_mask_with_one_value_for_each_row_varies():
    x, kept = torch.randn(9, 8), torch.ones(9, 1, dtype=torch.bool)
    assert failure(lambda x, kept: x.clone(), lambda x, kept: x * kept, x, kept)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_mask_also_hides_the_first_block_of_each_row(dtype):
    def hidden(x, mask):
        return x.masked_fill(~mask, -math.inf) if dtype == torch.bool else x + mask

    def online(x, mask, lowest=-math.inf):
        top, total = torch.full((len(x), 1), lowest), 0
        for block in hidden(x, mask).split(32, -1):
            new = torch.maximum(top, block.amax(-1, keepdim=True))
            top, total = new, total * (top - new).exp() + (block - new).exp().sum(-1, keepdim=True)
        return (hidden(x, mask) - top).exp() / total

    def reference(x, mask):
        return hidden(x, mask).softmax(-1)

    x, mask = torch.randn(4, 96), (torch.arange(96) < 80).repeat(4, 1)
    mask = mask if dtype == torch.bool else mask.float().log()
    assert failure(online, reference, x, mask)
    opparity.assert_matches(lambda x, mask: online(x, mask, -1e30), reference, x, mask)


def test_lengths_vary_though_the_example_has_only_one():
    def reference(x, lengths):
        return x * (torch.arange(9) < lengths[:, None])

    x, lengths = torch.randn(4, 9), torch.full((4,), 9)
    assert failure(lambda x, lengths: x.clone(), reference, x, lengths)
    opparity.assert_matches(reference, reference, x, lengths)


def test_indices_stay_inside_a_table_that_shrinks():
    x, labels = torch.randn(3, 50), torch.tensor([49, -100, 7])
    opparity.assert_matches(F.cross_entropy, F.cross_entropy, x, labels, vary=["_ classes"])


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


# Gradients


def scaling_gradient(x, factor):
    """x itself, through which `factor` times the gradient flows back."""
    y = x.clone()
    if y.requires_grad:
        y.register_hook(lambda dy: dy * factor)
    return y


@DTYPES
def test_gradients_of_inputs_and_parameters_are_judged(dtype):
    module, x = nn.Linear(24, 16).to(dtype), torch.randn(10, 24).to(dtype)

    def reference(x):
        return F.layer_norm(F.gelu(module(x)), (16,))

    def kernel(of_x, of_weight):
        def run(x):
            weight = scaling_gradient(module.weight, of_weight)
            h = F.linear(scaling_gradient(x, of_x), weight, module.bias)
            return F.layer_norm(F.gelu(h), (16,))

        return run

    off = {torch.float32: 1.0001, torch.float16: 1.02, torch.bfloat16: 1.15}[dtype]
    opparity.assert_matches(kernel(1, 1), reference, x, grad=True)
    assert "the gradient of input 0" in failure(kernel(off, 1), reference, x, grad=True)
    assert "the gradient of parameter weight" in failure(kernel(1, off), reference, x, grad=True)


@DTYPES
def test_a_gradient_may_take_either_side_of_a_kink(dtype):
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1), nn.Hardtanh()
    module = nn.Sequential(*layers).to(dtype)
    opparity.assert_matches(module, module, torch.randn(2, 3, 8, 8).to(dtype), grad=True)


def test_fused_attention_may_rebuild_its_weights_in_the_backward_pass():
    def reference(q, k, v):
        return (q @ k.mT / 4).softmax(-1) @ v

    kernel, inputs = F.scaled_dot_product_attention, torch.randn(3, 2, 2, 12, 16)
    opparity.assert_matches(kernel, reference, *inputs, grad=True, data=["negative", "wide"])


def test_a_norm_may_take_its_centred_values_to_sum_to_zero():
    module = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16))
    opparity.assert_matches(module, module, torch.randn(4, 16) / 1e3 + 1, grad=True, data="small")


def test_a_parameter_that_a_function_closes_over_has_a_gradient():
    w = nn.Parameter(torch.randn(20))
    message = failure(lambda x: x * w.detach(), lambda x: x * w, torch.randn(20), grad=True)
    assert "is missing" in message


def test_the_examples_say_which_gradients_are_needed():
    def kernel(x, table):
        return x * table.detach()

    x, table = torch.randn(2, 20)
    assert "input 1 is missing" in failure(kernel, torch.mul, x, table, grad=True)
    opparity.assert_matches(kernel, torch.mul, x.clone().requires_grad_(), table, grad=True)


def test_no_gradient_flows_through_what_the_reference_detaches():
    def reference(x):
        return x * x.detach()

    opparity.assert_matches(reference, reference, torch.randn(30), grad=True)
    assert "factor of 2" in failure(lambda x: x * x, reference, torch.randn(30), grad=True)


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
