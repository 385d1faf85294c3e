"""What `verify` needs of a model's file, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from opparity.harness.backend import Backend
from opparity.harness.dialects.dialect import Program, Unsupported
from opparity.harness.readers.document import Document
from opparity.harness.readers.wiring import WiredLayer
from opparity.ops.tensor import Array, DType

NOT_TAKEN = "Not taken on this input, so not judged"

Values = Mapping[int, Array]
"""By the numbers that the wiring gives them."""

Ask = Callable[[Program], Sequence[Array]]
"""Runs a program on whichever back end can. It gives nothing if none does."""


class Unknown(Exception):
    """A layer's operand cannot be had, for the reason given."""


@dataclass(frozen=True)
class Single:
    """A layer by itself, with a value for each input of its case."""

    index: int
    values: Sequence[Array]


@dataclass(frozen=True)
class Premise:
    """A value with which later layers were read, such as a length or the condition of a branch."""

    value: int
    array: Array
    last: int
    """The last value that does not rest on it."""
    problem: str = ""
    """What it means if the runtime gives another, where that alone is a fault."""


class ModelFile(ABC):
    """A user's model with its weights and input. A layer is known by its index in `layers`."""

    keeps_shapes: ClassVar[bool] = False
    """Whether a value has its case's very shape. Other formats add or drop axes of extent 1."""
    runs_apart: ClassVar[bool] = True
    """False where no runtime rewrites layers, so that each is judged in place."""
    converts_bfloat16: ClassVar[bool] = False
    """Whether its programs take and give float32 for a tensor of bfloat16."""

    external_files: Sequence[Path] = ()
    """Those that the model's own file names for its weights."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.layers: list[WiredLayer] = []
        """Those that the reader understood, in an order in which they can run."""
        self.feeds: dict[str, Array] = {}
        self.outputs: list[tuple[str, int]] = []
        """Each one's name and value."""
        self.notes: list[str] = []
        """What the user did not supply."""
        self.premises: list[Premise] = []
        self.narrowed: DType | None = None
        """The precision into which the runtimes are told to put a float32 model."""

    @property
    def fed(self) -> Values:
        """The arrays of `feeds`, by the numbers of their values."""
        return {self.document.wiring.value(name): array for name, array in self.feeds.items()}

    def copied(self, value: int) -> Array | None:
        """The elements of a value that no layer computes, where the file or the input has them."""
        return self.fed.get(value)

    def in_turn(
        self, made: dict[int, Array], others: Values
    ) -> Iterator[tuple[int, WiredLayer, dict[int, Array | None]]]:
        """Each layer with the values that it reads: those `made` so far, or else the `others`.

        The caller adds to `made`, and a value leaves it with its last reader.
        """
        last_reader = {value: at for at, layer in enumerate(self.layers) for value in layer.reads}
        for index, layer in enumerate(self.layers):
            given = {v: made.get(v, others.get(v)) for v in set(filter(None, layer.reads))}
            for value in (value for value in given if last_reader[value] == index):
                made.pop(value, None)
            yield index, layer, given

    @abstractmethod
    def stored(self, index: int) -> Mapping[int, Array]:
        """A layer's weights, by their position in its case. Raises `Unknown`."""

    @abstractmethod
    def exposing(self, values: Sequence[int]) -> Program:
        """The user's model as a program that gives these values too."""

    def opened(self, program: Program) -> Program:
        """For `--dynamic`: the program with open extents, after feeds of another shape."""
        raise Unsupported("verify runs the file as it is, and it leaves no extent open; use check")

    def given(self, values: Sequence[int]) -> list[int]:
        """The values that the program of `exposing` gives, in its order."""
        return [*(value for _, value in self.outputs), *values]

    def apart(self, singles: Sequence[Single]) -> Program:
        """The layers side by side, under their own names. It gives the outputs of each in turn."""
        raise NotImplementedError

    def iterations(self) -> Mapping[int, Sequence[int]]:
        """For a layer that a loop repeats, all its iterations. They make one row."""
        return {}

    def runs_alone(self, index: int) -> bool:
        """Whether `apart` takes the layer. Any other is judged in its place only."""
        return True

    def can_expose(self, value: int) -> bool:
        return True

    def is_traced(self, value: int) -> bool:
        """Whether exposing the value takes nodes that the file does not have."""
        return False

    def lack(self, backend: Backend) -> str:
        """Why a back end of this format cannot be given this file; empty if it can."""
        if self.narrowed and self.narrowed not in backend.narrows_by_option:
            return f"it has no option to run a model in {self.narrowed}; verify a file of that type"
        size = sum(file.stat().st_size for file in self.external_files) / 2**20
        if size > (most := backend.most_external_mb or size):
            return f"it takes up to {most:,} MiB of external data; choose the others with --backend"
        tensors = (t for layer in self.layers for t in (*layer.case.inputs, *layer.case.outputs))
        is_plain = self.narrowed or self.converts_bfloat16
        if not is_plain and any(tensor.dtype == "bfloat16" for tensor in tensors):
            return "its Python cannot take or give the model's tensors of bfloat16"
        return ""

    def title(self, value: int) -> str:
        return self.document.wiring.names[value]
