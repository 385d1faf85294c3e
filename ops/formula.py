"""Operators whose reference and bound both come from one formula."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from opparity.ops.inexact import Inexact
from opparity.ops.operator import Arrays, Errors, Operator
from opparity.ops.tensor import Array, Shape, Tensors
from opparity.ops.workload import FORMULA_COPIES, FORMULA_STEPS, LOOP_STEPS, Workload


class Formula(Operator):
    """Operators whose error is carried through their own formula, step by step."""

    @abstractmethod
    def formula(self, *inputs: Any, **_: Any) -> Inexact | list[Inexact]: ...

    def _evaluate(self, values: Sequence[Array], errors: Errors = ()) -> list[Inexact]:
        with np.errstate(all="ignore"):
            made = self.formula(*map(Inexact.of, values, errors or [None] * len(values)))
        return made if isinstance(made, list) else [made]

    def reference(self, *values: Array) -> Arrays:
        outputs = [np.asarray(y.value) for y in self._evaluate(values)]
        return outputs if len(outputs) > 1 else outputs[0]

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Arrays:
        """Each step passes on its operands' errors, and adds its own.

        That is 2u of the magnitudes for a sum or a product of two, K u for a sum of K terms, and
        the bound of its own operator for a function.
        """
        return self.inherited(values, (), list(expected))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        return [
            np.where(np.isnan(y.error), np.inf, y.error) for y in self._evaluate(values, errors)
        ]

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        """Each step makes values and errors, once for the reference and once for the bound."""
        terms, loops = self.terms_and_loops([x.shape for x in inputs], outputs[0].size)
        largest = max(terms, sum(tensor.size for tensor in (*inputs, *outputs)))
        return Workload(FORMULA_STEPS * (largest + loops * LOOP_STEPS), 0, FORMULA_COPIES * largest)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        """The elements that it sums or chooses from, and the rounds of its loops."""
        return 0, 0
