"""The machines and devices of a report, and what is wrong on only some of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from opparity.harness.basics.places import LOCAL, Place, bare
from opparity.harness.judging.results import Report, Result
from opparity.harness.report import outcomes
from opparity.harness.report.blame import LayerId


@dataclass(frozen=True, order=True)
class Difference:
    backend: str
    subject: str
    """An operator, or a model's layer."""
    wrong_on: tuple[str, ...]
    right_on: tuple[str, ...]
    """Both hold the back end's names in those places."""

    @property
    def words(self) -> str:
        return f"only on {' and '.join(map(where, self.wrong_on))}"


def where(name: str) -> str:
    return name.removeprefix(bare(name))[1:] or LOCAL


class Machines:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.are_compared = len({*map(bare, report.backends)}) < len(report.backends)
        self._ops = {case.id: case.op for case in report.cases}
        self._peers = defaultdict[object, dict[str, bool]](dict)
        for r in filter(outcomes.ran, report.results if self.are_compared else ()):
            self._peers[r.case, bare(r.backend), r.mode][r.backend] = not r.diverges

    def described(self) -> dict[str, list[str]]:
        """The back ends by what they ran on. Empty for a run on this machine's processor alone."""
        report, found = self._report, defaultdict[str, list[str]](list)
        if report.run.options.place or any(name != bare(name) for name in report.backends):
            for name, info in report.backends.items():
                found[str(info.machine or "")].append(name)
        return {machine: names for machine, names in found.items() if machine}

    def sentences(self) -> list[str]:
        described = self.described().items()
        return [f"{', '.join(names)} ran on {machine}" for machine, names in described]

    def difference(self, result: Result) -> Difference | None:
        """For a result that diverges, if its case passes in another place."""
        peers = self._peers.get((result.case, bare(result.backend), result.mode))
        return _among(peers, self._ops[result.case]) if peers and result.diverges else None

    def differences(self) -> list[tuple[Difference, int]]:
        """Each with its number of cases, or of layers."""
        return sorted(Counter(filter(None, self._each())).items())

    def _each(self) -> Iterator[Difference | None]:
        layers = defaultdict[tuple[str, LayerId], dict[str, bool]](dict)
        for row in self._report.layers if self.are_compared else ():
            if row.status != "untested":
                layers[bare(row.backend), LayerId.of(row)][row.backend] = row.status == "right"
        yield from (_among(peers, layer.title) for (_, layer), peers in layers.items())
        for result in () if self._report.layers else self._report.results:
            if (found := self.difference(result)) and result.backend == found.wrong_on[0]:
                yield found


def _among(is_right: Mapping[str, bool], subject: str) -> Difference | None:
    right, wrong = (tuple(n for n in is_right if is_right[n] == x) for x in (True, False))
    return Difference(bare(right[0]), subject, wrong, right) if right and wrong else None


def moved_into_names(report: Report, place: Place) -> Report:
    """The report of a run in one place, as a run in several would have it."""
    names = {name: place.name(name) if name == bare(name) else name for name in report.backends}
    options = replace(report.run.options, machine=None, device=None)
    return renamed(replace(report, run=replace(report.run, options=options)), names)


def renamed(report: Report, names: Mapping[str, str]) -> Report:
    """With only the back ends that have a new name."""
    run = report.run
    return replace(
        report,
        run=replace(
            run,
            unloaded={names[b]: why for b, why in run.unloaded.items() if b in names},
            left_out_cases={names[b]: ids for b, ids in run.left_out_cases.items() if b in names},
        ),
        backends={new: report.backends[old] for old, new in names.items()},
        **{
            key: tuple(replace(x, backend=names[x.backend]) for x in rows if x.backend in names)
            for key, rows in vars(report).items()
            if key in ("results", "layers", "outputs")
        },  # type: ignore[arg-type]
    )


def aligned(old: Report, new: Report) -> Report:
    """The old report under the new one's names, where only one of them has several places."""
    before, now = old.run.options.place, new.run.options.place
    if before and any(Place.of(name) == before for name in new.backends):
        return moved_into_names(old, before)
    names = {name: bare(name) for name in old.backends if now and Place.of(name) == now}
    return renamed(old, names) if names else old
