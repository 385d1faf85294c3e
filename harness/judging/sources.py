"""Where a run's model and inputs are, so that `repro` can read values that no report holds."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Sources:
    models: tuple[str, ...] = ()
