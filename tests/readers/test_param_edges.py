"""Which layer of a param file reads what another has written."""

from param_files import param_text
from shared_files import SHARED, needs_shared

from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document


def edges(path):
    """For each layer, the layer behind each input; and the layers that are read elsewhere."""
    document = Document(path)
    read_document(document)
    wiring = document.wiring
    names = [layer.case.origins[0].name for layer in wiring.layers]
    writer = {v: n for n, layer in zip(names, wiring.layers, strict=True) for v in layer.writes}
    reads = {
        name: [value and writer.get(value, "outside") for value in layer.reads]
        for name, layer in zip(names, wiring.layers, strict=True)
    }
    return reads, {writer[value] for value in wiring.read_elsewhere if value in writer}


def test_an_ncnn_split_hands_its_blob_on_and_memory_data_is_stored(tmp_path):
    (path := tmp_path / "net.param").write_text(
        param_text(
            "Input in 0 1 x 0=4 1=4 2=2",
            "Convolution conv 1 1 x a 0=2 1=1 5=1 6=4",
            "Split split 1 2 a a1 a2",
            "MemoryData data 0 1 k 0=2",
            "Split copies 1 2 k k1 k2",
            "BinaryOp minus 2 1 a1 k1 b 0=7",
            "Mystery odd 1 1 b c",
            "BinaryOp times 2 1 a2 b d 0=2",
        )
    )
    reads, elsewhere = edges(path)
    assert reads == {
        "conv": ["outside", None, None],
        "minus": [None, "conv"],
        "times": ["conv", "minus"],
    }
    assert elsewhere == {"minus", "times"}


def test_a_pnnx_function_reads_its_operands_in_the_order_of_the_case(tmp_path):
    (path := tmp_path / "net.param").write_text(
        param_text(
            "pnnx.Input in 0 1 x #x=(3,3)f32",
            "pnnx.Attribute stored 0 1 b @data=(3)f32",
            "F.relu relu 1 1 x w",
            "Tensor.contiguous copy 1 1 w v",
            "F.linear linear 3 1 x b v y $input=x $bias=b $weight=v",
            "pnnx.Expression sum 2 1 w y z expr=add(neg(@1),mul(@0,@1))",
            "pnnx.Output out 2 0 z y",
        )
    )
    reads, elsewhere = edges(path)
    assert reads["linear"] == ["outside", "relu", None]
    assert reads["sum"] == ["linear", "relu"]
    assert elsewhere == {"linear", "sum"}


@needs_shared
def test_shufflenet_is_connected():
    for name in ("documents/shufflenet-pnnx.txt", "models/ncnn/shufflenet_v2.ncnn.param"):
        reads, _ = edges(SHARED / name)
        assert sum("outside" in sources for sources in reads.values()) == 1
        # A few layers work on constants alone.
        assert all(any(reads[n]) for n in reads if "repeat" not in n and "select" not in n)
