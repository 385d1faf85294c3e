"""Which layers are worse than in an earlier report."""

from collections.abc import Iterator, Sequence

from opparity.harness.judging.results import LayerRecord, LayerRow, Report, Status
from opparity.harness.report import matching
from opparity.harness.report.blame import GRAVEST_FIRST

SAME_SNR = 1.0
"""In decibels: an output that has lost less since the baseline is no worse."""


def statuses_before(
    old: Sequence[LayerRecord], report: Report
) -> Iterator[tuple[Status | None, LayerRow]]:
    """Each row, after its earlier status. A new layer has none, nor has any on a new back end."""
    partners = matching.partners(old, matching.records(report))
    for backend in report.backends:
        for at, row in enumerate(row for row in report.layers if row.backend == backend):
            yield old[partners[at]].statuses.get(backend) if at in partners else None, row


def is_worse(before: Status | None, now: Status) -> bool:
    return GRAVEST_FIRST.index(now) < GRAVEST_FIRST.index(before or "right")


def worse(report: Report) -> list[LayerRow]:
    """The rows that are not right, and that the run's baseline does not excuse."""
    known = report.run.baseline
    pairs = statuses_before(known.layers, report) if known else ((None, r) for r in report.layers)
    # A loss is meant, and counts by the outputs' noise, unless the layer used to have none.
    news = ((before, row) for before, row in pairs if before or row.status != "lossy")
    return [row for before, row in news if is_worse(before, row.status)]


def is_too_noisy(report: Report) -> bool:
    """Whether an output is below `--min-snr`, and lower than the baseline excuses."""
    now, known = report.conversion, report.run.baseline
    if not (now and now.noisy and now.snr is not None):
        return False
    return not (known and known.snr is not None and now.snr >= known.snr - SAME_SNR)
