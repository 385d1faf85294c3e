import runpy
from pathlib import Path

import pytest
from mangling import assert_survives_mangling
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.torch_names.examples import EXAMPLES, UNCOVERED
from opparity.ops.case import Case

SAMPLE = """\
dd|testing/jit_metaprogramming_utils.py\tsrr
(conv1dconv_tbcr)
max_pool1d)r)FTwith_indices
relu6elu)?tanhshrinktanhlinearzaten::linearaddmmbilinear
rbNrNF)brand_new_loss)unfoldfoldinterpolate)Nrabicubic/bicubic_4d_with_sizez#
def the_method({}):
softmax
"""


def read(tmp_path, text):
    path = tmp_path / "names.txt"
    path.write_bytes(text.encode())
    return derive([path])


def origins(derived):
    return {
        origin.name: (origin.line, case.op) for case in derived.cases for origin in case.origins
    }


def test_names_that_run_together_are_told_apart(tmp_path):
    derived = read(tmp_path, SAMPLE)
    assert {name: (line, op.name) for name, (line, op) in origins(derived).items()} == {
        "conv1d": (2, "conv"),
        "conv_tbc": (2, "conv_tbc"),
        "max_pool1d": (3, "max_pool"),
        "max_pool1d with_indices": (3, "max_pool"),
        "relu6": (4, "relu6"),
        "elu": (4, "elu"),
        "tanhshrink": (4, "tanhshrink"),
        "tanh": (4, "tanh"),
        "linear": (4, "inner_product"),
        "linear addmm": (4, "inner_product"),
        "bilinear": (4, "bilinear"),
        "unfold": (5, "unfold"),
        "fold": (5, "fold"),
        "interpolate": (5, "interpolate"),
        "interpolate bicubic_4d_with_size": (5, "interpolate"),
    }
    assert all(case.assumed for case in derived.cases)
    reasons = {node.name: node.reason for node in derived.skipped}
    assert list(reasons) == ["brand_new_loss"]
    assert reasons["brand_new_loss"] == "not a name that opparity knows"


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", " \t\n\n"),
        f"Menü: conv1d, softplus\n{SAMPLE}\nShare this page about group_norm",
    ],
)
def test_the_way_it_was_saved_changes_nothing(tmp_path, text):
    plain, saved = read(tmp_path, SAMPLE), read(tmp_path, text)
    assert [case.id for case in saved.cases] == [case.id for case in plain.cases]
    assert [node.name for node in saved.skipped] == [node.name for node in plain.skipped]


def test_a_truncated_list_names_its_last_line(tmp_path):
    with pytest.raises(BadInput, match=r"names\.txt:4: the file ends before"):
        read(tmp_path, SAMPLE[: SAMPLE.index("tanhshrink")])


def test_mangled_lists(tmp_path):
    assert_survives_mangling(SAMPLE, tmp_path, examples=100)


def test_every_example_is_valid_and_no_name_is_in_both_tables():
    assert not [name for name, example in EXAMPLES.items() if Case.of(*example).invalid]
    assert not EXAMPLES.keys() & UNCOVERED.keys()


@needs_shared
def test_the_document():
    derived = derive([SHARED / "documents" / "torch-functional-tests.txt"])
    found = origins(derived)
    assert len(found) == 159 - len(UNCOVERED) >= 155
    assert sorted(node.name for node in derived.skipped) == sorted(UNCOVERED)
    op = found["batch_norm with_only_bias_training"][1]
    assert (op.training, op.scale, op.bias) == (True, False, True)


def test_the_coverage_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "write_coverage_docs.py"))
    written = tool["PAGE"].read_text(encoding="utf-8")
    assert written == tool["page"](), "run: python tools/write_coverage_docs.py"
