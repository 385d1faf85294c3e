"""A case from plain data, as case files, reports and witnesses hold it."""

import graphlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from opparity.ops.case import Case, make_operator
from opparity.ops.graphs.graph import GraphInput
from opparity.ops.graphs.sketch import Sketch, Value, constant
from opparity.ops.operator import GRAPH
from opparity.ops.tensor import OutOfScope, Tensor, Tensors, held, require_scope

MOST_STEPS = 1000


class StepRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any] = {}


class GraphRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    steps: tuple[StepRecord, ...]
    outputs: tuple[str, ...] = ()
    stored: tuple[str, ...] = ()
    constants: dict[str, tuple[bool | int | float, ...]] = {}


def read_case(op: str, attrs: Mapping[str, Any], inputs: Tensors, nested: bool = False) -> Case:
    """Raises `OutOfScope`. Where a step of a graph is at fault, the message names it."""
    if op != GRAPH:
        return Case.of(make_operator(op, attrs), inputs)
    try:
        record = msgspec.convert(attrs, GraphRecord)
    except msgspec.ValidationError as problem:
        raise OutOfScope(f"graph: {problem}") from None
    require_scope(len(record.steps) <= MOST_STEPS, f"a graph has at most {MOST_STEPS} steps")
    sketch = Sketch()
    named = {f"x{i}": sketch.operand(_operand(record, f"x{i}", t)) for i, t in enumerate(inputs)}
    for name in (*record.stored, *record.constants):
        require_scope(name in named, f"{name} is stored, but is no input of the graph")
    for index in _in_order(record.steps, named):
        step = record.steps[index]
        try:
            require_scope(not nested or step.op != GRAPH, "graphs nest only once")
            named.update(zip(step.outputs, _add(sketch, step, named), strict=True))
        except OutOfScope as problem:
            raise OutOfScope(f"{_title(record.steps, index)}: {problem}") from None
    for name in record.outputs:
        require_scope(name in named, f"no step gives the graph's output {name}")
    return sketch.case(*(named[name] for name in record.outputs))


def _add(sketch: Sketch, step: StepRecord, named: Mapping[str, Value]) -> list[Value]:
    inputs = [named[name] for name in step.inputs]
    case = read_case(step.op, step.attrs, [value.tensor for value in inputs], nested=True)
    given = ", ".join(map(str, case.inputs))
    require_scope(not case.invalid, f"it does not fit {given}: {case.invalid}")
    count = len(case.outputs)
    require_scope(len(step.outputs) == count, f"it gives {count} outputs, not {len(step.outputs)}")
    require_scope(case.inputs == tuple(v.tensor for v in inputs), "it leaves an input unread")
    return sketch.place(case, inputs)


def _operand(record: GraphRecord, name: str, tensor: Tensor) -> GraphInput:
    if name not in record.constants:
        return GraphInput(tensor, name in record.stored)
    try:
        values = held(record.constants[name], tensor.dtype).reshape(tensor.shape)
    except (ValueError, OverflowError):
        raise OutOfScope(f"the values of the constant {name} do not fit {tensor}") from None
    return constant(values, tensor.dtype)


def _title(steps: Sequence[StepRecord], index: int) -> str:
    return f"step {index + 1} ({', '.join(steps[index].outputs)} = {steps[index].op})"


def _in_order(steps: Sequence[StepRecord], inputs: Mapping[str, object]) -> Sequence[int]:
    """The file's own order, unless a step comes before one that it reads."""
    makers: dict[str, int] = {}
    for index, step in enumerate(steps):
        for name in step.outputs:
            if name in makers or name in inputs:
                raise OutOfScope(f"{_title(steps, index)}: {name} is defined twice")
            makers[name] = index
    needs = {}
    for index, step in enumerate(steps):
        if undefined := [name for name in step.inputs if name not in makers and name not in inputs]:
            raise OutOfScope(f"{_title(steps, index)}: nothing defines {undefined[0]}")
        needs[index] = [makers[name] for name in step.inputs if name in makers]
    if all(need < index for index, some in needs.items() for need in some):
        return range(len(steps))
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as cycle:
        titles = " -> ".join(_title(steps, index) for index in cycle.args[1])
        raise OutOfScope(f"the steps form a cycle: {titles}") from None
