"""Other values for a kernel's inputs, which stay inside the reference's domain."""

import functools
import zlib
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from opparity.harness.api.matching.yardsticks import Outputs
from opparity.ops.binary import Add, Mul, Sub
from opparity.ops.data import EXTREME, DataSet, Random, activation
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.step import Step
from opparity.ops.indexing.ranking import TopK
from opparity.ops.movement import Movement
from opparity.ops.narrow import FLOAT16_DATA
from opparity.ops.oracle.graph_data import first_read, masks
from opparity.ops.tensor import Array, held
from opparity.ops.unary.cast import Cast

Values = Mapping[int, Array]
"""By their places among a graph's inputs."""

DATA_SETS: dict[str, DataSet] = {
    "normal": "normal",
    "integers": "integers",
    "one_sign": "one_sign",
    "negative": "one_sign",
    "small": "normal",
    "wide": "wide",
    "edges": "edges",
}
"""Each with the operators' data set that it is made from."""
HIDES = -9e3
"""An additive mask hides with -inf, the lowest float, or -1e4."""
LARGE = 1 << 18
"""With a larger tensor the bound takes most of the time, so only the examples always get it."""
OVERFLOWING = 0.25
"""The share of an output that extreme data may leave undefined."""


class FedInputs:
    """A graph's fed inputs, with an example of each. `stored` has the values of the others."""

    def __init__(self, graph: Graph, examples: Values, stored: Values) -> None:
        self._graph, self._examples, self._stored = graph, examples, stored
        hiding = masks(graph)
        self.masks = {at for at, x in examples.items() if f"x{at}" in hiding or _is_mask(x)}
        self.examples = self.answers(examples)

    def answers(self, values: Values) -> Outputs:
        every = {**values, **self._stored}
        is_large = max(tensor.size for tensor in self._graph.tensors.values()) > LARGE
        is_quick = is_large and values is not self._examples
        return Outputs(self._graph, [every[at] for at in sorted(every)], is_quick)

    def data_set(self, name: str, seed: int) -> Outputs | None:
        """The first choices that leave no more undefined than the examples do, if there are any.

        It goes input by input, so that the domain of one does not narrow the values of another.
        """
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        drawn = functools.cache(lambda step, dataset: first_read(step, dataset, rng))
        choices = {
            at: self._choices(at, name, drawn, rng) for at, x in self._examples.items() if x.size
        }
        limit = min(self.examples.undefined + OVERFLOWING * (name in EXTREME), 0.999)
        values, best = dict(self._examples), None
        first = {at: next(some) for at, some in choices.items()}
        if (answers := self.answers(values | first)).undefined <= limit:
            return answers
        for at, some in choices.items():
            for x in (first[at], *some):
                if (answers := self.answers(values | {at: x})).undefined <= limit:
                    values[at], best = x, answers
                    break
        return best

    def _choices(
        self, at: int, name: str, drawn: Callable[[Step, DataSet], list[Array]], rng: Random
    ) -> Iterator[Array]:
        """Values for one input, the most telling first."""
        example, tensor = self._examples[at], self._graph.operands[at].tensor
        dataset = DATA_SETS[name] if tensor.is_float else "normal"
        step, place = _reader(self._graph, f"x{at}", through_arithmetic=dataset == "edges")
        own = drawn(step, dataset)[place] if step else activation(dataset, tensor, rng)
        own = np.resize(own.astype(np.float32) if own.dtype == np.float16 else own, tensor.shape)
        if step and place in step.case.op.index_ranges(step.case.inputs) and not tensor.is_float:
            yield own.astype(example.dtype)
        elif at in self.masks:
            if name == "one_sign" and example.ndim:
                yield held(_padded_at_the_start(example), tensor.dtype)
            yield held(_mask(example, own, rng), tensor.dtype)
        elif tensor.is_float:
            # In float16 squares must stay finite, unless the reference goes to float32 for them.
            most = FLOAT16_DATA[1] if step and step.case.is_narrow else 2**15
            for x in self._floats(at, name, own):
                yield held(x.clip(-most, most) if tensor.dtype == "float16" else x, tensor.dtype)
        elif example.min() == example.max() > 1:  # lengths that all fill their rows
            yield rng.integers(1, example.max(), example.shape, example.dtype, endpoint=True)
        # Rows keep their members, and lengths, positions or codes stay distinct and in range.
        for axis in range(example.ndim):
            example = rng.permutation(example, axis)
        yield example

    def _floats(self, at: int, name: str, own: Array) -> Iterator[Array]:
        example, every = self._examples[at], self._examples.items()
        if example.size == 1:  # a scale or a temperature, which keeps its sign
            yield np.copysign(own + (own == 0), example)
            return
        first = next(
            a for a, x in every if x.dtype.kind == "f" and x.size > 1 and a not in self.masks
        )
        if name == "small" and own.shape == self._examples[first].shape:
            own = own / 256
        if name == "negative" and at == first:
            yield -own - np.resize(np.array([4, 1000], own.dtype), own.shape[:-1])[..., None]
            own = -own - 4
        ranked = any(isinstance(step.case.op, TopK) for step in self._graph.leaves)
        if name == "normal" and at == first and ranked:
            # Narrow values tie, and a tie leaves all undefined that the indices then pick.
            ranks = own.argsort().argsort() + 0.5
            yield np.log(ranks / (own.shape[-1] - ranks))
        yield own
        yield np.abs(own) + (own == 0)
        low, high = float(example.min()), float(example.max())
        yield low + (high - low) * (np.abs(own) / np.e % 1)


def in_range(graph: Graph, at: int, x: Array) -> Array:
    """A resized example, whose indices may point past a table that has shrunk."""
    step, place = _reader(graph, f"x{at}", through_arithmetic=False)
    if not step or x.dtype.kind == "f" or place not in step.case.op.index_ranges(step.case.inputs):
        return x
    last = step.case.op.index_ranges(step.case.inputs)[place][1] - 1
    is_past = (x > last) & (x != getattr(step.case.op, "ignore_index", None))
    return np.where(is_past, np.int64(last), x).astype(x.dtype)


def _reader(graph: Graph, name: str, through_arithmetic: bool) -> tuple[Step | None, int]:
    """The first step that computes with the value or a copy of it, and its place there.

    The edges of a softmax or a norm also survive a scale or a residual before it.
    """
    names, passes = {name}, (Movement, Cast, *(Add, Sub, Mul) * through_arithmetic)
    for step in (step for step in graph.leaves if not step.case.has_empty):
        op = step.case.op
        for place in (place for place, read in enumerate(step.inputs) if read in names):
            if place in op.index_ranges(step.case.inputs) or not isinstance(op, passes):
                return step, place
            names.update(step.outputs)
    return None, 0


def _is_mask(example: Array) -> bool:
    if example.dtype.kind != "f":
        return bool(np.isin(example, (0, 1)).all())
    low, high = example.min(initial=np.inf), example.max(initial=-np.inf)
    has_two_values = example.size > 2 and low < high and np.isin(example, (low, high)).all()
    return bool(has_two_values or low < HIDES < high < -HIDES)


def _mask(example: Array, own: Array, rng: Random) -> Array:
    """Each row keeps its first element, so that it does not come to hide every key."""
    low, high = example.min(), example.max()
    is_bias = not np.isin(example, (low, high)).all()
    low, high = (0, 1) if low == high else (low, own if is_bias else high)
    mask = np.where(rng.random(example.shape) < 0.5, low, high)
    if mask.ndim and mask.shape[-1] > 1:
        mask[..., 0] = example[..., 0]
    return mask


def _padded_at_the_start(example: Array) -> Array:
    """A mask that shows only the end of each row, and so hides a kernel's first blocks."""
    low, high = (0, 1) if example.min() == example.max() else (example.min(), example.max())
    shown, width = example[..., :1], example.shape[-1]
    return np.where(np.arange(width) < width * 7 // 8, np.where(shown == low, high, low), shown)
