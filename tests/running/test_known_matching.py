"""Which trials an entry explains. No runtime is needed: the failures are made up."""

import dataclasses
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest

from opparity.harness.backend import Backend
from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Node, Program, Spelling
from opparity.harness.judging import known
from opparity.harness.judging.attempt import Attempt, Sample, Variant
from opparity.harness.judging.judge import Judgement, judge
from opparity.harness.judging.known import facts
from opparity.harness.judging.known.entry import Witness
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import Expected

BACKEND = Backend(
    name="mine",
    summary="",
    dialect="onnx",
    driver=Path(),
    ceilings={"a-thousandth": lambda case, values, y: 1e-3 * abs(y.value)},
    models={"halved": lambda c: [Expected(y.value / 2, y.bound) for y in c.outputs]},
)
Exp = operators()["exp"]
EXP = {"op": "exp", "inputs": [[2, 3]]}
NODES = [Node("Concat", {"axis": 1}), Node("Cast"), Node("Concat", {"axis": -1})]


def step(op, inputs, output, **attrs):
    return {"op": op, "inputs": inputs.split(), "outputs": [output], "attrs": attrs}


def graph(inputs, *steps, **attrs):
    return {"op": "graph", "inputs": inputs, "attrs": {"steps": steps, **attrs}}


FUSED = graph([[2, 3]], step("exp", "x0", "a"), step("neg", "a", "b"))
CHAIN = graph(
    [[3, 2], [3]],
    step("permute", "x0", "t", order=[1, 0]),
    step("relu", "t", "r"),
    step("matmul", "t x1", "y"),
    constants={"x1": [1, 2, 3]},
)


def failure(case=EXP, verdict="mismatch", off=0.5, spelling="plain", words="", optimiser=None):
    sample = Sample.generated(msgspec.convert(case, Witness).case(), "normal", 0)
    outputs = [(e.value * (1 + off)).astype("float32") for e in sample.expected]
    judgement = Judgement(words, kind="accepted" if sample.case.invalid else None)
    if verdict == "mismatch" and outputs:
        judgement = judge(sample.case.outputs, sample.expected, outputs)
    variant, program = Variant(spelling, "fed"), Program("", nodes=NODES)
    return Attempt(sample, variant, program, verdict, judgement, outputs, optimiser=optimiser)


@pytest.fixture
def entry(tmp_path):
    def load(**keys):
        table = {"id": "it", "verdict": "mismatch", "kind": "bug", "cause": "", "witness": EXP}
        table |= keys if {"node", "steps"} & set(keys) else {"ops": ["exp"], **keys}
        (tmp_path / "known.toml").write_bytes(
            "\n".join(["[[divergence]]", *(f"{k} = {toml(v)}" for k, v in table.items())]).encode()
        )
        return known.load(tmp_path / "known.toml", BACKEND)[0]

    return load


def toml(value):
    return re.sub(r'("\w+"):', r"\1 = ", msgspec.json.encode(value).decode())


@pytest.mark.parametrize(
    ("keys", "explains"),
    [
        ({}, True),
        ({"finding": "values"}, True),
        ({"finding": ["shape", "accepted"]}, False),
        ({"optimiser": True}, False),
        ({"optimiser": False}, False),
        ({"node": "Cast"}, True),
        ({"node": "Ca*"}, True),
        ({"when": "len(got) == 6 and min(got) > 0"}, True),
        ({"node": ["Relu", "Conv"]}, False),
        ({"node": "Concat", "when": "fields['axis'] < 0"}, True),
        ({"node": "Cast", "when": "'axis' in fields"}, False),
        ({"node": "Cast", "when": "len(nodes['Concat']) == 2 and node == 'Cast'"}, True),
        ({"node": "Cast", "ops": ["log"], "witness": {**EXP, "op": "log"}}, False),
        ({"when": "spelling_name == 'plain' and not written and flaw is None"}, True),
    ],
    ids=str,
)
def test_each_key_narrows_the_entry(entry, keys, explains):
    assert entry(**keys).explains(failure()) == explains


def test_the_optimiser_is_a_fact(entry):
    assert entry(optimiser=True).explains(failure(optimiser=True))
    assert not entry(optimiser=True).explains(failure(optimiser=False))


def test_an_invalid_case_has_a_code(entry):
    case = {"op": "concat", "attrs": {"axis": 0}, "inputs": [[1], "int32[1]"]}
    keys = {"ops": ["concat"], "finding": "accepted", "witness": case}
    assert entry(when="flaw == 'dtype'", **keys).explains(failure(case))
    assert not entry(when="flaw == 'shape'", **keys).explains(failure(case))


def test_one_cause_can_have_several_symptoms(entry):
    both = entry(verdict=["mismatch", "refused"], finding="values", symptom="no kernel")
    assert both.explains(failure())
    assert both.explains(failure(verdict="refused", words="no kernel for it"))
    assert not both.explains(failure(verdict="refused", words="out of memory"))
    assert not both.explains(failure(verdict="crash", words="no kernel for it"))


@pytest.mark.parametrize("ceiling", ["a-thousandth", 10000])
@pytest.mark.parametrize(("case", "spelling"), [(EXP, "plain"), (FUSED, "written: Exp 9=1")])
def test_a_ceiling_excuses_lost_digits_only(entry, ceiling, case, spelling):
    capped = entry(ceiling=ceiling)
    assert capped.explains(failure(case, off=1e-4, spelling=spelling))
    assert not capped.explains(failure(case, off=0.1, spelling=spelling))


@dataclasses.dataclass(frozen=True)
class NegatedExp(Exp):
    def apply(self, x):
        return -super().apply(x)

    def decomposed(self, x):
        return -x.then(Exp())


def test_an_entry_follows_its_node_into_a_decomposition(entry, monkeypatch):
    monkeypatch.setattr(NegatedExp, "name", "negated_exp")
    capped = entry(ops=["exp"], node="Cast", ceiling="a-thousandth")
    plain = failure().sample.case
    sample = Sample.generated(dataclasses.replace(plain, op=NegatedExp()), "normal", 0)

    def explained(off, composed):
        outputs = [(sample.expected[0].value * (1 + off)).astype("float32")]
        program = Program("", composed=composed, nodes=NODES)
        changes = {"sample": sample, "outputs": outputs, "program": program}
        return capped.explains(dataclasses.replace(failure(), **changes))

    assert explained(1e-4, composed=True)
    assert not explained(0.1, composed=True)
    assert not explained(1e-4, composed=False)


def test_a_ceiling_of_several_steps_is_about_the_outputs(entry):
    capped = entry(steps=["exp", "neg"], ceiling="a-thousandth", witness=FUSED)
    assert capped.explains(failure(FUSED, off=1e-4))
    assert not capped.explains(failure(FUSED, off=0.1))


@pytest.mark.parametrize("keys", [{}, {"node": "Cast"}], ids=str)
def test_an_entry_of_one_step_explains_a_graph_only_if_that_is_one_layer(entry, keys):
    assert entry(**keys).explains(failure(FUSED, spelling="written: Exp 9=1"))
    assert not entry(**keys).explains(failure(FUSED))
    chain = str(Spelling(steps=("Exp", "Neg")))
    assert not entry(**keys).explains(failure(FUSED, spelling=chain))


@pytest.mark.parametrize(
    "when",
    [
        "s[0].order == (1, 0) and s[1].op == 'matmul' and s[1].inputs[1] == (3,)",
        "s[1].reads == [0, None] and s[1].stored == [False, True]",
        "s[1].constants == [None, (1, 2, 3)]",
        "[(x.readers, x.is_output) for x in s] == [(2, False), (0, True)]",
        "steps == ['permute', 'relu', 'matmul']",
    ],
)
def test_steps_are_bound_in_order(entry, when):
    keys = {"steps": ["permute", "matmul|inner_product"], "witness": CHAIN}
    assert entry(when=when, **keys).explains(failure(CHAIN))
    assert not entry(when=f"not ({when})", **keys).explains(failure(CHAIN))
    assert not entry(**keys).explains(failure(FUSED))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"when": "s[0].ordr"}, r"`s\[0\]` has no `ordr`; did you mean `order`"),
        ({"when": "s[1].order"}, r"`s\[1\]` has no `order`"),
        ({"when": "s[2].op"}, r"there is no `s\[2\]`"),
        ({"when": "any(x.redes for x in s)"}, "`x` has no `redes`"),
        ({"steps": ["matmul", "permute"]}, "does not have its `steps`"),
        ({"steps": ["permute|nope"]}, "no operator is named nope"),
    ],
)
def test_a_mistake_about_steps_is_refused(entry, keys, words):
    with pytest.raises(BadInput, match=f"known.toml:1: .*{words}"):
        entry(**{"steps": ["permute", "matmul"], "witness": CHAIN, **keys})


def test_the_names_that_are_accepted_are_those_that_are_given():
    failed = failure(CHAIN)
    chain = failed.sample.case.op
    assert set(facts.of_trial(failed)) == facts.OF_TRIAL
    [bound] = facts.of_steps(chain, chain.leaves[2:])
    assert set(vars(bound)) == facts.names_of(["matmul"]) | facts.OF_STEP


def test_the_documented_example_of_steps_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs/backends.md").read_text()
    (tmp_path / "known.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    [divergence] = known.load(tmp_path / "known.toml")
    assert divergence.explains(failure(CHAIN, optimiser=True))


def giving(spoil, case=EXP, dataset="normal"):
    """A trial whose outputs are this function of the right ones and of the inputs."""
    sample = Sample.generated(msgspec.convert(case, Witness).case(), dataset, 0)
    with np.errstate(all="ignore"):
        outputs = [np.asarray(spoil(y.value, *sample.values)) for y in sample.expected]
    outputs = [y if y.dtype == "float16" else y.astype("float32") for y in outputs]
    judgement = sample.judge(outputs)
    assert judgement.problem
    return dataclasses.replace(failure(), sample=sample, outputs=outputs, judgement=judgement)


def with_first(value):
    return lambda y, x: np.where(np.arange(6).reshape(2, 3) == 0, value, y)


@pytest.mark.parametrize(
    ("model", "spoil"),
    [
        ({"op": "tanh"}, lambda y, x: np.tanh(x)),
        ({"op": "relu", "attrs": {"negative_slope": "=rank / 8"}}, lambda y, x: np.fmax(x, x / 4)),
        ({"inputs": ["flip(x[0], 1)"]}, lambda y, x: y[:, ::-1]),
        ({"op": "graph", "attrs": {"steps": FUSED["attrs"]["steps"]}}, lambda y, x: -y),
        ({"output": "transpose(y) - 1"}, lambda y, x: y.T - 1),
        ({"output": "nan", "where": "x[0] < 0"}, lambda y, x: np.where(x < 0, np.nan, y)),
        ({"output": "-y", "partly": True}, lambda y, x: y * [1, -1, 1]),
        ({"where": "x[0] < 0"}, lambda y, x: np.where(x < 0, 77, y)),
        ({"compare": "flat"}, lambda y, x: y.reshape(3, 2)),
        ({"compare": "sorted"}, lambda y, x: y[::-1]),
        ({"compare": "overlap"}, lambda y, x: np.hstack([y, x])),
        ([{"output": "reshape(y, 5)"}, {"output": "2 * y"}], lambda y, x: 2 * y),
        ("halved", lambda y, x: y / 2),
    ],
    ids=lambda each: "" if callable(each) else str(each),
)
def test_a_model_excuses_its_own_answer_only(entry, model, spoil):
    modelled = entry(model=model)
    assert modelled.explains(giving(spoil))
    for factor in (1.001, 0, np.nan, np.inf):
        assert not modelled.explains(giving(lambda y, x, k=factor: k * spoil(y, x)))


def test_later_steps_compute_on_the_wrong_one(entry):
    modelled = entry(steps=["exp", "neg"], witness=FUSED, model={"step": 0, "op": "tanh"})
    assert modelled.explains(giving(lambda y, x: -np.tanh(x), FUSED))
    assert not modelled.explains(giving(lambda y, x: np.tanh(x), FUSED))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("keys", "explains"),
    [
        ({}, False),
        ({"unbounded": "It is memory."}, False),
        ({"ceiling": 1e30}, False),
        ({"model": {"where": "True"}}, False),
        ({"nonfinite": True}, True),
        ({"when": "not abs(got[0]) < 1e38"}, True),
        ({"model": {"where": "True"}, "nonfinite": True}, True),
        ({"model": {"output": "-y"}, "nonfinite": True}, False),
    ],
    ids=str,
)
def test_nan_is_excused_only_as_an_entrys_own_symptom(entry, keys, explains, value):
    assert entry(**keys).explains(giving(with_first(value))) == explains


@pytest.mark.parametrize(
    ("finding", "change"),
    [("dtype", lambda y: y.astype("float16")), ("shape", lambda y: y[None])],
)
def test_an_entry_about_a_dtype_or_an_axis_needs_right_values(entry, finding, change):
    assert entry(finding=finding).explains(giving(lambda y, x: change(y)))
    assert not entry(finding=finding).explains(giving(lambda y, x: change(y * 1.01)))


def test_a_users_entry_about_another_shape_needs_no_model(entry):
    assert entry(finding="shape").explains(giving(lambda y, x: y.T))
    assert not entry(finding="shape").explains(giving(lambda y, x: y.T * np.nan))


def test_facts_are_those_of_the_values_whatever_the_data_set(entry):
    failed = failure()
    x = np.array([[-300, 2, 0], [1, np.inf, 3]], "float32")
    failed = dataclasses.replace(failed, sample=Sample.of(failed.sample.case, "normal", [x]))
    when = (
        "magnitudes == [300] and minima == [-300] and 20 < output_magnitudes[0] < 21 "
        "and special and whole_numbers and x[0][1, 2] == 3"
    )
    assert entry(when=when).explains(failed)
    assert not entry(when="special or whole_numbers or magnitudes[0] > 9").explains(failure())


def test_the_values_of_a_step_are_its_own(entry):
    of_neg = entry(ops=["neg"], when="minima[0] > 0", witness={**EXP, "op": "neg"})
    assert of_neg.explains(failure(FUSED, spelling="written: Exp 9=1"))


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"model": "halve"}, "did you mean `halved`"),
        ({"model": {"outptu": "y"}}, "did you mean `output`"),
        ({"model": {"op": "tan_h"}}, "no operator is named"),
        ({"model": {"attrs": {"bass": 2}}}, "no attribute is named"),
        ({"model": {"step": 0}}, "there is no step 0"),
        ({"model": {"output": "z"}}, "nothing is named `z`"),
        ({"model": {"output": "y +"}}, "syntax"),
        ({"model": {"output": "max(['it'], key=y.tofile)"}}, "`.tofile` is not allowed"),
        ({"when": "max(['it'], key=indices([1]).dump)"}, "`.dump` is not allowed"),
        ({"unbounded": "It is memory.", "ceiling": 2}, "is `unbounded`"),
        ({"model": "halved", "verdict": "crash"}, "only a mismatch"),
    ],
    ids=str,
)
def test_a_bad_model_is_refused_with_its_line(entry, keys, complaint):
    with pytest.raises(BadInput, match=rf"known\.toml:1: .*{complaint}"):
        entry(**keys)


def test_the_documented_example_of_a_model_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs/backends.md").read_text()
    (tmp_path / "known.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[2])
    [divergence] = known.load(tmp_path / "known.toml")
    assert divergence.entry.models[0].inputs


def test_a_ceiling_that_has_become_a_model_keeps_its_name(entry):
    assert entry(ceiling="halved").explains(giving(lambda y, x: y / 2))
    lrn = {"op": "lrn", "attrs": {"size": 1, "k": 2.0}, "inputs": [[1, 2, 3]]}
    former = entry(ops=["lrn"], ceiling="k-of-one", witness=lrn)
    assert former.explains(giving(lambda y, x: x / (1 + x * x) ** 0.75, lrn))
    assert not former.explains(giving(lambda y, x: x, lrn))
