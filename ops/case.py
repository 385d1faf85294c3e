"""A case: an operator, its inputs, and where it was found."""

import dataclasses
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from opparity.ops.data import DataSet, Random
from opparity.ops.narrow import fit_to_dtype, retyped, stored_bounds
from opparity.ops.operator import GRAPH, Errors, Operator, as_list, operators
from opparity.ops.rounding import FLOAT64, PRECISIONS, rounding_in
from opparity.ops.tensor import (
    TINY_TYPES,
    Array,
    DType,
    Flaw,
    Invalid,
    OutOfScope,
    Shape,
    Tensor,
    held,
    require_scope,
)


@dataclass(frozen=True)
class Origin:
    document: str
    line: int
    name: str
    dialect: str | None = None
    written: str | None = None
    """The node's own type and fields in `dialect`, without names: the case also runs like this."""
    spelling: str | None = None
    """The name of the one spelling of `dialect` in which a hunt saw the case fail."""
    type: str = ""
    """The node's type, in the document's own words."""
    unspecified: str | None = None
    """How the format's standard leaves this node's result open, so that runtimes differ."""
    small_integers: bool = False
    """Whether it works on a model's masks or indices, which never hold large values."""
    module: str | UnsetType = UNSET
    """The path of the module that it was exported from. Files omit it where it is not known."""


Chain = tuple[Origin | None, ...]
"""For each step of a graph, its layer; None for a step that only joins two layers."""


@dataclass(frozen=True)
class Case:
    """Build one with `Case.of`."""

    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    invalid: str | None = None
    """Why a runtime must refuse the case, which then has no outputs."""
    origins: tuple[Origin, ...] = ()
    assumed: tuple[str, ...] = ()
    chains: tuple[Chain, ...] = ()
    """Where a graph stands in models. Its layers are the origins of other cases."""
    flaw: Flaw | None = None
    """The code of `invalid`."""

    @classmethod
    def of(
        cls,
        op: Operator,
        inputs: Sequence[Tensor | Shape],
        origins: Iterable[Origin] = (),
        assumed: Iterable[str] = (),
    ) -> "Case":
        """Raises `OutOfScope` where the oracle defines neither an answer nor a refusal."""
        tensors = tuple(t if isinstance(t, Tensor) else Tensor(tuple(t)) for t in inputs)
        require_scope(tensors, "has no input")
        require_scope(all(n >= 0 for t in tensors for n in t.shape), "has a negative extent")
        takes_empty = op.takes_empty(tensors)
        require_scope(takes_empty or all(t.size for t in tensors), "has an empty input")
        if op.name != GRAPH:
            op = make_operator(op.name, op.attributes(), tensors[0].dtype).canonical(tensors)
        try:
            outputs, invalid, flaw = tuple(_infer(op, tensors)), None, None
        except Invalid as problem:
            outputs, invalid, flaw = (), str(problem), problem.flaw
        case = cls(op, tensors, outputs, invalid, tuple(origins), tuple(assumed), flaw=flaw)
        is_sound = all(n > 0 or (n == 0 and takes_empty) for t in outputs for n in t.shape)
        require_scope(is_sound, "has an empty output")
        # With nothing to compute, a runtime may well leave out its checks.
        require_scope(not (invalid and case.has_empty), f"has an empty input, and {invalid}")
        return case

    @cached_property
    def id(self) -> str:
        """Attributes at their defaults stay out, so that adding one changes no stored id."""
        meaning = [self.op.stated(), [str(tensor) for tensor in self.inputs]]
        digest = hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()
        return f"{self.op.name}-{digest[:10]}"

    @cached_property
    def precision(self) -> DType:
        """The narrow dtype in which it computes, or else float32."""
        return self.op.precision(self.inputs)

    @property
    def is_narrow(self) -> bool:
        return self.precision != "float32"

    @property
    def size(self) -> int:
        """The elements of all inputs and outputs."""
        return sum(tensor.size for tensor in self.inputs + self.outputs)

    @property
    def has_empty(self) -> bool:
        return not all(tensor.size for tensor in self.inputs + self.outputs)

    def data(self, dataset: DataSet, rng: Random) -> list[Array]:
        """The operator's own data sets, in the inputs' dtypes."""
        if dataset == "one_sign":
            pairs = zip(self.data("normal", rng), self.inputs, strict=True)
            return [np.asarray(np.abs(x)) if tensor.is_float else x for x, tensor in pairs]
        with rounding_in(PRECISIONS[self.precision]):
            values = self.op.data(dataset, retyped(self.inputs, self.precision, "float32"), rng)
        convert = fit_to_dtype if self.is_narrow else held
        return [convert(x, t.dtype) for x, t in zip(values, self.inputs, strict=True)]

    def reference(self, values: Sequence[Array]) -> list[Array]:
        if any(tensor.size for tensor in self.outputs):
            return as_list(self.op.reference(*values))
        return [np.zeros(t.shape, np.float64 if t.is_float else t.storage) for t in self.outputs]

    def bounds(self, values: Sequence[Array], outputs: Sequence[Array]) -> list[Array] | None:
        """The operator's bounds, in this case's precision."""
        # With an empty tensor, the outputs are copies, or the result of no terms: nothing rounds.
        if self.has_empty:
            return None
        with rounding_in(PRECISIONS[self.precision]):
            bounds = self.op.bound(values, outputs)
            if self.is_narrow and self.op.name != GRAPH:
                own = None if bounds is None else as_list(bounds)
                bounds = stored_bounds(self.op, self.precision, values, outputs, own)
        if bounds is None:
            return None
        return [
            np.multiply(bound, FLOAT64, dtype=np.float64) if tensor.dtype == "float64" else bound
            for bound, tensor in zip(as_list(bounds), self.outputs, strict=True)
        ]

    @property
    def is_restricted(self) -> bool:
        """Whether ordinary data can take it outside its domain."""
        return self.op.has_domain or bool(self.op.index_ranges(self.inputs))

    @property
    def jumps(self) -> bool:
        """Whether a slight change of an operand can move a result by a whole step."""
        return self.op.jumps or any(not t.is_float or t.dtype in TINY_TYPES for t in self.outputs)

    def is_safe_on(self, values: Sequence[Array], errors: Errors) -> bool:
        """Whether the indices are in range, and no integer divisor can end the process."""
        for at, (low, high) in self.op.index_ranges(self.inputs).items():
            indices, error = values[at], errors[at]
            ignored = indices == getattr(self.op, "ignore_index", None)
            is_exact = error is None or not error.any()
            if not (is_exact and ((indices >= low) & (indices < high) | ignored).all()):
                return False
        return all(t.is_float for t in self.outputs) or not self.op.may_trap(values, errors)

    def stated_attributes(self) -> dict[str, Any]:
        return self.op.stated()

    @property
    def hint(self) -> str:
        """A few characters that tell this case from its neighbours in a test's name."""
        words = ["x".join(map(str, self.inputs[0].shape)) or "scalar", *self.op.keywords()]
        hint = re.sub(r"[^\w.-]", "", "-".join(words))[:70]
        return f"invalid-{hint}" if self.invalid else hint

    def __str__(self) -> str:
        return self.op.call(list(map(str, self.inputs)))

    def shrunk(self) -> "Case":
        """This case at the quick size, or itself where a smaller one would mean something else."""
        try:
            small = Case.of(*self.op.shrink(self.inputs), self.origins, self.assumed)
        except OutOfScope:
            return self
        small = dataclasses.replace(small, chains=self.chains)
        # The numbers in a node's own text would contradict changed attributes.
        stated = any(re.search(r"\d", origin.written or "") for origin in self.origins)
        outgrown = stated and small.op != self.op
        return self if outgrown or small.invalid != self.invalid else small


def _infer(op: Operator, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Whatever takes and gives float32 takes and gives a narrow dtype."""
    narrow = op.precision(inputs)
    is_mixed = any(t.is_float and t.dtype != narrow for t in inputs)
    if narrow == "float32" or op.name == GRAPH or (is_mixed and not getattr(op, "mixes", False)):
        return op.infer(inputs)
    require_scope(op.has_narrow_bound, f"has no error bound for {narrow}")
    return retyped(op.infer(retyped(inputs, narrow, "float32")), "float32", narrow)


def make_operator(name: str, attrs: Mapping[str, Any], dtype: DType = "float32") -> Operator:
    """Check the attributes' names and types, and round floats as every runtime will.

    Arithmetic in float64 would tell a float32 from its shortest decimal, and so gets all digits.
    """
    require_scope(name in operators(), f"no operator is named {name!r}")
    kind = operators()[name]
    unknown = set(attrs) - {field.name for field in dataclasses.fields(kind)}
    require_scope(not unknown, f"{name} has no attribute {', '.join(sorted(unknown))}")
    try:
        op = msgspec.convert(attrs, kind)
    except msgspec.ValidationError as problem:
        raise OutOfScope(f"{name}: {problem}") from None
    return kind(**{key: _as_float32(value, dtype) for key, value in op.attributes().items()})


def _as_float32(value: Any, dtype: DType) -> Any:
    if isinstance(value, tuple):
        return tuple(_as_float32(each, dtype) for each in value)
    if isinstance(value, float):
        in_range = math.isfinite(value) and abs(value) < 3.4028235677e38
        require_scope(in_range, f"the attribute value {value} is no finite float32")
        rounded = np.float32(value)
        return float(rounded if dtype == "float64" else str(rounded)) + 0.0
    return value


def merge(cases: Iterable[Case]) -> list[Case]:
    """One case for each meaning, in order of first appearance, with all the origins."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.id, []).append(case)
    return [
        dataclasses.replace(
            group[0],
            origins=tuple(origin for case in group for origin in case.origins),
            chains=tuple(chain for case in group for chain in case.chains),
            assumed=tuple(dict.fromkeys(note for case in group for note in case.assumed)),
        )
        for group in groups.values()
    ]
