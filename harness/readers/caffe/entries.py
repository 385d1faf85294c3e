"""A net's layers as its file states them, and the state of the net in which each is read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opparity.harness.formats.prototxt import vocabulary
from opparity.harness.formats.prototxt.schema import PHASE, Refused, integer
from opparity.harness.formats.prototxt.syntax import Field, Message
from opparity.harness.readers.caffe import scanning, sources
from opparity.harness.readers.document import SourceNode

MOST_STATES = 16


@dataclass(frozen=True)
class State:
    phase: str
    level: int
    stages: frozenset[str]


@dataclass(frozen=True)
class Rule:
    """An `include` or an `exclude`."""

    phases: Sequence[str]
    lowest: Sequence[int]
    highest: Sequence[int]
    stages: frozenset[str]
    not_stages: frozenset[str]

    @classmethod
    def of(cls, rule: Message) -> "Rule":
        lowest, highest = (list(map(integer, rule.all(f"{end}_level"))) for end in ("min", "max"))
        stages, not_stages = (frozenset(rule.texts(name)) for name in ("stage", "not_stage"))
        return cls(list(map(PHASE, rule.all("phase"))), lowest, highest, stages, not_stages)

    def meets(self, state: State) -> bool:
        return (
            all(phase == state.phase for phase in self.phases)
            and all(level <= state.level for level in self.lowest)
            and all(level >= state.level for level in self.highest)
            and self.stages <= state.stages
            and self.not_stages.isdisjoint(state.stages)
        )

    def state(self, usual: State) -> State:
        """The state nearest to `usual` that meets the rule."""
        level = min([max([usual.level, *self.lowest]), *self.highest])
        stages = (usual.stages | self.stages) - self.not_stages
        return State([usual.phase, *self.phases][-1], level, stages)


@dataclass(frozen=True, eq=False)
class LayerEntry:
    node: SourceNode
    layer: Message
    is_old: bool
    """Whether it is a `layers` block."""
    include: Sequence[Rule]
    exclude: Sequence[Rule]
    refusal: str | None
    """Why Caffe would not parse it, where that shows before its fields are read."""

    @classmethod
    def of(cls, item: Field) -> "LayerEntry":
        layer, is_old = item.block, item.name == "layers"
        named = sources.merged(layer, "layer") if is_old and layer.all("layer") else layer
        layer_type = scanning.upgraded_type(named.text("type")) if is_old else layer.text("type")
        blobs = layer.texts("bottom"), layer.texts("top")
        node = SourceNode(item.line, layer_type, named.text("name"), *blobs)
        try:
            if item.name not in scanning.LAYERS:
                raise Refused(f"Caffe has no field {item.name[:40]}, so it refuses the file")
            vocabulary.check_quotes(layer, is_old=is_old)
            include, exclude = (
                [Rule.of(rule.block) for rule in layer.all(name)] for name in ("include", "exclude")
            )
            if include and exclude:
                raise Refused("Caffe takes include rules or exclude rules, not both")
        except Refused as refusal:
            return cls(node, layer, is_old, (), (), str(refusal))
        return cls(node, layer, is_old, include, exclude, None)

    def is_in(self, state: State) -> bool:
        if self.include:
            return any(rule.meets(state) for rule in self.include)
        return not any(rule.meets(state) for rule in self.exclude)

    def check(self) -> None:
        """Raises `Refused` or `Foreign`."""
        if self.refusal:
            raise Refused(self.refusal)
        vocabulary.check(self.node.type, self.layer, is_old=self.is_old)


def states_of(net: Message, entries: Sequence[LayerEntry]) -> list[State]:
    """The two phases, then what else a layer's rule asks for, such as a stage named deploy."""
    stated = sources.merged(net, "state")
    level = [0, *map(integer, stated.all("level"))][-1]
    test, train = (State(p, level, frozenset(stated.texts("stage"))) for p in ("TEST", "TRAIN"))
    asked = (rule.state(test) for entry in entries for rule in entry.include)
    return list(dict.fromkeys([test, train, *asked]))[:MOST_STATES]


def homes(
    entries: Sequence[LayerEntry], states: Sequence[State], inputs: Iterable[str]
) -> dict[LayerEntry, State]:
    """The first state in which a layer gets all its bottoms, or else the first that has it."""
    fed_in: dict[LayerEntry, State] = {}
    first_in: dict[LayerEntry, State] = {}
    for state in states:
        blobs = set(inputs)
        for entry in (entry for entry in entries if entry.is_in(state)):
            first_in.setdefault(entry, state)
            if blobs.issuperset(entry.node.reads):
                blobs.update(entry.node.writes)
                fed_in.setdefault(entry, state)
    return first_in | fed_in
