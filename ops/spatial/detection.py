"""What detectors do with boxes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.adjoints import joined, places_of, scattered
from opparity.ops.data import NO_INFINITY, DataSet, Random, activation, class_indices
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.operator import Arrays, Example, shrink_tensor
from opparity.ops.rounding import roundoff, tiny
from opparity.ops.spatial.sampling import hat
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_indices, require_scope
from opparity.ops.workload import LOOP_STEPS

MOST_SAMPLES = 256
"""A bin that would take more along an axis is not judged."""


@dataclass(frozen=True)
class RoiAlign(Formula):
    """Cuts each region into `sizes` bins, and averages bilinear samples on a grid in each.

    Inputs: x (N, C, H, W); regions (R, 4) as x1, y1, x2, y2, which `scale` turns into pixels; and
    optionally each region's image (R). `aligned` moves the regions back by half a pixel; without it
    they span at least a pixel. A bin has `samples` along each axis, or if that is 0, its extent
    rounded up. A sample up to a pixel outside reads the edge, and one further out is 0.
    """

    name = "roi_align"
    special_values = NO_INFINITY
    special_in_first_only = True
    may_skip_zero_factors = True

    sizes: Shape
    scale: float = 1.0
    samples: int = 0
    aligned: bool = True

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (2, 3), "takes x, regions and optionally their images")
        x, regions, *images = inputs
        self.require_dtype([x, regions])
        require_scope(x.rank == 4 and regions.shape[1:] == (4,), "takes images and rows of corners")
        for each in images:
            require_indices(each)
            require_scope(each.shape == regions.shape[:1], "needs an image for each region")
        require_scope(len(self.sizes) == 2 and min(self.sizes) > 0, "needs two positive sizes")
        require_scope(self.scale > 0, "needs a positive scale")
        require_scope(0 <= self.samples <= MOST_SAMPLES, f"takes 0 to {MOST_SAMPLES} samples")
        return [Tensor((regions.shape[0], x.shape[1], *self.sizes))]

    def formula(self, x: Inexact, regions: Inexact, *images: Inexact) -> Inexact:
        corners, pooled = regions * self.scale - 0.5 * self.aligned, []
        for at in range(regions.shape[0]):
            image = x[images[0].value[at] if images else 0]
            rows, down = self.shares(corners[at, 1::2], self.sizes[0], x.shape[2])
            columns, across = self.shares(corners[at, ::2], self.sizes[1], x.shape[3])
            pooled.append(down @ image[:, rows[:, None], columns] @ across.transpose())
        return stacked(pooled)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        x, boxes, *_ = shapes
        samples = max(self.sizes) * (self.samples or MOST_SAMPLES) * max(x[2:])
        return max(math.prod(x[1:]), samples), 10 * boxes[0]

    def read_together(self, rank: int) -> Shape:
        return tuple(range(2, rank))

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return [1]

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact | None]:
        """The regions' gradient is not judged: no runtime has one."""
        x, regions, *images = inputs
        corners, terms, places = regions * self.scale - 0.5 * self.aligned, [], []
        numbers = places_of(x.shape)
        for at in range(regions.shape[0]):
            rows, down = self.shares(corners[at, 1::2], self.sizes[0], x.shape[2])
            columns, across = self.shares(corners[at, ::2], self.sizes[1], x.shape[3])
            terms.append(down.transpose() @ dy[at] @ across)
            places.append(
                numbers[images[0].value[at] if images else 0][:, rows[:, None], columns].ravel()
            )
        dx = scattered(joined(terms), np.concatenate(places), x.shape)
        return [
            dx.undefined_where(bool(np.isinf(y.error).any())),
            Inexact.of(np.nan, np.inf),
            *[None] * len(images),
        ]

    def shares(self, ends: Inexact, bins: int, n: int) -> tuple[Array, Inexact]:
        """Along one axis: the pixels that the region reads, and each one's weight in each bin."""
        width = (ends[1] - ends[0]).at_least(0 if self.aligned else 1)
        width = width * (1 / bins) if bins > 1 else width
        fewest, most = (self.samples or np.ceil(width.value + s * width.error) for s in (-1, 1))
        is_reversed = self.aligned and ends.value[1] - ends.value[0] <= ends.error.sum()
        count = int(np.clip(np.nan_to_num(self.samples or np.ceil(width.value)), 1, MOST_SAMPLES))
        places = ends[0] + width * ((np.arange(bins * count)[:, None] + 0.5) / count)
        places = Inexact(places.value, places.error + 4 * roundoff() * places.reach)
        outside = np.maximum(-1 - places.value, places.value - n)
        weights = hat(places.through(lambda p: np.clip(p, 0, n - 1)) - np.arange(n))
        weights = Inexact(
            weights.value * (outside <= 0),
            np.where(
                np.abs(outside) <= places.error, weights.reach, weights.error * (outside <= 0)
            ),
        )
        read = np.flatnonzero(weights.reach.any(0) | (np.arange(n) == 0))
        # A runtime adds up all of a bin's samples at once.
        mean = weights[:, read].reshape(bins, count, -1).mean(1)
        mean = Inexact(mean.value, mean.error + 2 * count**2 * roundoff() * mean.value)
        return read, mean.undefined_where(bool(is_reversed or not fewest == most == count))

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {2: (0, inputs[0].shape[0])} if len(inputs) == 3 else {}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, regions, *images = inputs
        margin, count = 0.6 if dataset == "edges" else 0.0, regions.shape[0]
        corners = np.sort(rng.uniform(-margin, 1 + margin, (count, 2, 2)), 1) * x.shape[:1:-1]
        corners[:, 1] += 0.125
        if dataset == "wide":
            corners[0, 1] = corners[0, 0] + 0.25
        chosen = (class_indices(each, x.shape[0], rng) for each in images)
        return [activation(dataset, x, rng), corners.reshape(count, 4) / self.scale, *chosen]

    def shrink(self, inputs: Tensors) -> Example:
        few = [Tensor((min(t.shape[0], 3), *t.shape[1:]), t.dtype) for t in inputs[1:]]
        return self, [shrink_tensor(inputs[0]), *few]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((2, 3), 0.5, 2, False), [(2, 3, 6, 7), (4, 4), Tensor((4,), "int64")]
        yield cls((3, 2), 0.25), [(1, 4, 9, 8), (1, 4)]
        yield cls((2, 2), aligned=False), [(1, 2, 7, 9), (1, 4)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        sizes, count = draws.several(2, draws.extent), draws.integer(1, 4)
        op = cls(sizes, draws.choice(1.0, 0.25), draws.choice(2, 1, 3, 0), draws.flag())
        images = [Tensor((count,), "int64")] * draws.flag()
        return op, [draws.shape(4, 4), (count, 4), *images]


@dataclass(frozen=True)
class NonMaxSuppression(Formula):
    """For each image and class, keeps the best box, drops those that overlap it, and goes on.

    Inputs: boxes (N, B, 4), as two opposite corners or `centred` as a centre and extents; and
    scores (N, C, B). A box is dropped if its score is not above `least_score`, or its intersection
    over union exceeds `overlap`. Each class keeps at most `limit`. The output has a row (image,
    class, box) for each, in that order and best first, and is filled with -1 to its largest size.
    Where rounding or a tie could change the choice, it is not judged.
    """

    name = "non_max_suppression"
    special_values = ()  # no standard says how such a score ranks, or such a box overlaps

    limit: int
    overlap: float
    least_score: float | None = None
    centred: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        boxes, scores = (x.shape for x in self.unpack(inputs, 2))
        fits = len(scores) == 3 and boxes == (scores[0], scores[2], 4)
        require_scope(fits, "takes boxes (N, B, 4) and scores (N, C, B)")
        require_scope(self.limit > 0 and 0 <= self.overlap <= 1, "needs a limit, and an overlap")
        return [Tensor((scores[0] * scores[1] * min(self.limit, scores[2]), 3), "int64")]

    def formula(self, boxes: Inexact, scores: Inexact) -> Inexact:
        rows, is_doubtful = np.full((scores.value[..., : self.limit].size, 3), -1), False
        found = []
        for image, kind in np.ndindex(scores.shape[:2]):
            kept, doubt = self.choose(boxes[image], scores[image, kind])
            found += [(image, kind, box) for box in kept]
            is_doubtful |= doubt
        rows[: len(found)] = np.reshape(found, (-1, 3))
        return Inexact.of(rows).undefined_where(is_doubtful)

    def choose(self, boxes: Inexact, scores: Inexact) -> tuple[list[int], bool]:
        """The boxes that one class keeps, and whether that is in doubt."""
        first, second = boxes[:, :2], boxes[:, 2:]
        corners = stacked(
            [first - second * 0.5, first + second * 0.5] if self.centred else [first, second]
        )
        low, high = -largest(-corners), largest(corners)
        area = area_of(high - low)
        lead = scores.value - (-np.inf if self.least_score is None else self.least_score)
        left, kept = np.flatnonzero(lead > 0), list[int]()
        doubt = (np.abs(lead) <= scores.error).any() or (self.centred and second.value.min() < 0)
        while len(left) and len(kept) < self.limit:
            best = left[scores.value[left].argmax()]
            kept.append(int(best))
            left = left[left != best]
            pairs = np.stack([left, np.full_like(left, best)])
            common = area_of(-largest(-high[pairs]) - largest(low[pairs]))
            union = area[left] + area[best] - common
            # Boxes that are surely apart have no overlap to round.
            excess = (common / union - self.overlap).where(common.reach > 2 * tiny(), -1)
            doubt |= (scores.value + scores.error)[left].max(initial=-np.inf) >= (
                scores.value[best] - scores.error[best]
            )
            doubt |= len(kept) < self.limit and not (np.abs(excess.value) > excess.error).all()
            left = left[~(excess.value > 0)]
        return kept, bool(doubt)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Arrays:
        """Exact, unless an overlap is within its rounding of `overlap`, or scores are tied."""
        return super().bound(values, expected)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return 0, outputs * (1 + shapes[-1][2] // LOOP_STEPS)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        images, count, _ = inputs[0].shape
        centres = rng.uniform(0, np.sqrt(count) / 2, (images, count, 2))
        extents = rng.uniform(1, 2, (images, count, 2))
        if not self.centred:
            flips = rng.choice([-1, 1], extents.shape) if dataset == "edges" else 1
            centres, extents = centres - flips * extents / 2, centres + flips * extents / 2
        scores = (rng.random(inputs[1].shape).argsort() + 0.37) / count
        zoom = 512 if dataset == "wide" else 1
        return [np.concatenate([centres, extents], 2) * zoom, scores - (dataset == "edges") / 2]

    def shrink(self, inputs: Tensors) -> Example:
        images, classes, count = map(min, inputs[1].shape, (2, 3, 24))
        return self, [(images, count, 4), (images, classes, count)]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"keeps_negative": self.least_score is None or self.least_score < 0}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(4, 0.3), [(2, 9, 4), (2, 2, 9)]
        yield cls(20, 0.2, 0.3, centred=True), [(1, 12, 4), (1, 1, 12)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        images, classes, count = draws.integer(1, 2), draws.integer(1, 2), draws.extent()
        op = cls(draws.extent(), draws.choice(0.3, 0.1, 0.5), draws.choice(None, 0.3), draws.flag())
        return op, [(images, count, 4), (images, classes, count)]


def largest(x: Inexact) -> Inexact:
    return x.moved(lambda each: each.max(0))


def area_of(extents: Inexact) -> Inexact:
    return extents[:, 0].at_least(0) * extents[:, 1].at_least(0)
