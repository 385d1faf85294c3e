"""A graph: steps, each a case, joined by named values."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opparity.ops.case import Case
from opparity.ops.draws import Draws
from opparity.ops.graphs.step import Step, Steps
from opparity.ops.graphs.walk import Carried, walk
from opparity.ops.operator import GRAPH, Example, Operator
from opparity.ops.tensor import Array, DType, OutOfScope, Tensor, Tensors, held, require_scope


@dataclass(frozen=True)
class GraphInput:
    """An input of a graph. The one at position i is named `xi`."""

    tensor: Tensor
    stored: bool = False
    """Whether the model holds it, as it does a weight."""
    values: tuple[float, ...] | None = None
    """Those of a stored one, flat, where they are part of the case."""

    def array(self) -> Array:
        return held(self.values or (), self.tensor.dtype).reshape(self.tensor.shape)


@dataclass(frozen=True)
class Graph(Operator):
    """It acts as one operator, so that whatever takes a case takes a graph. See `Sketch`."""

    name = GRAPH
    may_be_empty = True

    operands: tuple[GraphInput, ...]
    steps: tuple[Step, ...]
    """Each comes after those whose outputs it reads."""
    outputs: tuple[str, ...]

    @cached_property
    def inputs(self) -> list[str]:
        return [f"x{position}" for position in range(len(self.operands))]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Every value, by name."""
        named = {name: x.tensor for name, x in zip(self.inputs, self.operands, strict=True)}
        for step in self.steps:
            named.update(zip(step.outputs, step.case.outputs, strict=True))
        return named

    @cached_property
    def leaves(self) -> Steps:
        """The steps, with each inner graph replaced by its own."""
        found: list[Step] = []
        for number, step in enumerate(self.steps):
            inner = step.case.op
            if not isinstance(inner, Graph):
                found.append(step)
                continue
            names = {name: f"{number}.{name}" for name in inner.tensors}
            outer = (*step.inputs, *step.outputs)
            names.update(zip((*inner.inputs, *inner.outputs), outer, strict=True))
            for part in inner.leaves:
                ends = (tuple(names[n] for n in side) for side in (part.inputs, part.outputs))
                found.append(Step(part.case, *ends))
        return found

    @cached_property
    def names(self) -> set[str]:
        """Those of all values, the inner graphs' among them."""
        return {*self.inputs, *(name for step in self.leaves for name in step.outputs)}

    def precision(self, inputs: Tensors) -> DType:
        return next((s.case.precision for s in self.steps if s.case.is_narrow), "float32")

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(list(inputs) == [x.tensor for x in self.operands], "has other inputs")
        return [self.tensors[name] for name in self.outputs]

    def walked(self, values: Sequence[Array | Carried], **options: Any) -> list[Carried]:
        """The outputs on these inputs. The options are those of `walk`."""
        inputs = dict(zip(self.inputs, values, strict=True))
        carried = walk(self.leaves, inputs, self.outputs, **options)
        return [carried[name] for name in self.outputs]

    def reference(self, *values: Array) -> list[Array]:
        return [y.value for y in self.walked(values, bounds=False)]

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> list[Array]:
        """What each step inherits from its operands' errors, plus its own bound."""
        return [y.tolerance for y in self.walked(values)]

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        return {position: 1.0 for position, x in enumerate(self.operands) if x.stored}

    def literals(self) -> Mapping[int, Array]:
        return {at: x.array() for at, x in enumerate(self.operands) if x.values is not None}

    def shrink(self, inputs: Tensors) -> Example:
        """Spatial extents are all halved alike, as long as the steps still fit."""
        smallest: Example = self, inputs
        fed = [x.tensor for x in self.operands if not x.stored]
        spatial = [extent for tensor in fed for extent in tensor.shape[2:] if extent > 1]
        for halvings in range((min(spatial, default=4) // 4).bit_length() or 1):

            def smaller(x: GraphInput, halvings: int = halvings) -> Tensor:
                if x.stored or x.tensor.rank < 2:
                    return x.tensor
                batch, channels, *rest = x.tensor.shape
                shape = (min(batch, 2), channels, *(-(-extent >> halvings) for extent in rest))
                return Tensor(shape, x.tensor.dtype)

            with contextlib.suppress(OutOfScope):
                tensors = list(map(smaller, self.operands))
                smallest = self.resized(tensors), tensors
        return smallest

    def resized(self, inputs: Tensors) -> "Graph":
        """The same steps on other shapes. Raises `OutOfScope` if one no longer fits."""
        named, steps = dict(zip(self.inputs, inputs, strict=True)), []
        for step in self.steps:
            op, given = step.case.op, [named[name] for name in step.inputs]
            case = Case.of(op.resized(given) if isinstance(op, Graph) else op, given)
            same = isinstance(op, Graph) or case.op == op
            require_scope(same and not case.invalid, "no longer fits")
            named.update(zip(step.outputs, case.outputs, strict=True))
            steps.append(replace(step, case=case))
        operands = (replace(x, tensor=t) for x, t in zip(self.operands, inputs, strict=True))
        return Graph(tuple(operands), tuple(steps), self.outputs)

    def attributes(self) -> dict[str, Any]:
        named = list(zip(self.inputs, self.operands, strict=True))
        return {
            "steps": [
                {
                    "op": s.case.op.name,
                    "attrs": s.case.op.stated(),
                    "inputs": s.inputs,
                    "outputs": s.outputs,
                }
                for s in self.steps
            ],
            "outputs": self.outputs,
            "stored": [name for name, x in named if x.stored and x.values is None],
            "constants": {name: x.values for name, x in named if x.values is not None},
        }

    def stated(self) -> dict[str, Any]:
        return {key: value for key, value in self.attributes().items() if value}

    def call(self, arguments: Sequence[str]) -> str:
        inputs = []
        for name, argument, x in zip(self.inputs, arguments, self.operands, strict=True):
            shown = f" = {list(x.values)}" if x.values and len(x.values) <= 4 else ""
            inputs.append(f"{name}: {argument}{shown or ' stored' * x.stored}")
        steps = "; ".join(map(str, self.steps))
        return f"graph({', '.join(inputs)}) {{{steps}; return {', '.join(self.outputs)}}}"

    def keywords(self) -> list[str]:
        return [step.case.op.name for step in self.leaves]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        """No cases of its own: they come from the patterns."""
        return []

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        raise NotImplementedError("graphs are drawn from the patterns")
