"""The patterns, their near misses, and the graphs that a hunt draws."""

from collections import Counter

import numpy as np
from drawn import examples
from hypothesis import given

from opparity.harness.running.selection import builtin_cases
from opparity.ops.oracle.expected import expect, make_data, too_wide
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.suite.drawing import near_misses, suite_graphs, usual
from opparity.ops.suite.near_misses import KINDS
from opparity.ops.suite.patterns import PATTERNS
from opparity.strategies import graphs

BY_NAME = {pattern.name: pattern for pattern in PATTERNS}


def misses(name, kind):
    return [str(case) for case in near_misses(BY_NAME[name], [kind])]


def test_the_patterns_are_distinct_graphs():
    repeated = Counter(usual(pattern).id for pattern in PATTERNS).most_common(1)
    assert len(BY_NAME) == len(PATTERNS) >= 40
    assert [p.name for p in PATTERNS if usual(p).id == repeated[0][0]][1:] == []


def test_every_pattern_has_near_misses_and_can_be_judged():
    for pattern in PATTERNS:
        case = usual(pattern)
        assert len(list(near_misses(pattern, KINDS))) >= 2, pattern.name
        assert too_wide(expect(case, make_data(case, "normal", 0))) < 0.1, pattern.name


def test_each_kind_of_near_miss_changes_what_it_says():
    assert any("div(v5, v1)" in case for case in misses("layer_norm", "swap"))
    assert any("reduce_sum(v2, axes=(0,)" in case for case in misses("softmax", "attribute"))
    assert any("scalar=-3.0" in case for case in misses("hard_swish", "constant"))
    assert any("float32[1,1,1] = [1.702]" in case for case in misses("swish", "rank"))
    assert any("neg(v0)" in case for case in misses("conv_batch_norm", "consumer"))
    assert any("return v0, v1" in case for case in misses("conv_batch_norm", "output"))


def test_the_quick_graphs_are_among_the_full_ones():
    assert {c.id for c in suite_graphs(True)} <= {c.id for c in suite_graphs(False)}


def test_the_suite_has_the_chains_of_the_documents():
    chains = {" ".join(case.op.keywords()) for case in builtin_cases(["graph"]) if case.chains}
    assert "conv bias_add mul maximum concat conv" in chains  # LeakyReLU, as ESRGAN's dump has it
    assert any("concat channel_shuffle split" in chain for chain in chains)


@examples(50)
@given(graphs())
def test_drawn_graphs_survive_a_case_file_and_have_data(case):
    assert CaseRecord.of(case).case() == case
    values = make_data(case, "edges", 0)
    assert all(np.isfinite(value).all() for value in values)
    assert [e.value.shape for e in expect(case, values)] == [t.shape for t in case.outputs]
