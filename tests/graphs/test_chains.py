"""The chains that are cut from a model."""

import itertools

import numpy as np
import pytest
from shared_files import SHARED, needs_shared

from opparity.harness.readers.chains import LONGEST, chains, has_weights
from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document
from opparity.harness.readers.wiring import Wiring
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Add, Mul
from opparity.ops.binary.scale import Scale
from opparity.ops.case import Case, Origin
from opparity.ops.conv import Conv
from opparity.ops.unary import Neg
from opparity.ops.unary.piecewise import ReLU

IMAGE = (1, 2, 3, 3)
KINDS = {
    "conv": (Conv(), [IMAGE, (2, 2, 1, 1)]),
    "norm": (BatchNorm(scale=False, bias=False), [IMAGE, (2,), (2,)]),
    "scale": (Scale(), [IMAGE, (2,)]),
    "relu": (ReLU(), [IMAGE]),
    "add": (Add(), [IMAGE, IMAGE]),
    "mul": (Mul(), [IMAGE, (3,)]),
    "flat": (Neg(), [(18,)]),
}


def model(*lines, constants=None):
    """Each line is an output's name, a kind of layer, and the names that it reads."""
    wiring = Wiring()
    for number, line in enumerate(lines, 1):
        name, kind, *reads = line.split()
        case = Case.of(*KINDS[kind], [Origin("net", number, name)])
        wiring.add(case, reads, [name], (constants or {}).get(name, {}))
    return wiring


def blocks(count):
    for n in range(count):
        yield from (f"c{n} conv r{n}", f"r{n + 1} relu c{n}")


def names(found):
    return [[o and o.name for o in chain] for case in found for chain in case.chains]


def test_equal_stretches_run_once():
    found = chains(model(*blocks(10)))
    assert [case.op.keywords() for case in found] == [["conv", "relu", "conv"], ["conv", "relu"]]
    assert names(found)[:2] == [["c0", "r1", "c1"], ["c1", "r2", "c2"]]
    assert not any(case.origins for case in found)


def test_a_small_model_also_runs_whole():
    assert max(map(len, names(chains(model(*blocks(8)))))) == 16
    assert max(map(len, names(chains(model(*blocks(9)))))) == 3


def test_a_name_that_is_written_again_is_another_value():
    (case,) = chains(model("a conv x", "a relu a", "a relu a"))
    assert [step.inputs[0] for step in case.op.steps] == ["x0", "v0", "v1"]


def test_a_chain_keeps_small_constants_and_other_consumers():
    wiring = model("a relu x", "b mul a", "c relu a", constants={"b": {1: np.array([1, 2, 3.0])}})
    (case,) = chains(wiring)
    assert case.op.literals()[1].tolist() == [1, 2, 3]
    assert case.op.outputs == ("v1", "v2")


def test_what_an_untested_layer_reads_is_an_output():
    wiring = model("a relu x", "b relu a")
    wiring.add_untested(["a"], ["c"])
    assert chains(wiring)[0].op.outputs == ("v0", "v1")


def test_a_reshape_that_no_layer_makes_joins_two_views_of_a_value():
    assert names(chains(model("a relu x", "b flat a"))) == [["a", None, "b"]]


def test_scaling_layers_are_neighbours_in_a_chain_only_if_they_are_in_the_file():
    apart = names(chains(model(*blocks(9), "n norm x", "s scale y")))
    assert ["n", "s"] in apart
    parted = names(chains(model(*blocks(9), "n norm x", "other conv y", "s scale n")))
    assert ["n", "other", "s"] in parted


def assert_covers(wiring):
    places = [{o.line for o in chain if o} for case in chains(wiring) for chain in case.chains]
    line = {id(layer): layer.case.origins[0].line for layer in wiring.layers}
    writers = {value: layer for layer in wiring.layers for value in layer.writes}
    edges = [(writers[v], layer) for layer in wiring.layers for v in layer.reads if v in writers]
    assert edges
    for edge in edges:
        assert any(place >= {line[id(layer)] for layer in edge} for place in places), edge
    return places


def test_a_long_residual_stream_is_cut_into_pieces_that_hold_every_edge():
    lines = [(f"c{n} conv s{n}", f"s{n + 1} add s{n} c{n}") for n in range(60)]
    places = assert_covers(model(*itertools.chain(*lines), "end add s60 s1"))
    assert max(map(len, places)) <= LONGEST


def test_a_stream_with_many_weights_is_cut_sooner(monkeypatch):
    monkeypatch.setattr("opparity.harness.readers.chains.MOST_STORED", 4)
    lines = [(f"c{n} conv s{n}", f"s{n + 1} add s{n} c{n}") for n in range(12)]
    places = assert_covers(model(*itertools.chain(*lines)))
    assert max(sum(line % 2 for line in place) for place in places) == 3


def test_pieces_that_are_mostly_the_same_layers_run_as_one():
    lines = [(f"c{n} conv s{n}", f"s{n + 1} add s{n} c{n}") for n in range(17)]
    assert len(assert_covers(model(*itertools.chain(*lines)))) <= 3


@needs_shared
@pytest.mark.parametrize("name", ["resnet50", "googlenet"])
def test_a_public_net_has_every_edge_and_every_stretch_in_a_chain(name):
    read_document(document := Document(SHARED / "models" / "caffe" / f"{name}_deploy.prototxt"))
    places, layers = assert_covers(document.wiring), document.wiring.layers

    def stretches(path):
        for reader in (layer for layer in layers if set(layer.reads) & set(path[-1].writes)):
            yield from [[*path, reader]] if has_weights(reader) else stretches([*path, reader])

    for start in filter(has_weights, layers):
        for stretch in stretches([start]):
            assert any(p >= {layer.case.origins[0].line for layer in stretch} for p in places)
