"""A user's own layers on the real ncnn, which also holds the reader's meaning against it."""

import pytest
from param_files import by_name, param_text, read_text, reasons

from opparity.harness.dialects.dialect import WRITTEN, Trial, Unsupported
from opparity.harness.dialects.ncnn import DIALECT
from opparity.harness.readers.chains import chains
from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.oracle.expected import make_data
from opparity.ops.unary.piecewise import ReLU

pytestmark = pytest.mark.runtime("ncnn")

IMAGE = "6x11x10"
LAYERS = [
    # The Mats that it reads, and the layer.
    ("3x8x8", "Convolution 0=4 1=3 5=1 6=108 9=6 -23310=2,0.166667,0.5"),
    (IMAGE, "Convolution 0=2 1=3 4=1 6=108 9=5 18=0.5 31=1"),
    (IMAGE, "Convolution 0=2 1=3 3=2 4=-233 6=108 -23330=4,3,5,6,2"),
    ("6", "Convolution 0=3 1=1 5=1 6=18 9=4"),
    ("9x10", "Convolution 0=3 1=3 6=27"),
    (f"{IMAGE} 2x6x3x3 2", "Convolution 5=1 9=1 19=1"),
    ("10", "Convolution1D 0=3 1=3 6=9 9=2 -23310=1,0.1"),
    ("2x3x4x5", "Convolution3D 0=3 1=2 6=48 9=3 -23310=2,0.0,6.0"),
    (IMAGE, "ConvolutionDepthWise 0=6 1=3 5=1 6=54 7=6 9=1"),
    (IMAGE, "DeconvolutionDepthWise 0=4 1=2 3=2 5=1 6=48 7=2 9=1"),
    (IMAGE, "Deconvolution 0=2 1=3 3=2 4=-233 6=108 20=20 21=22"),
    (IMAGE, "Deconvolution 0=2 1=3 3=2 4=-234 6=108 20=20 21=22"),
    (IMAGE, "InnerProduct 0=3 1=1 2=1980"),
    ("11x10", "InnerProduct 0=3 2=30 9=1"),
    (IMAGE, "Convolution 0=4 1=3 4=1 5=1 6=216 8=2 9=1"),
    ("16x6x6", "Convolution 0=16 1=3 5=1 6=2304 8=102 9=2 -23310=1,0.1"),
    (IMAGE, "ConvolutionDepthWise 0=6 1=3 5=1 6=54 7=6 8=101"),
    (IMAGE, "ConvolutionDepthWise 0=4 1=2 6=48 7=2 8=1"),
    (IMAGE, "ConvolutionDepthWise 0=6 1=3 6=54 7=6 8=2"),
    ("3x4x4", "InnerProduct 0=3 1=1 2=144 8=2"),
    (IMAGE, "Dequantize 0=6 1=6"),
    (IMAGE, "Requantize 0=6 1=1 2=1 3=4"),
    ("11x10", "Gemm 3=1 5=1 6=1 8=3 9=10 10=4"),
    ("11x1x10", "Gemm 5=1 6=1 8=3 9=10 10=-1 11=1"),
    ("4x5", "Gemm 0=0.5 1=2.0 2=1 4=1 6=1 7=3 9=4 10=1 14=1"),
    ("3x4 4x5 3", "Gemm"),
    ("2x3x4 5x4", "MatMul 0=1"),
    ("4 2x4x5", "MatMul"),
    ("2x3x4 4", "MatMul"),
    ("4 4", "MatMul"),
    ("2x3x8", "RMSNorm 0=24 1=1e-5"),
    ("3x8", "RMSNorm 0=8 2=0"),
    ("4x3x8 2x5x8 2x5x6 3x5", "SDPA 5=1"),
    ("2x3x8 3x4 3x4", "RotaryEmbed 0=1"),
    ("2x3x8 1x5x4 1x5x4", "RotaryEmbed"),
    ("5x8", "MultiHeadAttention 0=8 1=2 2=64"),
    ("3x4 5x6 2x3x5", "MultiHeadAttention 0=8 1=2 2=32 3=6 4=6 5=1 6=0.3"),
    ("3x4 4x5", "Einsum -23300=9,105,107,44,107,106,45,62,105,106"),
    (IMAGE, "GELU 0=1"),
    (IMAGE, "CumulativeSum 0=-2"),
    (IMAGE, "UnaryOp 0=9"),
    (IMAGE, "Reduction 0=8"),
    ("5", "Embed 0=3 1=7 2=1 3=21"),
    (IMAGE, "Pooling 0=1 4=1"),
    (IMAGE, "Pooling 0=1 7=1 8=3 18=-233"),
    ("9x10", "Pooling 1=2 2=2"),
    (IMAGE, "BatchNorm 0=6"),
    ("6x5", "BatchNorm 0=6 1=0.001"),
    (IMAGE, "InstanceNorm 0=6"),
    ("6x5", "InstanceNorm 0=1"),
    ("6x5", "GroupNorm 0=2 1=6"),
    (IMAGE, "LayerNorm 0=10"),
    (IMAGE, "LayerNorm 0=110 2=0"),
    (IMAGE, "Normalize 3=6"),
    ("6", "Normalize 0=1 1=1 3=1 9=2"),
    ("6x5", "LRN 1=3"),
    ("3x4", "Bias 0=1"),
    (IMAGE, "Scale 0=6 1=1"),
    (f"{IMAGE} 6", "Scale 0=-233"),
    ("6", "PReLU 0=6"),
    ("16x1x1", "Interp 0=2 3=8 4=8"),
    ("6", "Interp 0=1 3=4 4=5"),
    (f"{IMAGE} 2x7x5", "Interp 0=2 5=1"),
    (IMAGE, 'Interp 0=1 9="*(0w,2),0h"'),
    (f"6 {IMAGE}", "BinaryOp 0=7"),
    ("3x11x10 10", "BinaryOp 0=1"),
    (f"{IMAGE} 6x11", "BinaryOp 0=2"),
    (IMAGE, "BinaryOp 0=8 1=1 2=2"),
    (f"{IMAGE} {IMAGE}", "Eltwise 0=1 -23301=2,0.5,2.0"),
    (IMAGE, "Reduction 0=3"),
    (IMAGE, "Reduction 0=4 1=0 -23303=1,1 5=1"),
    (f"{IMAGE} 4x9x10", "Crop 1=1 2=2"),
    (f"{IMAGE} 4x9x9", 'Crop 19="1" 20="1w" 21="2"'),
    (f"{IMAGE} 5x2", 'Reshape 6="1w,-1"'),
    (IMAGE, "Squeeze 0=1"),
    ("5", "ExpandDims -23303=1,1"),
    ("5", "Tile -23302=2,2,3"),
    ("4x6", "Reorg 0=2"),
    (IMAGE, "Flip -23300=2,0,-1"),
    (IMAGE, "Padding 0=1 3=2 4=2"),
    (IMAGE, "HardSwish"),
    (IMAGE, "HardSwish 0=1.666667e-01"),
    (IMAGE, "Mish"),
    (IMAGE, "BNLL"),
    (IMAGE, "SELU 0=1.5 1=2.0"),
    (IMAGE, "Exp 0=2.0 1=0.5 2=1.0"),
    (IMAGE, "Log 0=10.0 1=2.0"),
    (IMAGE, "Dropout 0=0.5"),
]


@pytest.fixture(scope="module")
def check():
    with Runner(Settings(as_written=True)) as runner:
        yield lambda case: runner.run(case, ["ncnn"])[0]


def case_of(tmp_path, mats, layer):
    shapes = {f"x{at}": (1, *map(int, mat.split("x"))) for at, mat in enumerate(mats.split())}
    kind, _, fields = layer.partition(" ")
    line = f"{kind} n {len(shapes)} 1 {' '.join(shapes)} y {fields}"
    text = param_text(*(f"Input {name} 0 1 {name}" for name in shapes), line)
    derived = read_text(tmp_path, text, input_shapes=shapes)
    assert not reasons(derived)
    assert not derived.warnings
    return by_name(derived)["n"]


def program_of(case, spelling):
    return DIALECT.lower(Trial(case, spelling, make_data(case, "normal", 0), True))


@pytest.mark.parametrize(("mats", "layer"), LAYERS)
def test_the_layer_itself_runs_and_gives_what_the_reader_says(tmp_path, check, mats, layer):
    case = case_of(tmp_path, mats, layer)
    [spelling] = DIALECT.written(case)
    lines = [line.split() for line in program_of(case, spelling).source.splitlines()[2:]]
    [(kind, _, inputs, _, *words)] = [w for w in lines if w[0] not in ("Input", "MemoryData")]
    assert [kind, *words[int(inputs) + 1 :]] == layer.split()
    for sized in {case.id: case, case.shrunk().id: case.shrunk()}.values():
        result = check(sized)
        assert result.verdict == "pass", result


@pytest.mark.parametrize("layer", ["InstanceNorm 0=6 1=1e-5 2=0", "Bias 0=6"])
def test_ncnn_takes_the_rows_of_a_matrix_for_one_channel(tmp_path, check, layer):
    result = check(case_of(tmp_path, "6x4", layer))
    assert (result.verdict, result.findings[0].kind) == ("mismatch", "values")


def test_a_row_that_would_become_a_column_at_the_quick_size_is_not_tested(tmp_path, check):
    result = check(case_of(tmp_path, "6x11x10 10", "BinaryOp").shrunk())
    assert (result.verdict, "cannot run as written" in result.detail) == ("unsupported", True)


@pytest.mark.parametrize(
    ("layer", "same", "other"),
    [
        ("Convolution 0=2 1=3 3=2 4=-233 6=36", (1, 2, 6, 8), (1, 2, 6, 7)),
        ("Pooling 1=3 2=2 12=3 5=3", (1, 2, 9, 8), (1, 2, 10, 8)),
        ("Crop -23309=1,0 -23310=1,-9 -23311=1,2", (1, 2, 5, 12), (1, 2, 12, 6)),
    ],
)
def test_fields_that_follow_the_size_run_only_where_they_mean_the_same(
    tmp_path, check, layer, same, other
):
    case = case_of(tmp_path, "2x12x12", layer)
    cut = (Case.of(case.op, [x, *case.inputs[1:]], case.origins) for x in (same, other))
    assert [check(small).verdict for small in cut] == ["pass", "unsupported"]


def test_a_chain_runs_each_layer_as_written(tmp_path, check):
    layers = [
        "Input in 0 1 x 0=5 1=4 2=6",
        "ConvolutionDepthWise conv 1 1 x a 0=6 1=3 4=1 6=54 7=6 9=2 -23310=1,0.1",
        "Split split 1 2 a a1 a2",
        "Pooling pool 1 1 a1 b 0=1 4=1",
        "Convolution excite 1 1 b c 0=6 1=1 6=36 9=4",
        "BinaryOp gated 2 1 c a2 d 0=7",
        "MemoryData data 0 1 k 0=6",
        "BinaryOp shifted 2 1 d k y 0=0",
    ]
    (path := tmp_path / "net.param").write_text(param_text(*layers))
    read_document(document := Document(path))
    whole = max(chains(document.wiring), key=lambda case: len(case.op.steps))
    [spelling] = DIALECT.written(whole)
    source = program_of(whole, spelling).source
    for fields in (" 9=2 -23310=1,0.1\n", " 0=6 1=1 6=36 9=4\n", " 0=7\n"):
        assert fields in source
    assert check(whole).verdict == "pass"


@pytest.mark.parametrize("text", ["ReLU 0=x", "ReLU reads=x1", "ReLU\nReLU", "ReLU writes=1x2x2"])
def test_a_text_that_cannot_be_honoured_does_not_pass_as_the_layer(text):
    with pytest.raises(Unsupported, match="cannot run as written"):
        program_of(Case.of(ReLU(), [(1, 4)]), WRITTEN + text)
