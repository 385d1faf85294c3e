import numpy as np
import pytest
from param_files import by_name, param_text, read_text, reasons

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Add, Div, Mul, Sub
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, LayerNorm
from opparity.ops.oracle.expected import expect
from opparity.ops.reductions.reduce import ReduceMean
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.reshaping import Permute, Reshape
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Slice, Split
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import AvgPool, MaxPool
from opparity.ops.unary import Sqrt
from opparity.ops.unary.piecewise import ReLU

X = (2, 4, 7, 6)
INPUT = "pnnx.Input x 0 1 0 #0=(2,4,7,6)f32"


@pytest.mark.parametrize(
    ("node", "op", "weights"),
    [
        (
            "nn.Conv2d dilation=(1,3) padding=same @bias=(5)f32 @weight=(5,4,3,2)f32",
            Conv(pads=(1, 1, 1, 2), dilations=(1, 3)),
            [(5, 4, 3, 2), (5,)],
        ),
        (
            "nn.ConvTranspose2d groups=2 output_padding=(1,0) padding=(0,1) stride=(2,2) "
            "@weight=(4,3,2,3)f32",
            ConvTranspose((2, 2), (0, 1, 0, 1), groups=2, output_padding=(1, 0)),
            [(4, 3, 2, 3)],
        ),
        ("nn.Linear @weight=(3,6)f32", InnerProduct(3), [(3, 6)]),
        ("F.max_pool2d kernel_size=(3,2) stride=None", MaxPool((3, 2), (3, 2)), []),
        (
            "nn.AvgPool2d ceil_mode=True count_include_pad=True divisor_override=None "
            "kernel_size=3 padding=1 stride=2",
            AvgPool((3, 3), (2, 2), (1, 1, 1, 1), True, "padded"),
            [],
        ),
        ("nn.AdaptiveAvgPool2d output_size=(0,3)", AdaptiveAvgPool((7, 3)), []),
        (
            "nn.BatchNorm2d eps=1.0e-03 @running_mean=(4)f32 @running_var=(4)f32",
            BatchNorm(1e-3, scale=False, bias=False),
            [(4,), (4,)],
        ),
        ("nn.GroupNorm num_groups=2 @bias=(4)f32 @weight=(4)f32", GroupNorm(2), [(4,), (4,)]),
        ("nn.LayerNorm normalized_shape=(7,6)", LayerNorm(2, scale=False, bias=False), []),
        ("nn.LocalResponseNorm size=2", Lrn(2, 1e-4, favours="before"), []),
        (
            "F.interpolate align_corners=True mode=bicubic scale_factor=None size=(9,3)",
            Interpolate("cubic", (9, 3), coordinates="align_corners"),
            [],
        ),
        ("F.leaky_relu negative_slope=1.000000e-01", ReLU(0.1), []),
        ("nn.Softmax2d", Softmax(1), []),
        ("torch.mean dim=(2,-1) keepdim=True", ReduceMean((2, 3), True), []),
        ("F.pad mode=constant pad=(1,2,3,0) value=None", Pad((0, 0, 3, 1, 0, 0, 0, 2)), []),
        ("nn.ReflectionPad2d padding=(1,0,0,2)", Pad((0, 0, 0, 1, 0, 0, 2, 0), "reflect"), []),
        ("torch.transpose dim0=1 dim1=-1", Permute((0, 3, 2, 1)), []),
        ("Tensor.view shape=(2,-1,3)", Reshape((2, 56, 3)), []),
        ("Tensor.repeat sizes=(1,2,1,3)", Repeat((1, 2, 1, 3)), []),
        ("Tensor.slice dim=2 end=2147483647 start=-5 step=2", Slice((2,), (2,), (7,), (2,)), []),
        ("BinaryOp 0=8 1=1 2=2.000000e+00", Div(2.0, scalar_first=True), []),
        ("pnnx.Expression expr=sub(1,@0)", Sub(1.0, scalar_first=True), []),
    ],
)
def test_a_node_becomes_its_operator(tmp_path, node, op, weights):
    kind, _, fields = node.partition(" ")
    [case] = read_text(tmp_path, param_text(INPUT, f"{kind} n 1 1 0 1 {fields}")).cases
    assert str(case) == str(Case.of(op, [X, *weights]))
    assert not case.invalid


@pytest.mark.parametrize(
    ("node", "sizes"),
    [
        ("torch.chunk n 1 3 0 1 2 3 chunks=3", (3, 3, 1)),
        ("torch.tensor_split n 1 3 0 1 2 3 sections=3", (3, 2, 2)),
        ("torch.tensor_split n 1 3 0 1 2 3 indices=(1,-2)", (1, 4, 2)),
        ("torch.split n 1 2 0 1 2 split_size_or_sections=5", (5, 2)),
        ("torch.split n 1 2 0 1 2 split_size_or_sections=(1,6)", (1, 6)),
    ],
)
def test_each_way_to_split_has_its_own_remainder(tmp_path, node, sizes):
    [case] = read_text(tmp_path, param_text(INPUT, f"{node} dim=2")).cases
    assert case.op == Split(2, sizes)


def test_an_expression_of_several_operations_is_one_graph(tmp_path):
    node = "pnnx.Expression e 2 1 0 1 2 expr=add(mul(@0,div(size(@0,1),8)),sqrt(@1))"
    text = param_text(INPUT, "pnnx.Attribute k 0 1 1 @data=(7,1)f32", node)
    [case] = read_text(tmp_path, text).cases
    assert [step.case.op for step in case.op.steps] == [Mul(0.5), Sqrt(), Add()]
    assert [(x.tensor.shape, x.stored) for x in case.op.operands] == [(X, False), ((7, 1), True)]
    assert [origin.name for origin in case.origins] == ["e"]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("nn.Mystery n 1 1 0 1", "no operator computes nn.Mystery"),
        ("pnnx.Expression n 1 1 0 1 expr=trunc(mul(@0,2))", "no operator computes trunc"),
        ("pnnx.Expression n 1 1 0 1 expr=add(@0,@1)", "neither a number nor an operand"),
        ("pnnx.Expression n 1 1 0 1 expr=mul(@0,div(1,0))", "cannot be worked out"),
        ("pnnx.Expression n 1 1 0 1 expr=neg(@0", "not complete"),
        ("F.softmax n 2 1 0 0 1 $dim=0", "only known at run time"),
        ("torch.flatten n 1 1 0 1 start_dim=one", "not of the type int"),
        (
            "F.interpolate n 1 1 0 1 antialias=True align_corners=True mode=bilinear size=(3,5)",
            "antialiases",
        ),
    ],
)
def test_a_skipped_node_hands_on_the_shape_that_the_file_declares(tmp_path, node, reason):
    text = param_text(INPUT, f"{node} #1=(3,5)f32", "nn.ReLU after 1 1 1 2")
    derived = read_text(tmp_path, text)
    assert reason in reasons(derived)["n"]
    assert [str(case) for case in derived.cases] == ["relu(float32[3,5])"]


def test_a_declared_shape_that_the_oracle_rejects_is_reported(tmp_path):
    derived = read_text(tmp_path, param_text(INPUT, "nn.ReLU n 1 1 0 1 #1=(2,4,7,7)f32"))
    [warning] = derived.warnings
    assert ":4: nn.ReLU declares [2, 4, 7, 7], but the oracle gives [2, 4, 7, 6]" in warning


def test_a_symbolic_input_needs_the_option(tmp_path):
    text = param_text("pnnx.Input x 0 1 0 #0=(1,3,?,?)f32", "nn.ReLU n 1 1 0 1 #1=(1,3,?,?)f32")
    lacking = read_text(tmp_path, text)
    assert not lacking.cases
    assert "[1, 3, ?, ?]; supply them as in --input x=1x3x32x32" in lacking.lacking_inputs[0]
    [case] = read_text(tmp_path, text, input_shapes={"x": (1, 3, 5, 5)}).cases
    assert case.inputs[0].shape == (1, 3, 5, 5)


def test_another_input_shape_outdates_the_declared_ones(tmp_path):
    text = param_text(INPUT, "nn.ReLU a 1 1 0 1 #1=(2,4,7,6)f32", "F.silu b 1 1 1 2")
    derived = read_text(tmp_path, text, input_shapes={"x": (1, 4, 9, 9)})
    assert not derived.warnings
    assert by_name(derived)["b"].inputs[0].shape == (1, 4, 9, 9)


@pytest.mark.parametrize(
    ("node", "shape", "right"),
    [
        ("nn.LPPool1d kernel_size=2 norm_type=1 stride=2", "1,1,4", [[[-1, -1]]]),
        ("nn.LPPool1d kernel_size=2 norm_type=1 stride=2", "1,4", [[-1, -1]]),
        ("F.lp_pool1d ceil_mode=True kernel_size=3 norm_type=2", "1,1,4", [[[14**0.5, 48**0.5]]]),
        ("nn.AvgPool2d divisor_override=2 kernel_size=2", "1,1,2,2", [[[[-1]]]]),
        ("nn.InstanceNorm2d eps=1.0e-09 num_features=2", "2,1,2", [[[1, -1]], [[1, -1]]]),
        ("nn.InstanceNorm1d eps=1.0e-09 num_features=2", "2,2", [[1, -1], [1, -1]]),
        ("nn.MaxPool2d kernel_size=(2,1)", "1,2,2", [[[3, -2]]]),
        ("F.softmax dim=None", "4,1", [[1], [1], [1], [1]]),
        ("torch.clamp max=0.0 min=-inf", "4", [0, -2, 0, -4]),
        ("torch.flip dims=(-1)", "2,2", [[-2, 1], [-4, 3]]),
        (
            "Tensor.slice dims=(0,1) ends=(0,2) selects=(-1,2147483647) starts=(0,1) steps=(0,1)",
            "2,2",
            [-4],
        ),
        ("F.mish", "4", [0.865098, -0.252501, 2.986535, -0.072592]),
    ],
)
def test_a_node_gives_what_pytorch_gives(tmp_path, node, shape, right):
    kind, _, fields = node.partition(" ")
    first = f"pnnx.Input x 0 1 0 #0=({shape})f32"
    text = param_text(first, f"{kind} n 1 1 0 1 {fields}", "F.relu after 1 1 1 2")
    derived = read_text(tmp_path, text)
    case, after = by_name(derived).values()
    [y] = expect(case, [np.float32([1, -2, 3, -4]).reshape(case.inputs[0].shape)])
    np.testing.assert_allclose(y.value.ravel(), np.ravel(right), atol=1e-6)
    assert after.inputs[0].shape == np.shape(right)
    assert not derived.warnings


def test_a_convolution_that_reflects_pads_first(tmp_path):
    node = "nn.Conv2d n 1 1 0 1 padding=(1,0) padding_mode=reflect @weight=(4,4,3,3)f32"
    [case] = read_text(tmp_path, param_text(INPUT, node)).cases
    assert case.op.steps[0].case.op == Pad((0, 0, 1, 0, 0, 0, 1, 0), "reflect")
    assert case.outputs[0].shape == (2, 4, 7, 4)


def test_an_unknown_field_is_named(tmp_path):
    derived = read_text(tmp_path, param_text(INPUT, "nn.ReLU n 1 1 0 1 inplace=True leak=0.1"))
    assert derived.cases[0].assumed == ("the field leak of nn.ReLU changes nothing",)
    assert "has the field leak" in derived.warnings[0]


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("torch.roll n 1 1 0 1", (1, 4, 9, 9)),
        ("pnnx.Expression n 1 1 0 1 expr=mul(trunc(@0),0.5)", (1, 4, 9, 9)),
        ("torch.stack n 2 1 0 0 1 dim=-1", (1, 4, 9, 9, 2)),
        ("torch.var n 1 1 0 1 dim=(1,-1) keepdim=False", (1, 9)),
        ("Tensor.expand n 1 1 0 1 sizes=(3,-1,-1,-1)", (3, 4, 9, 9)),
    ],
)
def test_a_rule_gives_a_node_its_shape_at_another_size(tmp_path, node, shape):
    text = param_text(INPUT, f"{node} #1=(2,4,7,6)f32", "nn.ReLU after 1 1 1 2")
    derived = read_text(tmp_path, text, input_shapes={"x": (1, 4, 9, 9)})
    assert by_name(derived)["after"].inputs[0].shape == shape


def test_declared_shapes_hold_again_after_a_node_that_fixes_the_size(tmp_path):
    pool = "nn.AdaptiveAvgPool2d pool 1 1 0 1 output_size=(1,1) #1=(2,4,1,1)f32"
    text = param_text(INPUT, pool, "nn.Mystery n 1 1 1 2 #2=(2,5)f32", "F.relu after 1 1 2 3")
    derived = read_text(tmp_path, text, input_shapes={"x": (2, 4, 9, 9)})
    assert by_name(derived)["after"].inputs[0].shape == (2, 5)
