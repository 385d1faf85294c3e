"""Known divergences excuse exactly what they describe, and only while it lasts."""

import pytest
from commands import PYTEST, SUITE, finish, opparity, results, start
from faults import FAULTY, ON_FAULTY, case_file

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput
from opparity.harness.judging import known
from opparity.harness.running.runner import Runner

ENTRY = """\
format = 1

[[divergence]]
id = "three-inputs"
backend = "faulty"
ops = ["concat"]
when = "len(inputs) == 3"
versions = ">=1,<2"
verdict = "mismatch"
symptom = "wrong values"
kind = "bug"
cause = "It adds one."
witness = { op = "concat", attrs = { axis = 0 }, inputs = [[1], [1], "float32[1]"] }
"""


def known_file(tmp_path, old="", new=""):
    assert old in ENTRY
    path = tmp_path / "known.toml"
    path.write_text(ENTRY.replace(old, new))
    return path


def run(tmp_path, fault, *change):
    options = ["--target", f"faulty={fault}", "--known", known_file(tmp_path, *change)]
    return opparity("run", *ON_FAULTY, *options, "--report", tmp_path / "r", "-n", 1, env=FAULTY)


def test_it_excuses_the_suite_and_keeps_the_verdict(tmp_path):
    assert run(tmp_path, "wrong").returncode == 0
    assert {r["verdict"] for r in results(tmp_path / "r") if r["known"]} == {"mismatch"}


def test_under_pytest_it_is_an_xfail(tmp_path):
    options = ["--target=faulty=wrong", f"--known={known_file(tmp_path)}", "-rx"]
    done = finish(start([*PYTEST, SUITE, *ON_FAULTY, *options], FAULTY))
    assert done.returncode == 0
    assert "xfailed" in done.stdout
    assert "It adds one." in done.stdout


def test_check_excuses_nothing(tmp_path):
    options = ["--target", "faulty=wrong", "--known", known_file(tmp_path)]
    env = {**FAULTY, "OPPARITY_CACHE_DIR": tmp_path}
    done = opparity("check", case_file(tmp_path, 3), *ON_FAULTY, *options, "--verbose", env=env)
    assert done.returncode == 1
    assert "known bug (three-inputs): It adds one." in done.stdout


@pytest.mark.parametrize(
    ("fault", "change"),
    [("refuse", ()), ("wrong", ("<2", "<1.2")), ("wrong", ("wrong values", "wrong shape"))],
    ids=["verdict", "version", "symptom"],
)
def test_it_excuses_nothing_else(tmp_path, fault, change):
    assert run(tmp_path, fault, *change).returncode == 1
    assert not any(result["known"] for result in results(tmp_path / "r"))


def test_a_witness_that_passes_names_the_entry_to_remove(tmp_path):
    done = run(tmp_path, "none")
    assert done.returncode == 1
    assert f"three-inputs ({tmp_path / 'known.toml'}:3): remove that entry" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('kind = "bug"', 'kind = "oops"', ":3: Invalid enum value 'oops'"),
        ('["concat"]', '["concat", "nope"]', ":3: no operator is named nope"),
        ("== 3", "==", ":3: three-inputs: invalid syntax"),
        ("wrong values", "(", ":3: three-inputs: missing \\)"),
        ("float32[1]", "float[1]", ":3: three-inputs"),
        ('backend = "faulty"\n', "", ":3: three-inputs names no `backend`"),
        ('"It adds one."', '"It adds', "line 12"),
        ("len(inputs)", "len(inpts)", ":3: .*nothing is named `inpts`; did you mean `inputs`"),
        ("== 3", "== 3 or axs", ":3: .*did you mean `axis`"),
        ("== 3", "== 3 or kernel", ":3: .*nothing is named `kernel`"),
        ("== 3", "== 3 or fields", ":3: .*nothing is named `fields`"),
        ("len(", "lenn(", ":3: .*no function is named `lenn`; did you mean `len`"),
        ("== 3", "and op.startwith('c')", ":3: .*did you mean `startswith`"),
        ("== 3", "and (lambda: 1)", ":3: .*`lambda: 1` is not allowed"),
        ("when =", "wen =", ":3: no key is named `wen`; did you mean `when`"),
        ("attrs =", "atrs =", ":3: no key is named `atrs`; did you mean `attrs`"),
        ("[[divergence]]", "[[divergences]]", ":3: .*did you mean `divergence`"),
        ('ops = ["concat"]', "", ":3: three-inputs names none of `ops`"),
        ("when =", 'steps = ["relu"]\nwhen =', ":3: three-inputs has `steps`"),
        ('"mismatch"', '"crash"\nfinding = "shape"', ":3: .*only a mismatch"),
        ('"faulty"', '"caffe"\nceiling = "nope"', ":3: caffe has no ceiling named `nope`"),
    ],
)
def test_a_bad_file_names_its_line(tmp_path, old, new, words):
    with pytest.raises(BadInput, match=words):
        known.load(known_file(tmp_path, old, new))


def test_a_witness_may_be_a_graph_of_one_of_its_operators_alone(tmp_path):
    def with_steps(*steps):
        given = ", ".join(f'{{ {op}, inputs = {x}, outputs = ["{y}"] }}' for op, x, y in steps)
        attributes = f"constants = {{ x2 = [0.5] }}, steps = [{given}]"
        return known_file(tmp_path, concat, f'op = "graph", attrs = {{ {attributes} }}')

    add, concat = 'op = "add"', 'op = "concat", attrs = { axis = 0 }'
    with pytest.raises(BadInput, match="is not one of its `ops`"):
        known.load(with_steps((add, ["x0", "x1"], "v0"), (concat, ["v0", "x2"], "v1")))
    (entry,) = known.load(with_steps((concat, ["x0", "x1", "x2"], "v0")))
    assert entry.witness.op.name == "graph"


def test_a_predicate_is_not_python(tmp_path):
    when = f"__import__('os').mkdir('{tmp_path / 'made'}')"
    done = run(tmp_path, "wrong", "len(inputs) == 3", when)
    assert done.returncode == 2
    assert "known.toml:3: `when` fails" in done.stderr
    assert not (tmp_path / "made").exists()


def test_a_file_saved_on_windows_reads_alike(tmp_path):
    path = known_file(tmp_path)
    clean = known.load(path)
    path.write_bytes(b"\xef\xbb\xbf" + ENTRY.replace("\n", "\r\n").encode())
    assert known.load(path) == clean


@pytest.mark.parametrize("name", backends())
def test_built_in_entries_have_distinct_ids(name):
    """An entry is loaded once for each of its witnesses."""
    by_place = {each.place: each.entry.id for each in known.builtin(backends()[name])}
    assert len(set(by_place.values())) == len(by_place)


def test_an_entry_counts_once_for_each_of_its_witnesses(tmp_path):
    own = ENTRY.splitlines()[-1].removeprefix("witness = ")
    path = known_file(tmp_path, own, f"[{own}, {own.replace('[1], [1]', '[2], [2]')}]")
    first, second = known.load(path)
    assert first.cause == second.cause
    assert [each.witness.inputs[0].shape for each in (first, second)] == [(1,), (2,)]


@pytest.mark.runtime("relay")
def test_a_refusal_may_be_known_by_its_words_alone():
    entries = [d for d in known.builtin(backends()["relay"]) if d.entry.is_about_any_program]
    graph = next(d for d in entries if d.witness.op.keywords() == ["add", "interpolate"])
    with Runner() as runner:
        ran = [runner.run(d.witness, ["relay"])[0] for d in (entries[0], graph)]
    assert {f.known and f.known.id for r in ran for f in r.findings} == {"debug-info-refused"}
