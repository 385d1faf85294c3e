"""What `check` says of a model, grouped for a reader. Every format shows this."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from opparity.harness.judging.results import Report, Result, Status
from opparity.harness.report import blame, layers, outcomes
from opparity.harness.report.blame import GRAVEST_FIRST, LayerId
from opparity.harness.report.folding import Fold, folds
from opparity.harness.report.layers import Standing
from opparity.harness.report.wording import counted, listed, percent
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import CaseRecord

MEANINGS: dict[Status, str] = {
    "right": "tested, and within its bound",
    "lossy": "it differs from its source only by quantising, or by a narrower type",
    "wrong": "a silently wrong answer on ordinary data",
    "fragile": "right on ordinary data, and wrong on extreme data",
    "fails": "the runtime refused it, crashed or hung, or the layer is invalid",
    "untested": "nothing is known of it",
}


@dataclass
class Group:
    """The layers of which one thing is said."""

    text: str
    backends: tuple[str, ...]
    """Empty if it holds on all."""
    layers: list[LayerId]
    followers: list[LayerId] = field(default_factory=list)
    """Those that are untested only because of these."""

    @property
    def types(self) -> str:
        return listed(list(dict.fromkeys(layer.type for layer in self.layers)), 4)

    @property
    def where(self) -> str:
        return f"on {', '.join(self.backends)}" if self.backends else ""

    @property
    def statement(self) -> str:
        return ": ".join(filter(None, (self.where, self.text)))

    @property
    def consequence(self) -> str:
        if not self.followers:
            return ""
        return f"leaves {counted(len(self.followers), 'later layer')} untested too"


class Answer:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.problems = blame.problems(report)
        self.standings = layers.standings(report, self.problems)

    @cached_property
    def model(self) -> str:
        return listed(list(dict.fromkeys(each.layer.document for each in self.standings)), 3)

    @cached_property
    def counts(self) -> dict[str, Counter[Status]]:
        return outcomes.layer_counts(self.report)

    @property
    def statuses(self) -> list[Status]:
        """The statuses to count: always right, wrong and untested."""
        present = {"right", "wrong", "untested", *(each.status for each in self.standings)}
        return [status for status in MEANINGS if status in present]

    def named(self) -> Iterator[tuple[Status, Group]]:
        """The layers that are not right, by status. Causes come before what follows from them.

        A group has a text only if it is a stretch somewhere in which a fault is.
        """
        for status in GRAVEST_FIRST[:3]:
            said = ((each.stretch, each) for each in self.standings if each.status == status)
            yield from ((status, group) for group in self._grouped(said))
        by_backends = defaultdict[tuple[str, ...], list[LayerId]](list)
        for gap in self.gaps:
            by_backends[gap.backends] += gap.layers
        by_backends[()] += [one for gap in (*self.invalid, *self.gaps) for one in gap.followers]
        for names, some in by_backends.items():
            if some:
                yield "untested", Group("", names, some)

    def rows(self) -> list[tuple[Fold, list[Standing]]]:
        """Each fold with its first layer's standings. Only layers of equal statuses are folded."""
        own = {x: list(some) for x, some in groupby(self.standings, attrgetter("layer"))}
        found = folds(list(own), lambda layer: tuple(each.status for each in own[layer]))
        return [(fold, own[fold.layers[0]]) for fold in found]

    @cached_property
    def invalid(self) -> list[Group]:
        return self._with_followers((s.reason, s) for s in self.standings if s.is_invalid)

    @cached_property
    def gaps(self) -> list[Group]:
        """The untested layers by reason. First come those that cost most others their test."""
        roots = (s for s in self.standings if s.status == "untested" and s.layer not in self._roots)
        groups = self._with_followers((each.reason, each) for each in roots)
        return sorted(groups, key=lambda group: -len(group.followers))

    @cached_property
    def caveats(self) -> list[Group]:
        infos = self.report.backends
        changed = [(why, s) for s in self.standings if (why := infos[s.backend].unlike_default)]
        return self._grouped([*changed, *((why, s) for s in self.standings for why in s.caveats)])

    @cached_property
    def chains_not_run(self) -> list[str]:
        run, notes = self.report.run, []
        if run.command == "check" and run.documents and GRAPH not in run.operators:
            notes.append("Chains were not run, so a fault that needs two layers would not show.")
        if run.chains_left_out:
            notes.append(f"{counted(run.chains_left_out, 'chain')} left out by a limit or option.")
        return notes

    @cached_property
    def chain_notes(self) -> list[str]:
        """What became of the chains, which have no rows of their own."""
        report, run = self.report, self.report.run
        if run.command != "check":
            return []
        chains = {case.id: case for case in report.cases if case.chains}
        notes = list(self.chains_not_run)
        for name in report.backends if chains else ():
            results = [r for r in report.results if r.backend == name and r.case in chains]
            lacking = Counter(filter(None, (_why_unjudged(chains[r.case], r) for r in results)))
            lacking[layers.absence(report)] += len(chains) - len(results)
            note = f"{name}: {len(chains) - lacking.total():,} of {counted(len(chains), 'chain')}"
            reasons = [f"{count:,} not ({why})" for why, count in (+lacking).most_common()]
            notes.append("; ".join([f"{note} judged", *reasons[:3], *["..."] * (len(reasons) > 3)]))
            if wide := [r.unjudged for r in results if outcomes.is_partly_judged(r)]:
                notes.append(
                    f"{name}: in {counted(len(wide), 'chain')} much of the output could not be "
                    f"judged, up to {percent(max(wide))}"
                )
        assumed = Counter(note for case in chains.values() for note in case.assumed)
        return notes + [f"{counted(n, 'chain')} assumed: {note}" for note, n in assumed.items()]

    @cached_property
    def _roots(self) -> dict[LayerId, LayerId]:
        """For a layer that is untested because of another, the first that is not."""
        causes: dict[tuple[str, int | None], LayerId] = {}
        follows: dict[LayerId, int] = {}
        for each in self.standings:
            if each.is_invalid or (each.status == "untested" and not each.case):
                causes.setdefault((each.layer.document, each.layer.line), each.layer)
            if each.follows is not None and each.follows != each.layer.line:
                follows[each.layer] = each.follows
        roots: dict[LayerId, LayerId] = {}
        for layer, line in follows.items():
            cause = causes.get((layer.document, line))
            # A cause further down must be a root itself, or two layers could hide each other.
            if cause and (cause < layer or cause not in follows):
                roots[layer] = roots.get(cause, cause)
        return roots

    def _with_followers(self, said: Iterable[tuple[str, Standing]]) -> list[Group]:
        groups = self._grouped(said)
        by_layer = {layer: group for group in groups for layer in group.layers}
        for follower, root in self._roots.items():
            if root in by_layer:
                by_layer[root].followers.append(follower)
        return groups

    def _grouped(self, said: Iterable[tuple[str, Standing]]) -> list[Group]:
        """Back ends share a group where the same is said of the same layers."""
        per_backend = defaultdict[tuple[str, str], list[LayerId]](list)
        for text, each in said:
            per_backend[text, each.backend].append(each.layer)
        shared = defaultdict[tuple[str, tuple[LayerId, ...]], list[str]](list)
        for (text, backend), some in per_backend.items():
            shared[text, tuple(some)].append(backend)
        return [
            Group(text, () if len(names) == len(self.counts) else tuple(names), list(some))
            for (text, some), names in shared.items()
        ]


def _why_unjudged(case: CaseRecord, result: Result) -> str:
    """Why a chain says nothing of how its layers work together; empty if it does."""
    if not outcomes.ran(result):
        return layers.why_not_run(result)
    blamed = [len(blame.failing_layers(c, f.steps)) for f in result.findings for c in case.chains]
    return "one layer fails by itself" * (max(blamed, default=0) == 1)
