"""What the harness knows of a back end, and the table of back ends by name."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opparity.harness.basics.errors import BadInput, OpparityError
from opparity.harness.basics.places import bare
from opparity.harness.dialects.dialect import Dialect, Weights
from opparity.harness.environments.environment import Environment
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import Substituting, Widen
from opparity.ops.operator import Operator
from opparity.ops.oracle.expected import Expected, expect_of_graph
from opparity.ops.tensor import Array, DType, DTypes

DEFAULT_BACKENDS = ("caffe", "relay", "relay-caffe")
NATIVE = "native"
"""Stands for the back ends that read a model's own format."""
ENTRY_POINT_GROUP = "opparity.backends"
WORKER = Path(__file__).parent / "worker"

Extra = Callable[[Case, Sequence[Array], Expected], Array | float]
"""What to add to an output's bound, given the input values."""


@dataclass(frozen=True)
class Computation:
    """A case or a step with its values, from which a model derives a runtime's wrong answer."""

    case: Case
    values: Sequence[Array]
    """The inputs, with floats in float64."""
    outputs: Sequence[Expected]
    """The right ones. In a backward pass, the gradients of the inputs that are `wanted`."""
    facts: Mapping[str, Any]
    """The names that the entry's `when` and formulas can use."""
    steps: Sequence[Step] = ()
    """Those that `s` stands for."""
    cotangents: Sequence[Array | None] = ()
    wanted: tuple[int, ...] = ()


Models = Mapping[str, Callable[[Computation], Sequence[Expected]]]


@dataclass(frozen=True)
class Allowance:
    """Accuracy that a runtime trades away by design. Results that need it say so."""

    name: str
    reason: str
    applies: Callable[[Case], bool]
    extra: Extra | None = None
    instead: Callable[[Operator], Operator] | None = None
    """What the runtime computes in the operator's place, which is sharper than a wider bound."""


@dataclass(frozen=True)
class Cap:
    """How a runtime is kept to an instruction set: by variables, or by a compiler's target."""

    environ: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None


@dataclass(frozen=True, kw_only=True)
class Modes:
    """For each mode, that the back end has it, or else the reason why not."""

    isa: Mapping[str, Cap] | str = "its record names no way to cap it"
    dynamic: Literal[True] | str = "its record does not say that it takes open extents"
    threads: Literal[True] | str = "its record does not say that it takes a number of threads"


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    summary: str
    dialect: str | Dialect
    """A dialect, or the name of a built-in one."""
    driver: Path
    environment: Environment | None = None
    """Without one, the driver runs in a process of opparity's own Python."""
    unlocked: str = ""
    """If only a user's own build will do, the reason."""
    emulates: bool = False
    """Whether the environment's wheels run on the processors that `--machine` emulates."""
    known: Path | None = None
    weights: tuple[Weights, ...] = ("constant", "fed")
    """The ways to pass weights that reach different code in the runtime."""
    allowances: tuple[Allowance, ...] = ()
    ceilings: Mapping[str, Extra] = field(default_factory=dict)
    """How far a fault can move each element, by the name that a known divergence gives."""
    models: Models = field(default_factory=dict)
    """The wrong answer that a fault gives, by the name that a known divergence gives."""
    environ: Mapping[str, str] = field(default_factory=dict)
    """Set before the runtime is imported; above all, whatever stops it from calling out."""
    target: str | None = None
    """The default of `--target`, which reaches the driver as `settings["target"]`."""
    opsets: tuple[int, ...] = ()
    """Where its kernels lag behind its loader: a case has the first of these with its operators."""
    modes: Modes = Modes()
    precisions: DTypes = ("float16",)
    """The narrow ones in which it computes. The driver gets one as `settings["precision"]`."""
    narrows_by_option: DTypes = ()
    """Those of them for which it takes a float32 model, and narrows that itself."""
    refusal: str | None = None
    """A pattern in the last words of a runtime that refuses by aborting."""
    lacks_dtype: str | None = None
    """A pattern in a refusal that means: there is no kernel for this dtype."""
    lacks_operator: str | None = None
    """A pattern in a refusal that means: the runtime has no such operator."""
    lacks_gradient: str | None = None
    """A pattern that means: there is no gradient. None if the driver cannot `differentiate`."""
    unoptimised: Mapping[str, Any] | None = None
    """Settings that switch the optimiser off, to tell whether it causes a mismatch."""
    unoptimised_is: str | None = None
    """The back end that it then is. What fails there too is explained by that one's entries."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """For a driver that serves several back ends."""
    declines: str | None = None
    """A pattern in a refusal that means: left to itself, it would run something else instead."""
    casts_tiny_types: bool = False
    """Whether its casts can be trusted to get tensors such as int4 in and out of a program."""
    runs_contrib: bool = False
    """Whether the suite gives it the spellings with ONNX Runtime's own operators."""
    most_external_mb: int | None = None
    """The external data that `verify` gives it, if it cannot take what the limits allow."""
    in_all: bool = True
    """Whether `--backend all` selects it."""
    in_native: bool = True
    """Whether `--backend native` does, and so `verify` by default."""
    build_cache: Path | None = None
    """A worker file whose `wrap(driver)` makes the driver keep its builds on disk."""
    wrappers: tuple[Path, ...] = ()
    """Other such files, for what several drivers share and no reproducer needs."""
    needs: tuple[Environment, ...] = ()
    """Other environments that `extra_constants` reads."""
    extra_constants: Callable[[], Mapping[str, Array]] | None = None
    """Called once; the arrays join the constants of every program."""
    quick_compositions: Container[str] | None = None
    """The operators that the quick suite runs here even if they must be decomposed; None is all."""
    is_costly: Callable[[Case], bool] | None = None
    """Which other cases run here only at the full size."""
    by_default: "Backend | None" = None
    """The record for a user's own model, where the suite changes the runtime's defaults."""
    unlike_default: str = ""
    """What the driver sets otherwise than the runtime would. The answer about a model says it."""
    default_precision: DType | None = None
    """The narrow type in which it runs a float32 model unless it is told otherwise."""
    on_processor: "Callable[[Backend, Container[str]], Backend] | None" = None
    """Fits the record to a processor's features, where they decide allowances or defaults."""
    devices: "Mapping[str, Callable[[Backend], Backend]]" = field(default_factory=dict)
    """For each `--device` that it has, what makes the record there out of this one."""
    needs_vulkan: bool = False
    """Whether its worker gets a Vulkan driver, and names that driver's device as its own."""
    may_overrun: bool = False
    """Whether it can write past a buffer and return, in a worker that serves several programs."""
    device: str | None = None
    """The one that the record is for. The driver gets it as `settings["device"]`."""

    def on(self, device: str | None) -> "Backend":
        """The record on the device; this one, if it has no such device."""
        if device is None or device == self.device or device not in self.devices:
            return self
        modes = replace(self.modes, isa=f"it computes on {device}")
        there = replace(self, device=device, modes=modes, on_processor=None, emulates=False)
        return self.devices[device](there)

    def fitted(self, features: Container[str]) -> "Backend":
        """The record on a processor with these features. That of a device is the same on all."""
        if not self.on_processor:
            return self
        return replace(self.on_processor(self, features), on_processor=None)

    def is_quick(self, case: Case) -> bool:
        """Whether the case is worth its time in the quick suite."""
        if self.is_costly and self.is_costly(case):
            return False
        if self.quick_compositions is None:
            return True
        ops = [step.case.op for step in case.op.leaves] if isinstance(case.op, Graph) else [case.op]
        others = (op for op in ops if op.name not in self.quick_compositions)
        return all(self.language().has_lowering(op) for op in others)

    def means_no_kernel(self, refusal: str) -> bool:
        return bool(self.lacks_dtype and re.search(self.lacks_dtype, refusal))

    def means_declined(self, refusal: str) -> bool:
        return bool(self.declines and re.search(self.declines, refusal))

    def why_declined(self, refusal: str) -> str:
        if self.device and refusal.startswith("NotOnDevice: "):
            return refusal.replace("NotOnDevice", f"not on {self.device}", 1)
        return f"it would not run this itself: {refusal}"

    def language(self) -> Dialect:
        if isinstance(self.dialect, Dialect):
            return self.dialect
        module = importlib.import_module(f"opparity.harness.dialects.{self.dialect}")
        dialect: Dialect = module.DIALECT
        return dialect

    def widen(
        self, case: Case, values: Sequence[Array], expected: Sequence[Expected]
    ) -> Sequence[Expected]:
        """The right outputs, with the allowances that apply to the case added to their bounds."""
        return widened(self.allowances, case, values, expected)

    def allowed(self, case: Case) -> list[Allowance]:
        return _applying(self.allowances, case)


def widened(
    allowances: Sequence[Allowance],
    case: Case,
    values: Sequence[Array],
    expected: Sequence[Expected],
) -> Sequence[Expected]:
    """A step's bound with the allowances added, which later steps then inherit."""
    applying = _applying(allowances, case)
    if applying and (isinstance(case.op, Graph) or any(each.instead for each in applying)):
        return expect_of_graph(as_graph(case), values, widening(applying))
    for extra in filter(None, (allowance.extra for allowance in applying)):
        with np.errstate(all="ignore"):
            expected = [e.widened(extra(case, values, e)) for e in expected]
    return expected


def widening(allowances: Sequence[Allowance]) -> Widen:
    wider = [allowance for allowance in allowances if allowance.extra]

    def of_step(step: Case, inputs: Sequence[Array], y: Array, bound: Array | None) -> Array | None:
        return widened(wider, step, inputs, [Expected(y, bound)])[0].bound

    def as_run(step: Case) -> Case:
        instead = next((a.instead for a in allowances if a.instead and a.applies(step)), None)
        return replace(step, op=instead(step.op)) if instead else step

    return Substituting(of_step, as_run)


def _applying(allowances: Sequence[Allowance], case: Case) -> list[Allowance]:
    """The allowances that apply to the case, or to any of its steps."""
    steps = [s.case for s in case.op.leaves] if isinstance(case.op, Graph) else [case]
    return [allowance for allowance in allowances if any(map(allowance.applies, steps))]


@functools.cache
def backends() -> Mapping[str, Backend]:
    """The default back ends, then the other built-in ones and those of installed packages."""
    package = importlib.import_module("opparity.harness.backends")
    found: list[Backend] = [
        importlib.import_module(f"{package.__name__}.{module.name}").BACKEND
        for module in pkgutil.iter_modules(package.__path__)
        if not module.name.startswith("_")
    ]
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            backend = entry.load()
        except Exception as failure:
            raise OpparityError(f"the back end {entry.value} does not load: {failure}") from failure
        if not isinstance(backend, Backend) or backend.name in {b.name for b in found}:
            raise OpparityError(f"{entry.value} is not a Backend with a name of its own")
        found.append(backend)
    found.sort(key=lambda backend: (backend.name not in DEFAULT_BACKENDS, backend.name))
    return {backend.name: backend for backend in found}


def record_of(name: str) -> Backend:
    """For a name that may have a place."""
    return backends()[bare(name)]


def reading(dialects: Container[str]) -> list[str]:
    """The back ends that load a model of one of these languages as it is."""
    return [name for name, each in backends().items() if each.language().name in dialects]


def with_native(names: Sequence[str], dialects: Container[str], there: Container[str]) -> list[str]:
    """The names, with `native` replaced by those that it stands for among the back ends `there`."""
    if NATIVE not in names:
        return list(names)
    native = [name for name in reading(dialects) if name in there and backends()[name].in_native]
    if not native:
        raise BadInput(f"--backend {NATIVE}: no back end here reads this format; name one")
    return [*native, *(name for name in names if name not in (NATIVE, *native))]
