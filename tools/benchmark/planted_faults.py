"""What `verify` finds of faults that are planted in ONNX Runtime, beside `allclose`."""

import contextlib
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from opparity.harness.dialects.dialect import Program
from opparity.harness.running.runner import Runner
from opparity.harness.verifying import verify

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
import deep_models as deep
import planted

EACH = 5
"""The faults of one way and size in one model."""
TOKENS, SIDE = 16, 64
TOLERANCES = (1e-5, 1e-3, 1e-2)
"""Each is both rtol and atol."""


def resnet18(path):
    """From timm's weights, which are all float32 but for counters."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    index, n = json.loads(content[8:start]), deep.Net()

    def weight(name):
        first, last = index[name]["data_offsets"]
        return np.frombuffer(content[start + first : start + last], "f4").reshape(
            index[name]["shape"]
        )

    def convolved(x, conv, norm, stride=1):
        filters = weight(f"{conv}.weight")
        y = n("Conv", x, filters, pads=[filters.shape[2] // 2] * 4, strides=[stride] * 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        return n("BatchNormalization", y, *(weight(f"{norm}.{part}") for part in parts))

    x = n("Relu", convolved("image", "conv1", "bn1", 2))
    x = n("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for n.scope in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
        at, halves = n.scope, f"{n.scope}.downsample.0.weight" in index
        y = n("Relu", convolved(x, f"{at}.conv1", f"{at}.bn1", 1 + halves))
        x = convolved(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if halves else x
        x = n("Relu", n("Add", convolved(y, f"{at}.conv2", f"{at}.bn2"), x))
    pooled = n("Flatten", n("GlobalAveragePool", x))
    scores = n("Gemm", pooled, weight("fc.weight"), weight("fc.bias"), transB=1)
    return n.model({"image": (TensorProto.FLOAT, [1, 3, SIDE, SIDE])}, scores)


def _models(minilm, resnet):
    rng, recurrent = np.random.default_rng(0), deep.recurrent_net(100, 64)
    ids, mask = rng.integers(1000, 20000, (1, TOKENS)), np.arange(TOKENS)[None] < TOKENS - 3
    text = {"input_ids": ids, "attention_mask": mask * 1, "token_type_ids": 0 * ids}
    for model, inputs in (
        (recurrent, deep.inputs_of(recurrent)),
        (resnet18(resnet), {"image": rng.standard_normal((1, 3, SIDE, SIDE), np.float32)}),
        (onnx.load(minilm), text),
    ):
        yield model, "float32", inputs
        narrow = {k: x.astype("f2") if x.dtype.kind == "f" else x for k, x in inputs.items()}
        yield planted.in_float16(model), "float16", narrow


def figures(minilm, resnet, scratch):
    """`allclose` compares one run with OpenVINO's, so it can name no layer and no culprit."""
    rows, path = defaultdict(Counter), scratch / "model.onnx"
    with Runner() as runner:
        for model, dtype, inputs in _models(minilm, resnet):
            path.write_bytes(model.SerializeToString())
            program = Program("", {"model": np.fromfile(path, np.uint8)}, inputs)
            other = runner.runtime("openvino").run(program).runs[0][0].astype(float)
            windows = planted.windows_of(path, inputs)
            for fault in (None, *planted.faults(model, dtype, EACH)):
                with deep.injected(fault) if fault else contextlib.nullcontext():
                    got = runner.runtime("onnxruntime").run(program, runs=1).runs[0][0]
                    report = verify(path, None, inputs, ["onnxruntime"])
                seen = Counter({t: not np.allclose(got, other, t, t) for t in TOLERANCES})
                seen.update(planted=1, caught=bool(deep.named(report)))
                seen.update(located=bool(fault) and planted.is_located(fault, report, windows))
                size = "NaN" if fault and np.isnan(fault.error) else fault and f"{fault.error:.0e}"
                for row in (
                    (f"{size} in {dtype}", fault.way, "all") if fault else [f"none, {dtype}"]
                ):
                    rows[row].update(seen)
                if fault and not seen["located"]:
                    what = "Not located" if seen["caught"] else "Missed"
                    print(f"{what}: {fault.node}, {size}, {dtype}, {fault.way}", file=sys.stderr)
    for name, counts in sorted(rows.items()):
        ours = f"`verify` {counts['caught']} of {counts['planted']}, {counts['located']} located"
        theirs = ", ".join(f"{counts[t]} at {t:.0e}" for t in TOLERANCES)
        yield f"Alarms at planted faults: {name}", f"{ours}; `allclose` {theirs}"
