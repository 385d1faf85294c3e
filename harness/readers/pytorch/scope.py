"""The tensors of one graph: the program's own, or that of a region under autocast or no_grad."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.step import Operand, need
from opparity.harness.readers.pytorch.archive import DTYPES, FxGraph, FxNode
from opparity.harness.readers.pytorch.storage import VIEWS, VIEWS_IF_POSSIBLE, Alias, layout
from opparity.harness.readers.pytorch.symbols import Symbols
from opparity.harness.readers.pytorch.table import rule_name

IN_PLACE = re.compile(r".*[^_]_|__i(and|or|xor)__")
NO_SHAPE = "the shape or dtype of its input is not known"


def tensor_names(argument: object) -> Iterator[str]:
    match argument:
        case {"as_tensor": {"name": str(name)}} | {"name": str(name)}:
            yield name
        case {"as_tensors": [*some]} | {"as_optional_tensors": [*some]} | [*some]:
            for each in some:
                yield from tensor_names(each)


def operator_of(fx: FxNode) -> str:
    """ATen's name for it, without the overload. Empty for an operator of another library."""
    return fx.target.split(".")[3] if fx.target.startswith("torch.ops.aten.") else ""


@dataclass
class FxScope:
    graph: FxGraph
    symbols: Symbols
    prefix: str = ""
    """It sets its names apart from those of other graphs."""
    has_gradients: bool = True
    aliases: dict[str, Alias] = field(default_factory=dict)

    def declared(self, name: str, cause: int | None = None) -> Operand | Skip:
        meta = self.graph.tensor_values.get(name)
        if meta and meta.dtype in DTYPES and (shape := self.symbols.shape(meta)) is not None:
            return Operand(shape, DTYPES[meta.dtype], self.prefix + name)
        return Skip(NO_SHAPE, cause)

    def decoded(self, argument: object) -> Any:
        """A plain value, an `Operand` with the file's name for a tensor, or a tuple of those."""
        match argument:
            case {"as_tensor": {"name": str(name)}} | {"name": str(name)}:
                if isinstance(blob := self.declared(name), Skip):
                    alias = self.aliases.get(name)
                    raise alias.blob if alias and isinstance(alias.blob, Skip) else blob
                return Operand(blob.shape, blob.dtype, name)
            case {"as_name": str(name)}:
                size = self.graph.sym_int_values.get(name) or self.graph.sym_float_values.get(name)
                number = self.symbols.number(size or {})
                need(number is not None, f"its argument {name} is only known at run time")
                return number
            case {"as_float": "Infinity" | "-Infinity" | "NaN" as word}:
                return float(word)
            case {"as_none": _}:
                return None
            case dict():
                return self.decoded(next(iter(argument.values()), None))
            case list():
                return tuple(map(self.decoded, argument))
        return argument

    def strides(self, fx: FxNode) -> tuple[int | None, ...]:
        """The offset and the strides of the node's first operand."""
        meta = self.graph.tensor_values.get(next(tensor_names([x.arg for x in fx.inputs]), ""))
        return tuple(map(self.symbols.number, (meta.storage_offset, *meta.strides) if meta else ()))

    def sharing(self, fx: FxNode) -> tuple[Alias | None, Alias | None]:
        """The tensor of which the node gives views, and the one that it writes into."""
        operator, arguments = operator_of(fx), {x.name: x.arg for x in fx.inputs}
        first, result, out = (
            next(tensor_names(x), "")
            for x in ([*arguments.values()], fx.outputs, arguments.get("out"))
        )
        before, after = map(self.graph.tensor_values.get, (first, result))
        is_alike = before and after and layout(before) == layout(after)
        may_share = is_alike and arguments.get("copy") != {"as_bool": True}
        if rule_name(operator) in VIEWS or (may_share and rule_name(operator) in VIEWS_IF_POSSIBLE):
            return self.aliases.get(first), None
        return None, self.aliases.get(first if IN_PLACE.fullmatch(operator) else out)
