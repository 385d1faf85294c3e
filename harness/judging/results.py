"""What a run found, as plain data: the contents of `report.json`."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import UNSET, UnsetType

from opparity.harness.basics.errors import Exit
from opparity.harness.basics.places import Place
from opparity.harness.dialects.dialect import Spelling, Weights
from opparity.harness.judging.sources import Sources
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.settings import Options
from opparity.ops.data import EXTREME
from opparity.ops.suite.casefile import CaseRecord, Skipped

Verdict = Literal[
    "pass",
    "mismatch",
    "refused",
    "crash",
    "timeout",
    "unsupported",
    "unimplemented",
    "unavailable",
    "error",
]
Size = Literal["quick", "full"]

Status = Literal["right", "wrong", "fragile", "fails", "untested", "lossy"]

Kind = Literal["count", "dtype", "shape", "values", "accepted", "overflow"]
"""What is wrong in a mismatch: the outputs' count, dtype, shape or values, that it ran, or that
the true values do not fit the model's own precision."""

Yardstick = Literal["bound", "typical"]
"""What decided: each element's worst-case bound, or the typical error of a whole tensor."""

DIVERGENT: tuple[Verdict, ...] = ("mismatch", "crash", "timeout", "refused")
"""The runtime's failures, the gravest first."""

OWN_DATA = "the model's"
"""The data set of `verify`: a model's own weights, and the activations that its input causes."""

ORACLE = "oracle"
"""What stands for the back end in `compare`, which runs none."""

OUR_FAILURES: tuple[Verdict, ...] = ("error", "unavailable", "unimplemented")


@dataclass(frozen=True)
class Element:
    """One wrong element. The numbers are text because JSON has no NaN or infinity."""

    index: tuple[int, ...]
    expected: str
    actual: str
    bound: str


@dataclass(frozen=True)
class Evidence:
    output: int
    """For a gradient, the input's position."""
    shape: tuple[int, ...]
    wrong: int
    elements: tuple[Element, ...]
    """The worst element, then a few more from across the tensor."""
    map: tuple[str, ...]
    """Rows of digits, from 0 (all right) to 9 (all wrong), each for a block of the output.

    Rows run over the first two axes (the first alone at rank 2), columns over the others.
    """


@dataclass(frozen=True)
class Cause:
    """The known divergence that explains a finding."""

    id: str
    kind: Literal["bug", "convention"]
    cause: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One way in which a case failed on a back end: the first trial that showed it."""

    verdict: Verdict
    detail: str
    spelling: str
    """A spelling's name, or "written: " and an origin's `written` text, or "written steps: " and
    a JSON list of those."""
    dataset: str
    weights: Weights
    share: float | None = None
    evidence: Evidence | None = None
    known: Cause | None = None
    kind: Kind | None = None
    optimiser: bool | None = None
    """Whether it is right without optimisations; None where that was not seen."""
    steps: tuple[int, ...] = ()
    """In a graph, the fewest steps that fail by themselves, from 0. The finding is theirs."""
    gradient: tuple[int, ...] = ()
    """Empty for the forward pass. Else that was right, and these inputs' gradients are not."""
    second_shape: bool = False
    """With `--dynamic`: the case's own shape was right, and the finding is of the next one."""
    yardstick: Yardstick = "bound"
    located: bool = True
    """False if its steps are only the smallest stretch that is known to hold the fault."""

    @property
    def trial(self) -> str:
        trial = f"{Spelling.of(self.spelling).title}, {self.dataset} data, {self.weights} weights"
        return f"{trial}, backward pass" if self.gradient else trial

    @property
    def is_extreme(self) -> bool:
        return self.dataset in EXTREME


@dataclass(frozen=True)
class Histograms:
    """Two tensors' values in the same bins. A digit is a bin's height, from 0 to 9."""

    source: str
    converted: str
    range: tuple[float, float] | None = None
    """Only with `--keep-values`."""


@dataclass(frozen=True, kw_only=True)
class Pair:
    """In `compare`, a converted layer beside its partner in the source. Ratios are in decibels."""

    source: str
    source_layer: str
    """The partner's type and operator."""
    snr: float
    """The layer's own signal-to-noise ratio, on the source's inputs to it."""
    lossy: bool = False
    cause: str = ""
    effect: float | None = None
    """The ratio that the worst output would have if no other layer lost anything."""
    histograms: Histograms | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """One case on one back end, over all spellings, data sets and ways to pass weights."""

    case: str
    backend: str
    verdict: Verdict
    known: bool = False
    """Whether known divergences explain every finding."""
    composed: bool = False
    detail: str = ""
    share: float | None = None
    """The largest error as a share of its bound, among the trials that have one."""
    dataset: str | None = None
    """The data set of the first finding, or else of `share`."""
    allowances: tuple[str, ...] = ()
    """The named allowances without which the case would not have passed."""
    findings: tuple[Finding, ...] = ()
    """Unexplained ones first."""
    stale: tuple[str, ...] = ()
    """Known divergences whose witness this case is, and which it did not show."""
    seconds: float = 0.0
    unjudged: float = 0.0
    """The share of the output's elements that are left open, or too inexact for both yardsticks."""
    yardstick: Yardstick = "bound"
    """The one to which `share` refers."""
    mode: str = ""
    """In a night's report, the name of the mode in which it ran."""
    by_seed: bool = False
    """In a night: a known divergence that still passes with the seed of the case's last night."""
    drawn: bool = False
    """Whether a property drew its case, which is then not among the built-in ones."""
    sample: str = ""
    """Where `verify` had several samples, the name of the one that gave it."""
    pair: Pair | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        """No two results of a report have the same."""
        return self.case, self.backend, self.mode

    @property
    def diverges(self) -> bool:
        """Whether it has a finding, whatever ended the case's trials after that."""
        return self.verdict in DIVERGENT or bool(self.findings)

    @property
    def status(self) -> Exit:
        """What this result makes of the suite's exit status."""
        if self.verdict in OUR_FAILURES:
            return Exit.HARNESS_FAILED
        if self.stale or (self.diverges and not self.known):
            return Exit.DIVERGENCE
        return Exit.OK


@dataclass(frozen=True)
class LayerRecord:
    """What recognises a layer in another report, with its status on each back end."""

    document: str
    name: str
    type: str
    case: str
    """The id of its operator, attributes and shapes; empty if it was not read."""
    statuses: dict[str, Status]


@dataclass(frozen=True)
class Baseline:
    """The report than which no layer may be worse. Its layers travel with shards and journals."""

    report: str = field(compare=False)
    layers: tuple[LayerRecord, ...]
    snr: float | None = None
    """After `compare`, that of its worst output."""

    def __str__(self) -> str:
        return self.report


@dataclass(frozen=True)
class RunMode:
    """How some of a night's results ran."""

    size: Size
    options: Options
    backends: tuple[str, ...]
    targets: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Part:
    """One step of a night: a mode's suite or a slice of it, or a hunt in that mode."""

    mode: str
    kind: Literal["suite", "hunt", "graph hunt"] = "suite"
    slice: tuple[int, int] = (1, 1)
    state: Literal["done", "cut short", "waits", "broke"] = "waits"
    """Whether it ran to its end. Its results say whether it passed."""
    detail: str = ""
    seconds: float = 0.0
    place: Place = field(default_factory=Place)

    @property
    def name(self) -> str:
        share = " {}/{}".format(*self.slice) if self.slice[1] > 1 else ""
        return f"{self.place or self.mode} {self.kind}{share}"

    def holds(self, case: str, backend: str, mode: str) -> bool:
        """By the id alone, so that a case stays in its slice while others come and go."""
        index, count = self.slice
        is_in_slice = zlib.crc32(case.encode()) % max(count, 1) == index - 1
        is_its = (self.kind, self.mode) == ("suite", mode)
        return is_its and is_in_slice and self.place == Place.of(backend)


@dataclass(frozen=True, kw_only=True)
class FindRecord:
    """A hunt's find. It is no result, and its case is not among the report's."""

    backend: str
    mode: str
    case: CaseRecord
    finding: Finding
    symptom: tuple[str, str]
    """The operator or a graph's outline, and the failure's words, by which a cause is known."""
    command: str
    first_seen: str = ""
    """The start of the earliest night that found its cause; empty if it is news."""


@dataclass(frozen=True, kw_only=True)
class Night:
    modes: dict[str, RunMode]
    parts: tuple[Part, ...]
    """Tonight's, in the order in which they run."""
    later: tuple[str, ...] = ()
    """The names of the parts whose turn comes on another night."""
    finds: tuple[FindRecord, ...] = ()
    finds_fail: bool = False
    regressions: int = 0
    arguments: tuple[str, ...] = ()
    budget: float = 0.0
    memory_cap_mb: int = 0
    process_cap: int = 0
    peak_memory_mb: int = 0
    peak_processes: int = 0
    kills: int = 0
    """How often processes were killed for passing a cap."""

    @property
    def news(self) -> list[FindRecord]:
        return [find for find in self.finds if not find.first_seen]


@dataclass(frozen=True, kw_only=True)
class Run:
    """What is needed to repeat a run, and to tell whether two shards belong to one."""

    opparity: str
    started: str
    seed: int
    size: Size
    operators: tuple[str, ...]
    processor: str
    platform: str
    selection: str
    """A digest of the cases and back ends of the whole run, before sharding."""
    command: Literal["run", "check", "verify", "compare"] = "run"
    """All but `run` are about a model, and excuse no known divergence."""
    options: Options = field(default_factory=Options)
    shard: tuple[int, int] | None = None
    planned: int = 0
    complete: bool = False
    seconds: float = 0.0
    documents: tuple[str, ...] = ()
    """The names of the files that `check` was given."""
    min_coverage: float | None = None
    """The percentage of the layers that each back end must have tested; None stands for 100."""
    baseline: Baseline | None = None
    unloaded: dict[str, dict[str, str]] = field(default_factory=dict)
    """By back end and document, why a runtime cannot load a file that `check` was given."""
    chains_left_out: int = 0
    """The model's chains that a limit or an option kept from running."""
    sources: Sources | None = None
    night: Night | None = None
    """With it, each result's mode has the size and the options that count."""
    all_cases: bool = False
    left_out: int = 0
    """How many more results `--all-cases` would give, in all shards together."""
    left_out_cases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Their cases' ids, by back end."""


@dataclass(frozen=True, kw_only=True)
class LayerRow:
    """One computing layer of a model on one back end."""

    document: str
    line: int
    name: str
    type: str
    backend: str
    status: Status
    reason: str
    """Why it is not right, and what the verdict rests on."""
    module: str | UnsetType = UNSET
    """The path of the module that it was exported from. Omitted where no metadata says so."""
    source: str | UnsetType = UNSET
    """Only `compare` has this and the next two, which are those of the layer's `Pair`."""
    snr: float | UnsetType | None = UNSET
    effect: float | UnsetType | None = UNSET


@dataclass(frozen=True)
class OutputPair:
    name: str
    """Empty if the converted model lacks the source's output."""
    source: str
    """Empty if it has no partner."""
    snr: float | None
    """From end to end, with all of both models' rounding. None if it is not known."""


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """What `compare` found of the model as a whole."""

    source: str
    min_snr: float
    outputs: tuple[OutputPair, ...]
    keep_in_float: tuple[str, ...] = ()
    """The source's layers without whose losses the outputs would reach `min_snr`."""
    predicted_snr: float | None = None

    @property
    def snr(self) -> float | None:
        return min((y.snr for y in self.outputs if y.snr is not None), default=None)

    @property
    def noisy(self) -> list[OutputPair]:
        return [y for y in self.outputs if y.snr is not None and y.snr < self.min_snr]


@dataclass(frozen=True, kw_only=True)
class OutputRow:
    """How far a model's output is from the oracle's, in a run of `verify` that exposes nothing."""

    backend: str
    name: str
    size: float | None = None
    """The oracle's largest finite magnitude; None if it could not compute the output."""
    error: float | None = None
    """The largest difference; None if the shapes differ, or it is not finite."""
    rests_on: str = ""
    """The untested node from which it is computed, if any. No distance is claimed then."""
    open_elements: int = 0
    """How many elements the standard leaves open. They count in neither `size` nor `error`."""


@dataclass(frozen=True, kw_only=True)
class Report:
    format: int = 1
    run: Run
    backends: dict[str, BackendInfo]
    cases: tuple[CaseRecord, ...]
    skipped: tuple[Skipped, ...]
    results: tuple[Result, ...]
    layers: tuple[LayerRow, ...] = ()
    """Only the commands about a model have any."""
    outputs: tuple[OutputRow, ...] = ()
    notes: tuple[str, ...] = ()
    """What `verify` supplied itself, and what it saw of the model as a whole."""
    conversion: Conversion | None = None

    @property
    def modes(self) -> dict[str, RunMode]:
        """By a result's `mode`. Only a night has several."""
        run = self.run
        only = RunMode(run.size, run.options, tuple(self.backends))
        return run.night.modes if run.night else {"": only}

    def build(self, backend: str, mode: str) -> BackendInfo:
        """The back end with the target that it had in this mode."""
        info, targets = self.backends[backend], self.modes[mode].targets
        return replace(info, target=targets.get(backend, info.target))
