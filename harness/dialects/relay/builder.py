"""The builder that Relay lowerings write to."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from opparity.harness.dialects.calls import CallBuilder, Symbol
from opparity.harness.dialects.dialect import Dialect, Program, Trial, Unsupported, only_if
from opparity.ops.tensor import Shape


class RelayBuilder(CallBuilder):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.relay = self.name("relay")
        self.nn = self.relay.nn
        self.left_out: list[str] = []
        """The compiler's passes that the build must not run."""

    def number(self, value: float, dtype: str | None = None) -> Symbol:
        """Relay's arithmetic takes no Python numbers."""
        dtype = dtype or self.case.precision
        if dtype == "bfloat16":  # which NumPy, and so `const`, does not have
            return self.relay.cast(self.number(value, "float32"), dtype)
        return self.relay.const(value, dtype)

    def scalar(self, value: float) -> Symbol:
        """A constant with the dtype of the step's first operand."""
        return self.number(self.number_of(value), self.case.inputs[0].dtype)

    def filled(self, value: float, shape: Shape) -> Symbol:
        return self.relay.full(self.number(value), shape, self.case.precision)

    def cannot_state_invalid(self, reason: str) -> None:
        """Give up on an invalid case that would turn into a valid program."""
        only_if(not self.case.invalid, f"the invalid case cannot be stated: {reason}")

    def cannot_state_broadcast(self, *shapes: Shape) -> None:
        """Give up on an invalid case whose operands Relay's arithmetic would rightly broadcast."""
        with contextlib.suppress(ValueError):
            np.broadcast_shapes(*shapes)
            self.cannot_state_invalid("Relay's arithmetic broadcasts these shapes")

    def spare_bad_read(self, *, reads: bool, what: str) -> None:
        """Give up on an invalid case that Relay accepts, if its kernel `reads` past a buffer."""
        if self.case.invalid and reads:
            raise Unsupported(f"Relay does not check {what}, and would read out of bounds")

    def finish(self, outputs: Sequence[Any]) -> Program:
        program = super().finish(outputs)
        arrays = sorted({**program.feeds, **program.constants}.items())
        types = {name: (array.shape, array.dtype.name) for name, array in arrays}
        without = {"without": self.left_out} if self.left_out else {}
        return dataclasses.replace(program, settings={"types": types, **without})


DIALECT = Dialect("relay", RelayBuilder)
