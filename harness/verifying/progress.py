"""How far a model's run has come, and the time that is left."""

import itertools
import time

from opparity.harness.basics.status_line import StatusLine
from opparity.harness.verifying.model import ModelFile

WALKS = {"by itself": 0.0, "in place": 0.4}
"""The share of a right model's work that is done when each walk begins."""
EACH_WALK = 0.4
LAYER_ELEMENTS = 50_000
"""A layer of any size costs as much as so many elements."""


class Progress:
    def __init__(self, status: StatusLine, backend: str, model: ModelFile) -> None:
        self._status, self._backend, self._started = status, backend, 0.0
        sizes = (layer.case.size + LAYER_ELEMENTS for layer in model.layers)
        self._before = [0, *itertools.accumulate(sizes)]

    def __call__(self, text: str, seconds_left: float | None = None) -> None:
        self._status.show(f"{self._backend}: {text}", seconds_left)

    def at(self, index: int, walk: str) -> None:
        """Shows a layer of one of the `WALKS`. The pace is that since the first of them began."""
        now = time.monotonic()
        self._started = self._started or now
        done = WALKS[walk] + EACH_WALK * self._before[index] / self._before[-1]
        left = (now - self._started) * (1 - done) / done if done > 0.05 else None
        self(f"layer {index + 1} of {len(self._before) - 1} {walk}", left)
