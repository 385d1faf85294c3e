"""Scaled dot-product attention."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np

from opparity.ops.data import MASK_VALUES, NO_INFINITY, DataSet, Random, SpecialValues, activation
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.reshaping.pad_repeat import Repeat
from opparity.ops.rounding import TINY, function_error, roundoff, squashing, sum_error, tiny
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.smooth import Tanh
from opparity.ops.workload import ELEMENT_STEPS, PRODUCTS_PER_STEP, Workload

T = TypeVar("T")
Stage = Literal["products", "capped", "masked", "weights", "output"]
HIDDEN = -1e30
"""What a decomposition adds to a hidden score. Its weight is then exactly zero."""


@dataclass(frozen=True, kw_only=True)
class Attention(Operator):
    """y = softmax(scale * q k' + mask) v. The scale is 1 / sqrt D unless it is given.

    Inputs: q (N, H, L, D), k (N, G, S, D) and v (N, G, S, E), where each of the G heads serves a
    run of the H; with `masked`, a mask that broadcasts to (N, H, L, S), and is added, or as bools
    says which keys are seen; with `padded`, how many keys of each sample are real, (N).

    Query i stands at the key i + `offset`; if `padded`, the last query stands at the last real key.
    It sees at most `before` keys before that one and `after` keys after it, so `after=0` is causal.
    A `softcap` c turns each product s into c tanh(s / c). `gives` stops at an earlier stage.
    """

    name = "attention"
    special_values = MASK_VALUES
    may_skip_zero_factors = True
    mask_value = -np.inf

    scale: float | None = None
    masked: bool = False
    padded: bool = False
    offset: int = 0
    before: int | None = None
    after: int | None = None
    softcap: float = 0.0
    gives: Stage = "output"

    def optional(self, inputs: Sequence[T]) -> tuple[T | None, T | None]:
        """The mask and the counts of real keys."""
        return inputs[3] if self.masked else None, inputs[-1] if self.padded else None

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) == 3 + self.masked + self.padded, "has another count of inputs")
        self.require_dtype(inputs[:3])
        require_scope(all(t.rank == 4 and t.size for t in inputs[:3]), "takes q, k and v of rank 4")
        (q, k, v), (mask, counts) = (t.shape for t in inputs[:3]), self.optional(inputs)
        fits = k[:3] == v[:3] and (q[0], q[3]) == (k[0], k[3]) and q[1] % k[1] == 0
        require_scope(fits, "has keys or values that do not fit the queries")
        reaches = (self.offset, self.before or 0, self.after or 0)
        require_scope(all(0 <= n < 2**24 for n in reaches), "has a window or offset out of range")
        require_scope(self.softcap >= 0 and self.factor(q[3]) > 0, "needs a positive scale and cap")
        scores = (*q[:3], k[2])
        if mask:
            extents = zip(mask.shape[::-1], scores[::-1], strict=False)
            fits = 0 < mask.rank <= 4 and all(own in (1, n) for own, n in extents)
            require_scope(
                fits and mask.dtype in ("bool", "float32"), "has a mask that does not fit"
            )
        require_scope(counts in (None, Tensor(q[:1], "int64")), "needs an int64 count for a sample")
        return [Tensor((*q[:3], v[3]) if self.gives == "output" else scores)]

    def factor(self, width: int) -> float:
        return 1 / math.sqrt(width) if self.scale is None else self.scale

    def products(self, q: Array, k: Array) -> Array:
        return np.asarray(self.factor(q.shape[3]) * q @ for_each_head(k, q).swapaxes(2, 3))

    def bias(self, values: Sequence[Array]) -> Array:
        """What is added to the scores: -inf for a key that is not seen."""
        queries = values[0].shape[2]
        keys = values[1].shape[2]
        mask, counts = self.optional(values)
        real = keys if counts is None else counts.reshape(-1, 1, 1, 1)
        own = np.arange(queries)[:, None] + (real - queries if self.padded else self.offset)
        ahead = np.arange(keys) - own
        seen = np.ones(ahead.shape, bool) & (np.arange(keys) < real)
        if self.before is not None:
            seen &= -ahead <= self.before
        if self.after is not None:
            seen &= ahead <= self.after
        if mask is not None and mask.dtype == bool:
            return np.where(seen & mask, 0, -np.inf)
        return np.where(seen, 0, -np.inf) + (0 if mask is None else mask)

    def stages(self, values: Sequence[Array]) -> dict[Stage, Array]:
        products = self.products(values[0], values[1])
        capped = self.softcap * np.tanh(products / self.softcap) if self.softcap else products
        masked = capped + self.bias(values)
        weights = np.where(masked == -np.inf, 0, np.exp(masked - log_total(masked)))
        return {"products": products, "capped": capped, "masked": masked, "weights": weights}

    def reference(self, *values: Array) -> Array:
        stages = self.stages(values)
        if self.gives != "output":
            return stages[self.gives]
        return np.asarray(stages["weights"] @ for_each_head(values[2], values[0]))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """A score is off by (D + 4) u + 2f of its terms' magnitudes, and by tanh's and the mask's.

        That moves the weights, to which softmax adds its own bound, and the sum of S values adds
        (S + 2) u. Nothing is demanded of a query that sees no key: runtimes give 0, NaN or a mean.
        """
        (q, k, v), stages = map(np.abs, values[:3]), self.stages(values)
        products = (sum_error(q.shape[3] + 4) + 2 * function_error()) * self.products(q, k)
        capped = products + self.softcap * (squashing() + 2 * roundoff())
        masked = capped + 2 * roundoff() * (np.abs(stages["capped"]) + np.abs(self.bias(values)))
        if self.gives in ("products", "capped", "masked"):
            return np.asarray(
                {"products": products, "capped": capped, "masked": masked}[self.gives]
            )
        weights, summing = stages["weights"], sum_error(k.shape[2] + 2)
        share = (
            3 * summing + 2 * function_error() - 3 * roundoff() * np.log(np.maximum(weights, TINY))
        )
        error = weights_moved(stages["masked"], masked) + share * weights + 4 * tiny()
        if self.gives == "output":
            error = error @ for_each_head(v, q)
        return np.where((stages["masked"] == -np.inf).all(3, keepdims=True), np.inf, error)

    @property
    def has_stages(self) -> bool:
        return self.gives == "output"

    def in_stages(self, values: Sequence[Array], rounded: Callable[[Inexact], Array]) -> Array:
        """A query that sees no key gives NaN, and so is not judged."""
        q, k, v = (Inexact.of(for_each_head(x, values[0])) for x in values[:3])
        # Runtimes may scale q and k, each by a root.
        root = Inexact.of(math.sqrt(self.factor(q.shape[3]))) * 1.0
        q, k = (Inexact.of(rounded(x * root)) for x in (q, k))
        scores = q @ k.transpose(0, 1, 3, 2)
        if self.softcap:
            scores = (scores / self.softcap).tanh() * self.softcap
        masked = rounded(scores + self.bias(values))
        weights = np.exp(masked - log_total(masked))
        weights = rounded(Inexact(weights, Softmax(3).bound([masked], [weights])))
        return rounded(Inexact.of(weights) @ v)

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return [3] * self.masked

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact | None]:
        """Back through the stages, from the one that it gives."""

        def turned(x: Inexact) -> Inexact:
            return x.transpose(0, 1, 3, 2)

        def for_each_group(x: Inexact) -> Inexact:
            return x.reshape(x.shape[0], inputs[1].shape[1], -1, *x.shape[2:]).sum(2)

        q, k, v = (x.moved(lambda each: for_each_head(each, inputs[0].value)) for x in inputs[:3])
        values, errors = [x.value for x in inputs], [x.error for x in inputs]
        factor, dv, of_mask = Inexact.of(1.0) * self.factor(q.shape[3]), None, None
        if self.gives == "output":
            stage = replace(self, gives="weights")
            y = Inexact.of(stage.reference(*values), stage.bound(values, []))
            if any(error.any() for error in errors):
                y = Inexact(y.value, y.error + stage.inherited(values, errors, [y.value]))
            dv, dy = for_each_group(turned(y) @ dy), dy @ turned(v)
        if self.gives in ("output", "weights"):
            # Fused kernels rebuild the weights from the log of their total, and sum in v's width.
            logs = np.abs(log_total(self.stages(values)["masked"]))
            y = Inexact(
                y.value, y.error + (sum_error(v.shape[3]) + 4 * roundoff() * logs) * y.reach
            )
            dy = y * (dy - (dy * y).sum(3, keepdims=True))
        if self.gives not in ("products", "capped"):
            of_mask = dy = dy.undefined_where(np.isinf(y.value))
        if self.softcap and self.gives != "products":
            capped = (q @ turned(k) * factor / self.softcap).tanh()
            dy = dy * (1 - capped * capped)
        dy = dy * factor
        return [dy @ k, for_each_group(turned(dy) @ q), dv, of_mask, None][: len(inputs)]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        (q, k, v), off = map(np.abs, values[:3]), filled(values, errors)
        moved = self.products(off[0], k + off[1]) + self.products(q, off[1])
        if self.gives in ("products", "capped"):
            return np.asarray(moved)
        if self.masked:
            moved = moved + (np.where(off[3] > 0, np.inf, 0) if values[3].dtype == bool else off[3])
        if self.gives == "masked" or np.isinf(moved).any():
            return np.asarray(moved if self.gives == "masked" else np.inf)
        stages = self.stages(values)
        moved = weights_moved(stages["masked"], moved)
        if self.gives == "weights":
            return moved
        of_v = for_each_head(off[2], q)
        return np.asarray(moved @ (for_each_head(v, q) + of_v) + stages["weights"] @ of_v)

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        """The bound keeps about a dozen tensors of scores."""
        q, _, v = (tensor.shape for tensor in inputs[:3])
        scores = math.prod(q[:3]) * v[2]
        each = 12 * ELEMENT_STEPS + (q[3] + v[3]) // PRODUCTS_PER_STEP
        return Workload(scores * each, scores, 12 * scores)

    def special_at(self, inputs: Tensors, at: int) -> SpecialValues:
        """Only the mask may hold -inf."""
        taken = super().special_at(inputs, at)
        return NO_INFINITY if taken and at < 3 else taken

    def row_axes(self, rank: int) -> Shape:
        """A row is the keys of one query in the mask."""
        return (-1,) if rank else ()

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {len(inputs) - 1: (0, inputs[1].shape[2] + 1)} if self.padded else {}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values = [activation(dataset, tensor, rng) for tensor in inputs]
        if dataset in ("wide", "edges"):
            # Larger scores would leave one key all the weight, and their rounding would choose it.
            values[:2] = (activation("normal", tensor, rng) for tensor in inputs[:2])
        if dataset == "edges":
            # A common part, which takes all the scores past the range of exp.
            values[0][..., 0] = values[1][..., 0] = math.sqrt(100 / self.factor(inputs[0].shape[3]))
        if self.masked and inputs[3].dtype == "bool":
            values[3] |= rng.random(inputs[3].shape) < 0.4
            values[3][..., 0] = True
        if self.padded:
            queries, keys = inputs[0].shape[2], inputs[1].shape[2]
            values[-1] = rng.integers(min(queries, keys), keys, inputs[-1].shape, endpoint=True)
        return values

    def decomposed(self, *inputs: Value) -> Value:
        q, k, v = inputs[:3]
        y = q.then(Matmul(transpose_b=True), _repeated(k, q)) * self.factor(q.shape[3])
        if self.softcap and self.gives != "products":
            y = (y / self.softcap).then(Tanh()) * self.softcap
        if self.gives not in ("products", "capped"):
            y = sum(self.bias_terms(inputs), y)
        if self.gives in ("weights", "output"):
            y = y.then(Softmax(3))
        return y.then(Matmul(), _repeated(v, q)) if self.gives == "output" else y

    def bias_terms(self, inputs: Sequence[Value]) -> Iterable[Value]:
        """The terms to add to the scores, in float32 arithmetic, which every runtime has."""
        mask, counts = self.optional(inputs)
        if mask:
            yield (1 - mask.then(Cast("float32"))) * HIDDEN if mask.tensor.dtype == "bool" else mask
        if not self.padded and self.before is None and self.after is None:
            return
        sketch, queries = inputs[0].sketch, inputs[0].shape[2]
        keys, shift = sketch.constant(np.arange(inputs[1].shape[2])), self.offset
        if counts:
            keys = keys - counts.then(Cast("float32")).reshaped(*counts.shape, 1, 1, 1)
            shift = -queries
            yield (keys + 1).then(ReLU()) * HIDDEN
        for sign, reach in ((-1, self.before), (1, self.after)):
            if reach is not None:
                limits = sketch.constant(np.arange(queries)[:, None] + shift + sign * reach)
                yield (keys - limits if sign > 0 else limits - keys).then(ReLU()) * HIDDEN

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"grouped": inputs[0].shape[1] != inputs[1].shape[1]}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        square, grouped = [(2, 2, 4, 4)] * 3, [(1, 4, 3, 17), (1, 2, 5, 17), (1, 2, 5, 3)]
        yield cls(masked=True), [*square, (2, 1, 4, 4)]
        yield cls(after=0, scale=0.3), grouped
        yield cls(masked=True), [*square, Tensor((4, 4), "bool")]
        yield cls(after=0, offset=2, softcap=1.5), grouped
        yield (
            cls(padded=True, before=1, after=0),
            [(2, 1, 2, 4), *[(2, 1, 6, 4)] * 2, Tensor((2,), "int64")],
        )
        # A decoder's prompt, and its next token with a cache that has rows to spare.
        yield cls(after=0, masked=True), [*square, (1, 2, 4, 4)]
        cache = [(2, 2, 7, 16)] * 2
        yield cls(padded=True, before=2, after=0), [(2, 4, 1, 16), *cache, Tensor((2,), "int64")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        batch, groups, run = draws.several(3, lambda: draws.integer(1, 2))
        queries, past, width = draws.extent(), draws.choice(0, 0, 1, 3), draws.channels()
        keys = (batch, groups, queries + past)
        inputs: list[Tensor] = [
            Tensor((batch, groups * run, queries, width)),
            Tensor((*keys, width)),
            Tensor((*keys, draws.choice(width, draws.channels()))),
        ]
        op = cls(scale=draws.choice(None, None, 0.3), softcap=draws.choice(0.0, 0.0, 0.0, 2.0))
        if draws.flag():
            offset, before = draws.choice(0, past), draws.choice(None, None, 0, 2)
            op = replace(op, after=0, offset=offset, before=before)
        if draws.flag():
            shape = (*draws.choice((), (batch, 1), (1, groups * run)), queries, queries + past)
            inputs.append(Tensor(shape, draws.choice("float32", "bool")))
        elif draws.choice(False, False, True):
            return replace(op, padded=True, offset=0), [
                *inputs,
                Tensor((batch,), "int64"),
            ]
        return replace(op, masked=len(inputs) > 3), inputs


def for_each_head(x: Array, q: Array) -> Array:
    return x.repeat(q.shape[1] // x.shape[1], 1)


def _repeated(x: Value, q: Value) -> Value:
    run = q.shape[1] // x.shape[1]
    return x if run == 1 else x.then(Repeat((1, 1, run, 1))).reshaped(*q.shape[:2], *x.shape[2:])


def log_total(scores: Array) -> Array:
    top = scores.max(3, keepdims=True)
    return np.asarray(top + np.log(np.exp(scores - top).sum(3, keepdims=True)))


def weights_moved(scores: Array, errors: Array) -> Array:
    """A weight is largest when its own score is high and all the others are low."""
    hidden = scores == -np.inf
    errors = np.where(hidden, 0, errors)
    own = np.exp(scores - log_total(scores))
    high = np.minimum(np.exp(scores + errors - log_total(scores - errors)), 1)
    low = np.exp(scores - errors - log_total(scores + errors))
    return np.where(hidden, 0, np.maximum(high - own, own - low))
