"""Convolutions and matrix products of quantised tensors."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.data import DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.integers import overflows
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Errors, Example, filled
from opparity.ops.quantised.grid import BYTES, Grid, Known, Quantised, codes, scales, zero_points
from opparity.ops.rounding import U
from opparity.ops.tensor import Array, DType, Shape, Tensor, Tensors, require_scope
from opparity.ops.workload import Workload

U8, S8 = BYTES
Pair = tuple[DType, DType]
T = TypeVar("T")


@dataclass(frozen=True)
class IntegerProduct(Quantised):
    """Sums of (x - x_zero) (w - w_zero). A subclass says which, and what becomes of them."""

    roles: ClassVar[tuple[str, ...]] = ("x", "w", "x_zero", "w_zero")
    fewest: ClassVar[int] = 2
    special_values = ()  # its only floats are scales, which are finite

    symmetric: bool = False
    reduced: bool = False

    @property
    @abstractmethod
    def real(self) -> Conv | Matmul:
        """The same product of floats."""

    @abstractmethod
    def layouts(self, x: Shape, w: Shape) -> Mapping[str, Mapping[Shape, Shape]]:
        """For x and w: the shapes of several scales, each with the one in which it broadcasts."""

    def per_output(self, value: Array, rank: int) -> Array:
        """What is laid out like w, so that it broadcasts to the output."""
        return value

    def named(self, operands: Sequence[T]) -> dict[str, T]:
        return dict(zip(self.roles, operands, strict=False))

    def laid_out(self, values: Sequence[Array]) -> dict[str, Array]:
        """The inputs by role, in float64, and ready to broadcast. What is left out is 0."""
        named = self.named([np.asarray(value, np.float64) for value in values])
        layouts = self.layouts(named["x"].shape, named["w"].shape)
        for role, value in named.items():
            if "_" in role:
                named[role] = value.reshape(layouts[role[0]][value.shape] if value.size > 1 else ())
        return dict.fromkeys(("x_zero", "w_zero", "bias"), np.zeros(())) | named

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(self.fewest <= len(inputs) <= len(self.roles), "has other inputs")
        named = self.named(inputs)
        x, w = named["x"], named["w"]
        require_scope({x.dtype, w.dtype} <= set(BYTES), "multiplies only int8 and uint8")
        require_scope(w.dtype == S8 or not self.reduced, "only int8 has a reduced range")
        [y] = self.real.infer([Tensor(x.shape), Tensor(w.shape)])
        layouts = self.layouts(x.shape, w.shape)
        for role, tensor in named.items():
            if "_" in role:
                fits = tensor.shape in ((), (1,), *layouts.get(role[0], ()))
                require_scope(fits, f"its {role} has no shape that the oracle defines")
            if role.endswith("scale"):
                self.require_dtype([tensor])
            elif role.endswith("zero"):
                fits = tensor.dtype in BYTES and tensor.dtype == named.get(role[0], tensor).dtype
                require_scope(fits, f"its {role} has another dtype")
            elif role == "bias":
                require_scope(tensor == Tensor(w.shape[:1], "int32"), "needs an int32 per filter")
        return [Tensor(y.shape, named["y_zero"].dtype if "y_zero" in named else "int32")]

    def sums(self, v: Mapping[str, Array]) -> Array:
        return self.real.reference(v["x"] - v["x_zero"], v["w"] - v["w_zero"])

    def doubt(self, v: Mapping[str, Array], e: Mapping[str, Array]) -> Array:
        """How far the operands' errors move the sums."""
        (x, of_x), (w, of_w) = (
            (np.abs(v[side] - v[f"{side}_zero"]), e[side] + e[f"{side}_zero"]) for side in "xw"
        )
        pairs = (pair for pair in ((of_x, w + of_w), (x, of_w)) if all(map(np.any, pair)))
        return np.asarray(sum(self.real.reference(*pair) for pair in pairs))

    def reference(self, *values: Array) -> Array:
        return self.sums(self.laid_out(values)).astype(np.int64).astype(np.int32)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """Exact, unless a sum does not fit in int32."""
        v = self.laid_out(values)
        if self.terms(v["w"].shape) * 255**2 < 2**31:
            return None
        return np.where(overflows(self.sums(v), np.dtype(np.int32)), np.inf, 0)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        doubt = self.doubt(self.laid_out(values), self.laid_out(filled(values, errors)))
        own = self.bound(values, outputs)
        return np.asarray(doubt + (np.zeros(outputs[0].shape) if own is None else own))

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        named = self.named(inputs)
        return self.real.workload((named["x"], named["w"]), outputs)

    def terms(self, w: Shape) -> int:
        return math.prod(w[1:]) if isinstance(self.real, Conv) else w[-2:][0]

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        fed = ("x",) if self.real.weights([inputs[0], self.named(inputs)["w"]]) else ("x", "w")
        return {at: 1.0 for at, role in enumerate(self.named(inputs)) if role not in fed}

    def data_around(
        self, dataset: DataSet, inputs: Tensors, rng: Random, known: Known
    ) -> list[Array]:
        named, settled = self.named(inputs), {self.roles[at]: v for at, v in known.items()}
        made = {role: np.zeros(tensor.shape, tensor.dtype) for role, tensor in named.items()}
        for role in (role for role in named if role.endswith("zero")):
            made[role] = zero_points("fresh" if self.is_even(role) else dataset, named[role], rng)
        made |= settled
        laid_out = self.laid_out(list(made.values()))
        for side in "xw":
            is_symmetric = f"{side}_zero" not in named or self.is_even("x_zero")
            zero = None if is_symmetric else laid_out[f"{side}_zero"]
            made[side] = codes(dataset, named[side], zero, rng, self.reduced and side == "w")
        return list(made.values())

    def is_even(self, role: str) -> bool:
        """Whether this zero point lies in the middle of its dtype."""
        return self.symmetric and role == "w_zero"

    def shrink(self, inputs: Tensors) -> Example:
        named = self.named(inputs)
        _, (x, w) = self.real.shrink([named["x"], named["w"]])
        return self, list((named | {"x": x, "w": w}).values())

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        named = self.named(inputs)
        several = [role for role, tensor in named.items() if "_" in role and tensor.size > 1]
        x, w = named["x"], named["w"]
        return {"pair": [x.dtype, w.dtype], "weight": w.shape, "several": several}

    def on(self, x: Shape, w: Shape, pair: Pair, several: str = "", count: int = 9) -> Example:
        """A case of the first `count` inputs. The side `several` has a scale per channel."""
        dtypes, layouts = {"x": pair[0], "w": pair[1], "y": pair[0]}, self.layouts(x, w)
        named = {"x": Tensor(x, pair[0]), "w": Tensor(w, pair[1]), "bias": Tensor(w[:1], "int32")}
        for role in (role for role in self.roles if "_" in role):
            # ONNX gives a vector to a matrix only, and the whole shape to a batch of them.
            shape = [*layouts[several]][-(named[several].rank == 2)] if role[0] == several else ()
            named[role] = Tensor(shape, dtypes[role[0]] if role.endswith("zero") else "float32")
        return self, [named[role] for role in self.roles[:count]]

    @classmethod
    def drawn(cls, draws: Draws, x: Shape, w: Shape, **geometry: object) -> Example:
        pair = draws.choice((U8, S8), (U8, U8), (S8, S8))
        reduced = pair[1] == S8 and draws.choice(True, True, False)
        op = cls(draws.choice(True, False), reduced, **geometry)
        count = len(cls.roles) - draws.choice(0, 0, len(cls.roles) - cls.fewest)
        return op.on(x, w, pair, draws.choice("", "w"), count)


@dataclass(frozen=True)
class Requantising(IntegerProduct):
    roles: ClassVar[tuple[str, ...]] = (
        *("x", "x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero"),
    )
    fewest = 8

    narrow: bool = False

    def grid(self, values: Sequence[Array]) -> Grid:
        zero = self.named(values)["y_zero"]
        return Grid(S8 if zero.dtype == S8 else U8, float(zero.item()), self.narrow)

    def gain(self, v: Mapping[str, Array]) -> Array:
        return np.asarray(v["x_scale"] * self.per_output(v["w_scale"], v["x"].ndim) / v["y_scale"])

    def reference(self, *values: Array) -> Array:
        v, grid = self.laid_out(values), self.grid(values)
        steps = (self.sums(v) + self.per_output(v["bias"], v["x"].ndim)) * self.gain(v)
        return grid.nearest(steps).astype(grid.dtype)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """As for `quantize`, with 5 u more of the sum and of the bias, for scaling them.

        A half may always go either way.
        """
        return self.inherited(values, [None] * len(values), [])

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        v, e = self.laid_out(values), self.laid_out(filled(values, errors))
        sums, gain = self.sums(v), self.gain(v)
        bias, of_bias = (self.per_output(each["bias"], v["x"].ndim) for each in (v, e))
        grown = {role: v[role] + e[role] for role in ("x_scale", "w_scale")}
        most = self.gain(v | grown | {"y_scale": v["y_scale"] - e["y_scale"]})
        moved = self.doubt(v, e) + of_bias + 5 * U * (np.abs(sums) + np.abs(bias))
        doubt = moved * most + np.abs(sums + bias) * (most - gain)
        choice = self.grid(values).choice((sums + bias) * gain, doubt) + e["y_zero"]
        is_defined = (gain > 0) & (most >= gain) & ~overflows(sums + bias, np.dtype(np.int32))
        return np.where(is_defined, choice, np.inf)

    def is_even(self, role: str) -> bool:
        return self.narrow or super().is_even(role)

    def data_around(
        self, dataset: DataSet, inputs: Tensors, rng: Random, known: Known
    ) -> list[Array]:
        """The output's scale is calibrated: the results fill the range, and a few pass it."""
        made = self.named(super().data_around(dataset, inputs, rng, known))
        v = self.laid_out(list(made.values()))
        x, w, terms = v["x"] - v["x_zero"], v["w"] - v["w_zero"], self.terms(v["w"].shape)
        noise = math.sqrt(terms * np.square(x).mean() * np.square(w).mean())
        spread = max(math.hypot(noise, terms * x.mean() * w.mean()), 1)
        for role in ("x_scale", "w_scale"):
            made[role] = scales(dataset, made[role].shape, rng)
        usual = made["x_scale"].mean() * made["w_scale"].mean() * spread / 50
        made["y_scale"] = scales("normal", made["y_scale"].shape, rng, usual)
        if "bias" in made:
            made["bias"] = np.rint(rng.uniform(-spread, spread, made["bias"].shape))
        return list(made.values())


@dataclass(frozen=True)
class Convolving(IntegerProduct):
    strides: Shape = ()
    pads: Shape = ()
    dilations: Shape = ()
    groups: int = 1

    @property
    def real(self) -> Conv:
        return Conv(self.strides, self.pads, self.dilations, self.groups)

    def canonical(self, inputs: Tensors) -> Self:
        return replace(self, **self.real.canonical(inputs).attributes())

    def layouts(self, x: Shape, w: Shape) -> Mapping[str, Mapping[Shape, Shape]]:
        return {"x": {}, "w": {w[:1]: (-1, *[1] * (len(w) - 1))}}

    def per_output(self, value: Array, rank: int) -> Array:
        return value.reshape(-1, *[1] * (rank - 2))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        padded, fewest = cls(True, True, pads=(1, 1, 1, 1)), cls.fewest
        uneven = cls(strides=(2, 1), pads=(0, 1, 2, 0), dilations=(1, 2))
        yield padded.on((1, 17, 5, 6), (17, 17, 3, 3), (U8, S8), "w")
        yield uneven.on((2, 3, 6, 7), (4, 3, 3, 2), (U8, U8))
        yield cls().on((1, 4, 3, 3), (5, 4, 1, 1), (U8, S8))
        yield padded.on((1, 16, 6, 7), (16, 16, 3, 3), (S8, S8), count=fewest)
        yield replace(padded, groups=16).on((1, 16, 5, 6), (16, 1, 3, 3), (U8, S8), "w")
        yield cls(reduced=True, groups=2).on((2, 4, 4, 5), (6, 2, 2, 3), (S8, S8))
        yield cls().on((1, 3, 4, 4), (4, 3, 2, 2), (U8, U8), "w")
        yield cls(True, True, strides=(2,), pads=(1, 1)).on((2, 3, 8), (4, 3, 3), (U8, S8))

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op, (x, w, *_) = Conv.draw(draws)
        assert isinstance(x, tuple) and isinstance(w, tuple)
        return cls.drawn(draws, x, w, **op.attributes())


@dataclass(frozen=True)
class Multiplying(IntegerProduct):
    @property
    def real(self) -> Matmul:
        return Matmul()

    def layouts(self, x: Shape, w: Shape) -> Mapping[str, Mapping[Shape, Shape]]:
        if min(len(x), len(w)) < 2:
            return {"x": {}, "w": {}}
        rows, columns = (*x[:-1], 1), (*w[:-2], 1, w[-1])
        return {"x": {rows: rows, x[-2:-1]: (-1, 1)}, "w": {columns: columns, w[-1:]: (-1,)}}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(True, True).on((3, 17), (17, 17), (U8, S8), "w")
        yield cls().on((2, 3, 67), (67, 5), (U8, U8), "w")
        yield cls().on((3, 4), (4, 5), (U8, S8))
        yield cls(reduced=True).on((5, 33), (33, 8), (S8, S8), count=cls.fewest)
        yield cls().on((2, 1, 3, 4), (3, 4, 2), (U8, U8))
        yield cls().on((4, 4), (4, 3), (U8, U8), "x")

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        rows, inner, columns = draws.several(3, draws.channels)
        batch = draws.several(draws.choice(0, 0, 1, 2), lambda: draws.integer(1, 3))
        w = (*draws.choice((), (), batch), inner, columns)
        return cls.drawn(draws, (*batch, rows, inner), w)


class ConvInteger(Convolving):
    """`conv` of x - x_zero and w - w_zero, in int32. So the padding stands for x_zero.

    Inputs: x, w, and optionally x_zero and w_zero, which may have a value for each filter. Two
    attributes change only the data: with `symmetric`, w_zero is the middle of its dtype, and with
    `reduced`, w is int8 within -64 to 64.
    """

    name = "conv_integer"


class MatmulInteger(Multiplying):
    """`matmul` of x - x_zero and w - w_zero, in int32.

    Inputs and attributes are as for `conv_integer`. x_zero may have a value for each row, and
    w_zero one for each column.
    """

    name = "matmul_integer"


@dataclass(frozen=True)
class QLinearConv(Convolving, Requantising):
    """y = round((`conv_integer` + bias) * x_scale * w_scale / y_scale) + y_zero, within its dtype.

    Inputs: x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, and optionally an int32 bias.
    With `narrow`, no tensor has the lowest integer, and every zero point is the middle one.
    """

    name = "qlinear_conv"
    roles = (*Requantising.roles, "bias")

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        narrow = cls(reduced=True, narrow=True, pads=(1, 1, 1, 1))
        yield from super().edge_cases()
        yield narrow.on((1, 8, 5, 6), (9, 8, 3, 3), (S8, S8), "w")
        yield replace(narrow, groups=8).on((1, 8, 5, 6), (8, 1, 3, 3), (S8, S8), "w")


@dataclass(frozen=True)
class QLinearMatmul(Multiplying, Requantising):
    """As `qlinear_conv`, for `matmul_integer` and without a bias."""

    name = "qlinear_matmul"


PRODUCTS = (ConvInteger, MatmulInteger, QLinearConv, QLinearMatmul)
