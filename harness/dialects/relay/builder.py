"""The builder that Relay lowerings write to."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from opparity.harness.dialects.calls import CallBuilder
from opparity.harness.dialects.dialect import Dialect, Program, Trial


class RelayBuilder(CallBuilder):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.relay = self.name("relay")

    def finish(self, outputs: Sequence[Any]) -> Program:
        program = super().finish(outputs)
        arrays = sorted({**program.feeds, **program.constants}.items())
        types = {name: (array.shape, array.dtype.name) for name, array in arrays}
        return dataclasses.replace(program, settings={"types": types})


DIALECT = Dialect("relay", RelayBuilder)
