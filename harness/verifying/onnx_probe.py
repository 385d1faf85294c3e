"""Values that the walk needs, such as a condition, a length or a shape that depends on data.

Each comes from a run of only those nodes that lead to it, from the values that are known by then.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import helper, numpy_helper

from opparity.harness.readers.onnx_model.alone import Failed, evaluated
from opparity.harness.readers.onnx_model.constants import ARITHMETIC
from opparity.harness.readers.onnx_model.order import Placed
from opparity.harness.readers.onnx_model.values import ValueInfo
from opparity.ops.tensor import Array

Feeds = Mapping[str, Array]
RunPiece = Callable[[onnx.ModelProto, Feeds], Sequence[Array]]
"""Gives nothing if no back end runs the piece."""


@dataclass
class Probe:
    fed: Callable[[str], Array | None]
    """An input's elements; None for any other value."""
    run: RunPiece
    values: Mapping[str, ValueInfo]
    readers: Counter[str]
    stored: dict[str, onnx.TensorProto]
    _makers: dict[str, tuple[int, Placed]] = field(default_factory=dict)
    _seen: dict[str, Array | None] = field(default_factory=dict)

    def passed(self, placed: Placed, writes: Sequence[str]) -> None:
        self._makers |= dict.fromkeys(writes, (len(self._makers), placed))

    def arrays(self, names: Sequence[str]) -> dict[str, Array]:
        """The elements of those values that can be had."""
        if missing := [name for name in names if name in self._makers and name not in self._seen]:
            self._seen |= dict.fromkeys(missing) | self._of_piece(missing)
        found = {name: self._seen.get(name, self.fed(name)) for name in names}
        return {name: array for name, array in found.items() if array is not None}

    def _of_piece(self, wanted: Sequence[str]) -> dict[str, Array]:
        graph, feeds = onnx.GraphProto(name="piece"), {}
        found, waiting, reached = dict[int, Placed](), list(wanted), set[str]()
        while waiting:
            if (name := waiting.pop()) in reached:
                continue
            reached.add(name)
            if (array := self.values.get(name, ValueInfo()).array) is not None:
                graph.initializer.append(numpy_helper.from_array(array, name))
            elif name in self.stored:
                graph.initializer.append(self.stored[name])
                graph.initializer[-1].name = name
            elif name in self._makers and name not in self._seen:
                at, placed = self._makers[name]
                found[at] = placed
                waiting += placed.reads
            elif (array := self.arrays([name]).get(name)) is None:
                return {}
            else:
                feeds[name], kind = array, helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        nodes = [found[at] for at in sorted(found)]
        given = {*feeds, *(tensor.name for tensor in graph.initializer)}
        for placed in nodes:
            (node := graph.node.add()).CopyFrom(placed.proto)
            node.name = ""  # iterations share theirs
            node.output[:] = [f"{y}/again" if y in given else y for y in node.output]
        made = {
            y: self.values.get(y, ValueInfo()) for x in nodes for y in x.writes if y not in given
        }
        read = Counter(name for placed in nodes for name in placed.reads)
        # What later nodes read too is kept, so that no piece begins at the inputs again.
        later = (name for name, y in made.items() if y.is_plain and self.readers[name] > read[name])
        names = list(dict.fromkeys([*wanted, *later]))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        opsets = {domain: version for x in nodes for domain, version in x.opsets.items()}
        model = onnx.ModelProto(graph=graph)
        model.opset_import.extend(helper.make_opsetid(*pair) for pair in opsets.items())
        kinds = {placed.proto.op_type for placed in nodes} - {"Identity"}
        is_cheap = kinds <= ARITHMETIC and all(y.known_shape is not None for y in made.values())
        is_cheap &= not any(tensor.data_location for tensor in graph.initializer)
        ways = [self.run, _by_onnx] if is_cheap else [self.run]
        if all(y.is_whole for y in made.values()):  # then ONNX is exact, and saves a build
            ways.reverse()
        arrays = next(filter(None, (way(model, feeds) for way in ways)), ())
        return dict(zip(names, arrays, strict=False))


def _by_onnx(model: onnx.ModelProto, feeds: Feeds) -> Sequence[Array]:
    with contextlib.suppress(Failed):
        return evaluated(model, feeds)
    return ()
