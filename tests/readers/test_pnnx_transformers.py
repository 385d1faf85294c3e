"""PyTorch's attention, comparisons, gathering and ranking in PNNX files."""

import pytest
from param_files import by_name, param_text, read_text, reasons

from opparity.ops.indexing.gather import Gather, GatherElements
from opparity.ops.indexing.ranking import ArgMax
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.linear.einsum import Einsum
from opparity.ops.logic import Compare, Where
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.reductions.cumulative import CumSum
from opparity.ops.sequence.attention import Attention
from opparity.ops.unary.elementary import Sin
from opparity.ops.unary.gaussian import GELU

X = "(1,2,3,4)f32"


def read(tmp_path, node, *tensors):
    kind, _, fields = node.partition(" ")
    names = [f"x{at}" for at in range(len(tensors))]
    inputs = (f"pnnx.Input {x} 0 1 {x} #{x}={t}" for x, t in zip(names, tensors, strict=True))
    return read_text(
        tmp_path, param_text(*inputs, f"{kind} n {len(names)} 1 {' '.join(names)} y {fields}")
    )


@pytest.mark.parametrize(
    ("node", "tensors", "op"),
    [
        ("nn.GELU approximate=tanh", [X], GELU("tanh")),
        ("pnnx.Expression expr=sin(@0)", [X], Sin()),
        ("nn.RMSNorm eps=1e-6 normalized_shape=(4) @weight=(4)f32", [X], RmsNorm(3, 1e-6)),
        (
            "F.scaled_dot_product_attention dropout_p=0.0 is_causal=True",
            [X] * 3,
            Attention(after=0),
        ),
        ("F.scaled_dot_product_attention", [X, X, X, "(3,3)bool"], Attention(masked=True)),
        ("torch.gather dim=-1", [X, "(1,2,3,1)i64"], GatherElements(3)),
        ("torch.index_select dim=2", [X, "(5)i64"], Gather(2)),
        ("torch.einsum equation=abij,abkj->abik", [X, X], Einsum("abij,abkj->abik")),
        ("torch.ge other=0.5", [X], Compare("greater_equal")),
        ("Tensor.masked_fill value=-inf", [X, "(3,4)bool"], Where()),
        ("torch.cumsum dim=-2", [X], CumSum(2)),
        ("torch.argmin dim=1 keepdim=True", [X], ArgMax(1, keepdims=True, smallest=True)),
        ("torch.tril diagonal=-1", [X], Trilu(False, -1)),
    ],
)
def test_the_node_becomes_its_operator(tmp_path, node, tensors, op):
    case = by_name(read(tmp_path, node, *tensors))["n"]
    assert (case.op, case.invalid) == (op, None)


@pytest.mark.parametrize(
    ("node", "tensors", "reason"),
    [
        ("F.scaled_dot_product_attention dropout_p=0.1", [X] * 3, "at random"),
        ("torch.cumsum dim=0", ["(3)i32"], "into int64"),
        ("torch.lt other=0.5", ["(3)i64"], "promotes"),
        ("nn.GELU approximate=sigmoid", [X], "sigmoid"),
    ],
)
def test_what_no_operator_computes_stays_untested(tmp_path, node, tensors, reason):
    assert reason in reasons(read(tmp_path, node, *tensors))["n"]
