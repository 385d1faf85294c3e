"""Reads a prototxt, and infers its blobs' shapes layer by layer."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from opparity.harness.formats.prototxt.layer import Layer
from opparity.harness.formats.prototxt.meanings import meaning_of
from opparity.harness.formats.prototxt.schema import PHASE, integer
from opparity.harness.formats.prototxt.syntax import Field, Malformed, Message
from opparity.harness.readers.caffe import scanning, sources, untested
from opparity.harness.readers.caffe.recording import malformed_is_bad_input, record
from opparity.harness.readers.document import Document, Node, Skip, lacks_shape
from opparity.ops.case import Case
from opparity.ops.tensor import OutOfScope, Shape

MOST_AXES = 32
UPGRADED = "the old `layers` syntax is upgraded, which Relay's importer needs done beforehand"


@dataclass(frozen=True)
class Unknown:
    """A blob without a shape. Every layer that depends on it is skipped for the same reason."""

    reason: str


Blobs = dict[str, Shape | Unknown]


@dataclass(frozen=True)
class State:
    """What a layer's `include` and `exclude` rules ask about."""

    phase: str
    level: int
    stages: frozenset[str]

    def meets(self, rule: Message) -> bool:
        return (
            all(PHASE(phase) == self.phase for phase in rule.all("phase"))
            and all(integer(level) <= self.level for level in rule.all("min_level"))
            and all(integer(level) >= self.level for level in rule.all("max_level"))
            and self.stages.issuperset(rule.texts("stage"))
            and self.stages.isdisjoint(rule.texts("not_stage"))
        )

    def includes(self, layer: Message) -> bool:
        included, excluded = (
            [self.meets(rule.block) for rule in layer.all(name)] for name in ("include", "exclude")
        )
        return any(included) if included else not any(excluded)


@dataclass(frozen=True)
class Entry:
    node: Node
    layer: Message
    assumed: tuple[str, ...]

    @classmethod
    def of(cls, item: Field) -> "Entry":
        layer = item.block
        blobs = layer.texts("bottom"), layer.texts("top")
        if item.name == "layer":
            return cls(Node(item.line, layer.text("type"), layer.text("name"), *blobs), layer, ())
        named = sources.merged(layer, "layer") if layer.all("layer") else layer
        layer_type = scanning.upgraded_type(named.text("type"))
        return cls(Node(item.line, layer_type, named.text("name"), *blobs), layer, (UPGRADED,))


@dataclass
class Walk:
    """One phase's net. A layer goes into the ledger from the first phase that has it."""

    document: Document
    state: State
    blobs: Blobs = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)
    """What is left of these at the end are the net's outputs."""

    def source(self, name: str, stated: Shape | None, line: int, counts: bool) -> None:
        if stated is not None and min(stated, default=1) <= 0:
            stated = None
        if counts:
            shape = self.document.input_shape(name, stated, line)
        else:
            shape = self.document.input_shapes.get(name, stated)
        if shape is not None and len(shape) > MOST_AXES:
            raise Malformed(line, f"a blob has at most {MOST_AXES} axes, not {len(shape)}")
        self.blobs[name] = Unknown(lacks_shape(name)) if shape is None else shape

    def data_layer(self, entry: Entry, counts: bool) -> None:
        node, tops = entry.node, entry.layer.texts("top")
        stated = sources.SOURCES[node.type](entry.layer) if node.type in sources.SOURCES else []
        # The other phase's data goes by the same names, and one message is enough.
        asks = counts and not self.document.used_inputs.issuperset(tops)
        for index, top in enumerate(tops):
            shape = stated[index] if index < len(stated) else None
            if index == 1 and node.type in sources.LABELLED:
                images = self.blobs[tops[0]]
                if isinstance(images, Unknown):
                    self.document.used_inputs.add(top)
                    self.blobs[top] = self.document.input_shapes.get(top, images)
                    continue
                shape = images[:1]
            self.source(top, shape, node.line, asks)
        if counts:
            self.document.skip(node, "an input of the net", computes=False)

    def visit(self, entry: Entry, counts: bool) -> None:
        node, names = entry.node, entry.layer.texts("bottom")
        self.unread.difference_update(names)
        self.unread.update(node.writes)
        if not counts or not names:
            self.document.wiring.add_untested((), node.writes)
        elif node.type == "Split":
            for top in node.writes:
                self.document.wiring.alias(top, names[0])
        if not names and entry.layer.all("top"):
            self.data_layer(entry, counts)
            return
        bottoms = [self.blobs.get(n, Unknown(f"no earlier layer has the top {n}")) for n in names]
        known = [shape for shape in bottoms if not isinstance(shape, Unknown)]
        unknown = next((shape for shape in bottoms if isinstance(shape, Unknown)), None)
        tops: Sequence[Shape] = []
        try:
            if unknown:
                raise Skip(unknown.reason)
            tops = self.compute(entry, known, counts)
            unknown = Unknown(f"follows {node.name} on line {node.line}, which is invalid")
        except (Skip, OutOfScope) as reason:
            computes = node.type not in untested.BOOKKEEPING
            if counts:
                why = str(reason) if computes else "only passes blobs on"
                self.document.skip(node, why, computes=computes)
            if known and not unknown:
                tops = untested.top_shapes(node.type, entry.layer, known)
        unknown = unknown or Unknown(f"follows {node.name} on line {node.line}, of unknown shape")
        for index, top in enumerate(entry.layer.texts("top")):
            self.blobs[top] = tops[index] if index < len(tops) else unknown

    def compute(self, entry: Entry, bottoms: Sequence[Shape], counts: bool) -> list[Shape]:
        if entry.layer.all("layer"):
            raise Skip("is in Caffe's oldest syntax; convert the file with upgrade_net_proto_text")
        layer = Layer.of(entry.node.type, entry.layer, bottoms, self.state.phase)
        if counts:
            return record(self.document, entry.node, layer, assumed=entry.assumed)
        meaning = meaning_of(layer)
        return meaning.top_shapes(layer, Case.of(meaning.op, meaning.inputs))


def recognises(document: Document) -> bool:
    return scanning.MARK.search(document.text) is not None


def read(document: Document) -> None:
    blob_shapes(document)


def blob_shapes(document: Document) -> Blobs:
    """Account for every layer, and return the blobs of the TEST phase."""
    with malformed_is_bad_input(document):
        net = scanning.scan(document.text, document.limits.nesting)
        entries = [Entry.of(item) for item in net.fields if item.name in ("layer", "layers")]
        if not entries:
            raise Malformed(document.text.count("\n") + 1, "the net has no layer; is it truncated?")
        stated = sources.merged(net, "state")
        level = [0, *map(integer, stated.all("level"))][-1]
        left = set(range(len(entries)))
        test, train = (
            Walk(document, State(phase, level, frozenset(stated.texts("stage"))))
            for phase in ("TEST", "TRAIN")
        )
        for walk in (test, train):
            if left:
                walk_phase(walk, net, entries, left)
        for index in sorted(left):
            document.skip(entries[index].node, "its include and exclude rules leave it out")
        document.skipped.sort(key=lambda skipped: skipped.line)
        return test.blobs


def walk_phase(walk: Walk, net: Message, entries: Sequence[Entry], left: set[int]) -> None:
    for name, shape in sources.net_inputs(net):
        walk.source(name.text, shape, name.line, counts=walk.state.phase == "TEST")
    for index, entry in enumerate(entries):
        included = False
        with contextlib.suppress(OutOfScope):  # a fork's phase
            included = walk.state.includes(entry.layer)
        if included:
            walk.visit(entry, counts=index in left)
            left.discard(index)
    for blob in sorted(walk.unread):
        walk.document.wiring.output(blob)
