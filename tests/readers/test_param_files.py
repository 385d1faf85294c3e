"""What PNNX and ncnn files share: their layout, and what may happen to a text file."""

import collections

import pytest
from mangling import assert_survives_mangling
from param_files import by_name, param_text, read_text, reasons
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits

PNNX = param_text(
    "pnnx.Input in 0 1 0 #0=(1,4,8,8)f32",
    "nn.Conv2d größe 1 1 0 1 groups=2 padding=(1,1) stride=(2,2) @weight=(6,2,3,3)f32",
    "F.avg_pool2d pool 1 1 1 2 ceil_mode=True kernel_size=(3,3) stride=(2,2) #2=(1,6,2,2)f32",
    "torch.chunk halves 1 2 2 3 4 chunks=2 dim=1",
    "pnnx.Expression sum 2 1 3 4 5 expr=add(mul(@0,2.5),@1)",
    "nn.Upsample up 1 1 5 6 mode=bilinear recompute_scale_factor=True scale_factor=(2.0,2.0)",
    "Tensor.slice cut 1 1 6 7 dims=(3) ends=(4) starts=(0) steps=(3)",
    "F.pad pad 1 1 7 8 mode=reflect pad=(1,1)",
    "pnnx.Expression shape 1 1 8 9 expr=[int(size(@0,1)),-1]",
    "Tensor.view rows 2 1 8 9 10 $input=8 $shape=9 #10=(3,16)f32",
)
NCNN = param_text(
    "Input in 0 1 a 0=8 1=8 2=4",
    "ConvolutionDepthWise größe 1 1 a b 0=6 1=3 3=2 4=-233 5=1 6=108 7=2 9=1",
    "Pooling pool 1 1 b c 0=1 1=3 2=2 -23330=4,3,2,2,6",
    "Slice halves 1 2 c d e -23300=2,-233,-233",
    "BinaryOp sum 2 1 d e f 0=0",
    "Interp up 1 1 f g 0=2 1=2.0 2=2.0",
    "Deconvolution grow 1 1 g h 0=2 1=2 3=2 6=24",
    "Crop cut 1 1 h i -23309=1,1 -23310=1,-1 -23311=1,2",
    "Reshape rows 1 1 i j 0=-1 1=0",
    "LayerNorm norm 1 1 j k 0=12",
    "InnerProduct fc 1 1 k l 0=5 2=60 -23330=4,2,5,8,1",
)
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "trailing blanks": lambda text: text.replace("\n", "  \n"),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
    "web page": lambda text: f"Sign in\n1\n2\n3\n{text}Footer\n© 2026 Terms and privacy\n",
}
both = pytest.mark.parametrize("text", [PNNX, NCNN], ids=["pnnx", "ncnn"])


@both
@pytest.mark.parametrize("saved", SAVED)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, text, saved):
    plain, other = read_text(tmp_path, text), read_text(tmp_path, SAVED[saved](text))
    assert "größe" in by_name(plain)
    assert not plain.warnings + other.warnings
    assert not reasons(plain)
    assert {n: c.id for n, c in by_name(other).items()} == {
        n: c.id for n, c in by_name(plain).items()
    }
    assert len(other.skipped) == len(plain.skipped)


@both
def test_damage_gives_cases_or_a_clear_error(tmp_path, text):
    assert_survives_mangling(text, tmp_path)


@pytest.mark.parametrize(
    ("cut_before", "message"),
    [
        ("10 10", ":1: the counts"),
        ("F.avg_pool2d", ":4: the file ends after 2 of its 10 layers"),
        (" 2 ceil_mode", ":5: layer 3 of 10"),
        ("_mode=True", ":5: the field ceil is cut short"),
        (",16)f32", ":12: the field #10=\\(3 is cut short"),
    ],
)
def test_a_truncated_file_names_its_line(tmp_path, cut_before, message):
    with pytest.raises(BadInput, match="net.param" + message):
        read_text(tmp_path, PNNX[: PNNX.index(cut_before)])


def test_the_first_pnnx_files_have_ncnns_name_for_an_input(tmp_path):
    derived = read_text(tmp_path, PNNX.replace("pnnx.Input", "Input"))
    assert [c.id for c in derived.cases] == [c.id for c in read_text(tmp_path, PNNX).cases]


def test_layers_past_the_announced_count_are_listed(tmp_path):
    derived = read_text(tmp_path, NCNN + "ReLU extra 1 1 l m\n")
    assert "comes after the 11 layers" in reasons(derived)["extra"]


@pytest.mark.parametrize("limit", [{"nodes": 5}, {"nesting": 1}])
def test_limits_are_enforced(tmp_path, limit):
    with pytest.raises(BadInput, match=f"--max-{next(iter(limit))}"):
        read_text(tmp_path, PNNX, limits=Limits(**limit))


@needs_shared
@pytest.mark.parametrize(
    ("name", "nodes", "origins"),
    [
        ("documents/shufflenet-pnnx.txt", 317, {"conv": 69, "concat": 26, "channel_shuffle": 14}),
        ("models/pnnx/mobile_224.pnnx.param", 124, {"conv": 52, "mul": 9, "hardswish": 19}),
        ("models/pnnx/resnet_batchnorm_sigmoid.pnnx.param", 6, {"batch_norm": 1}),
        ("models/ncnn/shufflenet_v2.ncnn.param", 109, {"conv": 19, "graph": 37, "split": 13}),
    ],
)
def test_every_layer_of_a_real_model_is_a_valid_case_of_the_declared_shape(name, nodes, origins):
    derived = derive([SHARED / name])
    lines = [o.line for case in derived.cases for o in case.origins]
    lines += [node.line for node in derived.skipped]
    assert len(lines) == len(set(lines)) == nodes
    assert not derived.warnings
    assert not reasons(derived)
    assert not any(case.invalid for case in derived.cases)
    found = collections.Counter(case.op.name for case in derived.cases for _ in case.origins)
    assert {op: found[op] for op in origins} == origins
