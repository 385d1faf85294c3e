import dataclasses

import pytest
from commands import assert_no_orphans, opparity

from opparity.harness.dialects.dialect import Program, Trial, Unsupported
from opparity.harness.dialects.mindspore import DIALECT
from opparity.harness.running.runner import Runner
from opparity.ops.case import Case, Origin
from opparity.ops.conv import Conv
from opparity.ops.losses.probability_losses import BinaryCrossEntropy
from opparity.ops.oracle.expected import make_data
from opparity.ops.suite.casefile import CaseFile, CaseRecord

STRIDED = Case.of(Conv((2, 2), (0, 1, 1, 1)), [(1, 1, 6, 5), (2, 1, 3, 3)])


def lowered(case, spelling="plain"):
    return DIALECT.lower(Trial(case, spelling, make_data(case, "normal", 0), False))


def test_pads_are_written_in_pairs():
    program = lowered(STRIDED)
    assert "pad=(0, 1, 1, 1)" in program.source
    assert program.settings == {"arguments": ["x0", "x1"], "parameters": ["x1"], "graph": False}


def test_a_pad_mode_is_offered_only_where_it_means_the_same():
    assert "pad_mode='same'" in lowered(STRIDED, "same").source
    with pytest.raises(Unsupported):
        lowered(STRIDED, "valid")
    with pytest.raises(Unsupported):
        lowered(Case.of(Conv((2, 2), (1, 1, 1, 1)), STRIDED.inputs), "same")


def test_a_node_of_a_dump_runs_in_its_spelling_as_a_graph():
    origin = Origin("net.ir", 1, "stem", "mindspore", "same graph")
    case = dataclasses.replace(STRIDED, origins=(origin,))
    program = lowered(case, *DIALECT.written(case))
    assert program.source == lowered(case, "same").source
    assert program.settings["graph"]


def test_a_short_loss_weight_never_reaches_the_kernel():
    program = lowered(Case.of(BinaryCrossEntropy("sum", True), [(2, 3), (2, 3), (3,)]))
    assert "BroadcastTo((2, 3))" in program.source
    assert program.composed


@pytest.mark.runtime("mindspore")
def test_a_kernel_error_belongs_to_its_own_program():
    """Nothing reads the bad lookup's result, so an asynchronous launch would fail later."""
    good = lowered(STRIDED)
    lookup = "ops.Gather()(x0, ms.Tensor([7]), 0)"
    bad = Program(
        f"def model(x0, x1):\n    {lookup}\n    return []\n", {}, good.feeds, good.settings
    )
    with Runner() as runner:
        kinds = [runner.runtime("mindspore").run(program).kind for program in (bad, good)]
    assert kinds == ["refused", "outputs"]


@pytest.mark.runtime("mindspore")
def test_a_failed_compile_leaves_nothing_behind(tmp_path):
    invalid = Case.of(Conv(), [(1, 2, 3, 3), (1, 1, 1, 1)])
    origin = Origin("net.ir", 1, "stem", "mindspore", "plain graph")
    record = CaseRecord.of(dataclasses.replace(invalid, origins=(origin,)))
    (tmp_path / "case.json").write_text(CaseFile(1, (record,)).dumps())
    arguments = "check", "case.json", "--backend", "mindspore", "-n", "1", "--verbose"
    done = opparity(*arguments, env={"TEST_MARK": tmp_path}, cwd=tmp_path)
    assert done.returncode == 1  # the layer is invalid
    assert "1 invalid layer" in done.stdout  # and rightly refused
    assert [path.name for path in tmp_path.iterdir()] == ["case.json"]
    assert_no_orphans(str(tmp_path))
