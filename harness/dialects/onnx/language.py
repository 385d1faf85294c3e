"""The dialect itself, and the replay of nodes that were read from a model."""

from collections.abc import Sequence

import msgspec

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import PLAIN, Dialect, Spelling, Trial
from opparity.harness.dialects.onnx.builder import OnnxBuilder
from opparity.harness.formats.onnx.written import Input, Literal, loads
from opparity.ops.case import Case, Origin
from opparity.ops.operator import Operator


class OnnxDialect(Dialect):
    def replays(self, case: Case, written: str) -> bool:
        """Only at the model's own sizes, since operands such as Reshape's shape depend on them."""
        try:
            node = loads(written)
        except msgspec.DecodeError as problem:
            raise BadInput(f"{case.id}: an origin's `written` is no ONNX node: {problem}") from None
        # The plain spelling of a suppression is its node, and what fills up the rows.
        return node.type != "NonMaxSuppression" and node.shapes == [x.shape for x in case.inputs]

    def is_worth_constants(self, spelling: str) -> bool:
        """They cost a build for each data set, and no spelling concerns them."""
        return spelling == PLAIN or Spelling.of(spelling).is_written

    def spelling_of_chain(self, case: Case, chain: Sequence[Origin | None]) -> Spelling:
        """All its layers or none, since a plain lowering may not exist at the model's opset."""
        spelling = super().spelling_of_chain(case, chain)
        texts = [text for text, origin in zip(spelling.steps, chain, strict=False) if origin]
        opsets = {loads(text).opset if text else None for text in texts}
        return spelling if len(opsets) == 1 else Spelling()


def builder(trial: Trial) -> OnnxBuilder:
    """A program has one opset, so the steps between replayed nodes take the model's too."""
    b, spelling = OnnxBuilder(trial), Spelling.of(trial.spelling)
    if written := next(filter(None, (spelling.written, *spelling.steps)), None):
        b.opset = loads(written).opset
    return b


DIALECT = OnnxDialect("onnx", builder)


@DIALECT.lowers_written
def replay(b: OnnxBuilder, op: Operator, *inputs: str) -> list[str]:
    node = loads(b.trial.written or "")
    taken = {inputs[o.position]: o.stored for o in node.operands if isinstance(o, Input)}
    b.stored = {name for name in b.arrays if taken.get(name, name in b.stored)}

    def handle(operand: Input | Literal | None) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Literal):
            return b.constant(operand.array(), operand.dtype)
        return b.laid_out(inputs[operand.position], operand.shape)

    outputs = b.node_of(node.outputs, node.type, *map(handle, node.operands), **node.attributes)
    return [outputs[at] for at in node.judged] or outputs[: len(b.case.outputs) or 1]
