"""MindSpore source code, whole or in fragments, with or without its line breaks.

Such code constructs primitives and gives no shapes, but for those that `GetNext` feeds.
"""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opparity.harness.readers.document import Document, Skip, SourceNode, lacks_shape, need
from opparity.harness.readers.mindspore import literals
from opparity.harness.readers.mindspore.arguments import LAYERS, read_layer
from opparity.harness.readers.mindspore.values import DTYPES, Primitive, TypeName, Vague
from opparity.ops.case import Case
from opparity.ops.tensor import Tensor

MINDSPORE = re.compile(r"\b(?:import mindspore|from mindspore|nn\.Cell|ms\.float32|P\.GetNext)\b")
CONSTRUCTION = re.compile(
    r"(?:\b(\w{1,100}) ?= ?)?\b(?:(P|ops|operations|nn)\.([A-Z]\w*)|Primitive)\("
)
SETTING = re.compile(r"\b(on_value|off_value) ?= ?(?:ms\.)?Tensor\((-?\d{1,19}(?:\.\d*)?)")
KEYWORD = re.compile(r"(\w++) ?= ?(.*)")
AXIS_FIRST = ("OneHot", "Softmax", "LogSoftmax")
FEEDER = "GetNext"
INPUT = "x"


@dataclass(frozen=True)
class Construction:
    node: SourceNode
    is_cell: bool
    arguments: list[str]
    nearby: dict[str, object]
    """The defaults and constants on its line, by name."""


Feeds = list[tuple[int, list[Tensor]]]
"""The tensors that the code's `GetNext`s state, each with its line, in order."""


def nearest_feed(feeds: Feeds, line: int) -> tuple[int, list[Tensor]] | None:
    at = bisect.bisect_left(feeds, line, key=lambda feed: feed[0])
    return min(feeds[max(at - 1, 0) : at + 1], key=lambda feed: abs(feed[0] - line), default=None)


def recognises(document: Document) -> bool:
    return bool(MINDSPORE.search(document.text) and CONSTRUCTION.search(document.text))


def read(document: Document) -> None:
    found = list(_constructions(document))
    batches, labelled = Feeds(), Feeds()
    for construction in found:
        tensors = _fed(construction)
        if tensors and tensors[0].is_float:
            batches.append((construction.node.line, tensors))
            if len(tensors) > 1 and tensors[0].rank == 2 and not tensors[1].is_float:
                labelled.append((construction.node.line, tensors))
    if not batches:
        shape = document.input_shape(INPUT, None, found[0].node.line if found else 1)
        if shape is not None:
            batches.append((0, [Tensor(shape)]))
    for construction in found:
        node = construction.node
        if node.type in (FEEDER, "Primitive"):
            reason = "feeds data" if node.type == FEEDER else "names a primitive of the compiler"
            document.skip(node, reason, computes=False)
            continue
        with document.reading(node):
            _add(document, construction, batches, labelled)


def _constructions(document: Document) -> Iterator[Construction]:
    text = re.sub(r"[^\S\n]+", " ", document.text)
    line = position = 0
    nearby: dict[str, object] = {}
    for count, found in enumerate(CONSTRUCTION.finditer(text), 1):
        breaks = text.count("\n", position, found.start())
        if breaks or not line:
            start, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.start())
            nearby = _constants(text[start:] if end < 0 else text[start:end])
        line, position = (line or 1) + breaks, found.start()
        arguments = literals.enclosed(text, found.end() - 1)
        if arguments is None:
            raise document.error(line, f"the code is cut short: {found[0]} is not closed")
        document.limits.check("nesting", literals.nesting(arguments), f"{document.path}:{line}")
        document.limits.check("nodes", count, f"{document.path}:{line}")
        node = SourceNode(line, found[3] or "Primitive", found[1] or found[3] or "")
        items = literals.split(" ".join(arguments.split()))
        yield Construction(node, found[2] == "nn", items, nearby)


def _constants(line: str) -> dict[str, object]:
    pairs = re.findall(r"\b(\w{1,100}) ?= ?(-?\d{1,19})(?=[,)])", line) + SETTING.findall(line)
    return {name: literals.operand(value) for name, value in pairs}


def _fed(construction: Construction) -> list[Tensor]:
    if construction.node.type != FEEDER or len(construction.arguments) < 2:
        return []
    types, shapes = construction.arguments[:2]
    names = [name.rpartition(".")[2] for name in literals.split(types[1:-1])]
    match literals.operand(shapes):
        case tuple(listed) if len(listed) == len(names) and all(n in DTYPES for n in names):
            if all(isinstance(s, tuple) and all(type(n) is int for n in s) for s in listed):
                return [Tensor(s, DTYPES[name]) for s, name in zip(listed, names, strict=True)]
    return []


def _add(document: Document, construction: Construction, batches: Feeds, labelled: Feeds) -> None:
    node = construction.node
    need(not construction.is_cell, "a cell shows its primitives only in an IR dump")
    need(node.type in LAYERS, f"no operator stands for {node.type}")
    wants_labels = node.type == "OneHot" or "CrossEntropy" in node.type
    nearest = nearest_feed(labelled if wants_labels else batches, node.line)
    if nearest is None:
        raise Skip("no GetNext feeds logits and labels" if wants_labels else lacks_shape(INPUT))
    line, (x, *rest) = nearest
    assumed = [f"the inputs are those of the GetNext on line {line}"] if line else []
    operands: list[object] = [x]
    if node.type == "OneHot":
        operands = [rest[0], x.shape[-1]]
        assumed.append("the depth is the number of logits")
    elif wants_labels:
        operands.append(rest[0] if node.type.startswith("Sparse") else x)
    elif node.type == "Cast":
        operands.append(TypeName("float16"))
        assumed.append("the cast is to float16")
    elif LAYERS[node.type][0] == ["x", "y"]:
        operands.append(x)
        assumed.append("both operands have one shape")
    elif node.type.startswith("Reduce"):
        assumed.append("it reduces every axis")
    layer = read_layer(_primitive(construction), operands, Vague.UNKNOWN)
    if problem := Case.of(layer.op, layer.inputs).invalid:
        raise Skip(f"the only shapes in the code do not fit it: {problem}")
    # The code does not show its calls, but a dense loss takes the labels that OneHot has spread.
    spread = f"labels of line {line}, spread"
    reads = [f"input {at} of line {line}" for at in range(len(layer.inputs))]
    if node.type == "OneHot":
        reads = [f"input 1 of line {line}"]
    elif node.type == "SoftmaxCrossEntropyWithLogits":
        reads[1] = spread
    writes = [spread if node.type == "OneHot" else f"result of line {node.line}"]
    node = replace(node, reads=reads, writes=writes)
    document.add(node, layer.op, layer.inputs, assumed=[*assumed, *layer.assumed])
    if node.type != "OneHot":
        document.wiring.output(writes[0])


def _primitive(construction: Construction) -> Primitive:
    nearby = ("on_value", "off_value") if construction.node.type == "OneHot" else ()
    settings = {name: construction.nearby.get(name) for name in nearby}
    for argument in construction.arguments:
        keyword = KEYWORD.fullmatch(argument)
        if keyword is None and construction.node.type in AXIS_FIRST:
            keyword = KEYWORD.fullmatch(f"axis={argument}")
        if keyword is None:
            raise Skip(f"its argument {argument[:40]} has no keyword")
        value = literals.operand(keyword[2].replace("'", '"'))
        settings[keyword[1]] = construction.nearby.get(keyword[2], value)
    return Primitive(construction.node.type, tuple(settings.items()))
