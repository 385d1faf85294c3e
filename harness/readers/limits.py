"""How much input opparity accepts. Each limit is above what real models need."""

from dataclasses import dataclass, field

from opparity.harness.basics.errors import BadInput


@dataclass(frozen=True)
class Limits:
    file_mb: int = field(default=2048, metadata={"help": "the size of a binary model, in MiB"})
    text_mb: int = field(default=256, metadata={"help": "the size of a text document, in MiB"})
    nesting: int = field(default=64, metadata={"help": "how deep a document's brackets nest"})
    nodes: int = field(default=1_000_000, metadata={"help": "the nodes of one document"})
    elements: int = field(default=1 << 27, metadata={"help": "the elements of one tensor"})

    def check(self, limit: str, amount: float, place: str) -> None:
        """Refuse an `amount` past the limit of that name."""
        allowed = getattr(self, limit)
        if amount > allowed:
            what = self.__dataclass_fields__[limit].metadata["help"]
            raise BadInput(
                f"{place}: {what}: {amount:,.0f} is past the limit of {allowed:,}; "
                f"raise it with {option(limit)}"
            )


def option(limit: str) -> str:
    return f"--max-{limit.replace('_', '-')}"
