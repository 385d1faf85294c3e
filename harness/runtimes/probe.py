"""Finding out what a runtime takes, by giving it a model that any runtime can run."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opparity.harness.dialects.dialect import Dialect
from opparity.harness.dialects.trial import PLAIN, Program, Trial, Unimplemented, Unsupported
from opparity.harness.runtimes.client import START_SECONDS, Worker
from opparity.ops.binary import Add
from opparity.ops.case import Case
from opparity.ops.concat import Concat
from opparity.ops.oracle.expected import make_data
from opparity.ops.unary.piecewise import ReLU

OLDEST_OPSET = 7

IGNORED_TARGET = re.compile(
    r".*(is not valid in `-mtriple|is not a recognized (processor|feature)).*"
)
"""TVM and LLVM only warn of a processor that they do not know, and compile for a generic one."""

SHAPE = (1, 2, 3, 4)
SIMPLE = ((ReLU(), [SHAPE]), (Add(), [SHAPE, SHAPE]), (Concat(axis=1), [SHAPE, SHAPE]))
"""A third party's dialect may have few lowerings, so there is more than one."""


@dataclass(frozen=True)
class Probe:
    opset: int | None = None
    """The newest at which the model ran, if the dialect has opsets."""
    failure: str | None = None
    """What the runtime said, if the model never ran as it was asked to."""


def opsets(newest: int | None = None) -> range:
    """The opsets that can be written, newest first, each with its oldest IR version."""
    import onnx  # slow, and most back ends have no need of it

    return range(newest or onnx.defs.onnx_opset_version(), OLDEST_OPSET - 1, -1)


def probe(
    dialect: Dialect,
    tried: Sequence[int | None],
    worker: Worker,
    complete: Callable[[Program], Program],
    deaths: list[str],
) -> Probe:
    """Finds the newest opset that runs. A crash that does not repeat only joins `deaths`."""
    failure = None
    for opset in tried:
        program = simple_program(dialect, opset)
        if program is None:
            break
        first = reply = worker.run(complete(program), START_SECONDS)
        if first.kind == "crash":
            reply = worker.run(complete(program), START_SECONDS)
            deaths += [first.message] * (reply.kind != "crash")
        if reply.kind == "outputs":
            warning = IGNORED_TARGET.search(worker.printed())
            return Probe(opset, warning[0] if warning else None)
        failure = reply.message
        if reply.kind == "timeout":
            break
    return Probe(tried[0], failure)


def simple_program(dialect: Dialect, opset: int | None) -> Program | None:
    for op, shapes in SIMPLE:
        case = Case.of(op, shapes)
        with contextlib.suppress(Unsupported, Unimplemented):
            return dialect.lower(Trial(case, PLAIN, make_data(case, "integers", 0), False, opset))
    return None
