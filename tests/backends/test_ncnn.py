import dataclasses

import pytest
from drawn import after
from param_files import by_name, param_text, read_text

from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary.scale import Scale
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm
from opparity.ops.reductions.reduce import ReduceSumsq
from opparity.ops.reshaping import Permute
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Slice
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.unary.prelu import PReLU

pytestmark = pytest.mark.runtime("ncnn")


@pytest.fixture(scope="module")
def runner():
    with Runner() as shared:
        yield shared


def test_ncnn_picks_winograd_where_the_allowance_expects_it(runner):
    direct, tiled = (Case.of(Conv(), [(1, 8, 9, 9), (filters, 8, 3, 3)]) for filters in (8, 9))
    results = [runner.run(case, ["ncnn"])[0] for case in (direct, tiled)]
    assert [(r.verdict, r.allowances) for r in results] == [("pass", ()), ("pass", ("winograd",))]


def test_winograd_fails_without_its_allowance():
    with Runner() as strict:
        runtime = strict.runtime("ncnn")
        runtime.backend = dataclasses.replace(runtime.backend, allowances=())
        [result] = strict.run(Case.of(Conv(), [(1, 9, 9, 9), (9, 9, 3, 3)]), ["ncnn"])
    assert result.verdict == "mismatch"


@pytest.mark.parametrize(
    "op",
    [
        Permute((4, 3, 2, 1, 0)),
        ReduceSumsq((0, 2, 4)),
        Slice((0, 4), (2, 1), (0, 4), (-1, 2)),
        Repeat((2, 1, 1, 1, 2)),
        Pad((1, 2, 0, 0, 1, 0, 1, 0, 0, 2), "reflect"),
    ],
    ids=lambda op: op.name,
)
def test_five_axes_can_be_worked_along_their_first(runner, op):
    assert runner.run(Case.of(op, [(3, 4, 2, 3, 5)]), ["ncnn"])[0].verdict == "pass"


@pytest.mark.parametrize(
    ("op", "weights"),
    [
        (Conv(), [(2, 4, 2, 2), (2,)]),
        (ConvTranspose(), [(4, 2, 2, 2), (2,)]),
        (InnerProduct(), [(2, 36), (2,)]),
        (PReLU(), [(4,)]),
        (Scale(), [(4,)] * 2),
        (BatchNorm(), [(4,)] * 4),
        (InstanceNorm(), [(4,)] * 2),
        (GroupNorm(2), [(4,)] * 2),
        (LayerNorm(3), [(3,)] * 2),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_a_weight_may_be_computed(runner, op, weights):
    case = Case.of(op, [(2, 4, 3, 3), *weights])
    for position in {1, len(weights)}:
        assert runner.run(after(case, position), ["ncnn"])[0].verdict == "pass"


def test_a_users_layers_run_as_written(tmp_path):
    text = param_text(
        "Input in 0 1 a 0=8 1=7 2=4",
        "ConvolutionDepthWise conv 1 1 a b 0=6 1=3 3=2 4=-233 5=1 6=108 7=2 9=1",
        "Deconvolution grow 1 1 b c 0=4 1=3 3=2 4=1 18=1 6=216",
        "ShuffleChannel shuffle 1 1 c d 0=2 1=1",
        "Softmax soft 1 1 d e 0=-1 1=1",
        "Pooling stated 1 1 e f 0=1 1=5 3=2 5=1",
        "Pooling same 1 1 f g 0=1 1=3 5=2",
    )
    with Runner(Settings(as_written=True)) as check:
        cases = by_name(read_text(tmp_path, text))
        results = {name: check.run(case, ["ncnn"])[0] for name, case in cases.items()}
    assert {name for name, result in results.items() if result.verdict == "pass"} == {
        *("conv", "grow", "shuffle", "soft", "stated")
    }
    assert results["same"].findings[0].known.id == "same-average-counts-padding"
