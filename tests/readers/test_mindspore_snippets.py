import pytest
from mangling import assert_survives_mangling
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive

CODE = """\
import mindspore as ms feed = P.GetNext([ms.float32], [[1, 3, 5, 5]], 1, "") act = P.Tanh()
def make(axis=0): hot = P.OneHot(axis=axis) on_value = Tensor(0.9, ms.float32) e = P.Erfinv()
feed = P.GetNext([ms.float32, ms.int64], [[6, 4], [6]], 2, "") soft = ops.Softmax(0)
loss = P.SparseSoftmaxCrossEntropyWithLogits() product = P.MatMul() cell = nn.Dense(4, 2)
"""


@pytest.fixture
def read(tmp_path):
    def run(text, *arguments):
        (tmp_path / "code").write_bytes(text.encode())
        return derive([tmp_path / "code"], *arguments)

    return run


@pytest.mark.parametrize("text", [CODE, "\ufeff" + CODE.replace(" ", "\t").replace("\n", " \r\n")])
def test_primitives_take_the_nearest_shapes_that_suit_them(read, text):
    derived = read(text)
    assert list(map(str, derived.cases)) == [
        "tanh(float32[1,3,5,5])",
        "one_hot(int64[6], depth=4, axis=0, on=0.9, outside='off')",
        "softmax(float32[6,4], axis=0)",
        "softmax_cross_entropy(float32[6,4], int64[6], labels='sparse', reduction='mean')",
    ]
    assert "line 3" in derived.cases[1].assumed[0]
    assert [n.type for n in derived.skipped if n.computes] == ["Erfinv", "MatMul", "Dense"]


def test_code_without_shapes_asks_for_the_option(read):
    text = "import mindspore\nact = P.ReLU()\n"
    assert "--input x=" in read(text).lacking_inputs[0]
    assert str(read(text, {"x": (2, 3)}).cases[0]) == "relu(float32[2,3])"


def test_an_unclosed_call_is_refused(read):
    with pytest.raises(BadInput, match="code:4: the code is cut short"):
        read(CODE[:-4])


def test_mangling(tmp_path):
    assert_survives_mangling(CODE, tmp_path)


@needs_shared
def test_the_document():
    derived = derive([SHARED / "documents/mindspore-snippets.txt"])
    names = [case.op.name for case in derived.cases]
    assert names == ["one_hot", "softmax_cross_entropy", "relu", "cast", "add"]
    assert not any(node.computes for node in derived.skipped)
