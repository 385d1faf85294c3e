"""Whether a runtime can read a user's file at all, which no test of single layers shows."""

import bisect
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opparity.harness.basics.errors import Unavailable
from opparity.harness.basics.text import as_utf8
from opparity.harness.dialects.dialect import Program, Unsupported
from opparity.harness.formats.ncnn import MAGIC
from opparity.harness.judging.attempt import now_and_then
from opparity.harness.readers.caffe import PROTOTXT, scanning
from opparity.harness.readers.caffe.entries import LayerEntry, states_of
from opparity.harness.readers.derive import format_of
from opparity.harness.readers.document import Document
from opparity.harness.readers.limits import Limits
from opparity.harness.readers.onnx_model import ONNX
from opparity.harness.readers.param import NCNN_PARAM
from opparity.harness.readers.param.lines import Line, header, layer_lines
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.tensor import Shape

PARSE_ERROR = re.compile(r"ParseError: (\d+):\d+ : (?:'.*': )?(.*)")
UNKNOWN_FIELD = re.compile(r'has no field named "(\w+)"')


@dataclass(frozen=True)
class Refusal:
    line: int
    """That of the layer, or else of the text, at which the runtime stops."""
    reason: str


def refusals(
    paths: Sequence[Path],
    limits: Limits,
    runner: Runner,
    names: Sequence[str],
    shapes: Mapping[str, Shape] | None = None,
) -> dict[str, dict[str, str]]:
    """Why files do not load, by back end and file name. `shapes` are those of `--input`."""
    found: dict[str, dict[str, str]] = {}
    for name, path in itertools.product(names, paths):
        if refused := refusal(path, limits, runner.runtime(name), shapes or {}):
            found.setdefault(name, {})[as_utf8(path.name)] = refused.reason
    return found


def refusal(
    path: Path, limits: Limits, runtime: Runtime, shapes: Mapping[str, Shape] | None = None
) -> Refusal | None:
    """Why the runtime cannot load the file. None if it can, or if it cannot be asked."""
    document = Document(path, limits, shapes or {}, will_run=shapes is not None)
    kind = format_of(document)
    ask = LOAD_TESTS.get(kind) if kind.dialect == runtime.dialect.name else None
    try:
        found = ask(document, runtime) if ask else None
    except (Unavailable, Unsupported):
        return None
    if runtime.deaths and shapes is not None and not found:
        found = Refusal(0, now_and_then(runtime.deaths[0]))
    whole = f"{runtime.name} cannot load the file"
    return found and Refusal(found.line, f"{whole}: {found.reason}")


def _of_prototxt(document: Document, runtime: Runtime) -> Refusal | None:
    """Tests a prototxt against the runtime's own schema, since its build may be a fork."""
    net = scanning.scan(document.text, document.limits.nesting)
    entries = [LayerEntry.of(item) for item in net.fields if scanning.is_layer(item)]
    state = states_of(net, entries)[0]
    nodes = [entry.node for entry in entries if entry.is_in(state)]
    reply = runtime.run(
        Program(net.text_of_fields, settings={"has": [n.type for n in nodes]}), runs=1
    )
    if error := PARSE_ERROR.match(reply.message):
        line, field = int(error[1]), UNKNOWN_FIELD.search(error[2])
        starts = [item.line for item in net.fields if item.line <= line]
        problem = f"it has no field {field[1]}" if field else f"it says: {error[2].rstrip('.')}"
        return Refusal(max(starts, default=line), f"{problem} (line {line})")
    old = next((entry.node.line for entry in entries if entry.is_old), None)
    if old and (net.all("layer") or runtime.backend.dialect == "prototxt.extended"):
        return Refusal(old, f"upgrade_net_proto_text must first convert `layers` (line {old})")
    for node, is_known in zip(nodes, reply.runs[0][0] if reply.runs else (), strict=False):
        if not is_known:
            return Refusal(node.line, f"it has no layer type {node.type} (line {node.line})")
    if runtime.backend.dialect != "prototxt.opencv":
        return None
    for node in (e.node for e in entries if not e.is_in(state) and e.node.type != "Dropout"):
        extra = f"{node.name} of another phase (line {node.line})"
        return Refusal(node.line, f"it ignores include and exclude, and would run {extra}")
    return Refusal(0, reply.message) if reply.kind == "refused" else None


def _of_param(document: Document, runtime: Runtime) -> Refusal | None:
    """Finds the layer that ncnn refuses by cutting the file shorter: it gives only a status."""
    lines, (start, _, blobs) = list(layer_lines(document)), header(document)
    made = sum(len(line.outputs) for line in lines)
    if blobs < made:  # it would write past its table of blobs, and return
        return Refusal(start, f"line {start} announces {blobs} blobs, but the layers give {made}")

    def refuses(text: str) -> bool:
        program = Program(text, {"weights": np.zeros(0, np.uint8)}, settings={"outputs": []})
        return "load_param returned" in runtime.run(program, runs=1).message

    if not refuses(_param(lines)):
        return None
    at = bisect.bisect(range(len(lines)), False, key=lambda n: refuses(_param(lines[: n + 1])))
    node, fields = lines[at].node, lines[at].fields
    for key in fields:
        if not refuses(_param([Line(node, {k: v for k, v in fields.items() if k != key})])):
            field = f"{key}={fields[key]}"[:40]
            return Refusal(node.line, f"it refuses {node.type}'s field {field} (line {node.line})")
    return Refusal(node.line, f"it has no layer {node.type} with these fields (line {node.line})")


def _param(lines: Sequence[Line]) -> str:
    rows = [str(MAGIC), f"{len(lines)} {sum(len(x.inputs) + len(x.outputs) for x in lines) + 1}"]
    for x in lines:
        counts, fields = f"{len(x.inputs)} {len(x.outputs)}", map("=".join, x.fields.items())
        rows.append(" ".join([x.node.type, x.node.name, counts, *x.inputs, *x.outputs, *fields]))
    return "\n".join([*rows, ""])


def _of_onnx(document: Document, runtime: Runtime) -> Refusal | None:
    """Has the runtime build the whole model, and run nothing. In `verify`, the first run tells."""
    if not document.will_run:
        return None
    # Importing onnx takes longer than checking a small net of another format.
    from opparity.harness.verifying.onnx_loading import whole_program

    if (program := whole_program(document)) is None:
        return None
    reply = runtime.run(program, runs=0)
    runtime.close()  # the build holds all the weights
    return None if reply.kind in ("outputs", "error") else Refusal(0, reply.message or reply.kind)


LOAD_TESTS = {PROTOTXT: _of_prototxt, NCNN_PARAM: _of_param, ONNX: _of_onnx}
