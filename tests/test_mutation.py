"""The judge is sharp and raises no false alarm, and its score is counted fairly."""

from collections import Counter

import numpy as np
import pytest

from opparity.harness.cli import main
from opparity.harness.commands import mutate
from opparity.harness.running import mutation
from opparity.harness.running.mutation import CUSTOMARY, OURS, chosen_cases, examine, mutation_cases
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.indexing.ranking import Ranking
from opparity.ops.logic import Logical
from opparity.ops.movement import Movement
from opparity.ops.mutants import Implementation, implementations
from opparity.ops.operator import as_list, operators
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.unary.piecewise import ReLU

FIRST_SIX = ("conv", "batch_norm", "concat", "channel_shuffle", "one_hot", "softmax_cross_entropy")


def own(name):
    return [each for each in implementations() if each.op.name == name]


def examined(written, cases):
    """The chosen suite must kill the mutants, and all cases must accept the honest ones."""
    mutants, honest = ([each for each in written if each.is_honest == h] for h in (False, True))
    return examine(mutants, chosen_cases(cases), [0], [OURS]) + examine(honest, cases, [0], [OURS])


@pytest.mark.parametrize("name", [*operators(), "graph"])
def test_no_mutant_survives_and_no_honest_implementation_fails(name):
    records = examined(own(name), mutation_cases([name]))
    assert {r.implementation.name: r.fault for r in records if r.fault} == {}


@pytest.mark.parametrize("name", sorted({each.op.name for each in implementations(backward=True)}))
def test_no_wrong_gradient_survives_and_no_honest_one_fails(name):
    gradients = [each for each in implementations(backward=True) if each.op.name == name]
    records = examined(gradients, mutation_cases([name]))
    assert {r.implementation.name: r.fault for r in records if r.fault} == {}


@pytest.mark.parametrize("name", operators())
def test_each_operator_has_enough_implementations(name):
    counts = Counter(each.is_honest for each in own(name))
    assert counts[False] >= (8 if name in FIRST_SIX else 2)
    valid = [case for case in designed_cases(name) if not case.invalid]
    rounds = any(expect(case, make_data(case, "normal", 0))[0].bound is not None for case in valid)
    assert counts[True] or not rounds


@pytest.mark.parametrize("name", [*operators(), "graph"])
def test_no_honest_implementation_asks_the_oracle(name, monkeypatch):
    def refuse(*_):
        raise AssertionError("an implementation that calls the reference cannot disagree with it")

    valid = [case for case in designed_cases(name) if not case.invalid]
    trials = [(case, make_data(case, "normal", 0)) for case in valid if not case.has_empty]
    # Between its other steps, a graph moves, compares and chooses values as the reference does.
    moves = (Movement, Logical, Ranking) if name == "graph" else ()
    for kind in (kind for kind in operators().values() if not issubclass(kind, moves)):
        for method in ("reference", "apply", "function", "losses", "base", "sums", "pool"):
            monkeypatch.setattr(kind, method, refuse, raising=False)
    for each in (each for each in own(name) if each.is_honest):
        for case, values in trials:
            with np.errstate(all="ignore"):
                answer = each.run(case.op, *values)
            if answer is not None or name != "graph":
                # Nor may it compute in float64.
                for y, tensor in zip(as_list(answer), case.outputs, strict=True):
                    assert y.dtype.name in (tensor.dtype, tensor.storage), each.name


def record_of(function, is_honest=False):
    implementation = Implementation(ReLU, function.__name__, function, is_honest)
    return examine([implementation], [Case.of(ReLU(), [(40,)])], [0, 1])[0]


def identity(op, x):
    return x


def broken(op, x):
    raise IndexError("oops")


def test_the_identity_passes_as_relu_only_by_the_customary_method():
    record = record_of(identity)
    assert record.misjudged(OURS) == []
    assert record.misjudged(CUSTOMARY) == [0, 1]


def test_raising_kills_no_mutant():
    assert record_of(broken).fault.startswith("survives on seed 0, 1; it raises IndexError")


def test_an_honest_implementation_must_not_raise():
    assert "oops" in record_of(broken, is_honest=True).fault


def test_a_rewrite_that_matches_no_graph_proves_nothing():
    def never(op, x):
        return None

    assert record_of(never, is_honest=True).fault == "is honest, but applies to no case"
    assert record_of(never).fault.startswith("survives")


def test_uniform_data_keeps_the_constants_of_a_graph():
    sketch = Sketch()
    case = sketch.case(-sketch.input(2) * sketch.constant([-3, 5]))
    assert mutation.uniform_data(case, 0)[1].tolist() == [-3, 5]


@pytest.mark.parametrize(("options", "examined"), [([], True), (["--no-graphs"], False)])
def test_graphs_are_examined_unless_left_out(monkeypatch, capsys, options, examined):
    planted = [Implementation(Graph, "planted", lambda *_: None, False)]
    monkeypatch.setattr(mutate, "implementations", lambda backward=False: planted * (not backward))
    monkeypatch.setattr(mutation, "mutation_cases", lambda names: [])
    assert main(["mutate", *options]) == examined
    assert ("FAILED graph/planted survives" in capsys.readouterr().out) == examined


def test_writing_into_its_input_changes_nothing_for_the_others():
    def vandal(op, x):
        x[...] = 7
        return x

    both = [Implementation(ReLU, "vandal", vandal, False), *own("relu")]
    assert not any(record.fault for record in examine(both, designed_cases("relu"), [0]))


def test_uniform_data_keeps_labels_in_range():
    case = Case.of(*operators()["softmax_cross_entropy"]("sparse", "sum").example(50, 3))
    logits, labels = mutation.uniform_data(case, 0)
    assert 0 <= logits.min() < logits.max() < 1
    assert set(np.unique(labels)) == {0, 1, 2}


def test_the_command_prints_each_methods_score(capsys):
    assert main(["mutate", "--op", "relu", "--seed", "3", "--seeds", "2", "-v"]) == 0
    printed = capsys.readouterr().out
    assert "Seeds: 3 to 4" in printed
    assert "(100.0%)" in printed
    assert "customary misses relu/attributes_ignored" in printed


@pytest.mark.parametrize(
    ("function", "is_honest", "words"),
    [(ReLU.apply, False, "survives on seed 0"), (identity, True, "is honest, but fails")],
)
def test_the_command_fails_on_a_misjudgement(monkeypatch, capsys, function, is_honest, words):
    planted = [Implementation(ReLU, "planted", function, is_honest)]
    monkeypatch.setattr(mutate, "implementations", lambda backward=False: planted * (not backward))
    assert main(["mutate", "--op", "relu"]) == 1
    assert f"FAILED relu/planted {words}" in capsys.readouterr().out


@pytest.mark.parametrize("option", [["--op", "rleu"], ["--seeds", "0"], ["--seed", "-1"]])
def test_a_bad_option_exits_2(option):
    assert main(["mutate", *option]) == 2
