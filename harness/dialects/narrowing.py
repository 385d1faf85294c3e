"""How a float16 or bfloat16 case reaches a runtime, whose Python may have no such arrays."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opparity.harness.dialects.expansion import steps_of
from opparity.harness.dialects.trial import Program, Spelling, Trial, Unsupported, only_if
from opparity.ops.graphs.sketch import Sketch, Value, as_case, as_graph
from opparity.ops.operator import GRAPH
from opparity.ops.oracle.precisions import in_float32
from opparity.ops.tensor import NARROW, DTypes, Tensor
from opparity.ops.unary.cast import Cast


def lower_in_precision(
    lower: Callable[[Trial], Program], trial: Trial, has: DTypes, by_option: DTypes
) -> Program:
    """`has` are the runtime's narrow precisions; it gets those `by_option` on a float32 model."""
    case = trial.case
    tensors = as_graph(case).tensors.values() if case.op.name == GRAPH else case.inputs
    has_bfloat16 = any(tensor.dtype == "bfloat16" for tensor in (*tensors, *case.outputs))
    if not (case.is_narrow or has_bfloat16):
        return lower(trial)
    precision = "bfloat16" if has_bfloat16 else case.precision
    only_if(precision in has, f"the runtime does not compute in {precision}")
    if precision in by_option and (wide := _widened(trial)):
        program = replace(lower(wide), in_float32=True)
        if program.composed:
            raise Unsupported("the runtime lacks the operator, and opparity composes it in float32")
    elif has_bfloat16:
        program = replace(lower(_between_casts(trial)), in_float32=True)
    else:
        program = lower(trial)
    return replace(program, settings={**program.settings, "precision": precision})


def _widened(trial: Trial) -> Trial | None:
    """The widened form, or None if a cast would no longer round."""
    wide = in_float32(trial.case)
    ops = (step.case.op for step in as_graph(trial.case).leaves)
    if wide is trial.case or any(isinstance(op, Cast) and op.to in NARROW for op in ops):
        return None
    values = [np.asarray(x, t.storage) for x, t in zip(trial.values, wide.inputs, strict=True)]
    return replace(trial, case=wide, values=values)


def _between_casts(trial: Trial) -> Trial:
    """The model takes and gives float32, which holds every bfloat16 exactly."""
    only_if(not trial.case.invalid, "an invalid case is not put to a runtime in bfloat16")
    (graph, spellings), sketch = steps_of(trial), Sketch()

    def cast(x: Value, to: Tensor) -> Value:
        return x if x.tensor == to else x.then(Cast(to.dtype))

    def wide(tensor: Tensor) -> Tensor:
        return Tensor(tensor.shape, tensor.storage)

    inputs = [
        cast(sketch.operand(replace(x, tensor=wide(x.tensor))), x.tensor) for x in graph.operands
    ]
    texts = [None] * len(sketch) + [spelling.written for spelling in spellings]
    outputs = [cast(y, wide(y.tensor)) for y in sketch.inline(graph, inputs)]
    texts += [None] * (len(sketch) - len(texts))
    spelling = Spelling(spellings[0].name, steps=tuple(texts))
    return replace(trial, case=as_case(sketch.graph(*outputs)), spelling=str(spelling))
