"""A small ONNX file that comes to a huge computation is refused before any runtime is asked."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import model, node, ones

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.document import Document
from opparity.harness.readers.limits import Limits
from opparity.harness.verifying.onnx_file import OnnxFile

FILES = Path(__file__).parent / "onnx_faults"
CONSTANTS = {
    "k": [100_000, 100_000],
    "pads": [0, 0, 100_000, 100_000],
    "scales": 1e5 * ones(2),
    "many": 10**10,
    "few": 40,
    "one": 1,
    "yes": True,
    "values": ones(2),
}


def opened(path, **given):
    return OnnxFile(Document(path), given, 0, lambda _: pytest.fail("a runtime was asked"))


def checked(path, **limits):
    return derive([path], limits=Limits(**limits), will_run=True)


def saved(folder, nodes):
    onnx.save(model(nodes, {"x": [1, 1]}, CONSTANTS), folder / "model.onnx")
    return folder / "model.onnx"


def graph(nodes, inputs, outputs):
    inputs, outputs = (
        map(helper.make_empty_tensor_value_info, x.split()) for x in (inputs, outputs)
    )
    return helper.make_graph(nodes, "inner", list(inputs), list(outputs))


def branches(*nodes):
    other = graph([node("Identity", "x", "same")], "", "same")
    return node("If", "yes", "y", then_branch=other, else_branch=graph(nodes, "", "z"))


def loop(count, step):
    body = graph([node("Identity", "c", "d"), step], "i c a", "d z")
    return node("Loop", f"{count} yes x", "y", body=body)


@pytest.mark.parametrize("read", [opened, checked])
class TestBothCommands:
    @pytest.mark.parametrize(
        ("name", "said"),
        [
            ("huge-expand", "Expand b: .*--max-elements"),
            ("doubling-functions", "f40 .*--max-nodes"),
        ],
    )
    def test_a_file(self, read, name, said):
        with pytest.raises(BadInput, match=f"{name}.onnx:1: {said}"):
            read(FILES / f"{name}.onnx")

    @pytest.mark.parametrize(
        ("nodes", "named"),
        [
            ([node("Tile", "x k", "y")], "Tile y"),
            ([node("Abs", "k", "s"), node("ConstantOfShape", "s", "y")], "ConstantOfShape y"),
            ([node("Range", "one many one", "y")], "Range y"),
            ([helper.make_node("Resize", ["x", "", "scales"], ["y"])], "Resize y"),
            ([node("Pad", "x pads", "y")], "Pad y"),
            ([node("OneHot", "k many values", "y")], "OneHot y"),
            ([node("NonZero", "x", "n"), node("Expand", "x k", "y")], "Expand y"),
            ([branches(node("Neg", "x", "n"), node("Tile", "n k", "z"))], "Tile y/else_branch/z"),
            ([loop("few", node("Expand", "a k", "z"))], "Expand y/body/z"),
            ([loop("many", node("Neg", "a", "z"))], "Loop y"),
        ],
    )
    def test_a_node_that_grows(self, read, nodes, named, tmp_path):
        with pytest.raises(BadInput, match=f"{named}: .* past the limit"):
            read(saved(tmp_path, nodes))

    def test_a_function_that_doubles_a_large_constant(self, read, tmp_path):
        sample = onnx.load(FILES / "doubling-functions.onnx")
        sample.graph.node[0].op_type = "f15"
        sample.functions[0].node.append(node("Constant", "", "c", value_ints=[1] * 100_000))
        onnx.save(sample, tmp_path / "model.onnx")
        with pytest.raises(BadInput, match=r"f15 .*--max-file-mb"):
            read(tmp_path / "model.onnx")


def test_verify_follows_a_value_that_doubles_in_a_loop(tmp_path):
    with pytest.raises(BadInput, match="Concat y/body/z"):
        opened(saved(tmp_path, [loop("few", node("Concat", "a a", "z", axis=0))]))


def test_verify_heeds_a_shape_that_is_fed(tmp_path):
    sample = model([node("Expand", "x k", "y")], {"x": [1]})
    sample.graph.input.append(helper.make_tensor_value_info("k", TensorProto.INT64, [2]))
    onnx.save(sample, tmp_path / "model.onnx")
    with pytest.raises(BadInput, match="Expand y"):
        opened(tmp_path / "model.onnx", x=ones(1), k=np.array(CONSTANTS["k"]))


def test_a_raised_limit_admits_the_file():
    assert len(checked(FILES / "huge-expand.onnx", elements=10**10).cases) == 5
