"""The dialect's table, with the guard against invalid cases."""

import dataclasses

from opparity.harness.dialects.dialect import Dialect, Program, Trial
from opparity.harness.dialects.ncnn.builder import HINTED, Net
from opparity.harness.dialects.ncnn.invalid import require_harmless
from opparity.harness.dialects.ncnn.replay import replay


class NcnnDialect(Dialect):
    def lower(self, trial: Trial) -> Program:
        require_harmless(trial.case)
        # Only stored weights are checked on loading, and a user's layer stores its own.
        stored = trial.constant_weights or bool(trial.case.invalid or trial.written)
        return super().lower(dataclasses.replace(trial, constant_weights=stored))


DIALECT = NcnnDialect("ncnn", Net, graph_spellings=[HINTED])
DIALECT.lowers_written(replay)
