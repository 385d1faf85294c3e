"""Reads a prototxt, and infers its blobs' shapes layer by layer."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from opparity.harness.formats.prototxt.layer import Layer
from opparity.harness.formats.prototxt.meanings import RULES, meaning_of
from opparity.harness.formats.prototxt.schema import Refused, require_valid
from opparity.harness.formats.prototxt.syntax import Malformed, Message
from opparity.harness.formats.prototxt.vocabulary import TYPES, Foreign
from opparity.harness.readers.caffe import scanning, sources, untested
from opparity.harness.readers.caffe.entries import LayerEntry, State, homes, states_of
from opparity.harness.readers.caffe.recording import malformed_is_bad_input, record
from opparity.harness.readers.document import Document, SourceNode, lacks_shape
from opparity.ops.case import Case
from opparity.ops.tensor import OutOfScope, Shape

MOST_AXES = 32
UPGRADED = "the old `layers` syntax is upgraded, which Relay's importer needs done beforehand"
OLDEST = "is in Caffe's oldest syntax; convert the file with upgrade_net_proto_text"


@dataclass(frozen=True)
class UnknownBlob:
    """A blob without a shape. Every layer that depends on it is skipped for the same reason."""

    reason: str
    line: int
    """That of the layer or input which is the cause."""

    @classmethod
    def after(cls, node: SourceNode, top: str, what: str) -> "UnknownBlob":
        cause = f"{node.name or node.type} on line {node.line}"
        return cls(f"follows {cause}, {what}; {supply(top)}", node.line)


BlobShape = Shape | UnknownBlob


def supply(name: str) -> str:
    return f"supply the shape with --input {shlex.quote(f'{name}=SHAPE')}"


def lacking(name: str, stated: Shape | None) -> str:
    axes = [extent if extent > 0 else None for extent in stated or ()]
    match axes:
        case [int(batch), None, int(height), int(width)]:  # only the database knows
            option = shlex.quote(f"{name}={batch}x3x{height}x{width}")
            declared = f"[{batch}, channels, {height}, {width}]"
            return f"the input {name} has open axes, {declared}; for colour, use --input {option}"
    return lacks_shape(name, axes)


@dataclass
class NetWalk:
    """The net in one state. Only the layers whose home it is go into the ledger."""

    document: Document
    state: State
    homes: dict[LayerEntry, State]
    blobs: dict[str, BlobShape] = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)
    """What is left of these at the end are the net's outputs."""

    def run(self, net: Message, entries: Sequence[LayerEntry]) -> None:
        for name, shape in sources.net_inputs(net):
            self.source(name.text, shape, name.line, is_needed=True)
        for entry in entries:
            if entry.is_in(self.state):
                self.visit(entry)
        for blob in sorted(self.unread):
            self.document.wiring.output(blob)

    def counts(self, entry: LayerEntry) -> bool:
        return self.homes[entry] == self.state

    def skip(self, entry: LayerEntry, why: OutOfScope | UnknownBlob) -> None:
        node, invalid = entry.node, isinstance(why, Refused)
        if not self.counts(entry):
            return
        if node.type in untested.BOOKKEEPING and not invalid:
            self.document.skip(node, "only passes blobs on", computes=False)
        elif isinstance(why, UnknownBlob):
            self.document.skip(node, why.reason, follows=why.line)
        else:
            self.document.skip(node, str(why), invalid=invalid)

    def source(self, name: str, stated: Shape | None, line: int, is_needed: bool) -> None:
        """An extent of 0 or less is open. A shape that `is_needed` is asked for, once."""
        document = self.document
        is_whole = stated is not None and min(stated, default=1) > 0
        shape = document.input_shapes.get(name, stated if is_whole else None)
        if shape is None and is_needed and name not in document.used_inputs:
            document.lacking_inputs.append(f"{document.path}:{line}: {lacking(name, stated)}")
        document.used_inputs.add(name)
        if shape is not None and len(shape) > MOST_AXES:
            raise Malformed(line, f"a blob has at most {MOST_AXES} axes, not {len(shape)}")
        self.blobs[name] = UnknownBlob(lacking(name, stated), line) if shape is None else shape

    def data_layer(self, entry: LayerEntry) -> None:
        """Labels and boxes reach only a few layers, so the rest can be read without them."""
        node, document = entry.node, self.document
        stated = sources.SOURCES[node.type](entry.layer) if node.type in sources.SOURCES else []
        for index, top in enumerate(node.writes):
            shape = stated[index] if index < len(stated) else None
            if index == 1 and node.type in sources.LABELLED:
                images = self.blobs[node.writes[0]]
                shape = None if isinstance(images, UnknownBlob) else images[:1]
            is_needed = self.counts(entry) and (index == 0 or node.type == "Input")
            self.source(top, shape, node.line, is_needed)
        if not self.counts(entry):
            return
        try:
            entry.check()
        except Refused as refusal:
            self.skip(entry, refusal)
            return
        except Foreign as foreign:
            document.warnings.append(f"{document.path}:{node.line}: {foreign}")
        document.skip(node, "an input of the net", computes=False)

    def visit(self, entry: LayerEntry) -> None:
        node, wiring = entry.node, self.document.wiring
        self.unread.difference_update(node.reads)
        self.unread.update(node.writes)
        if not self.counts(entry) or not node.reads:
            wiring.add_untested((), node.writes)
        elif node.type == "Split":
            for top in node.writes:
                wiring.alias(top, node.reads[0])
        if node.writes and not node.reads and node.type not in RULES:
            self.data_layer(entry)
            return
        for name in node.reads:
            if name not in self.blobs and (given := self.document.value_shape(name)) is not None:
                self.source(name, given, node.line, is_needed=False)
        tops, cause = self.compute(entry)
        for index, top in enumerate(node.writes):
            lost = cause if isinstance(cause, UnknownBlob) else UnknownBlob.after(node, top, cause)
            self.write(node, top, tops[index] if index < len(tops) else lost)

    def write(self, node: SourceNode, top: str, blob: BlobShape) -> None:
        """`--input` stands in only where the shape cannot be inferred."""
        given = self.document.value_shape(top)
        if given is not None and isinstance(blob, UnknownBlob):
            self.source(top, given, node.line, is_needed=False)
            return
        if given not in (None, blob) and top not in self.blobs and isinstance(blob, tuple):
            problem = f"--input {top} is not used, since the layer gives {list(blob)}"
            self.document.warnings.append(f"{self.document.path}:{node.line}: {problem}")
        self.blobs[top] = blob

    def compute(self, entry: LayerEntry) -> tuple[Sequence[Shape], UnknownBlob | str]:
        """The shapes of the first tops, and why any others have none."""
        node = entry.node
        bottoms = [self.blobs.get(name) for name in node.reads]
        shapes = untested.bottom_shapes(
            node.type, entry.layer, [blob if isinstance(blob, tuple) else None for blob in bottoms]
        )
        known = [shape for shape in shapes if shape is not None]
        pairs = zip(bottoms, shapes, strict=True)
        unknown = next(
            (b for b, shape in pairs if shape is None and isinstance(b, UnknownBlob)), None
        )
        tops, what = None, "of unknown shape"
        try:
            self.check(entry)
            if unknown is None:
                return self.case_shapes(entry, known, self.counts(entry)), "which is invalid"
            self.skip(entry, unknown)
        except OutOfScope as why:
            self.skip(entry, why)
            what = "which is invalid" if isinstance(why, Refused) else what
            if isinstance(why, Foreign) and why.keeps_shape and known == shapes:
                tops = self.stock_shapes(entry, known)
        return tops or untested.top_shapes(node, entry.layer, shapes), unknown or what

    def check(self, entry: LayerEntry) -> None:
        """What keeps a layer from being a case whatever its shapes."""
        node = entry.node
        if entry.is_old and entry.layer.all("layer"):
            raise OutOfScope(OLDEST)
        if node.type in TYPES or node.type in RULES or entry.refusal:
            entry.check()
        require_valid(node.type, "has no type")
        for name in node.reads:
            require_valid(
                name in self.blobs, f"no earlier layer has the top {name}; {supply(name)}"
            )
        if node.type not in RULES:
            raise OutOfScope(f"no operator stands for the layer type {node.type}")

    def case_shapes(self, entry: LayerEntry, bottoms: Sequence[Shape], counts: bool) -> list[Shape]:
        layer = Layer.of(entry.node.type, entry.layer, bottoms, self.state.phase)
        if counts:
            return record(self.document, entry.node, layer, assumed=[UPGRADED] * entry.is_old)
        meaning = meaning_of(layer)
        return meaning.top_shapes(layer, Case.of(meaning.op, meaning.inputs))

    def stock_shapes(self, entry: LayerEntry, bottoms: Sequence[Shape]) -> list[Shape]:
        """The top shapes of a layer without its fork's fields."""
        try:
            return self.case_shapes(entry, bottoms, counts=False)
        except OutOfScope:  # it is skipped already, and the layers after it will say so
            return []


def blob_shapes(document: Document) -> dict[str, BlobShape]:
    """Account for every layer, and return the blobs of the TEST phase."""
    with malformed_is_bad_input(document):
        net = scanning.scan(document.text, document.limits.nesting)
        entries = [LayerEntry.of(item) for item in net.fields if scanning.is_layer(item)]
        if not entries:
            raise Malformed(document.text.count("\n") + 1, "the net has no layer; is it truncated?")
        for line, problem in scanning.flaws(net):
            document.warnings.append(f"{document.path}:{line}: {problem}")
        states = states_of(net, entries)
        written = {top for entry in entries for top in entry.node.writes}
        inputs = set(net.texts("input")) | (set(document.input_shapes) - written)
        home_of = homes(entries, states, inputs)
        walks = [NetWalk(document, state, home_of) for state in states]
        for walk in walks:
            if walk is walks[0] or walk.state in home_of.values():
                walk.run(net, entries)
        for node in (entry.node for entry in entries if entry not in home_of):
            reason = "its include and exclude rules leave it out"
            document.skip(node, reason, computes=bool(node.reads))
        document.skipped.sort(key=lambda skipped: skipped.line)
        document.warnings[:] = dict.fromkeys(document.warnings)
        return walks[0].blobs
