"""The one table from PyTorch's operators to ours, for ATen's names and for PNNX's."""

import itertools
import re

from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.step import need
from opparity.harness.readers.pytorch import elementwise, indexing, layers, movement, reductions
from opparity.harness.readers.pytorch.call import Call
from opparity.ops.graphs.sketch import Value
from opparity.ops.operator import Operator
from opparity.ops.tensor import OutOfScope

RULES = {
    name: rule
    for part in (elementwise, indexing, layers, movement, reductions)
    for names, rule in part.RULES.items()
    for name in names.split()
}
SYNONYMS = dict(
    pair.split("=")
    for pair in """
    absolute=abs concatenate=cat greater=gt greaterequal=ge less=lt lessequal=le mh=mt
    moveaxis=movedim negative=neg notequal=ne ravel=flatten specialexpit=sigmoid swapdims=transpose
    """.split()  # noqa: SIM905
)
DECORATION = re.compile(r"^(nn|F|torch|Tensor)\.|[123]d(?=_|$)|_")
BATCH_IS_OPTIONAL = re.compile(r"(?i).*(?:conv|conv_?transpose|pool|instancenorm)([123])d(_.*)?")


def rule_name(kind: str) -> str:
    """nn.MaxPool2d, F.max_pool2d and ATen's max_pool2d are one rule, named maxpool."""
    name = DECORATION.sub("", kind).lower()
    return SYNONYMS.get(name, name)


def results(kind: str, call: Call) -> list[Value]:
    """Raises `Skip` or `OutOfScope`. With `lacks_batch`, they have a batch axis too."""
    need(rule_name(kind) in RULES, f"no operator computes {kind}")
    spatial = BATCH_IS_OPTIONAL.fullmatch(kind)
    call.lacks_batch = bool(spatial and call.blobs and call.blobs[0].rank == int(spatial[1]) + 1)
    try:
        made = RULES[rule_name(kind)](call)
        if isinstance(made, Operator):
            made = call.sketch.step(made, call.x)
        return [made] if isinstance(made, Value) else list(itertools.islice(made, call.outputs))
    except OutOfScope:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError):
        raise Skip("its arguments are not those that PyTorch takes") from None
