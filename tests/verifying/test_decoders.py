"""A decoder's many inputs follow from one extent, and its blocks are named and folded."""

import deep_models as deep
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import model, node

import opparity as api
from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.named_axes import implied_shapes
from opparity.harness.readers.onnx_model.scope import head_sizes
from opparity.harness.report.layer_text import conclusion
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying.verification import prepared, recognised

BLOCKS = 5


def inputs(total):
    past = {f"past_key_values.{n}.key": ("batch", 1, "past", 4) for n in range(BLOCKS)}
    tokens = dict.fromkeys(("input_ids", "position_ids"), ("batch", "new"))
    return {**tokens, "attention_mask": ("batch", total), **past}


@pytest.mark.parametrize("total", ["total", "past + 1", "past + new", "new", None])
@pytest.mark.parametrize(
    ("given", "batch", "new", "past"),
    [
        ({"past": (0,)}, 1, 1, 0),
        ({"past": (7,)}, 1, 1, 7),
        ({"input_ids": (2, 3)}, 2, 3, 0),
        ({"input_ids": (2, 3), "past": (4,)}, 2, 3, 4),
        ({"input_ids": (2, 3), "attention_mask": (2, 8)}, 2, 3, 5),
        ({"input_ids": (2, 3), "attention_mask": (2, 3)}, 2, 3, 0),
        ({"past_key_values.2.key": (3, 1, 6, 4)}, 3, 1, 6),
    ],
)
def test_one_extent_sets_all_inputs(total, given, batch, new, past):
    shapes = implied_shapes(given, inputs(total), {})
    tokens, mask, pasts = (batch, new), (batch, past + new), (batch, 1, past, 4)
    assert list(map(shapes.get, inputs(total))) == [tokens, tokens, mask, *[pasts] * BLOCKS]


@pytest.mark.parametrize(
    ("axes", "given", "shapes"),
    [
        (("n", "2*n + 1"), {"n": (0,)}, {"a": (0,), "b": (1,)}),
        (("n", "2*n + 1"), {"b": (7,)}, {"a": (3,), "b": (7,)}),
        (("n", "n / 2"), {"n": (8,)}, {"a": (8,), "b": (4,)}),
        (("n", "(n//2)"), {"a": (9,)}, {"a": (9,), "b": (4,)}),
        *((("n", odd), {"n": (9,)}, {"a": (9,)}) for odd in ("n**n**n**n", "n//0", "n-10", "n +")),
    ],
)
def test_an_extent_may_be_an_expression(axes, given, shapes):
    assert implied_shapes(given, {"a": axes[:1], "b": axes[1:]}, {}) == shapes


def test_a_named_extent_must_agree_with_the_inputs():
    with pytest.raises(BadInput, match="new is 3 in an input, not 4"):
        implied_shapes({"input_ids": (1, 3), "new": (4,)}, inputs("total"), {})


def test_attention_tells_the_head_size_that_the_file_leaves_open():
    attention = node("GroupQueryAttention", "q k v past", "y", num_heads=3)
    graph = model([attention], {"past": (1, 1, "n", "width")}).graph
    graph.value_info.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, ("b", 1, 24)))
    assert head_sizes(graph) == {"width": 8}


@pytest.fixture(params=["path", "name_scopes", "namespace"])
def decoder(request, tmp_path):
    """Each block scales its past, appends to it, and adds up what the mask lets through."""
    n = deep.Net()
    x = n("Add", *(n("Gather", n.matrix(9, 4, terms=1), f"{x}_ids") for x in ("input", "position")))
    mask = n("Unsqueeze", n("Cast", "attention_mask", to=TensorProto.FLOAT), [1])
    for block in range(BLOCKS):
        past = n("Squeeze", n("Neg", f"past_key_values.{block}.key"), [1])
        mixed = n("MatMul", mask, n("Concat", past, x, axis=1))
        x = n("MatMul", n("Tanh", n("Add", x, mixed)), n.matrix(4, 4, terms=4))
        scopes = ["", "layers", f"layers.{block}", f"layers.{block}.down_proj", "linear"]
        own, kind = n.nodes[-1], request.param
        own.name = f"node_linear_{block}"
        if kind == "path":
            own.name = f"/layers/layers.{block}/down_proj/MatMul"
        elif kind == "name_scopes":
            own.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
        else:
            own.metadata_props.add(key=kind, value="/".join(f"{s}: a.Class" for s in scopes))
    kinds = {
        name: (TensorProto.FLOAT if axes[2:] else TensorProto.INT64, axes)
        for name, axes in inputs("past + 1").items()
    }
    (tmp_path / "llm.onnx").write_bytes(n.model(kinds, x).SerializeToString())
    return tmp_path / "llm.onnx"


only_once = pytest.mark.parametrize("decoder", ["path"], indirect=True)


@only_once
@pytest.mark.parametrize("past", [0, 3])
def test_derive_reads_every_layer_from_one_extent(decoder, past):
    (message,) = derive([decoder]).lacking_inputs
    assert "--input input_ids=1x32" in message
    derived = derive([decoder], {"past": (past,)})
    assert not derived.lacking_inputs and not any(each.computes for each in derived.skipped)
    assert (1, past + 1, 4) in {c.outputs[0].shape for c in derived.cases if c.op.name == "concat"}


@only_once
def test_generated_tokens_follow_the_past(decoder):
    with Runner() as runner:
        given = {"past": (4,), "new": (3,)}
        opened, _ = prepared(*recognised(decoder, Limits(), Settings()), None, given, runner, [])
    assert opened.feeds["position_ids"].tolist() == [[4, 5, 6]]
    assert opened.feeds["attention_mask"].tolist() == [[1] * 7]
    assert set(opened.feeds["input_ids"].flat) <= set(range(9))


@only_once
@pytest.mark.runtime("onnxruntime")
def test_only_an_empty_past_may_be_left_out(decoder):
    prompt = {"input_ids": [[5, 2]], "position_ids": [[0, 1]], "attention_mask": [[1, 1]]}
    assert api.verify(decoder, inputs=prompt, backend="onnxruntime").status == 0
    step = {**prompt, "attention_mask": np.ones((1, 5), int)}
    with pytest.raises(ValueError, match=r"past_key_values\.0-4\.key is missing"):
        api.verify(decoder, inputs=step, backend="onnxruntime")
    assert api.verify(decoder, inputs=step, input={"past": 3}, backend="onnxruntime").status == 0


@pytest.mark.runtime("onnxruntime")
def test_a_wrong_block_is_named_and_stays_out_of_the_fold(decoder, tmp_path):
    names = [o.name for c in derive([decoder], {"past": (1,)}).cases for o in c.origins]
    names = sorted(name for name in names if "linear" in name or "down_proj" in name)

    def verified(*blocks):
        def fault(graph):
            for block in blocks:
                deep.scaled_weight(names[block], 1e-2)(graph)

        with deep.injected(fault):
            return api.verify(decoder, input={"past": 1}, backend="onnxruntime", report=tmp_path)

    report = verified(2)
    assert deep.named(report) == {names[2]}
    said, page = conclusion(report, None), (tmp_path / "index.html").read_text()
    assert "wrong: layers.2.down_proj/" in said and names[2] in said
    assert "layers.{0-1,3-4}.down_proj/" in page and "layers.0-4.down_proj" not in page
    assert "wrong: layers.1-3.down_proj/" in conclusion(verified(1, 2, 3), None)
