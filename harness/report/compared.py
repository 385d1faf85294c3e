"""What a report of `compare` says: the wrong layers, where the precision goes, and what to keep."""

import json
from collections.abc import Iterator

from opparity.harness.judging.results import Conversion, Pair
from opparity.harness.report import outcomes
from opparity.harness.report.answer import Answer
from opparity.harness.report.layers import Standing
from opparity.harness.report.wording import counted, listed, one_line

SHOWN = 3
HIGHEST = 140
"""The plot's top, in decibels: float32 holds no more."""


def ranking(answer: Answer) -> list[tuple[Standing, Pair]]:
    """The lossy layers, with those first that cost the outputs most."""
    lossy = [(x, x.pair) for x in answer.standings if x.pair and x.status == "lossy"]
    lossy = [x for x in lossy if x[1].effect is not None] or lossy
    return sorted(lossy, key=lambda x: (x[1].effect is None, x[1].effect, x[1].snr))


def statements(answer: Answer, most: int = SHOWN) -> Iterator[str]:
    if not (conversion := answer.report.conversion):
        return
    outputs = sorted(conversion.outputs, key=lambda y: (y.snr is None, y.snr))
    if lost := [y.source for y in outputs if not y.name]:
        yield f"The converted model lacks the source's output {listed(lost)}."
    for y in [y for y in outputs if y.name][:most]:
        if y.snr is None:
            why = "rests on an untested node" if y.source else "has no partner in the source"
            yield f"The output {y.name} {why}, so its error is not known."
        else:
            below = f", below --min-snr {conversion.min_snr:g}" * (y in conversion.noisy)
            yield f"The output {y.name} has {y.snr:g} dB against the source's {y.source}{below}."
    for each, pair in ranking(answer)[:most]:
        effect = (
            f"alone it leaves the outputs {pair.effect:g} dB; " if pair.effect is not None else ""
        )
        yield f"lossy: {each.layer.title} ({each.layer.type}): {effect}{each.reason}"
    yield from _advice(conversion)
    yield from (one_line(note, 900) for note in answer.report.notes)


def _advice(conversion: Conversion) -> Iterator[str]:
    if names := conversion.keep_in_float:
        kept = f"Keep {counted(len(names), 'layer')} of the source in float"
        yield f"{kept} for {conversion.predicted_snr:g} dB: nodes_to_exclude={json.dumps(names)}"


def lines(answer: Answer, verbose: bool) -> Iterator[str]:
    """For a terminal."""
    most = len(answer.standings) if verbose else SHOWN
    wrong = [each for each in answer.standings if each.status == "wrong"]
    yield from outcomes.notices(answer.report)
    if wrong[most:]:
        yield f"wrong: {listed([one_line(each.layer.title, 60) for each in wrong])}"
    for each in wrong[:most]:
        layer = each.layer
        yield one_line(f"wrong: {layer.title} ({layer.type} at {layer.line}): {each.reason}", 600)
    for gap in (*answer.invalid, *answer.gaps)[:most]:
        names = listed([one_line(layer.title, 60) for layer in gap.layers], 4)
        yield one_line(f"untested: {names} ({gap.types}): {gap.text}", 600)
    yield from statements(answer, most)
