"""A stand-in back end that misbehaves on request. It tests the harness, and never an operator.

With this folder on PYTHONPATH, `--backend faulty --target faulty=FAULT` names the fault.
"""

import os
from dataclasses import replace
from pathlib import Path

from opparity.harness.backend import Backend
from opparity.harness.dialects.calls import CallBuilder
from opparity.harness.dialects.dialect import Dialect, Unsupported
from opparity.harness.environments.environment import Environment
from opparity.ops.concat import Concat

DIALECT = Dialect("faulty", CallBuilder)


@DIALECT.lowers(Concat)
def concat(b, op, *parts):
    if b.case.invalid:
        raise Unsupported("the stand-in takes valid cases")
    return b.name("join")(list(parts), b.axis(op.axis))


def locked_environment():
    locks = [os.environ.get(name) for name in ("FAULTY_CONDA_LOCK", "FAULTY_PIP_LOCK")]
    return Environment("faulty", *(p and Path(p) for p in locks)) if any(locks) else None


BACKEND = Backend(
    name="faulty",
    summary="misbehaves on request",
    dialect=DIALECT,
    driver=Path(__file__).with_name("faulty_driver.py"),
    needs=tuple(filter(None, [locked_environment()])),
    target="none",
    devices={"toy": lambda record: replace(record, may_overrun=True)},
)
