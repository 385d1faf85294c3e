"""The wrong answers that ONNX Runtime's known faults give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opparity.harness.backend import Computation, Models
from opparity.harness.backends import _models
from opparity.harness.backends._fusions import misread, usual_norm
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.sequence.recurrent import Lstm, V, applied, gates_of, recurrence
from opparity.ops.unary.piecewise import HardTanh


class ClippedTwice(Lstm):
    """The output gate's sum is clipped before its peephole is added, too."""

    def cell(self, wx: V, state: list[V], p: Mapping[str, V], *f: Callable[[V], V]) -> list[V]:
        assert self.clip
        _, c = super().cell(wx, state, p, *f)
        o = applied(HardTanh(-self.clip, self.clip), gates_of(recurrence(state[0], p, wx), 4)[1])
        return [f[0](o + c * gates_of(p["p"], 3)[1]) * f[2](c), c]


def clipped_twice(c: Computation) -> Sequence[Expected]:
    return expect(replace(c.case, op=ClippedTwice(**c.case.op.attributes())), c.values)


MODELS: Models = {
    "clipped-twice": clipped_twice,
    "padded-without-dilation": _models.padded_without_dilation,
    "usual-norm": misread(usual_norm),
}
