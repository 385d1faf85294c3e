"""`assert_matches` judges a kernel's gradients."""

from matching import DTYPES, F, failure, nn, torch

import opparity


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
