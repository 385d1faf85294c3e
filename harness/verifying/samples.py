"""The samples on which a model is judged, and one report of them all."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import as_utf8
from opparity.harness.judging.results import Report, Result
from opparity.harness.judging.sources import SourceInput
from opparity.harness.readers.limits import Limits
from opparity.harness.report.blame import LayerId
from opparity.harness.report.verified import gravity
from opparity.harness.report.wording import listed
from opparity.harness.verifying.input_files import files_in, load
from opparity.harness.verifying.inputs import Given, Stacked
from opparity.harness.verifying.ledger import NO_ELEMENT
from opparity.ops.tensor import Array, Shape

PathLike = str | os.PathLike[str]
Source = PathLike | Mapping[str, ArrayLike]
"""A file, a folder, or values by name. Among those, a tuple is a shape."""
Opened = TypeVar("Opened")
EMPTY = "has an empty"


@dataclass(frozen=True)
class Sample:
    """What one run of a model is fed."""

    name: str
    """Empty if there is no other."""
    given: Given
    paths: Mapping[str, Path] = field(default_factory=dict)
    """The file of each input that has one."""

    @property
    def sources(self) -> tuple[SourceInput, ...]:
        own = (SourceInput.of(name, x, self.paths.get(name)) for name, x in self.given.items())
        return tuple(replace(source, sample=self.name) for source in own)

    def joined(self, other: "Sample", name: str) -> "Sample":
        return Sample(name, {**self.given, **other.given}, {**self.paths, **other.paths})


def samples_of(
    inputs: Sequence[Source],
    named: Mapping[str, Shape | Path] | None = None,
    limits: Limits | None = None,
) -> list[Sample]:
    """The samples of `--inputs`, and at least one. What `--input` has `named` holds for each."""
    found: list[Sample] = []
    for at, source in enumerate(inputs):
        if isinstance(source, Mapping):
            given = {k: x if isinstance(x, tuple) else np.asarray(x) for k, x in source.items()}
            found.append(Sample(f"inputs[{at}]", given))
        else:
            for path in files_in(Path(source)):
                _add_file(found, path, limits)
    common = Sample("", {})
    for name, value in (named or {}).items():
        one = _one_input(name, value, limits) if isinstance(value, Path) else value
        paths = {name: value} if isinstance(value, Path) else {}
        common = common.joined(Sample("", {name: one}, paths), "")
    # A file that is given twice is one sample.
    if len(found := list({each.name: each for each in found}.values())) < 2:
        return [(found or [common])[0].joined(common, "")]
    names = [as_utf8(each.name) for each in found]
    if len({Path(name).name for name in names}) == len(names):
        names = [Path(name).name for name in names]
    return [each.joined(common, name) for each, name in zip(found, names, strict=True)]


def _add_file(found: list[Sample], path: Path, limits: Limits | None) -> None:
    """A .pb file holds one tensor, so it joins those of its folder that are other inputs."""
    feeds = load(path, limits)
    if not (feeds and all(feeds)):
        raise BadInput(f"{path}: it holds no inputs")
    is_in_set = path.suffix == ".pb" and path.parent.name.startswith("test_data_set_")
    for at, arrays in enumerate(feeds):
        name = f"{path}[{at}]" if feeds[1:] else str(path.parent if is_in_set else path)
        new, last = Sample(name, arrays, dict.fromkeys(arrays, path)), found[-1:]
        kinds = {(x.parent, x.suffix) for each in (*last, new) for x in each.paths.values()}
        is_next = last and last[0].paths and kinds == {(path.parent, ".pb")}
        if is_next and not last[0].given.keys() & arrays:
            found[-1] = last[0].joined(new, last[0].name)
        elif is_next and is_in_set and path not in last[0].paths.values():
            raise BadInput(f"{path}: another file of its folder holds the same input")
        else:
            found.append(new)


def _one_input(name: str, path: Path, limits: Limits | None) -> Array:
    arrays = [pair for each in load(path, limits) for pair in each.items()]
    own = [array for key, array in arrays if key == name or len(arrays) == 1]
    if len(own) != 1:
        count = "more than one" if own else "none"
        raise BadInput(f"{path}: it holds {len(arrays)} arrays, and {count} is named {name}")
    return own[0]


def each_opened(
    samples: Sequence[Sample], opened: Callable[[Given], Opened]
) -> Iterator[tuple[Sample, Opened]]:
    """Each sample with its model. Only the model can tell that one is a stack of several."""
    for sample in samples:
        try:
            yield sample, opened(sample.given)
        except Stacked as stack:
            stem = sample.name or next((as_utf8(x.name) for x in sample.paths.values()), "inputs")
            rows = [Sample(f"{stem}[{at}]", x, sample.paths) for at, x in enumerate(stack.rows)]
            yield from each_opened(rows, opened)
        except BadInput as problem:
            which = f" (for the sample {sample.name})" * bool(sample.name)
            raise BadInput(f"{problem}{which}") from None


def worst_of(reports: Mapping[str, Report]) -> Report:
    """One report of those of all samples, by name. A layer keeps the cases of its worst results."""
    first, *others = reports.values()
    if not others:
        return first
    cases = {case.id: case for report in reports.values() for case in report.cases}
    results = [result for report in reports.values() for result in report.results]
    worst: dict[object, Result] = {}
    for result in sorted(results, key=_gravity, reverse=True):
        case = cases[result.case]
        layers = (*case.origins, *(origin for chain in case.chains for origin in chain if origin))
        key = result.backend, *map(LayerId.of, layers)
        worst.setdefault(key, result)
        if result.diverges:  # another kind of fault is another finding
            worst.setdefault((key, result.verdict, result.known), result)
    kept = {result.case for result in worst.values()} or {case.id for case in first.cases}
    read = {LayerId.of(origin) for case in cases.values() for origin in case.origins}
    nodes = sorted((x for each in reports.values() for x in each.skipped), key=lambda x: x.computes)
    gaps = (x for x in nodes if LayerId.of(x) not in read or (x.computes and EMPTY not in x.reason))
    skipped = {LayerId.of(node): node for node in gaps}
    rows = sorted((row for report in reports.values() for row in report.outputs), key=gravity)
    return replace(
        first,
        cases=tuple(cases[case] for case in kept),
        skipped=tuple(skipped[layer] for layer in sorted(skipped)),
        results=tuple(result for result in results if result.case in kept),
        outputs=tuple({(row.backend, row.name): row for row in rows}.values()),
        notes=(_summary(reports), *notes_of(reports)),
    )


def _gravity(result: Result) -> tuple[bool, bool, bool, float]:
    """An empty result leaves nothing unjudged, so another sample's pass overrules it."""
    is_empty = result.detail == NO_ELEMENT
    return result.diverges, not is_empty, result.verdict != "pass", result.share or 0.0


def _summary(reports: Mapping[str, Report]) -> str:
    faulty = [name for name, each in reports.items() if any(r.diverges for r in each.results)]
    shown = f" A fault shows for {listed(faulty)}." * bool(faulty)
    return f"Each layer has its worst result of {len(reports):,} samples.{shown}"


def notes_of(reports: Mapping[str, Report]) -> Iterator[str]:
    for note in dict.fromkeys(note for report in reports.values() for note in report.notes):
        own = [name for name, report in reports.items() if note in report.notes]
        yield f"For {listed(own, 3)}: " * (len(own) < len(reports)) + note
