"""What `compare` finds of a converter's planted mistakes, and how it fares beside other tools."""

import logging
import sys
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from planted_faults import SIDE, TOKENS, resnet18

import opparity

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
import deep_models as deep
import mistakes

COUNTS = {"ResNet-18": 48, "MiniLM": 30, "recurrent": 22}
"""The mistakes in each model. The recurrent net has room for no more."""


def _text(seed):
    ids = np.random.default_rng(seed).integers(1000, 20000, (1, TOKENS))
    mask = np.arange(TOKENS)[None] < TOKENS - 3
    return {"input_ids": ids, "attention_mask": mask * 1, "token_type_ids": 0 * ids}


def _timed(work):
    started = time.process_time()
    return work(), time.process_time() - started


def planted(minilm, resnet, scratch):
    source, converted, rows = scratch / "a.onnx", scratch / "b.onnx", defaultdict(Counter)
    recurrent = deep.recurrent_net(20, 32)
    image = np.random.default_rng(0).standard_normal((1, 3, SIDE, SIDE), np.float32)
    for (title, count), model, inputs in zip(
        COUNTS.items(),
        (resnet18(resnet), onnx.load(minilm), recurrent),
        ({"image": image}, _text(0), deep.inputs_of(recurrent)),
        strict=True,
    ):
        onnx.save(model, source)
        tries = ((kind, seed) for seed in range(100) for kind in mistakes.KINDS)
        made = ((kind, mistakes.planted(model, kind, seed)) for kind, seed in tries)
        # A mistake that is drawn twice counts once.
        seen = set()
        for kind, (faulty, name) in ((kind, pair) for kind, pair in made if pair):
            if (kind, name) not in seen:
                seen.add((kind, name))
                onnx.save(faulty, converted)
                report = opparity.compare(source, converted, inputs=inputs)
                wrong = [row.name for row in report.layers if row.status == "wrong"]
                if wrong != [name]:
                    print(f"{title}, {kind} in {name}: named {wrong}", file=sys.stderr)
                for row in (kind, title, "all"):
                    rows[row].update(planted=1, caught=int(bool(wrong)), alone=int(wrong == [name]))
            if len(seen) == count:
                break
    for row, counts in sorted(rows.items()):
        said = "{planted} planted, {caught} caught, {alone} named alone".format_map(counts)
        yield f"Mistakes: {row}", said


def quantised(minilm, scratch, least=20):
    """Follows the advice in the real runtime, and the ranking of `qdq_loss_debug` likewise."""
    import onnxruntime
    from onnxruntime import quantization
    from onnxruntime.quantization import qdq_loss_debug as debug

    logging.disable(logging.WARNING)
    converted, inputs, options = scratch / "int8.onnx", _text(0), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    class Samples(quantization.CalibrationDataReader):
        def __init__(self, count):
            self._samples = map(_text, range(count))

        def get_next(self):
            return next(self._samples, None)

    def ratio(kept):
        quantization.quantize_static(minilm, converted, Samples(4), nodes_to_exclude=list(kept))
        sessions = (onnxruntime.InferenceSession(x, options) for x in (minilm, converted))
        right, got = (session.run(None, inputs)[0] for session in sessions)
        return 10 * np.log10(np.square(right).sum() / np.square(got - right).sum())

    def debugged():
        found = []
        for path in (converted, minilm):
            debug.modify_model_output_intermediate_tensors(path, scratch / "all.onnx")
            found.append(debug.collect_activations(str(scratch / "all.onnx"), Samples(1)))
        weights = debug.compute_weight_error(debug.create_weight_matching(minilm, converted))
        errors = debug.compute_activation_error(debug.create_activation_matching(*found))
        return {name: error["qdq_err"] for name, error in errors.items()} | weights

    yield "Static int8 MiniLM, in ONNX Runtime", f"{ratio([]):.1f} dB"
    report, ours = _timed(lambda: opparity.compare(minilm, converted, inputs=inputs, min_snr=least))
    errors, theirs = _timed(debugged)
    yield "CPU time: compare; qdq_loss_debug", f"{ours:.1f} s; {theirs:.1f} s"
    kept, predicted = report.conversion.keep_in_float, report.conversion.predicted_snr
    yield (
        f"With compare's {len(kept)} layers in float",
        f"{ratio(kept):.1f} dB, for {predicted} predicted",
    )
    # It ranks tensors. One is in float once all the nodes that write or read it are.
    nodes = [x for x in onnx.load(minilm).graph.node if x.op_type not in ("Constant", "Shape")]
    worst = sorted(errors, key=errors.get)
    order = [*{x.name: 0 for name in worst for x in nodes if name in (*x.input, *x.output)}]
    for count in (len(kept), 2 * len(kept)):
        yield f"With qdq_loss_debug's first {count}", f"{ratio(order[:count]):.1f} dB"


def exported(scratch):
    """The same work for both: a module, exported to ONNX, and checked value by value."""
    import torch
    from torch.onnx.verification import verify_onnx_program

    layer = torch.nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    module = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False).eval()
    x, paths = torch.randn(1, TOKENS, 384), (scratch / "a.pt2", scratch / "b.onnx")
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(module, (x,), dynamo=True, verbose=False)
        program.save(paths[1])
        torch.export.save(torch.export.export(module, (x,)), paths[0])
        _, theirs = _timed(lambda: verify_onnx_program(program, compare_intermediates=True))
    report, ours = _timed(lambda: opparity.compare(*paths, inputs={"src": x.numpy()}))
    assert report.status == 0
    yield "CPU time: compare; torch.onnx.verification", f"{ours:.1f} s; {theirs:.1f} s"
