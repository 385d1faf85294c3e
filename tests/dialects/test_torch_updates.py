"""The torch dialect writes `assign` truly in place, and harms no value that is still needed."""

import contextlib
import random

import pytest

from opparity.harness.dialects.dialect import Trial
from opparity.harness.dialects.torch import DIALECT
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.binary import Add
from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.oracle.expected import make_data
from opparity.ops.suite import blocks, updates
from opparity.ops.suite.drawing import usual
from opparity.ops.suite.patterns import PATTERNS
from opparity.ops.tensor import OutOfScope

BY_NAME = {pattern.name: pattern for pattern in PATTERNS}


def lines(name):
    case = usual(BY_NAME[name])
    source = DIALECT.lower(Trial(case, "plain", make_data(case, "normal", 0), False)).source
    return [line.strip().partition(" = ")[2] or line.strip() for line in source.splitlines()[1:]]


def test_an_overlapping_source_is_cloned_and_the_input_is_the_output():
    assert lines("shift")[1:] == ["v0.clone()", "x0[(slice(1, 4, 1),)].copy_(v1)", "return [x0]"]


def test_a_result_that_is_assigned_to_its_operand_is_computed_in_place():
    calls = lines("store_then_mirror")
    assert calls[1].startswith("x0.index_put_(") and calls[-2:] == ["x0.add_(v3)", "return [x0]"]


def test_a_write_through_views_is_not_written_back():
    calls = lines("transposed_update")
    assert "v1.mul_(0.5)" in calls and calls[-1] == "return [x0]"
    assert not any("copy_" in call or "clone" in call for call in calls)


def test_a_view_from_before_the_write_is_read_after_it():
    calls = lines("view_after_update")
    assert (calls[0], calls[2]) == ("x0.select(0, 0)", "x0.add_(x1)")
    assert calls[-2] == "torch.sub(v1, v0)"


def test_a_value_that_is_still_needed_is_cloned_first():
    assert lines("clone_before_update")[:2] == ["x0.clone()", "F.relu(x0, inplace=True)"]


def tangled(seed):
    """Updates and views of any earlier value, some of which are outputs."""
    rng, sketch = random.Random(seed), Sketch()
    views = (blocks.transpose, blocks.reshape, blocks.select, blocks.crop, blocks.split)
    values = [sketch.input(*[3] * rng.choice((2, 3)))]
    for _ in range(5):
        with contextlib.suppress(OutOfScope):
            block, x = rng.choice(updates.UPDATES + views * 2), rng.choice(values[-3:])
            values.append(block(x, Draws(rng.randint)))
    with contextlib.suppress(OutOfScope):
        values.append(values[-1].then(Add(), rng.choice(values)))
    return sketch.case(*rng.sample(values[1:], min(2, len(values) - 1)))


@pytest.mark.runtime("torch")
def test_eager_pytorch_agrees_on_tangled_programs():
    with Runner(Settings()) as runner:
        for seed in range(30):
            [result] = runner.run(case := tangled(seed), ["torch"])
            assert result.verdict == "pass", f"{case}: {result.detail}"
