"""How much input opparity accepts. Each limit is above what real models need."""

import math
from dataclasses import dataclass, field

from opparity.harness.basics.errors import BadInput
from opparity.ops.case import Case
from opparity.ops.oracle.cost import cost


@dataclass(frozen=True)
class Limits:
    file_mb: int = field(default=2048, metadata={"help": "the size of a binary model, in MiB"})
    external_mb: int = field(default=16384, metadata={"help": "a model's external data, in MiB"})
    text_mb: int = field(default=256, metadata={"help": "the size of a text document, in MiB"})
    nesting: int = field(default=64, metadata={"help": "how deep a document's brackets nest"})
    nodes: int = field(default=1_000_000, metadata={"help": "the nodes of one document"})
    iterations: int = field(
        default=1000, metadata={"help": "the iterations of one loop that verify judges"}
    )
    elements: int = field(default=1 << 27, metadata={"help": "the elements of one tensor"})
    memory_mb: int = field(
        default=6144, metadata={"help": "the oracle's memory for one case, in MiB"}
    )
    work: int = field(
        default=10_000, metadata={"help": "the oracle's work for one case, in millions of steps"}
    )

    def check(self, limit: str, amount: float, place: str) -> None:
        """Refuse an `amount` past the limit of that name."""
        if excess := self._excess(limit, amount):
            raise BadInput(f"{place}: {excess}")

    def refusal(self, case: Case) -> str:
        """Each limit that running the case would pass; empty if there is none."""
        needs = cost(case)
        amounts = {
            "elements": needs.elements,
            "memory_mb": -(-needs.memory // 2**20),
            "work": -(-needs.work // 10**6),
        }
        return "; ".join(filter(None, (self._excess(*pair) for pair in amounts.items())))

    def _excess(self, limit: str, amount: float) -> str:
        allowed = getattr(self, limit)
        if amount <= allowed:
            return ""
        what = self.__dataclass_fields__[limit].metadata["help"]
        return (
            f"{what}: {_rounded_up(amount)} is past the limit of {allowed:,}; "
            f"raise it with {option(limit)}"
        )


def _rounded_up(amount: float) -> str:
    if amount >= 10**18:
        return "more than 10^18"
    return f"{amount:,}" if isinstance(amount, int) else f"{math.ceil(100 * amount) / 100:,.2f}"


def option(limit: str) -> str:
    return f"--max-{limit.replace('_', '-')}"
