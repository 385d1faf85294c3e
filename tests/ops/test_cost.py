"""The estimate of the oracle's needs sees what the tensors' sizes do not show."""

import tracemalloc

import pytest

from opparity.harness.readers.limits import Limits
from opparity.ops.case import Case, make_operator
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.oracle.cost import cost
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.suite.casefile import corpus
from opparity.ops.tensor import Tensor

FAR = 20_000


def case(op, inputs, **attrs):
    return Case.of(make_operator(op, attrs), inputs)


def conv(channels, filters, extent, kernel, batch=1, pad=0):
    shapes = [(batch, channels, extent, extent), (filters, channels, kernel, kernel)]
    return case("conv", shapes, pads=(pad,) * 4)


TOO_MUCH = [
    (case("conv", [(1, 1, 4, 4), (1, 1, 1, 1)], pads=(FAR,) * 4, strides=(FAR, FAR)), "memory"),
    (case("conv", [(1, 1, 128, 65536), (1, 1, 128, 128)]), "memory"),
    (conv(1, 1, 1024, 128), "work"),
    (conv(1, 1, 1, 1, batch=10**7), "work"),
    (conv(1, 1, 4000, 4000), "work"),
    (case("avg_pool", [(1, 1, 1024, 1024)], kernel=(512, 512)), "work"),
    (case("max_pool", [(1, 1, 2, 2)], kernel=(FAR, FAR), pads=(FAR // 2,) * 4), "work"),
    (case("lrn", [(1, 2, 2, 2)], size=10**7 + 1), "work"),
    (case("lrn", [(1, 2, 2, 2)], size=FAR + 1, region="within"), "elements"),
    (case("conv_transpose", [(1, 1, 512, 512), (1, 1, 512, 512)]), "work"),
    (
        case("conv_transpose", [(1, 1, 3, 3), (1, 1, 1, 1)], strides=(FAR, FAR), pads=(FAR,) * 4),
        "memory",
    ),
    (case("interpolate", [(1, 1, 1, 10**5)], mode="linear", sizes=(10**5, 1)), "memory"),
    (case("adaptive_avg_pool", [(1, 1, 2)], sizes=(10**7,)), "work"),
    (case("matmul", [(10**4, 10**4), (10**4, 10**4)]), "work"),
    (case("one_hot", [Tensor((4,), "int32")], depth=10**9), "elements"),
    (case("relu", [(10**200, 10**200)]), "elements"),
]


@pytest.mark.parametrize(("one", "limit"), TOO_MUCH, ids=lambda x: getattr(x, "id", x))
def test_a_small_layer_can_need_too_much_alone_and_in_a_graph(one, limit):
    sketch = Sketch()
    inputs = [sketch.input(*tensor.shape, dtype=tensor.dtype) for tensor in one.inputs]
    graph = sketch.case(-sketch.place(one, inputs)[0])
    assert f"--max-{limit}" in Limits().refusal(one)
    assert f"--max-{limit}" in Limits().refusal(graph)


def test_real_layers_fit_the_defaults():
    vgg = [
        conv(64, 64, 224, 3, batch=10, pad=1),
        case("inner_product", [(10, 25088), (4096, 25088)]),
    ]
    fcn = [conv(64, 64, 698, 3, pad=1), conv(512, 4096, 22, 7)]
    filter_bank = case("conv", [(32, 1, 80000), (8, 1, 512)])
    documents = [record.case() for file in corpus() for record in file.cases]
    assert {Limits().refusal(one) for one in [*vgg, *fcn, filter_bank, *documents]} == {""}


@pytest.mark.parametrize(
    "one",
    [
        conv(8, 2, 64, 7),
        case("conv", [(1, 1, 4, 4), (1, 1, 1, 1)], pads=(300,) * 4, strides=(300, 300)),
        case("conv_transpose", [(1, 1, 3, 3), (1, 1, 1, 1)], strides=(300, 300), pads=(300,) * 4),
        case("interpolate", [(1, 1, 1, 600)], mode="linear", sizes=(600, 1)),
        case("sigmoid", [(500, 500)]),
    ],
    ids=lambda one: one.id,
)
def test_the_memory_is_right_within_a_factor_of_two(one):
    tracemalloc.start()
    try:
        expect(one, make_data(one, "normal", 0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / 2 < cost(one).memory < peak * 2
