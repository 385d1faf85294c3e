"""From what the user gave to a model that is ready to be judged."""

import dataclasses
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import as_utf8
from opparity.harness.readers.caffe import PROTOTXT
from opparity.harness.readers.document import Document, Format
from opparity.harness.readers.foreign import CAFFE, NCNN, what_else
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.onnx_model import ONNX
from opparity.harness.readers.param import NCNN_PARAM
from opparity.harness.readers.pytorch import PT2
from opparity.harness.running.plan import as_skipped
from opparity.harness.verifying.caffe_file import CaffeFile
from opparity.harness.verifying.inputs import Given
from opparity.harness.verifying.large_weights import largest_part
from opparity.harness.verifying.model import Ask, ModelFile
from opparity.harness.verifying.ncnn_file import NcnnFile
from opparity.harness.verifying.pt2_file import Pt2File
from opparity.ops.oracle.precisions import in_each
from opparity.ops.suite.casefile import Skipped
from opparity.ops.tensor import DTypes

NETS: dict[Format, type[CaffeFile | NcnnFile]] = {PROTOTXT: CaffeFile, NCNN_PARAM: NcnnFile}
VERIFIED = (ONNX, *NETS, PT2)


def opened(
    document: Document, kind: Format, weights: Path | None, given: Given, ask: Ask, seed: int
) -> ModelFile:
    """The model with its weights and inputs. A first run tells shapes after unknown layers."""
    try:
        if kind is ONNX:
            # Importing onnx takes longer than verifying a small net of another format.
            from opparity.harness.verifying.onnx_file import OnnxFile

            if weights:
                raise BadInput(f"{document.path}: an ONNX model holds its weights; omit --weights")
            return OnnxFile(document, given, seed, ask)
        if kind is PT2:
            if weights:
                raise BadInput(f"{document.path}: a .pt2 holds its weights; omit --weights")
            return Pt2File(document, given, seed)
        if weights:
            _require_weights(weights, kind.weights == "caffemodel", document.limits)
        model = NETS[kind](document, weights, given, seed)
        lines = {node.line for node in document.skipped if node.computes and not node.follows}
        if any(node.follows in lines for node in document.skipped):
            values = model.written_on(lines)
            seen = zip(model.given(values), ask(model.exposing(values)), strict=False)
            if shapes := {model.title(v): array.shape for v, array in seen if v in values}:
                document = Document(document.path, document.limits, shapes)
                model = NETS[kind](document, weights, given, seed)
        return model
    except OSError as failure:
        raise BadInput(f"{failure.filename}: {failure.strerror}") from None


def _require_weights(path: Path, is_caffe: bool, limits: Limits) -> None:
    """Refuses what is surely no weights file. Raw floats can look like anything."""
    limits.check("file_mb", path.stat().st_size / 2**20, str(path))
    if not path.is_file():
        raise BadInput(f"{path}: not a regular file")
    other = what_else(path) or ""
    if other == (NCNN if is_caffe else CAFFE) and (is_caffe or path.suffix == ".caffemodel"):
        raise BadInput(f"{path}: this is {other.partition(';')[0]}, of another format's net")
    if "LFS" in other or (is_caffe and any(word in other for word in ("pickle", "archive"))):
        raise BadInput(f"{path}: this is {other}")


def narrow(model: ModelFile, precisions: DTypes) -> None:
    """Puts the layers' cases into the `--precision` in which a runtime's option runs the file."""
    if len(precisions) > 1:
        raise BadInput("verify takes one --precision at a time")
    own = {layer.case.precision for layer in model.layers}
    if not precisions or precisions[0] in own:
        return
    if own != {"float32"}:
        raise BadInput(f"--precision: {model.document.path} is in {', '.join(sorted(own))} already")
    model.narrowed, document = precisions[0], model.document
    cases = {id(case): in_each([case], precisions)[0] for case in document.cases}
    model.layers = [dataclasses.replace(x, case=cases[id(x.case)]) for x in model.layers]
    document.cases[:] = cases.values()


def set_aside(model: ModelFile, has_inputs: bool) -> list[Skipped]:
    """Takes the layers that cannot be judged out of the model, and returns all such nodes."""
    document = model.document
    reasons = {id(case): "it is not in the net's TEST phase" for case in document.cases}
    for layer in model.layers:
        case, origin = layer.case, layer.case.origins[0]
        if case.invalid and has_inputs:
            problem = f"{origin.name} does not fit the shape of the input: {case.invalid}"
            raise document.error(origin.line, problem)
        how = origin.unspecified and f"the standard leaves the result open: {origin.unspecified}"
        reasons[id(case)] = case.invalid or how or document.limits.refusal(largest_part(case))
        if model.narrowed and not case.is_narrow and any(t.is_float for t in case.outputs):
            reasons[id(case)] = f"the operator has no bound in {model.narrowed}"
        if reasons[id(case)]:
            document.wiring.read_elsewhere.update(filter(None, layer.reads))
    model.layers = [layer for layer in model.layers if not reasons[id(layer.case)]]
    aside = (case for case in document.cases if reasons[id(case)])
    nodes = [*document.skipped, *(n for c in aside for n in as_skipped(c, reasons[id(c)]))]
    nodes = list(dict.fromkeys(nodes))  # a loop repeats them
    lines = [f"  {document.path}:{n.line}: {n.type}: {n.reason}" for n in nodes if n.computes]
    if not model.layers and (not lines or any("--max-" in line for line in lines)):
        raise BadInput("\n".join([f"{document.path}: no layer can be tested", *lines[:20]]))
    return [dataclasses.replace(node, document=as_utf8(node.document)) for node in nodes]
