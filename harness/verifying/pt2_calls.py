"""An exported program as a function of ATen calls, written without running any text of its file.

PyTorch's own loader opens pickles, and evaluates expressions and guards. Here only the checked
name of an operator or a keyword becomes code. Values are literals, and tensors get new names.
"""

import keyword
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opparity.harness.dialects.calls import literal
from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.step import need
from opparity.harness.readers.pytorch.archive import DTYPES, FxGraph, FxNode, TensorMeta
from opparity.harness.readers.pytorch.exported import CHECKS, WRAPPERS, ProgramWalk
from opparity.harness.readers.pytorch.scope import tensor_names
from opparity.harness.readers.pytorch.table import RULES, rule_name

OPERATOR = re.compile(r"torch\.ops\.aten\.(\w+)\.([A-Za-z]\w*)", re.ASCII)
CONSTANTS: Mapping[str, Mapping[int, str]] = {
    "as_scalar_type": {**DTYPES, 10: "complex64", 11: "complex128"},
    "as_layout": {7: "strided"},
    "as_memory_format": dict(
        enumerate(("contiguous_format", "channels_last", "channels_last_3d", "preserve_format"), 1)
    ),
}


@dataclass(frozen=True)
class Statement:
    """A node as a line of Python. `reads` and `writes` have the wiring's names for its tensors."""

    text: str
    reads: list[str]
    writes: list[str]


class Statements:
    """Raises `BadInput` for a node that may not be run."""

    def __init__(self, program: ProgramWalk) -> None:
        self._program, self._line = program, 0
        self.by_line: dict[int, Statement] = {}
        self.metas: dict[str, TensorMeta] = {}
        self.variables: dict[str, str] = {}
        graph = program.archive.model.graph_module.graph
        self.names = {name: name for name in tensor_names(graph.inputs)}
        """The wiring's name for each tensor of the outermost graph."""
        self._walk(graph, "", self.names, "")

    def variable(self, name: str) -> str:
        return self.variables.setdefault(name, f"t{len(self.variables)}")

    def _walk(self, graph: FxGraph, prefix: str, names: dict[str, str], context: str) -> None:
        """Counts the nodes as the reader does, which has also found them well connected."""
        self.metas |= {prefix + name: meta for name, meta in graph.tensor_values.items()}
        for fx in graph.nodes:
            self._line += 1
            kind, outputs = fx.target.removeprefix("torch.ops."), [*tensor_names(fx.outputs)]
            reads = [names[name] for name in tensor_names([x.arg for x in fx.inputs])]
            names |= {name: prefix + name for name in outputs}
            try:
                if kind in WRAPPERS:
                    region = next(x.arg["as_graph"] for x in fx.inputs if "as_graph" in x.arg)
                    inner = self._program.archive.typed(region["graph"], FxGraph)
                    own = dict(zip(tensor_names(inner.inputs), reads, strict=False))
                    within = self._autocast(fx, graph) if "autocast" in kind else context
                    self._walk(inner, f"{prefix}{region.get('name')}.", own, within)
                    results = (own[name] for name in tensor_names(inner.outputs))
                    names.update(zip(outputs, results, strict=False))
                elif outputs or not CHECKS.match(kind):
                    text = context + self._call(fx, graph, names)
                    self.by_line[self._line] = Statement(text, reads, [names[y] for y in outputs])
            except Skip as reason:
                problem = f"verify cannot run {kind[:99]}: {reason}. check tests the other layers"
                raise self._program.document.error(self._line, problem) from None

    def _autocast(self, fx: FxNode, graph: FxGraph) -> str:
        """That of the device on which the program was exported holds for the one that runs it."""
        need(len(fx.inputs) > 3, "its arguments are missing")
        kind, *options = (self._text(x.arg, graph, {}) for x in fx.inputs[:3])
        is_used = any(kind in str(meta.device) for meta in graph.tensor_values.values())
        return f"with torch.autocast(DEVICE.type, {', '.join(options)}): " * is_used

    def _call(self, fx: FxNode, graph: FxGraph, names: Mapping[str, str]) -> str:
        found = OPERATOR.fullmatch(fx.target)
        if not found or not all(map(_is_name, found.groups())):
            raise Skip("it is no plain ATen operator")
        arguments = [self._text(x.arg, graph, names) for x in fx.inputs]
        # ATen also has operators that open files, and those need a path.
        is_plain = found[1][0] != "_" and not any("as_string" in str(x.arg) for x in fx.inputs)
        need(is_plain or rule_name(found[1]) in RULES, "it is unknown, and private or takes text")
        count = next((at for at, x in enumerate(fx.inputs) if x.kind != 1), len(arguments))
        named = dict(zip((x.name for x in fx.inputs[count:]), arguments[count:], strict=True))
        need(all(map(_is_name, named)), "an argument's name is damaged")
        arguments[count:] = map("=".join, named.items())
        targets = [self._text(y, graph, names) if any(tensor_names(y)) else "_" for y in fx.outputs]
        return f"{', '.join(targets) or '_'} = {found[0]}({', '.join(arguments)})"

    def _text(
        self, argument: object, graph: FxGraph, names: Mapping[str, str], key: str = ""
    ) -> str:
        """`key` is that of the union which holds the argument."""
        match argument:
            case {"name": str(name)} if name in names:
                return self.variable(names[name])
            case {"as_name": str(name)}:
                size = (graph.sym_int_values | graph.sym_float_values).get(name, {})
                number = self._program.symbols.number(size)
                need(number is not None, "an argument is only known at run time")
                return literal(number)
            case "Infinity" | "-Infinity" | "NaN" if "float" in key:
                return literal(float(argument))
            case {"as_none": _}:
                return "None"
            case {"as_device": _}:
                return "DEVICE"
            case dict() if len(argument) == 1:
                [(key, value)] = argument.items()
                return self._text(value, graph, names, key)
            case list():
                return f"[{', '.join(self._text(x, graph, names, key) for x in argument)}]"
            case int() if argument in CONSTANTS.get(key, ()):
                return f"torch.{CONSTANTS[key][argument]}"
            case str() if key.startswith("as_string"):
                return literal(argument)
            case int() | float() if key not in CONSTANTS:
                return literal(argument)
        raise Skip("an argument is of a kind that opparity does not pass on")


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def function(parameters: Iterable[str], lines: Iterable[str], results: Iterable[str]) -> str:
    header = f"def model({', '.join(parameters)}):"
    return "\n    ".join([header, *lines, f"return [{', '.join(results)}]"]) + "\n"
