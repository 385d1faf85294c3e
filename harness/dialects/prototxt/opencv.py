"""The dialect for OpenCV's importer, which has the SSD fork's schema."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opparity.harness.dialects import prototxt
from opparity.harness.dialects.prototxt.builder import NetBuilder
from opparity.harness.dialects.trial import Program


class OpenCvBuilder(NetBuilder):
    extended = True
    roundings = ("round_mode", "ceil_mode")
    repeats_for = 2  # it reads a third from beyond its list, and then any answer may come

    def finish(self, outputs: Sequence[Any]) -> Program:
        """The driver needs the ranks, since a vector comes back as a column."""
        program = super().finish(outputs)
        return replace(program, settings={**program.settings, "ranks": [y.rank for y in outputs]})


DIALECT = prototxt.DIALECT.built_by(OpenCvBuilder)
