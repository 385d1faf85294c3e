"""What every operator provides, and the table of operators by name."""

import dataclasses
import functools
import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

import opparity.ops
from opparity.ops.data import ALL_SPECIAL, SMALL, DataSet, Random, SpecialValues, activation
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.integers import ends
from opparity.ops.tensor import (
    NARROW,
    Array,
    DType,
    DTypes,
    Shape,
    Tensor,
    Tensors,
    require_count,
    require_dtype,
)
from opparity.ops.workload import Workload

GRAPH = "graph"
"""What stands for the operator in a case of several steps."""

Arrays = Array | Sequence[Array]
"""One output, or several."""

Errors = Sequence[Array | None]
"""One for each operand; None for an exact one."""

Example = tuple["Operator", Sequence[Tensor | Shape]]
"""An operator and its inputs; a bare shape stands for a float32 tensor."""

ABOVE_THE_OPERATORS = ("graphs", "mutants", "oracle", "strategies", "suite")
"""These define none, and would cost each command their import."""

LONG = 4099
"""Float16 stops counting at 2,048. The last three terms are left over by any vector."""

_BY_NAME: dict[str, type["Operator"]] = {}


class Value(Protocol):
    """A tensor as a decomposition sees it. `then` and arithmetic add steps to its sketch."""

    @property
    def sketch(self) -> "SketchLike": ...
    @property
    def name(self) -> str: ...
    @property
    def tensor(self) -> Tensor: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def rank(self) -> int: ...
    def then(self, op: "Operator", *others: Self) -> Self: ...
    def reshaped(self, *shape: int) -> Self: ...
    def binary(self, kind: Any, other: Self | float, swapped: bool = False) -> Self: ...
    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __rsub__(self, other: float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __rtruediv__(self, other: float) -> Self: ...
    def __neg__(self) -> Self: ...
    def __abs__(self) -> Self: ...


class SketchLike(Protocol):
    """The graph that a decomposition adds to. `graphs.sketch` implements it, and `Value`."""

    def constant(self, values: ArrayLike, dtype: DType = "float32") -> Value: ...
    def step(self, op: "Operator", *inputs: Any) -> list[Any]: ...


@dataclass(frozen=True)
class Operator(ABC):
    """An operator's attributes, free of any runtime's defaults. The docstring is its meaning.

    An override of a method with `*inputs: Any, **_: Any` may name its operands: to the type
    checker, that pair means any signature.
    """

    name: ClassVar[str]
    dtypes: ClassVar[DTypes] = ("float32",)
    """What it computes in. The hunt draws from these, and a family's `infer` admits them."""
    has_gradient: ClassVar[bool] = True
    """False if training never passes through it, though it may take or give floats."""
    has_narrow_bound: ClassVar[bool] = True
    """False if the bound does not hold in float16 and bfloat16."""
    may_be_empty: ClassVar[bool] = False
    """True if any extent may be 0. `takes_empty` can say it of some inputs only."""
    fresh_weights: ClassVar[tuple[float | None, ...]] = ()
    """By position, a fresh model's value of each input that it stores; None for one that is fed."""

    special_values: ClassVar[SpecialValues] = ()
    """Which of NaN, the infinities and -0 give one result in every honest way to compute it."""
    special_in_first_only: ClassVar[bool] = False
    """True if its other inputs are places, scales or targets, with domains of their own."""
    keeps_sign_of_zero: ClassVar[bool] = False
    may_skip_zero_factors: ClassVar[bool] = False
    """True if one honest kernel multiplies by a weight of zero, and another leaves the term out."""
    compares_only: ClassVar[bool] = False
    """True if its choice depends only on the order of the first input's values."""
    jumps: ClassVar[bool] = False
    """True if a slight change of an operand can move a floating-point result by a whole step."""

    def __init_subclass__(cls) -> None:
        if vars(cls).get("name", GRAPH) != GRAPH:
            _BY_NAME[cls.name] = cls

    @abstractmethod
    def infer(self, inputs: Tensors) -> list[Tensor]:
        """The outputs' shapes and dtypes. Raises `Invalid` or `OutOfScope`."""

    def unpack(self, inputs: Tensors, count: int) -> Tensors:
        """The inputs, once `infer` knows that there are so many and that their dtype fits."""
        require_count(inputs, count)
        self.require_dtype(inputs)
        return inputs

    def require_dtype(self, inputs: Tensors) -> None:
        """These inputs must share a dtype, and it must be one of `dtypes`."""
        require_dtype(inputs, self.dtypes)

    @abstractmethod
    def reference(self, *values: Any, **_: Any) -> Arrays:
        """The right outputs. Floating-point inputs arrive as float64."""

    @abstractmethod
    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Arrays | None:
        """How far honest float32 arithmetic can put each element; None if it must be exact.

        An infinite bound marks an element that no specification defines.
        """

    @classmethod
    @abstractmethod
    def edge_cases(cls) -> Iterable[Example]:
        """Small designed cases, invalid ones among them."""

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        """Cases long enough to show a narrow accumulator. In float32 they show nothing new."""
        return ()

    @classmethod
    @abstractmethod
    def draw(cls, draws: Draws) -> Example:
        """A small valid case for the hunt."""

    def decomposed(self, *inputs: Any, **_: Any) -> Value | Sequence[Value] | None:
        """The outputs, from simpler operators, for a runtime that lacks this one.

        It must keep within `bound`. The oracle never uses it.
        """
        return None

    def has_rare_options(self, inputs: Tensors) -> bool:
        """True if few runtimes have what it asks for. Only a lowering marked `rare` gets it."""
        return False

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        """How far the outputs can move in a graph, where the operands are off by `errors`.

        By default without limit, so that the step is untested and never blamed.
        """
        return [np.full(y.shape, np.inf) for y in outputs]

    @property
    def is_linear(self) -> bool:
        """Whether an optimiser may fold it into its neighbours, and reorder their sums."""
        return False

    def magnitudes(self, terms: Sequence[Array], values: Sequence[Array]) -> Arrays:
        """What a linear operator would give if none of its terms cancelled.

        `terms` are the operands' own such magnitudes, with the signs of their `values`.
        """
        sizes = [np.abs(term) if term.dtype.kind == "f" else term for term in terms]
        return [np.abs(y, dtype=np.float64) for y in as_list(self.reference(*sizes))]

    @property
    def has_domain(self) -> bool:
        """Whether ordinary values, as an earlier step gives them, can leave a result undefined."""
        return False

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        """Which elements of the first output y are undefined, besides those that are not finite."""
        return False

    def may_trap(self, values: Sequence[Array], errors: Errors) -> bool:
        """Whether these integers can end the runtime's process, as a divisor of zero does."""
        return False

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        """What the reference needs beyond a few passes over its inputs and outputs."""
        return Workload()

    def special_at(self, inputs: Tensors, at: int) -> SpecialValues:
        """The special values that have one right answer in this input."""
        # A weight may be folded into another, or meet padding that a kernel skips.
        is_fragile = self.special_values != ALL_SPECIAL and at in self.weights(inputs)
        return () if is_fragile or (at and self.special_in_first_only) else self.special_values

    def special_data(self, inputs: Tensors) -> dict[int, SpecialValues]:
        """What the `special` data set puts into each input.

        Weights stay as in `normal`, so that the two share a build, unless they are all there is.
        """
        floats = [at for at, tensor in enumerate(inputs) if tensor.is_float and tensor.size]
        taken = {at: own for at in floats if (own := self.special_at(inputs, at))}
        return {at: own for at, own in taken.items() if at not in self.weights(inputs)} or taken

    @property
    def ordinary_value(self) -> float:
        """A finite value inside its domain, which stands in for a special one."""
        return 0.5

    @property
    def mask_value(self) -> float | None:
        """The infinity with which a model may hide a whole row of its input, if any."""
        return None

    def row_axes(self, rank: int) -> Shape:
        """The axes of a masked row: its `axis` or `axes`, or else those of a whole channel."""
        own = self.attributes()
        return (own["axis"],) if "axis" in own else own.get("axes", tuple(range(2, rank)))

    def read_together(self, rank: int) -> Shape:
        """The axes of the first input along which a kernel may read what it gives no weight."""
        return ()

    @property
    def mixed_axes(self) -> Shape:
        """The axes of the output along which a kernel may spread a NaN to every element."""
        return ()

    @property
    def has_stages(self) -> bool:
        """Whether it has `in_stages`, because its bound is blunt even for one layer."""
        return False

    def in_stages(self, values: Sequence[Array], rounded: Callable[[Inexact], Array]) -> Arrays:
        """The outputs of an honest run, in which each inner result goes through `rounded`."""
        raise NotImplementedError

    def backward(
        self, dy: Inexact, y: Inexact, *inputs: Any, **_: Any
    ) -> Sequence[Inexact | None] | None:
        """Each input's gradient, for the cotangent dy of the first output y; None for integers.

        One that broadcasts against its input is summed or spread to fit. Without a formula, the
        gradient is that of `differentiable`. A `Movement` needs neither.
        """
        return None

    def differentiable(self, *inputs: Any, **_: Any) -> Value | Sequence[Value] | None:
        """The steps from which the oracle takes the gradient. No runtime gets them."""
        return self.decomposed(*inputs)

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        """The inputs that nobody trains, such as targets. A runtime may give them no gradient."""
        return ()

    @property
    def chooses(self) -> bool:
        """Whether each output is one of the inputs' values, picked by its rank among them."""
        return False

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[Array | int, Array | int]]:
        """For each input that holds indices: the lowest valid one, and one past the highest."""
        return {}

    def precision(self, inputs: Tensors) -> DType:
        """The narrow dtype in which it computes, or else float32."""
        first = next((tensor.dtype for tensor in inputs if tensor.is_float), "float32")
        return first if first in NARROW else "float32"

    def attributes(self) -> dict[str, Any]:
        """All attributes by name, as plain data."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def stated(self) -> dict[str, Any]:
        """The attributes that are not at their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {k: v for k, v in self.attributes().items() if v != defaults[k]}

    def call(self, arguments: Sequence[str]) -> str:
        """The operator as a call on these arguments, for people to read."""
        stated = [f"{key}={value!r}" for key, value in self.stated().items()]
        return f"{self.name}({', '.join([*arguments, *stated])})"

    def keywords(self) -> list[str]:
        """What tells it from its neighbours in a test's name."""

        def short(value: object) -> str:
            return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)

        return [key if v is True else f"{key}{short(v)}" for key, v in self.stated().items()]

    @property
    def exact_on_integers(self) -> bool:
        """Whether small integers make every intermediate value exact, in any order."""
        return False

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        """The positions of the inputs that a model stores, each with its value in a fresh model."""
        return {at: x for at, x in enumerate(self.fresh_weights[: len(inputs)]) if x is not None}

    def literals(self) -> Mapping[int, Array]:
        """The inputs whose values are part of the case, by position. Only a graph has any."""
        return {}

    def takes_empty(self, inputs: Tensors) -> bool:
        """Whether these inputs, or the outputs, may have an extent of 0. Nothing may then round."""
        return self.may_be_empty

    def largest_input(self, inputs: Tensors, room: int) -> int:
        """How large the data may make integer inputs, if no result may pass `room`."""
        return SMALL

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        """Input values. Override to keep them in the domain and to add the operator's edges."""

        def values(tensor: Tensor) -> Array:
            limit = SMALL if tensor.is_float else self.largest_input(inputs, ends(tensor.dtype)[1])
            return activation(dataset, tensor, rng, limit)

        if dataset != "fresh":
            return list(map(values, inputs))
        initial = self.weights(inputs)
        fed = dict.fromkeys(t for position, t in enumerate(inputs) if position not in initial)
        equal = {tensor: values(tensor) for tensor in fed}
        return [
            np.full(tensor.shape, initial[position], tensor.storage)
            if position in initial
            else equal[tensor].copy()
            for position, tensor in enumerate(inputs)
        ]

    def canonical(self, inputs: Tensors) -> Self:
        """The one way to state these attributes, so that equal cases merge."""
        return self.with_axes_from_front(inputs[0].rank)

    def with_axes_from_front(self, rank: int) -> Self:
        """Resolve negative `axis` and `axes`; to write them negative is a dialect's spelling."""

        def resolve(axis: int) -> int:
            return axis + rank if -rank <= axis < 0 else axis

        changes: dict[str, Any] = {}
        if isinstance(axis := vars(self).get("axis"), int):
            changes["axis"] = resolve(axis)
        if isinstance(axes := vars(self).get("axes"), tuple):
            changes["axes"] = tuple(map(resolve, axes))
        return dataclasses.replace(self, **changes)

    def shrink(self, inputs: Tensors) -> Example:
        """The case at the quick size: less batch and spatial extent, all else alike."""
        rank = max(tensor.rank for tensor in inputs)
        return self, [shrink_tensor(t) if t.rank == rank else t for t in inputs]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        """Derived properties that a known divergence's predicate may name beside the attributes."""
        return {}


def as_list(arrays: Arrays) -> list[Array]:
    several = arrays if isinstance(arrays, list | tuple) else [arrays]
    return [np.asarray(array) for array in several]


def at_most_an_empty_batch(inputs: Tensors) -> bool:
    """Whether only the batch may be empty, as after a detector that has found nothing."""
    x, *others = inputs
    return x.rank > 1 and all(x.shape[1:]) and all(tensor.size for tensor in others)


def filled(values: Sequence[Array], errors: Errors) -> list[Array]:
    """The errors, with zeros for the exact operands."""
    return [np.zeros(x.shape) if e is None else e for x, e in zip(values, errors, strict=True)]


def shrink_extent(extent: int, keep_modulo: int = 4) -> int:
    """A small extent with the same remainder."""
    return min(extent, keep_modulo * -(-4 // keep_modulo) + extent % keep_modulo)


def shrink_tensor(tensor: Tensor) -> Tensor:
    if tensor.rank < 2:
        return tensor
    batch, channels, *spatial = tensor.shape
    return Tensor((min(batch, 2), channels, *map(shrink_extent, spatial)), tensor.dtype)


@functools.cache
def operators() -> Mapping[str, type[Operator]]:
    """Every operator defined in this package, by name."""
    for module in pkgutil.iter_modules(opparity.ops.__path__, "opparity.ops."):
        if module.name.rpartition(".")[2] not in ABOVE_THE_OPERATORS:
            path = getattr(importlib.import_module(module.name), "__path__", ())
            for member in pkgutil.iter_modules(path, f"{module.name}."):
                importlib.import_module(member.name)
    return dict(sorted(_BY_NAME.items()))
