"""What users pass to `assert_matches`, and the data that it makes of that."""

import copy
import dataclasses
import math

import pytest
from matching import DTYPES, F, data_seen, doubled, failure, network, nn, torch

import opparity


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
