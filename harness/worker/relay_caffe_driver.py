"""Imports a prototxt and its weights with `relay.frontend.from_caffe`, and builds the result."""

from __future__ import annotations

import contextlib
import functools
import traceback
from typing import Any, Callable, Iterator

import tvm
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from tvm import relay
from tvm.contrib import graph_executor
from tvm.ir import diagnostics

# What the importer reads beyond Caffe 1.0's schema: the SSD fork's Permute, and a later Caffe's
# rounding. Each joins the schema only for a net that uses it, as it would for a user.
EXTENSIONS = {
    "Permute": (
        "LayerParameter",
        """nested_type {
          name: "Permute" field { name: "order" number: 1 label: LABEL_REPEATED type: TYPE_UINT32 }
        }
        field { name: "permute_param" number: 202 type: TYPE_MESSAGE type_name: "Permute" }""",
    ),
    "round_mode": (
        "PoolingParameter",
        """enum_type {
          name: "RoundMode" value { name: "CEIL" number: 0 } value { name: "FLOOR" number: 1 }
        }
        field { name: "round_mode" number: 13 type: TYPE_ENUM type_name: "RoundMode" }""",
    ),
}


def versions() -> dict[str, str]:
    return {"tvm": tvm.__version__, "llvm": tvm.support.libinfo()["LLVM_VERSION"]}


@functools.lru_cache(None)
def net_class(schema: bytes, extensions: tuple[str, ...]) -> Any:
    """Caffe's `NetParameter`, from the serialized descriptor of caffe.proto."""
    file = descriptor_pb2.FileDescriptorProto.FromString(schema)
    messages = {message.name: message for message in file.message_type}
    for name, addition in map(EXTENSIONS.__getitem__, extensions):
        text_format.Merge(addition, messages[name])
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe.NetParameter"))


def store(blob: Any, value: Any) -> None:
    blob.shape.dim.extend(value.shape)
    # The wire format of `data`, field 5: `extend` would take the floats one by one.
    length, head = value.nbytes, bytearray(b"\x2a")
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    blob.MergeFromString(bytes([*head, length]) + value.tobytes())


def unused_tops(net: Any) -> list[str]:
    """The blobs that the imported function returns, in its order."""
    tops: list[str] = []
    for layer in net.layer:
        if layer.bottom:
            tops = [top for top in tops if top not in layer.bottom] + list(layer.top)
    return tops


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """A type error only points to a log, and the importer's own errors seldom name the layer."""
    logged: list[str] = []
    diagnostics.override_renderer(
        lambda context: logged.extend(d.message for d in context.diagnostics)
    )
    try:
        yield
    except MemoryError:
        raise
    except Exception as failure:
        frames = traceback.extract_tb(failure.__traceback__)
        steps = [frame.name for frame in frames if frame.filename.endswith("frontend/caffe.py")]
        said = " ".join(logged) or f"{type(failure).__name__}: {failure}"
        raise RuntimeError(f"in {steps[-1] if steps else 'relay.build'}: {said}") from failure


def compile_module(module: Any, params: dict[str, Any], target: str) -> Any:
    with tvm.transform.PassContext(opt_level=3):
        library = relay.build(module, target=target, params=params)
    return graph_executor.GraphModule(library["default"](tvm.device(target)))


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    extensions = tuple(word for word in EXTENSIONS if word in source)
    net = text_format.Parse(source, net_class(constants["schema"].tobytes(), extensions)())
    if "has" in settings:  # only whether the text parses, and which of these layer types exist
        known = relay.frontend.caffe.OperatorConverter({}, [], None).convert_map
        return lambda _: [[kind in known for kind in settings["has"]]]
    weights = type(net)()
    if "caffemodel" in constants:
        weights.ParseFromString(constants["caffemodel"].tobytes())
    for layer in () if "caffemodel" in constants else net.layer:
        stored = weights.layer.add(name=layer.name, type=layer.type)
        for name in settings["blobs"].get(layer.name, ()):
            store(stored.blobs.add(), constants[name])
    tops = unused_tops(net)
    positions = [tops.index(name) for name in settings["outputs"]]
    shapes = {
        layer.top[0]: tuple(layer.input_param.shape[0].dim)
        for layer in net.layer
        if layer.type == "Input"
    }
    shapes.update((name, tuple(shape.dim)) for name, shape in zip(net.input, net.input_shape))
    dtypes = dict.fromkeys(shapes, "float32")
    with explained():
        module, params = relay.frontend.from_caffe(weights, net, shapes, dtypes)
        del weights
        body = module["main"].body
        if (count := len(body) if isinstance(body, relay.Tuple) else 1) != len(tops):
            raise LookupError(f"the imported function returns {count} of {len(tops)} outputs")
        used = {variable.name_hint for variable in module["main"].params}
        executor = compile_module(module, params, settings["target"])

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name in used & set(feeds):
            executor.set_input(name, feeds[name])
        executor.run()
        return [executor.get_output(position).numpy() for position in positions]

    return run
