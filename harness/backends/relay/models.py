"""The wrong answers of Relay's own operators."""

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.harness.backends._models import scattered_by_own_extents
from opparity.ops.inexact import Inexact
from opparity.ops.oracle.expected import Expected
from opparity.ops.spatial.detection import NonMaxSuppression


def low_bits_as_float16(c: Computation) -> list[Expected]:
    """The register that is read for the result still holds the float64."""
    low = c.values[0].view(np.uint64).astype(np.uint16)
    return [Expected(low.view(np.float16).astype(np.float64), None)]


def negative_scores_kept(c: Computation) -> list[Expected]:
    """A box whose score is not positive is never suppressed, and at -1 or less never chosen."""
    op, (boxes, scores), [y] = c.case.op, c.values, c.outputs
    assert isinstance(op, NonMaxSuppression)
    least = -np.inf if op.least_score is None else op.least_score
    rows, found = np.full(y.value.shape, -1), []
    for image, kind in np.ndindex(scores.shape[:2]):
        own = scores[image, kind]
        positive = np.flatnonzero(own > 0)
        kept, _ = op.choose(Inexact.of(boxes[image, positive]), Inexact.of(own[positive]))
        rest = [box for box in np.argsort(-own) if max(least, -1) < own[box] <= 0]
        found += [(image, kind, box) for box in [*positive[kept], *rest][: op.limit]]
    rows[: len(found)] = np.reshape(found, (-1, 3))
    return [Expected(rows, y.bound)]


MODELS: Models = {
    "scattered-by-own-extents": scattered_by_own_extents,
    "low-bits-as-float16": low_bits_as_float16,
    "negative-scores-kept": negative_scores_kept,
}
