from collections import Counter

from shared_files import SHARED, needs_shared

from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document

NET = """\
input: "x" input_shape { dim: 1 dim: 2 dim: 4 dim: 4 }
layer { type: "Convolution" bottom: "x" top: "c"
        convolution_param { num_output: 2 kernel_size: 1 } }
layer { type: "ReLU" bottom: "c" top: "c" }
layer { type: "Split" bottom: "c" top: "a" top: "b" }
layer { type: "TanH" bottom: "a" top: "t" }
layer { type: "Eltwise" bottom: "t" bottom: "b" top: "sum" }
layer { type: "Python" bottom: "t" top: "t" }
layer { type: "Sigmoid" bottom: "t" top: "s" }
"""

X, ROWS = "<Tensor[Float32], (2, 4)>", "<Tensor[Int32], (2)>"
DUMP = f"""\
# IR entry: @net
# Total subgraphs: 2
%para1_ids : {ROWS}
%para2_table : <Ref[Tensor[Float32]], (9, 4), ref_key=:table>  :  has_default
subgraph @net(%para1_ids, %para2_table) {{
  %0(w) = Load(%para2_table, U)
  %1(x) = Gather(%0, %para1_ids, I64(0))
  %2(x) = call @act(%1)
      : ({X}) -> ({X})
  %3(t) = MakeTuple(%1, %2)
  %4(x) = TupleGetItem(%3, I64(1))
  %5(x) = Depend(%4, %0)
  %6(x) = Mul(%5, Tensor(shape=[], dtype=Float32, value=0.5))
  %7(x) = call @act(%6)
      : ({X}) -> ({X})
  %8(x) = Erfinv(%6)
  Return(%7)
}}
subgraph @act(%para3_x) {{
  %0(y) = Tanh(%para3_x)
      : ({X}) -> ({X})
  Return(%0)
}}
"""


def edges(path):
    """Each layer's operator, what feeds each input, and whether anything else reads its result."""
    document = Document(path)
    read_document(document)
    wiring = document.wiring
    source = {None: "stored"}
    for layer in wiring.layers:
        feeds = tuple(source.get(value, "other") for value in layer.reads)
        source |= dict.fromkeys(layer.writes, layer.case.op.name)
        yield layer.case.op.name, feeds, not wiring.read_elsewhere.isdisjoint(layer.writes)


def written(tmp_path, text):
    (tmp_path / "model").write_text(text)
    return tmp_path / "model"


def test_a_net_is_wired_through_layers_in_place_and_splits(tmp_path):
    assert list(edges(written(tmp_path, NET))) == [
        ("conv", ("other", "stored", "stored"), False),
        ("relu", ("conv",), False),
        ("tanh", ("relu",), True),
        ("eltwise", ("tanh", "relu"), True),
        ("sigmoid", ("other",), True),
    ]


def test_a_dump_is_wired_through_its_plumbing_and_each_call(tmp_path):
    assert list(edges(written(tmp_path, DUMP))) == [
        ("embed", ("other", "stored"), False),
        ("tanh", ("embed",), False),
        ("mul", ("tanh", "stored"), True),
        ("tanh", ("mul",), True),
    ]


def test_a_dumps_small_constants_keep_their_values(tmp_path):
    document = Document(written(tmp_path, DUMP))
    read_document(document)
    assert [layer.constants for layer in document.wiring.layers] == [{}, {}, {1: 0.5}, {}]


@needs_shared
def test_the_blocks_of_esrgan_are_connected():
    found = Counter(
        (op, feeds) for op, feeds, _ in edges(SHARED / "documents/esrgan-mindspore-ir.txt")
    )
    assert found["conv", ("concat", "stored")] == 276
    assert found["bias_add", ("conv", "stored")] == 351
    assert found["maximum", ("mul", "batch_norm")] == 7
    assert found["concat", ("add", "maximum", "maximum")] == 68


@needs_shared
def test_one_hot_feeds_the_loss_of_the_snippets():
    found = list(edges(SHARED / "documents/mindspore-snippets.txt"))
    assert ("softmax_cross_entropy", ("other", "one_hot"), True) in found
