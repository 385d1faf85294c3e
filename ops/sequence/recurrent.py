"""Recurrent layers, in ONNX's layout."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from opparity.ops.concat import Concat
from opparity.ops.data import NO_INFINITY, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.linear.matmul import Matmul
from opparity.ops.logic import Compare, Where
from opparity.ops.operator import Example, Value, shrink_extent
from opparity.ops.reshaping import Permute
from opparity.ops.rounding import roundoff
from opparity.ops.slicing import Select, Split
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope
from opparity.ops.unary import Unary
from opparity.ops.unary.piecewise import HardSigmoid, HardTanh, ReLU, Threshold
from opparity.ops.unary.smooth import ELU, Sigmoid, Softplus, Softsign, Tanh
from opparity.ops.workload import FORMULA_STEPS, PRODUCTS_PER_STEP

T = TypeVar("T")
S = TypeVar("S", bound=Value)
V = TypeVar("V", Inexact, Value)
"""A cell is written once, for the oracle and for the decomposition."""
Direction = Literal["forward", "reverse", "bidirectional"]
MOST_UNROLLED = 8
Activation = tuple[str, float, float]
"""A name of `ACTIVATIONS`, with its alpha and its beta."""

ACTIVATIONS: dict[str, Callable[[Any, float, float], Any]] = {
    "Sigmoid": lambda x, a, b: x.sigmoid() if isinstance(x, Inexact) else x.then(Sigmoid()),
    "Tanh": lambda x, a, b: x.tanh() if isinstance(x, Inexact) else x.then(Tanh()),
    "Relu": lambda x, a, b: applied(ReLU(), x),
    "Affine": lambda x, a, b: x * a + b,
    "LeakyRelu": lambda x, a, b: applied(ReLU(a), x),
    "ThresholdedRelu": lambda x, a, b: applied(Threshold(a, 0.0), x),
    "ScaledTanh": lambda x, a, b: applied(Tanh(), x * b) * a,
    "HardSigmoid": lambda x, a, b: applied(HardSigmoid(a, b), x),
    "Elu": lambda x, a, b: applied(ELU(a), x),
    "Softsign": lambda x, a, b: applied(Softsign(), x),
    "Softplus": lambda x, a, b: applied(Softplus(), x),
}
PARAMETERS: dict[str, tuple[float | None, ...]] = {
    "Affine": (None, None),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "ScaledTanh": (None, None),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1.0,),
}
"""The activations that take an alpha, and perhaps a beta, with ONNX's defaults if it has any."""


@dataclass(frozen=True)
class Recurrent(Formula):
    """Runs a cell along x (T, N, I), in D = 1 or 2 directions. It has G gates of H units.

    Further inputs: W (D, G H, I) and R (D, G H, H); with `bias`, those of W and R (D, 2 G H); with
    `initial`, each first state (D, N, H), which is otherwise zero. `gives` picks the outputs:
    0 is every h (T, D, N, H), 1 the last h, and 2 the last c.

    With `ragged`, int32 lengths (N) follow the biases. Past its length, a sequence keeps its state
    and gives zeros. `activations` replace the cell's own, one direction after the other, and
    `clip` limits the magnitude of what goes into each.
    """

    gates: ClassVar[str]
    states: ClassVar[str] = "h"
    special_values = NO_INFINITY
    has_stages = True

    direction: Direction = "forward"
    bias: bool = True
    initial: bool = False
    gives: Shape = (0,)
    _: KW_ONLY
    ragged: bool = False
    clip: float | None = None
    activations: tuple[Activation, ...] = ()

    @abstractmethod
    def cell(self, wx: V, state: list[V], p: Mapping[str, V], *f: Callable[[V], V]) -> list[V]:
        """The next state, from W x with its bias, and a direction's parameters and activations."""

    @property
    @abstractmethod
    def usual(self) -> tuple[str, ...]:
        """The cell's own activations."""

    def functions(self, direction: int) -> list[Callable[[V], V]]:
        def function(name: str, alpha: float = 0, beta: float = 0) -> Callable[[V], V]:
            limit = self.clip and HardTanh(-self.clip, self.clip)
            return lambda x: ACTIVATIONS[name](applied(limit, x) if limit else x, alpha, beta)

        stated = self.activations[direction * len(self.usual) :][: len(self.usual)]
        return [function(*each) for each in stated] or list(map(function, self.usual))

    def has_rare_options(self, inputs: Tensors) -> bool:
        return bool(self.ragged or self.clip or self.activations)

    @property
    def backwards(self) -> list[bool]:
        """For each direction, whether it runs from the last step to the first."""
        return {"forward": [False], "reverse": [True]}.get(self.direction, [False, True])

    @property
    def roles(self) -> str:
        """A letter for each input."""
        return "xwr" + "b" * self.bias + "l" * self.ragged + self.states * self.initial

    def named(self, inputs: Sequence[T]) -> dict[str, T]:
        return dict(zip(self.roles, inputs, strict=True))

    def example(self, steps: int, batch: int, features: int, units: int) -> Example:
        directions, rows = len(self.backwards), len(self.gates) * units
        shapes: dict[str, Tensor | Shape] = {
            "x": (steps, batch, features),
            "w": (directions, rows, features),
            "r": (directions, rows, units),
            "b": (directions, 2 * rows),
            "p": (directions, 3 * units),
            "l": Tensor((batch,), "int32"),
        }
        return self, [shapes.get(role, (directions, batch, units)) for role in self.roles]

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope([x.rank for x in inputs[:3]] == [3] * 3, "takes x, W and R of rank 3")
        self.require_dtype([x for role, x in zip(self.roles, inputs, strict=False) if role != "l"])
        (steps, batch, features), units = inputs[0].shape, inputs[2].shape[2]
        fitting = self.example(steps, batch, features, units)[1]
        given = [x.shape if x.is_float else x for x in inputs]
        require_scope(given == fitting, f"needs the shapes {fitting}")
        names = [name for name, *_ in self.activations]
        count = len(self.usual * len(self.backwards))
        fits = len(names) in (0, count) and set(names) <= set(ACTIVATIONS)
        require_scope(fits, f"needs {count} of ONNX's activations")
        require_scope(self.clip is None or self.clip > 0, "needs a positive clip")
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
            p = {role: each[d] for role, each in self.named(inputs).items() if role not in "xl"}
            bias = p.get("b", Inexact.of(np.zeros(2 * rows)))
            p |= {"r": p["r"].transpose(), "b": bias[rows:]}
            zero = Inexact.of(np.zeros((x.shape[1], p["r"].shape[0])))
            state, order = [p.get(role, zero) for role in self.states], -1 if backwards else 1
            wx, every, f = x.affine(p["w"].transpose(), bias[:rows]), [], self.functions(d)
            for t in range(x.shape[0])[::order]:
                before, state = state, list(map(kept, self.cell(wx[t], state, p, *f)))
                every.append(state[0])
                if self.ragged:
                    goes_on = self.named(inputs)["l"].value[:, None] > t
                    every[-1] = state[0].where(goes_on, 0.0)
                    state = [a.where(goes_on, b) for a, b in zip(state, before, strict=True)]
            runs.append([stacked(every[::order]), *state])
        return [stacked([run[at] for run in runs], 0 if at else 1) for at in self.gives]

    def decomposed(self, *inputs: Value) -> list[Value] | None:
        return self.differentiable(*inputs) if inputs[0].shape[0] <= MOST_UNROLLED else None

    def differentiable(self, *inputs: Value) -> list[Value]:
        x, runs = inputs[0], []
        (steps, batch, _), units = x.shape, inputs[2].shape[2]
        for d, backwards in enumerate(self.backwards):
            stored = ((role, each) for role, each in self.named(inputs).items() if role not in "xl")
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
                before = state
                state = self.cell(wx.then(Select(0, t)), state, p, *self.functions(d))
                h = state[0]
                if self.ragged:
                    lengths, now = self.named(inputs)["l"], x.sketch.constant(t, "int32")
                    goes_on = lengths.reshaped(batch, 1).then(Compare("greater"), now)
                    h = goes_on.then(Where(), h, x.sketch.constant(0.0))
                    state = [
                        goes_on.then(Where(), *pair) for pair in zip(state, before, strict=True)
                    ]
                every.append(h.reshaped(1, 1, batch, units))
            runs.append([joined(every[::order], 0), *(s.reshaped(1, batch, units) for s in state)])
        return [joined([run[at] for run in runs], 0 if at else 1) for at in self.gives]

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        return {at: float(role in "wr") for at, role in enumerate(self.roles) if role in "wrbp"}

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[Array | int, Array | int]]:
        """Runtimes differ on the last state of a sequence of no steps."""
        return {self.roles.index("l"): (1, inputs[0].shape[0] + 1)} if self.ragged else {}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        """R's rows add up to about 1 in magnitude, or else the bound would grow with every step."""
        values = super().data(dataset, inputs, rng)
        for at, role in enumerate(self.roles):
            if role in "rpbh" and dataset in ("wide", "edges"):
                values[at] = activation("normal", inputs[at], rng)
            if role == "l":
                values[at] = (np.arange(inputs[at].size) + rng.integers(2)) % len(values[0]) + 1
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
        yield cls("reverse", initial=True, gives=every, ragged=True, clip=0.5).example(3, 2, 3, 4)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        direction: Direction = draws.choice("forward", "bidirectional", "reverse")
        gives = draws.choice((0,), tuple(range(1 + len(cls.states))), (1,))
        op = cls(direction, not draws.flag(), draws.flag(), gives).varied(draws)
        rare: dict[str, Any] = draws.choice({}, {}, {}, {"ragged": True}, {"clip": 0.75})
        op = replace(op, **rare)
        return op.example(
            draws.integer(1, 4), draws.integer(1, 3), *draws.several(2, draws.channels)
        )

    @abstractmethod
    def varied(self, draws: Draws) -> "Recurrent":
        """This operator with the cell's own attributes drawn."""


def applied(op: Unary, x: V) -> V:
    if not isinstance(x, Inexact):
        return x.then(op)
    y = op.reference(x.value)
    own = op.bound([x.value], [y])
    return Inexact(y, op.inherited([x.value], [x.error], [y]) + (0 if own is None else own))


def gates_of(x: V, count: int) -> list[V]:
    if not isinstance(x, Inexact):
        return parts(x, x.rank - 1, count)
    units = x.shape[-1] // count
    return [x[..., at * units : (at + 1) * units] for at in range(count)]


def parts(x: S, axis: int, count: int) -> list[S]:
    return x.sketch.step(Split(axis, (x.shape[axis] // count,) * count), x) if count > 1 else [x]


def joined(values: Sequence[S], axis: int) -> S:
    return values[0].then(Concat(axis), *values[1:]) if len(values) > 1 else values[0]


def recurrence(h: V, p: Mapping[str, V], *wx: V) -> V:
    """R h with its bias, and W x if that is given."""
    if isinstance(h, Inexact):
        return h.affine(p["r"], *wx, p["b"])
    product = h.then(Matmul(), p["r"])
    product = product + p["b"] if "b" in p else product
    return wx[0] + product if wx else product


@dataclass(frozen=True)
class Rnn(Recurrent):
    """h = activation(W x + R h + bias)."""

    name = "rnn"
    gates = "h"

    activation: Literal["tanh", "relu"] = "tanh"

    @property
    def usual(self) -> tuple[str, ...]:
        return (self.activation.title(),)

    def cell(self, wx: V, state: list[V], p: Mapping[str, V], *f: Callable[[V], V]) -> list[V]:
        return [f[0](recurrence(state[0], p, wx))]

    def varied(self, draws: Draws) -> "Rnn":
        return replace(self, activation=draws.choice("tanh", "relu"))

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
    usual = ("Sigmoid", "Tanh")

    resets_first: bool = False

    def cell(self, wx: V, state: list[V], p: Mapping[str, V], *f: Callable[[V], V]) -> list[V]:
        (h,), (xz, xr, xn) = state, gates_of(wx, 3)
        hz, hr, hn = gates_of(recurrence(h, p), 3)
        z, r = f[0](xz + hz), f[0](xr + hr)
        n = f[1](xn + (gates_of(recurrence(r * h, p), 3)[2] if self.resets_first else r * hn))
        y = z * h + (1 - z) * n
        if not isinstance(y, Inexact):
            return [y]
        # Runtimes also write n + z (h - n), which rounds terms that z would hide.
        return [Inexact(y.value, y.error + 4 * roundoff() * (h.reach + n.reach))]

    def varied(self, draws: Draws) -> "Gru":
        return replace(self, resets_first=draws.flag())

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [*super().edge_cases(), cls(gives=(1,), resets_first=True).example(2, 1, 3, 4)]


@dataclass(frozen=True)
class Lstm(Recurrent):
    """With the gates i, o, f, g of W x + R h + bias: c = f c + i tanh(g), and h = o tanh(c).

    i, o and f pass a sigmoid. With `peepholes`, a last input (D, 3 H) weighs c into each of them:
    the new c for o. If `coupled`, f is 1 - i. Without `clips_cell`, c goes into its tanh unclipped.
    """

    name = "lstm"
    gates = "iofg"
    states = "hc"
    usual = ("Sigmoid", "Tanh", "Tanh")

    peepholes: bool = False
    coupled: bool = False
    clips_cell: bool = True

    def functions(self, direction: int) -> list[Callable[[V], V]]:
        last = self if self.clips_cell else replace(self, clip=None)
        return [*Recurrent.functions(self, direction)[:2], Recurrent.functions(last, direction)[2]]

    @property
    def roles(self) -> str:
        return super().roles + "p" * self.peepholes

    def has_rare_options(self, inputs: Tensors) -> bool:
        return self.coupled or super().has_rare_options(inputs)

    def cell(self, wx: V, state: list[V], p: Mapping[str, V], *f: Callable[[V], V]) -> list[V]:
        h, c = state
        sums: list[V] = gates_of(recurrence(h, p, wx), 4)

        def gate(at: int, c: V) -> V:
            return f[0](sums[at] + c * gates_of(p["p"], 3)[at] if "p" in p else sums[at])

        i = gate(0, c)
        c = (1 - i if self.coupled else gate(2, c)) * c + i * f[1](sums[3])
        return [gate(1, c) * f[2](c), c]

    def varied(self, draws: Draws) -> "Lstm":
        rare = draws.choice("", "", "", "peepholes", "peepholes", "coupled")
        return replace(self, peepholes=rare == "peepholes", coupled=rare == "coupled")

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        other = cls("reverse", bias=False, gives=(1,), peepholes=True)
        hard = ("HardSigmoid", 0.3, 0.4), ("Softsign", 0.0, 0.0), ("ScaledTanh", 1.5, 0.5)
        rare = cls(coupled=True, activations=hard)
        return [*super().edge_cases(), other.example(2, 1, 3, 4), rare.example(2, 1, 3, 4)]
