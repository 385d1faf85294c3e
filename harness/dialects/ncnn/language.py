"""The dialect's table, with the guard against invalid cases and the replay of users' layers."""

import dataclasses

from opparity.harness.dialects.dialect import PLAIN, Dialect, Program, Trial
from opparity.harness.dialects.ncnn.builder import Blob, Net
from opparity.harness.dialects.ncnn.invalid import require_harmless
from opparity.ops.operator import Operator


class NcnnDialect(Dialect):
    def __init__(self) -> None:
        super().__init__("ncnn", Net)
        self.lowers_written(self._replay)

    def lower(self, trial: Trial) -> Program:
        require_harmless(trial.case)
        # Only stored weights are checked on loading, and only such layers are recorded as written.
        stored = trial.constant_weights or bool(trial.case.invalid or trial.written)
        return super().lower(dataclasses.replace(trial, constant_weights=stored))

    def _replay(self, net: Net, op: Operator, *inputs: Blob) -> object:
        """Lower plainly, for the layouts and weights, then put in the user's own fields."""
        kind, *fields = (net.trial.written or "").split()
        net.spelling = PLAIN
        outputs = self._lowerings[type(op)](net, op, *inputs)
        layers = net.computing_layers()
        if [layer.kind for layer in layers] in ([kind], [kind.replace("DepthWise", "")]):
            layers[0].kind, layers[0].fields = kind, fields
        return outputs


DIALECT = NcnnDialect()
