"""Recurrent layers, in ONNX's layout."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeVar

import numpy as np

from opparity.ops.concat import Concat
from opparity.ops.data import NO_INFINITY, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Example, Value, shrink_extent
from opparity.ops.reshaping import Permute
from opparity.ops.rounding import roundoff
from opparity.ops.slicing import Select, Split
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.smooth import Sigmoid, Tanh
from opparity.ops.workload import FORMULA_STEPS, PRODUCTS_PER_STEP

T = TypeVar("T")
V = TypeVar("V", bound=Value)
Direction = Literal["forward", "reverse", "bidirectional"]
MOST_UNROLLED = 8


@dataclass(frozen=True)
class Recurrent(Formula):
    """Runs a cell along x (T, N, I), in D = 1 or 2 directions. It has G gates of H units.

    Further inputs: W (D, G H, I) and R (D, G H, H); with `bias`, those of W and R (D, 2 G H); with
    `initial`, each first state (D, N, H), which is otherwise zero. `gives` picks the outputs:
    0 is every h (T, D, N, H), 1 the last h, and 2 the last c.
    """

    gates: ClassVar[str]
    states: ClassVar[str] = "h"
    special_values = NO_INFINITY
    has_stages = True

    direction: Direction = "forward"
    bias: bool = True
    initial: bool = False
    gives: Shape = (0,)

    @abstractmethod
    def cell(self, wx: Inexact, state: list[Inexact], p: Mapping[str, Inexact]) -> list[Inexact]:
        """The next state, from W x with its bias, and one direction's parameters."""

    @abstractmethod
    def composed_cell(
        self, wx: Value, state: list[Value], p: Mapping[str, Value]
    ) -> list[Value]: ...

    @property
    def backwards(self) -> list[bool]:
        """For each direction, whether it runs from the last step to the first."""
        return {"forward": [False], "reverse": [True]}.get(self.direction, [False, True])

    @property
    def roles(self) -> str:
        """A letter for each input."""
        return "xwr" + "b" * self.bias + self.states * self.initial

    def named(self, inputs: Sequence[T]) -> dict[str, T]:
        return dict(zip(self.roles, inputs, strict=True))

    def example(self, steps: int, batch: int, features: int, units: int) -> Example:
        directions, rows = len(self.backwards), len(self.gates) * units
        shapes = {
            "x": (steps, batch, features),
            "w": (directions, rows, features),
            "r": (directions, rows, units),
            "b": (directions, 2 * rows),
            "p": (directions, 3 * units),
        }
        return self, [shapes.get(role, (directions, batch, units)) for role in self.roles]

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope([x.rank for x in inputs[:3]] == [3] * 3, "takes x, W and R of rank 3")
        self.require_dtype(inputs)
        (steps, batch, features), units = inputs[0].shape, inputs[2].shape[2]
        fitting = self.example(steps, batch, features, units)[1]
        require_scope([x.shape for x in inputs] == fitting, f"needs the shapes {fitting}")
        known = [at for at in range(1 + len(self.states)) if at in self.gives]
        require_scope(known and list(self.gives) == known, "has no such outputs")
        state = (len(self.backwards), batch, units)
        return [Tensor(state if at else (steps, *state)) for at in self.gives]

    def in_stages(
        self, values: Sequence[Array], rounded: Callable[[Inexact], Array]
    ) -> list[Array]:
        unrolled = self.unrolled(list(map(Inexact.of, values)), lambda s: Inexact.of(rounded(s)))
        return [y.value for y in unrolled]

    def formula(self, *inputs: Inexact) -> list[Inexact]:
        return self.unrolled(inputs, lambda state: state)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        x, w, r, *_ = shapes
        products = x[0] * x[1] * (math.prod(w) + math.prod(r))
        return products // (FORMULA_STEPS * PRODUCTS_PER_STEP), 10 * x[0]

    def unrolled(
        self, inputs: Sequence[Inexact], kept: Callable[[Inexact], Inexact]
    ) -> list[Inexact]:
        """The outputs, where each state goes through `kept` on its way to the next step."""
        x, rows, runs = inputs[0], inputs[1].shape[1], []
        for d, backwards in enumerate(self.backwards):
            p = {role: each[d] for role, each in self.named(inputs).items() if role != "x"}
            bias = p.get("b", Inexact.of(np.zeros(2 * rows)))
            p |= {"r": p["r"].transpose(), "b": bias[rows:]}
            zero = Inexact.of(np.zeros((x.shape[1], p["r"].shape[0])))
            state, order = [p.get(role, zero) for role in self.states], -1 if backwards else 1
            wx, every = x[::order].affine(p["w"].transpose(), bias[:rows]), []
            for t in range(x.shape[0]):
                state = list(map(kept, self.cell(wx[t], state, p)))
                every.append(state[0])
            runs.append([stacked(every[::order]), *state])
        return [stacked([run[at] for run in runs], 0 if at else 1) for at in self.gives]

    def decomposed(self, *inputs: Value) -> list[Value] | None:
        return self.differentiable(*inputs) if inputs[0].shape[0] <= MOST_UNROLLED else None

    def differentiable(self, *inputs: Value) -> list[Value]:
        x, runs = inputs[0], []
        (steps, batch, _), units = x.shape, inputs[2].shape[2]
        for d, backwards in enumerate(self.backwards):
            stored = ((role, each) for role, each in self.named(inputs).items() if role != "x")
            p = {role: parts(each, 0, len(self.backwards))[d] for role, each in stored}
            p = {role: each.reshaped(*each.shape[1:]) for role, each in p.items()}
            p["r"], wx = p["r"].then(Permute((1, 0))), x.then(Matmul(transpose_b=True), p["w"])
            if self.bias:
                own, p["b"] = parts(p["b"], 0, 2)
                wx = wx + own
            state = [
                p.get(role) or x.sketch.constant(np.zeros((batch, units))) for role in self.states
            ]
            order, every = -1 if backwards else 1, []
            for t in range(steps)[::order]:
                state = self.composed_cell(wx.then(Select(0, t)), state, p)
                every.append(state[0].reshaped(1, 1, batch, units))
            runs.append([joined(every[::order], 0), *(s.reshaped(1, batch, units) for s in state)])
        return [joined([run[at] for run in runs], 0 if at else 1) for at in self.gives]

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        return {at: float(role in "wr") for at, role in enumerate(self.roles) if role in "wrbp"}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        """R's rows add up to about 1 in magnitude, or else the bound would grow with every step."""
        values = super().data(dataset, inputs, rng)
        for at, role in enumerate(self.roles):
            if role in "rpbh" and dataset in ("wide", "edges"):
                values[at] = activation("normal", inputs[at], rng)
            if role in "wr":
                terms = inputs[at].shape[2]
                values[at] = values[at] / (2 * terms if role == "r" else math.isqrt(terms))
        return values

    def shrink(self, inputs: Tensors) -> Example:
        steps, batch, features = inputs[0].shape
        return self.example(shrink_extent(steps, 1), min(batch, 2), features, inputs[2].shape[2])

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        every = tuple(range(1 + len(cls.states)))
        yield cls().example(3, 1, 5, 17)
        yield cls("bidirectional", initial=True, gives=every).example(2, 2, 3, 4)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        direction: Direction = draws.choice("forward", "bidirectional", "reverse")
        gives = draws.choice((0,), tuple(range(1 + len(cls.states))), (1,))
        op = cls(direction, not draws.flag(), draws.flag(), gives).varied(draws)
        return op.example(
            draws.integer(1, 4), draws.integer(1, 3), *draws.several(2, draws.channels)
        )

    @abstractmethod
    def varied(self, draws: Draws) -> "Recurrent":
        """This operator with the cell's own attributes drawn."""


def gates_of(x: Inexact, count: int) -> list[Inexact]:
    units = x.shape[-1] // count
    return [x[..., at * units : (at + 1) * units] for at in range(count)]


def parts(x: V, axis: int, count: int) -> list[V]:
    return x.sketch.step(Split(axis, (x.shape[axis] // count,) * count), x) if count > 1 else [x]


def joined(values: Sequence[V], axis: int) -> V:
    return values[0].then(Concat(axis), *values[1:]) if len(values) > 1 else values[0]


def recurrence(h: Value, p: Mapping[str, Value]) -> Value:
    product = h.then(Matmul(), p["r"])
    return product + p["b"] if "b" in p else product


@dataclass(frozen=True)
class Rnn(Recurrent):
    """h = activation(W x + R h + bias)."""

    name = "rnn"
    gates = "h"

    activation: Literal["tanh", "relu"] = "tanh"

    def cell(self, wx: Inexact, state: list[Inexact], p: Mapping[str, Inexact]) -> list[Inexact]:
        total = state[0].affine(p["r"], wx, p["b"])
        return [total.tanh() if self.activation == "tanh" else total.at_least(0)]

    def composed_cell(self, wx: Value, state: list[Value], p: Mapping[str, Value]) -> list[Value]:
        return [
            (wx + recurrence(state[0], p)).then(Tanh() if self.activation == "tanh" else ReLU())
        ]

    def varied(self, draws: Draws) -> "Rnn":
        return dataclasses.replace(self, activation=draws.choice("tanh", "relu"))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        other = cls("reverse", bias=False, activation="relu")
        return [*super().edge_cases(), other.example(2, 1, 3, 4)]


@dataclass(frozen=True)
class Gru(Recurrent):
    """With the gates z, r, n: h = z h + (1 - z) tanh(Wn x + r (Rn h)), each product with its bias.

    z and r are sigmoids of W x + R h. With `resets_first`, ONNX's default, it is Rn (r h).
    """

    name = "gru"
    gates = "zrn"

    resets_first: bool = False

    def cell(self, wx: Inexact, state: list[Inexact], p: Mapping[str, Inexact]) -> list[Inexact]:
        (h,), (xz, xr, xn) = state, gates_of(wx, 3)
        hz, hr, hn = gates_of(h.affine(p["r"], p["b"]), 3)
        z, r = (xz + hz).sigmoid(), (xr + hr).sigmoid()
        reset = gates_of((r * h).affine(p["r"], p["b"]), 3)[2] if self.resets_first else r * hn
        n = (xn + reset).tanh()
        y = z * h + (1 - z) * n
        # Runtimes also write n + z (h - n), which rounds terms that z would hide.
        return [Inexact(y.value, y.error + 4 * roundoff() * (h.reach + n.reach))]

    def composed_cell(self, wx: Value, state: list[Value], p: Mapping[str, Value]) -> list[Value]:
        (h,), (xz, xr, xn) = state, parts(wx, 1, 3)
        hz, hr, hn = parts(recurrence(h, p), 1, 3)
        z, r = (xz + hz).then(Sigmoid()), (xr + hr).then(Sigmoid())
        reset = parts(recurrence(r * h, p), 1, 3)[2] if self.resets_first else r * hn
        return [z * h + (1 - z) * (xn + reset).then(Tanh())]

    def varied(self, draws: Draws) -> "Gru":
        return dataclasses.replace(self, resets_first=draws.flag())

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [*super().edge_cases(), cls(gives=(1,), resets_first=True).example(2, 1, 3, 4)]


@dataclass(frozen=True)
class Lstm(Recurrent):
    """With the gates i, o, f, g of W x + R h + bias: c = f c + i tanh(g), and h = o tanh(c).

    i, o and f pass a sigmoid. With `peepholes`, a last input (D, 3 H) weighs c into each of them:
    the new c for o.
    """

    name = "lstm"
    gates = "iofg"
    states = "hc"

    peepholes: bool = False

    @property
    def roles(self) -> str:
        return super().roles + "p" * self.peepholes

    def cell(self, wx: Inexact, state: list[Inexact], p: Mapping[str, Inexact]) -> list[Inexact]:
        def gate(at: int, c: Inexact) -> Inexact:
            return (sums[at] + gates_of(p["p"], 3)[at] * c if "p" in p else sums[at]).sigmoid()

        h, c = state
        sums = gates_of(h.affine(p["r"], wx, p["b"]), 4)
        c = gate(2, c) * c + gate(0, c) * sums[3].tanh()
        return [gate(1, c) * c.tanh(), c]

    def composed_cell(self, wx: Value, state: list[Value], p: Mapping[str, Value]) -> list[Value]:
        def gate(at: int, c: Value) -> Value:
            return (sums[at] + c * peepholes[at] if peepholes else sums[at]).then(Sigmoid())

        h, c = state
        sums = parts(wx + recurrence(h, p), 1, 4)
        peepholes = parts(p["p"], 0, 3) if "p" in p else []
        c = gate(2, c) * c + gate(0, c) * sums[3].then(Tanh())
        return [gate(1, c) * c.then(Tanh()), c]

    def varied(self, draws: Draws) -> "Lstm":
        return dataclasses.replace(self, peepholes=draws.choice(False, False, True))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        other = cls("reverse", bias=False, gives=(1,), peepholes=True)
        return [*super().edge_cases(), other.example(2, 1, 3, 4)]
