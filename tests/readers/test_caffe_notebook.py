from collections import Counter

import pytest
from mangling import assert_survives_mangling
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive

NOTEBOOK = """\
Layers (a heading)#
from caffe import layers as L, params as P
def _test_pool(data, size=2, **more):
\"\"\"One pooling\"\"\"
_test_op(data, L.Pooling, "Pooling", kernel_size=size, **more)
def test_pools():
image = np.random.rand(1, 2, 6, 6).astype(np.float32)
_test_pool(image)
_test_pool(
image, 3,  # a comment with a bracket (
pool=P.Pooling.AVE,
)
I0101 00:00:00.000000 1 solver.cpp:45] Initializing solver from parameters:
layer {
name: "output"
type: "Pooling"
}
I0101 00:00:00.000000 1 net.cpp:131] Top shape: 1 2 6 6 (72)
I0101 00:00:00.000000 1 net.cpp:131] Top shape: 1 2 4 4 (32)
I0101 00:00:00.000000 1 net.cpp:257] Network initialization done.
def helper(shapes):
image = [np.random.rand(*shape) for shape in shapes]
return image
net = simo_op(image.reshape(2, 36), L.Slice, ntop=2, slice_param=dict(axis=-1, slice_point=[5]))
_test_pool(load("picture.png"))
"""


def read(tmp_path, text):
    path = tmp_path / "notebook.txt"
    path.write_bytes(text.encode())
    return derive([path])


def test_calls_become_cases(tmp_path):
    derived = read(tmp_path, NOTEBOOK)
    assert [(c.origins[0].line, c.op.name, c.outputs[-1].shape) for c in derived.cases] == [
        (8, "max_pool", (1, 2, 5, 5)),
        (9, "avg_pool", (1, 2, 4, 4)),
        (24, "split", (2, 31)),
    ]
    assert [(node.line, "picture.png" in node.reason) for node in derived.skipped] == [(25, True)]
    assert not derived.warnings


def test_a_log_checks_the_oracle(tmp_path):
    [warning] = read(tmp_path, NOTEBOOK.replace("1 2 4 4 (32)", "1 2 3 3 (18)")).warnings
    assert ":9: Pooling declares [1, 2, 3, 3]" in warning


def test_nothing_is_run(tmp_path):
    mark = tmp_path / "mark"
    derived = read(tmp_path, f"{NOTEBOOK}_test_pool(open({str(mark)!r}, 'w'))\n")
    assert (len(derived.skipped), mark.exists()) == (2, False)


def test_names_cannot_blow_up_a_value(tmp_path):
    doubling = "a = {'k': 1}\n" + "a = {'x': (a, a), 'y': (a, a)}\n" * 200
    derived = read(tmp_path, f"{NOTEBOOK}{doubling}_test_pool(image, pad=a)\n")
    assert "no field of a layer" in derived.skipped[-1].reason


def test_the_way_it_was_saved_changes_nothing(tmp_path):
    saved = "\ufeff" + NOTEBOOK.replace("\n", " \r\n\t")
    assert read(tmp_path, saved).cases == read(tmp_path, NOTEBOOK).cases


def test_a_truncated_call_names_its_line(tmp_path):
    with pytest.raises(BadInput, match=":9: this statement is never closed"):
        read(tmp_path, NOTEBOOK[: NOTEBOOK.index("pool=P")])


def test_mangled_notebooks(tmp_path):
    assert_survives_mangling(NOTEBOOK, tmp_path)


@needs_shared
def test_the_whole_document(tmp_path):
    path = SHARED / "documents" / "caffe-tvm-notebook.txt"
    derived = derive([path])
    counts = Counter(case.op.name for case in derived.cases for _ in case.origins)
    assert (counts.total(), counts["conv"], counts["concat"], counts["batch_norm"]) == (
        114,
        5,
        2,
        1,
    )
    assert not derived.skipped
    assert not derived.warnings
    # With a wrong output shape in every log, each of the 15 logged cases must notice.
    text = path.read_text().replace("Setting up output\n", "Setting up output\n@")
    lines = (x.replace("shape: ", "shape: 9 ") if x[:1] == "@" else x for x in text.split("\n"))
    assert len(read(tmp_path, "\n".join(x.lstrip("@") for x in lines)).warnings) == 15
