"""ONNX Runtime's own float operators, without the runtime."""

import subprocess
import sys

import fused_models as fused
import numpy as np
import pytest
from onnx_models import document_of

from opparity.ops.oracle.expected import expect


def grouped(n, *others, **attributes):
    operands = *[(1, 1, 8)] * 3, *[(1, 1, 4, 8)] * 2, fused.ints(2), n.constant(np.int32(3))
    heads = {"num_heads": 1, "kv_num_heads": 1}
    n.add("GroupQueryAttention", *operands, *others, outputs="ykv", **heads | attributes)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda n: grouped(n, sliding_window_cache=1), "attribute sliding_window_cache"),
        (lambda n: grouped(n, k_quant_type="PER_TENSOR"), "attribute k_quant_type"),
        (lambda n: grouped(n, *[None] * 9, fused.ints(1)), "operand query_seqlens"),
        (lambda n: grouped(n, *[None] * 10, fused.ints(1)), "17 of its operands"),
        (lambda n: grouped(n, of_a_later_release=1), "of_a_later_release"),
        (lambda n: grouped(n, do_rotary=1), "lacks its operand cos_cache"),
        (lambda n: grouped(n, num_heads=0), "heads"),
        (lambda n: n.add("Attention", (1, 2, 4), (4, 12), num_heads=1, do_rotary=1), "do_rotary"),
        (lambda n: n.add("FusedGemm", (2, 2), (2, 2), activation="ScaledTanh"), "ScaledTanh"),
        (lambda n: n.add("LayerNormalization", (2, 2), (2,), stash_type=10), "stash_type"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(write, words, tmp_path):
    (skipped,) = document_of(fused.net_of(write).model(), tmp_path).skipped
    assert words in skipped.reason and not skipped.invalid


def test_a_shared_buffer_is_specified_only_up_to_the_last_token(tmp_path):
    net = fused.net_of(lambda n: grouped(n, k_quant_type="NONE"))
    (case,) = document_of(net.model(), tmp_path).cases
    literals = case.op.literals()
    values = [
        literals.get(at, np.full(x.shape, 2 if x.dtype == "int32" else x.rank, x.dtype))
        for at, x in enumerate(case.inputs)
    ]
    # Two rows of the past, which holds fours, then the new one of threes.
    keys = next(y for y in expect(case, values) if y.value.ndim == 4)
    assert keys.value[0, 0, :3, 0].tolist() == [4, 4, 3]
    assert keys.tolerance[0, 0, :, 0].tolist() == [0, 0, 0, np.inf]


def test_the_declared_schemas_leave_the_reference_evaluator_working():
    program = "import opparity.harness.readers.onnx_model.graph, onnx.reference"
    subprocess.run([sys.executable, "-c", program], check=True)
