"""The wrong answer that an entry's `model` predicts, with the bound of an honest run of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opparity.harness.backend import Allowance, Computation, Models, widened, widening
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.known import facts, predicate
from opparity.harness.judging.known.comparison import chosen
from opparity.harness.judging.known.entry import FaultModel
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.records import read_case
from opparity.ops.graphs.step import Step
from opparity.ops.graphs.walk import Carried, precise, walk
from opparity.ops.oracle import gradients
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import Array, Tensor, require_scope


@dataclass(frozen=True)
class Predictor:
    model: FaultModel
    named: Models
    allowances: Sequence[Allowance]
    names: facts.Facts
    """Those with which `when` held."""
    bound_steps: Sequence[Step]
    """The steps that `s` stands for."""

    def predict(self, sample: Sample, culprits: Sequence[Case]) -> Sequence[Expected]:
        """A model's wrong outputs. `culprits` are the case, or the steps that it replaces."""
        case, names = sample.case, self.names
        if self.model.step is not None:
            culprits = [self.bound_steps[self.model.step].case]
        if isinstance(sample, Backward):
            return self._gradients(sample, culprits)
        if isinstance(case.op, Graph):
            inputs = dict(zip(case.op.inputs, sample.values, strict=True))
            right = walk(case.op.leaves, inputs, case.op.names, widen=widening(self.allowances))
            if self.bound_steps:
                names = {**names, "s": facts.with_values(case.op, self.bound_steps, right)}
            if case not in culprits:
                return self._through(case.op, right, culprits, names)
        allowed = widened(self.allowances, case, sample.values, sample.expected)
        return self._outputs(case, list(map(precise, sample.values)), allowed, names)

    def _replaces(self, step: Step, culprits: Sequence[Case]) -> bool:
        at = self.model.step
        return step.case in culprits if at is None else step == self.bound_steps[at]

    def _through(
        self, graph: Graph, right: dict[str, Carried], culprits: Sequence[Case], names: facts.Facts
    ) -> list[Expected]:
        """The graph's outputs when the other steps compute rightly on what the culprits give."""
        carried, widen = {name: right[name] for name in graph.inputs}, widening(self.allowances)
        for step in graph.leaves:
            operands = [carried[name].value for name in step.inputs]
            case = _on(step.case, operands)
            found = walk([replace(step, case=case)], carried, graph.tensors, widen=widen)
            if self._replaces(step, culprits):
                usual = [Expected(found[name].value, found[name].error) for name in step.outputs]
                own = {**names, **facts.of_operator(case), **facts.of_case(case)}
                wrong = self._outputs(case, operands, usual, own)
                for name, y, other in zip(step.outputs, usual, wrong, strict=True):
                    # The usual bound stands for the error that the step inherits.
                    inherited = y.bound if y.value.shape == other.value.shape else None
                    found[name] = _carried(other.widened(0.0 if inherited is None else inherited))
            carried |= found
        return [Expected(carried[name].value, carried[name].error) for name in graph.outputs]

    def _outputs(
        self, case: Case, values: Sequence[Array], right: Sequence[Expected], names: facts.Facts
    ) -> Sequence[Expected]:
        names, wrong = {**names, "x": values}, right
        if self.model.is_another_operator:
            given = list(map(np.asarray, predicate.value(self.model.operands, names)))
            other = self._other(case, given or values, names)
            operands = (given or values)[: len(other.inputs)]
            is_finite = all(np.isfinite(x).all() for x in operands)
            wrong = expect(other, operands, "normal" if is_finite else "special")
            wrong = widened(self.allowances, other, operands, wrong)
        return self._finished(
            Computation(case, values, wrong, names, self.bound_steps), right, case.outputs
        )

    def _gradients(self, sample: Backward, culprits: Sequence[Case]) -> Sequence[Expected]:
        case, values, dy = sample.case, list(map(precise, sample.values)), sample.cotangents
        names = {**self.names, "x": values, "dy": [d if d is None else precise(d) for d in dy]}

        def of(computed: Case) -> list[Expected]:
            outputs = widened(self.allowances, computed, values, expect(computed, values))
            every = gradients.expect_gradients(
                computed, values, outputs, dy, widening(self.allowances)
            )
            return [every[at] for at in sample.wanted]

        def changed(step: Step) -> Step:
            own = {**names, **facts.of_operator(step.case), **facts.of_case(step.case)}
            return replace(step, case=self._other(step.case, (), own))

        wrong = right = of(case)
        if self.model.is_another_operator and isinstance(case.op, Graph) and case not in culprits:
            steps = (
                changed(step) if self._replaces(step, culprits) else step for step in case.op.leaves
            )
            wrong = of(replace(case, op=replace(case.op, steps=tuple(steps))))
        elif self.model.is_another_operator:
            wrong = of(self._other(case, (), names))
        backward = Computation(case, values, wrong, names, self.bound_steps, dy, sample.wanted)
        return self._finished(backward, right, sample.declared)

    def _other(self, case: Case, operands: Sequence[Array], names: facts.Facts) -> Case:
        """The operator that the runtime computes instead."""
        tensors = _tensors(case, operands) if operands else list(case.inputs)
        attrs = {} if self.model.op else case.op.attributes()
        attrs |= _resolved(self.model.attrs, names)
        other = read_case(self.model.op or case.op.name, attrs, tensors)
        require_scope(not other.invalid, f"the model is invalid: {other.invalid}")
        return other

    def _finished(
        self, so_far: Computation, right: Sequence[Expected], declared: Sequence[Tensor]
    ) -> Sequence[Expected]:
        model, found = self.model, []
        with np.errstate(all="ignore"):
            wrong = list(self.named[model.name](so_far) if model.name else so_far.outputs)
        for index, y in enumerate(wrong):
            names = {**so_far.facts, "at": so_far.wanted[index] if so_far.wanted else index}
            if model.output:
                y = _mapped(model.output, y, names, declared[min(index, len(declared) - 1)])
            elif not (model.name or model.is_another_operator) and model.where:
                y = y.widened(np.inf)
            if model.where:
                usual = right[index]
                hit = predicate.value(model.where, {**names, "y": usual.value})
                y = chosen(hit, y, usual)
            found.append(y)
        return found


def _mapped(text: str, y: Expected, names: facts.Facts, tensor: Tensor) -> Expected:
    """A formula of the output. Its bound is how far the ends of the output's own move it."""
    bound = np.zeros(()) if y.bound is None else y.bound
    precision = PRECISIONS.get(tensor.dtype, PRECISIONS["float32"])

    def of(argument: Array) -> Array:
        value = np.asarray(predicate.value(text, {**names, "y": argument}))
        return value if value.ndim else np.full(y.value.shape, value)

    if not tensor.is_float:
        return Expected(of(y.value), None)
    with np.errstate(all="ignore"):
        value, middle = of(y.value).astype(np.float64), np.where(np.isinf(bound), 0, y.value)
        moved = np.where(np.isfinite(value), precision.function * abs(value) + precision.tiny, 0)
        own = moved
        for end in (of(middle - bound), of(middle + bound)) if bound.any() else ():
            is_same = (end == value) | (np.isnan(end) & np.isnan(value))
            off = np.where(is_same, 0, np.nan_to_num(abs(end - value), nan=np.inf, posinf=np.inf))
            moved = np.maximum(moved, own + off)
    return Expected(value, moved)


def _carried(y: Expected) -> Carried:
    is_defined = y.bound is None or bool(np.isfinite(y.bound).all())
    return Carried(y.value, y.bound, defined=is_defined)


def _tensors(case: Case, operands: Sequence[Array]) -> list[Tensor]:
    """The tensor types of these operands. Floats get the case's own float type."""
    floats = [t.dtype for t in (*case.inputs, *case.outputs) if t.is_float] or ["float32"]
    own = [t.dtype if t.is_float else floats[0] for t in case.inputs] + floats[:1] * len(operands)
    return [
        Tensor.of(f"{dtype if x.dtype.kind == 'f' else x.dtype}{list(x.shape)}")
        for x, dtype in zip(operands, own, strict=False)
    ]


def _on(case: Case, operands: Sequence[Array]) -> Case:
    """The step, on operands whose shapes a wrong step before it may have changed."""
    if [x.shape for x in operands] == [tensor.shape for tensor in case.inputs]:
        return case
    pairs = zip(case.inputs, operands, strict=True)
    other = Case.of(case.op, [replace(tensor, shape=x.shape) for tensor, x in pairs])
    require_scope(not other.invalid, f"a step no longer fits: {other.invalid}")
    return other


def _resolved(attrs: Any, names: facts.Facts) -> Any:
    match attrs:
        case dict():
            return {key: _resolved(value, names) for key, value in attrs.items()}
        case list():
            return [_resolved(value, names) for value in attrs]
        case str() if attrs.startswith("="):
            value = predicate.value(attrs[1:], names)
            return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return attrs
