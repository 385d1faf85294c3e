import pytest

from opparity.harness.dialects.dialect import PLAIN, Trial, Unsupported
from opparity.harness.dialects.relay import DIALECT
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import decomposition
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.reshaping import Reshape
from opparity.ops.slicing import Select, Split
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import TINY_TYPES, Tensor

BEYOND_QNN = {
    *("quantize-4256aabe9f", "dequantize-c5161e9c8f"),  # scales for blocks
    *("conv_integer-4f1bb16442", "qlinear_conv-ebf9803817"),  # one spatial axis
    *("matmul_integer-4081f26961", "qlinear_matmul-8725e3fa2b"),  # a broadcast batch
    *("matmul_integer-44b56c991f", "qlinear_matmul-ba180de366"),  # a zero point for each row
}


def lower(case, spelling=PLAIN):
    return DIALECT.lower(Trial(case, spelling, make_data(case, "normal", 0), constant_weights=True))


def is_beyond_relay(case):
    if case.id in BEYOND_QNN or any(t.dtype in TINY_TYPES for t in (*case.inputs, *case.outputs)):
        return True
    if case.op.name in ("bit_cast", "max_pool", "quantize") and case.op.has_rare_options(
        case.inputs
    ):
        return True
    is_aligned = getattr(case.op, "aligned", None) is True
    return is_aligned or case.op.name in ("ctc_loss", "fractional_max_pool")


@pytest.mark.parametrize("name", sorted(set(operators()) - {"log1p", "expm1", "logcumsumexp"}))
def test_every_valid_designed_case_lowers_with_no_array_from_the_host(name):
    for case in (case for case in designed_cases(name) if not case.invalid):
        if is_beyond_relay(case):
            with pytest.raises(Unsupported):
                lower(case)
            continue
        # A decomposition's constants follow from the attributes, never from the data.
        literals = parts.literals() if (parts := decomposition(case)) else {}
        assert len(lower(case).settings["types"]) - len(case.inputs) in (0, len(literals))


@pytest.mark.parametrize(
    ("op", "unsafe", "safe"),
    [
        (Conv(groups=2), [(1, 4, 4, 4), (3, 2, 3, 3)], [(1, 3, 4, 4), (4, 1, 3, 3)]),
        (InnerProduct(), [(2, 5), (3, 4)], [(2, 4), (3, 5)]),
        (Matmul(transpose_b=True), [(2, 5), (3, 4)], [(2, 4), (3, 5)]),
        (NllLoss("sum"), [(4, 3), Tensor((5,), "int64")], [(4, 3), Tensor((3,), "int64")]),
    ],
)
def test_an_invalid_case_is_withheld_only_if_it_would_read_out_of_bounds(op, unsafe, safe):
    with pytest.raises(Unsupported, match="out of bounds"):
        lower(Case.of(op, unsafe))
    case = Case.of(op, safe)
    assert case.invalid
    assert "relay.nn." in lower(case).source


@pytest.mark.parametrize(
    ("op", "inputs"),
    [(Eltwise(), [(2, 3), (1, 3)]), (Select(0, 2), [(2, 3)]), (Split(1, (1, 1)), [(2, 4)])],
)
def test_an_invalid_case_never_becomes_a_valid_program(op, inputs):
    case = Case.of(op, inputs)
    for spelling in DIALECT.spellings(case):
        with pytest.raises(Unsupported, match="cannot be stated"):
            lower(case, spelling)


def test_the_inferred_reshape_uses_both_special_values():
    assert "(0, 0, -1)" in lower(Case.of(Reshape((2, 3, 20)), [(2, 3, 4, 5)]), "inferred").source


@pytest.mark.parametrize("training", [False, True])
def test_only_training_statistics_are_composed(training):
    assert lower(Case.of(*BatchNorm(training=training).example(2, 3))).composed == training


def test_a_scale_that_is_no_small_ratio_is_not_approximated():
    with pytest.raises(Unsupported, match="no small ratio"):
        lower(Case.of(Interpolate("nearest", scales=(1.414,)), [(1, 1, 5)]))
