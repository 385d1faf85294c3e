"""pnnx.Expression: nested calls such as add(mul(@0,2.0),@1), or [size(@0,0),-1] for a shape."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.operations import arithmetic, function
from opparity.harness.readers.param.step import Operand, Operation, axis_of, need, sketched
from opparity.harness.readers.pytorch.pnnx_fields import PnnxNode, number_of
from opparity.ops.case import Case
from opparity.ops.graphs import sketch

TOKEN = re.compile(r"[^()\[\],]*[(\[]|[)\]]|[^()\[\],]+")
OPERAND = re.compile(r"@([0-9]{1,9})")
LARGEST_NUMBER = 2.0**63
ON_NUMBERS: Mapping[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "neg": operator.neg,
    "int": int,
    "trunc": math.trunc,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "pow": math.pow,
    "reciprocal": lambda a: 1 / a,
    **dict.fromkeys(("max", "maximum"), max),
    **dict.fromkeys(("min", "minimum"), min),
}

Term = Operand | float | tuple[object, ...]


@dataclass
class Expression:
    """Works out shapes and numbers, and notes each operation on a tensor as a step."""

    node: PnnxNode
    steps: dict[Operand, Operation] = field(default_factory=dict)
    """By the tensor that each gives."""

    def value(self) -> Term:
        document, line = self.node.graph.document, self.node.line
        self.node.asked.add("expr")
        calls: list[tuple[str, list[Term]]] = [("", [])]
        for token in TOKEN.findall(line.fields.get("expr", "")):
            if token[-1] in "([":
                calls.append((token[:-1], []))
                place = f"{document.path}:{line.node.line}"
                document.limits.check("nesting", len(calls) - 1, place)
            elif token in ")]":
                need(len(calls) > 1, "its expression closes a bracket that is not open")
                result = self._call(*calls.pop())
                calls[-1][1].append(result)
            else:
                calls[-1][1].append(self._leaf(token))
        need(len(calls) == len(calls[0][1]) == 1, "its expression is not complete")
        return calls[0][1][0]

    def _leaf(self, token: str) -> Term:
        if (number := number_of(token)) is not None:
            return number
        match, names = OPERAND.fullmatch(token), self.node.line.inputs
        if not match or int(match[1]) >= len(names):
            raise Skip(f"{token[:40]} in its expression is neither a number nor an operand")
        constant = self.node.graph.constants.get(name := names[int(match[1])])
        return constant if isinstance(constant, int | float) else self.node.graph.tensor(name)

    def _call(self, name: str, arguments: list[Term]) -> Term:
        match name, arguments:
            case "", _:
                return tuple(arguments)
            case "size", [Operand() as x, int(axis)]:
                return x.shape[axis_of(axis, x.rank)]
            case "size", [Operand() as x]:
                return x.shape
            case _ if all(isinstance(argument, int | float) for argument in arguments):
                return _folded(name, arguments)
            case _, [Operand() as x]:
                step = function(name, x)
            case _, [Operand() | int() | float() as a, Operand() | int() | float() as b]:
                step = arithmetic(name, a, b)
            case _:
                raise Skip(f"no operator computes {name[:40]} of these operands")
        case = Case.of(step.op, step.tensors)
        need(not case.invalid, f"{name} in its expression is invalid: {case.invalid}")
        # No blob of the file has a space in its name.
        result = Operand(case.outputs[0].shape, case.outputs[0].dtype, f"step {len(self.steps)}")
        self.steps[result] = step
        return result

    def step(self) -> Operation:
        """The whole expression, once `value` has given a tensor."""
        steps = list(self.steps.values())
        if len(steps) == 1:
            return steps[0]
        operands = list(dict.fromkeys(x for s in steps for x in s.inputs if x not in self.steps))

        def write(*values: sketch.Value) -> sketch.Value:
            made = dict(zip(operands, values, strict=True))
            for result, step in self.steps.items():
                first, *others = (made[x] for x in step.inputs)
                made[result] = first.then(step.op, *others)
            return made[result]

        return sketched(operands, write)


def _folded(name: str, numbers: list[Term]) -> float:
    try:
        result = ON_NUMBERS[name](*numbers)
    except (KeyError, TypeError, ValueError, ArithmeticError):
        raise Skip(f"{name[:40]} of numbers in its expression cannot be worked out") from None
    need(abs(result) < LARGEST_NUMBER, "a number in its expression is too large")
    return result
