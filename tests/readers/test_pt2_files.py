"""Damaged, hostile and pickled .pt2 files, written by hand."""

import copy
import json
import pickle
import zipfile

import numpy as np
import pytest

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.document import Skip
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.pytorch.symbols import Symbols
from opparity.harness.readers.pytorch.whole import read_whole


def tensor(name):
    return {"as_tensor": {"name": name}}


def meta(*sizes, offset=0):
    strides = [int(np.prod(sizes[at + 1 :])) for at in range(len(sizes))]
    sizes, strides = ([{"as_int": n} for n in some] for some in (sizes, strides))
    return {"dtype": 7, "sizes": sizes, "strides": strides, "storage_offset": {"as_int": offset}}


def node(target, output, **arguments):
    inputs = [{"name": name, "arg": arg} for name, arg in arguments.items()]
    return {"target": f"torch.ops.aten.{target}", "inputs": inputs, "outputs": [tensor(output)]}


WEIGHT = np.float32([9, 1, 2, 3]).tobytes()
MODEL = {
    "schema_version": {"major": 8},
    "graph_module": {
        "graph": {
            "inputs": [tensor("w"), tensor("x")],
            "outputs": [tensor("y")],
            "nodes": [
                node("select.int", "row", self=tensor("x"), dim={"as_int": 0}, index={"as_int": 1}),
                node("add_.Tensor", "sum", self=tensor("row"), other=tensor("w")),
                node("clamp.default", "y", self=tensor("x"), min={"as_float": 0.5}),
            ],
            "tensor_values": {
                **dict.fromkeys(("w", "row", "sum"), meta(3)),
                **dict.fromkeys(("x", "y"), meta(2, 3)),
            },
        },
        "signature": {
            "input_specs": [{"parameter": {"parameter_name": "bias"}}, {"user_input": {}}],
            "output_specs": [{"user_output": {}}],
        },
    },
}


def write(tmp_path, model=MODEL, data=WEIGHT, is_pickle=False):
    payload = {"path_name": "weight_0", "use_pickle": is_pickle, "tensor_meta": meta(3, offset=1)}
    with zipfile.ZipFile(path := tmp_path / "model.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/data/weights/weight_0", data)
        index = json.dumps({"config": {"bias": payload}})
        archive.writestr("m/data/weights/model_weights_config.json", index)
        archive.writestr(
            "m/models/model.json", json.dumps(model) if isinstance(model, dict) else model
        )
        archive.writestr("m/archive_format", "pt2")
    return path


def test_a_write_through_a_view_reaches_its_base_and_the_caller(tmp_path):
    program = read_whole(write(tmp_path).read_bytes())
    outputs = program.case.reference([program.inputs[0].load(), np.zeros((2, 3))])
    assert outputs[program.results[0]].tolist() == [[0.5] * 3, [1, 2, 3]]
    assert outputs[program.mutated[1]].tolist() == [[0] * 3, [1, 2, 3]]


def test_a_pickled_weight_is_not_opened_and_its_layers_are_still_read(tmp_path):
    path = write(tmp_path, data=pickle.dumps([1.0, 2.0, 3.0]), is_pickle=True)
    derived = derive([path])
    assert len(derived.cases) == 3
    assert "bias is stored as a pickle" in derived.warnings[0]
    with pytest.raises(Skip, match="never opened"):
        read_whole(path.read_bytes()).inputs[0].load()


def test_a_weight_past_the_end_of_its_storage_is_refused(tmp_path):
    with pytest.raises(BadInput, match="weight_0 does not hold bias"):
        read_whole(write(tmp_path, data=bytes(12)).read_bytes()).inputs[0].load()


def test_a_truncated_file_is_called_so(tmp_path):
    data = (path := write(tmp_path)).read_bytes()
    for size in (60, len(data) // 2, len(data) - 5):
        path.write_bytes(data[:size])
        with pytest.raises(BadInput, match="truncated or damaged"):
            derive([path])


@pytest.mark.parametrize(
    ("model", "limits", "message"),
    [
        (" " * 2**21, Limits(text_mb=1), "--max-text-mb"),
        (MODEL, Limits(nodes=2), "--max-nodes"),
        ('{"x": ' + "[" * 100_000, Limits(), "damaged"),
        ({**MODEL, "schema_version": {"major": 9}}, Limits(), "its schema is 9"),
    ],
    ids=["bomb", "nodes", "deep", "schema"],
)
def test_what_is_past_a_limit_is_refused(tmp_path, model, limits, message):
    with pytest.raises(BadInput, match=message):
        derive([write(tmp_path, model)], limits=limits)


def places(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield (*path, key)
        if isinstance(value[key], dict | list):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("wrong", [None, -7, 2**70, "x", "torch.ops.aten.", [], {}])
def test_no_damage_to_the_graph_raises_anything_else(tmp_path, wrong):
    refused = 0
    for *parents, key in places(MODEL):
        model = part = copy.deepcopy(MODEL)
        for parent in parents:
            part = part[parent]
        part[key] = wrong
        try:
            derive([write(tmp_path, model)], with_chains=True)
        except BadInput:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("FloorDiv(Add(Symbol('s0', integer=True), Integer(-1)), Integer(2))", 3),
        ("Symbol('u0', integer=True)", None),
        ("Pow(Integer(9), Integer(999999999))", None),
        ("print('run')", None),
        ("-" * 3000 + "1", None),
    ],
    ids=range(5),
)
def test_an_extent_is_worked_out_and_never_run(text, value):
    assert Symbols(s0=7).number({"as_expr": {"expr_str": text}}) == value
