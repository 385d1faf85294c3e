"""Sums of products in Einstein's notation."""

import math
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opparity.ops.data import NO_INFINITY
from opparity.ops.draws import Draws
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Errors, Example, Operator, Value
from opparity.ops.reductions.reduce import ReduceSum
from opparity.ops.reshaping import Permute, Reshape
from opparity.ops.rounding import sum_error
from opparity.ops.slicing import Slice
from opparity.ops.tensor import FLOATS, Array, Tensor, Tensors, require_alike, require_scope
from opparity.ops.traits import growth
from opparity.ops.workload import PRODUCTS_PER_STEP, Workload

TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
EQUATION = re.compile(rf"{TERM}(?:,{TERM})*(?:->{TERM})?")
MOST_OPERANDS = 4
DRAWN = (
    *("ij,jk->ik", "bij,bkj->bik", "bhqd,bhkd->bhqk", "bqhd,bkhd->bhqk", "ij,j->i", "i,j->ij"),
    *("ij,ij->", "ijk->kj", "bii->bi", "ij,jk,kl->il", "...ij,...jk", "ij,kl->ki"),
)


@dataclass(frozen=True)
class Einsum(Operator):
    """NumPy's einsum of up to four operands. Axes with one label have one extent."""

    name = "einsum"
    dtypes = FLOATS
    special_values = NO_INFINITY

    equation: str

    def canonical(self, inputs: Tensors) -> Self:
        return replace(self, equation=self.equation.replace(" ", ""))

    def labels(self, ranks: Sequence[int]) -> tuple[list[str], str]:
        """The labels of each operand and of the output, with letters for the ellipsis."""
        require_scope(EQUATION.fullmatch(self.equation), "has a malformed equation")
        left, arrow, output = self.equation.partition("->")
        terms = left.split(",")
        require_scope(len(terms) == len(ranks) <= MOST_OPERANDS, "has another count of operands")
        hidden = [rank - len(t) + 3 for t, rank in zip(terms, ranks, strict=True) if "..." in t]
        spare = "".join(c for c in string.ascii_letters if c not in self.equation)
        dots = spare[: max([0, *hidden])]
        if not arrow:
            output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
        require_scope("..." in output or not dots, "sums over an ellipsis")
        lacking = (len(dots) - rank + len(t) - 3 for t, rank in zip(terms, ranks, strict=True))
        own = [
            term.replace("...", dots[count:]) for term, count in zip(terms, lacking, strict=True)
        ]
        return own, output.replace("...", dots)

    def has_rare_options(self, inputs: Tensors) -> bool:
        """Ellipses of different ranks, which meet at their ends."""
        terms = zip(self.equation.partition("->")[0].split(","), inputs, strict=True)
        return len({x.rank - len(term) for term, x in terms if "..." in term}) > 1

    def extents(self, inputs: Tensors) -> dict[str, int]:
        found: dict[str, int] = {}
        for term, tensor in zip(self.labels([t.rank for t in inputs])[0], inputs, strict=True):
            require_scope(len(term) == tensor.rank, "has an operand of another rank")
            for label, n in zip(term, tensor.shape, strict=True):
                require_scope(found.setdefault(label, n) == n, "gives a label two extents")
        return found

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_alike(inputs, self.dtypes)
        extents, (_, output) = self.extents(inputs), self.labels([t.rank for t in inputs])
        require_scope(len(extents.keys() & output) == len(output), "has a stray output label")
        return [Tensor(tuple(extents[label] for label in output), inputs[0].dtype)]

    def reference(self, *values: Array) -> Array:
        terms, output = self.labels([value.ndim for value in values])
        return np.array(np.einsum(f"{','.join(terms)}->{output}", *values, optimize=True))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """(K + n) u of the magnitudes' sum, for K products of n factors, grouped in any way."""
        products = math.prod(self.extents([Tensor(value.shape) for value in values]).values())
        terms = products // max(expected[0].size, 1)
        return sum_error(terms + len(values)) * self.reference(*map(np.abs, values))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return np.abs(growth(self.reference, values, errors))

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        return Workload(math.prod(self.extents(inputs).values()) // PRODUCTS_PER_STEP)

    @property
    def exact_on_integers(self) -> bool:
        return self.equation.count(",") < 2

    def decomposed(self, *inputs: Value) -> Value:
        terms, output = self.labels([x.rank for x in inputs])
        y, own = _diagonals(inputs[0], terms[0])
        for at in range(1, len(inputs)):
            needed = output + "".join(terms[at + 1 :])
            y, own = _contracted(y, own, *_diagonals(inputs[at], terms[at]), needed)
        if summed := tuple(axis for axis, label in enumerate(own) if label not in output):
            y, own = y.then(ReduceSum(summed)), "".join(c for c in own if c in output)
        y = _arranged(y, own, output)
        return y.then(Reshape(y.shape)) if y is inputs[0] else y

    def shrink(self, inputs: Tensors) -> Example:
        return self, [Tensor(tuple(min(n, 16 + n % 4) for n in t.shape), t.dtype) for t in inputs]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("bqhd,bkhd->bhqk"), [(2, 3, 3, 17), (2, 3, 3, 17)]
        yield cls("...kj,...ji"), [(2, 3, 4), (2, 4, 3)]
        yield cls("bii->bi"), [(2, 3, 3)]
        yield cls("ij,jk,kl->l"), [(2, 3), (3, 4), (4, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        equation = draws.choice(*DRAWN)
        terms = equation.partition("->")[0].replace("...", "z").split(",")
        extents = {label: draws.extent() for label in sorted(set("".join(terms)))}
        return cls(equation), [tuple(extents[label] for label in term) for term in terms]


def _arranged(x: Value, own: str, wanted: str) -> Value:
    return x if own == wanted else x.then(Permute(tuple(map(own.index, wanted))))


def _diagonals(x: Value, own: str) -> tuple[Value, str]:
    """The operand's diagonals, so that it has each label once."""
    for label in [c for at, c in enumerate(own) if c in own[:at]]:
        pair = own.index(label), own.rindex(label)
        others, n = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
        flat = x.then(Permute((*others, *pair))).reshaped(*(x.shape[a] for a in others), n * n)
        x = flat.then(Slice((len(others),), (0,), (n * n,), (n + 1,)))
        own = "".join(own[axis] for axis in others) + label
    return x, own


def _contracted(a: Value, of_a: str, b: Value, of_b: str, needed: str) -> tuple[Value, str]:
    """One batched matrix product, over the shared labels that nothing later needs."""
    extents = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
    batch = "".join(c for c in of_a if c in of_b and c in needed)
    inner = "".join(c for c in of_a if c in of_b and c not in needed)
    rows, columns = ("".join(c for c in own if c not in batch + inner) for own in (of_a, of_b))

    def grouped(x: Value, own: str, *groups: str) -> Value:
        sizes = (math.prod(extents[label] for label in group) for group in groups)
        return _arranged(x, own, "".join(groups)).reshaped(*sizes)

    y = grouped(a, of_a, batch, rows, inner).then(Matmul(), grouped(b, of_b, batch, inner, columns))
    return y.reshaped(*(extents[c] for c in batch + rows + columns)), batch + rows + columns
