"""Spares `relay.build` the work that it has done before. The generated code stays the same.

A build is looked up twice: by its module and parameters before any pass, and by its optimised
module just before lowering. There the folded constants are mere arguments of the kernels, so a new
data set reuses the machine code while every Relay pass still sees the new weights.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import io
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

import numpy as np
import tvm
from tvm import relay
from tvm.contrib import graph_executor
from tvm.relay.backend import te_compiler

KEPT_IN_MEMORY = 64
STORED_PARAMETER_BYTES = 4 << 20
TARGET_ADDRESS = re.compile(r"(?<=Target\()id=\w+")
LINKER = Path(sys.prefix, "bin", f"{os.uname().machine}-conda-linux-gnu-ld")


@dataclass(frozen=True)
class Code:
    graph: str
    library: Any


class Reusable(Exception):
    """Leaves a build whose machine code exists already."""


def fingerprint(*nodes: Any) -> str:
    """The text rounds floats and the hash has only 64 bits; together they miss nothing."""
    text = "".join(f"{node}{tvm.ir.structural_hash(node, map_free_vars=True)}" for node in nodes)
    return TARGET_ADDRESS.sub("", text)


def digest(*parts: str | bytes) -> str:
    hashes = (hashlib.sha256(p.encode() if isinstance(p, str) else p).digest() for p in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def remember(recent: dict[str, Any], key: str, value: Any) -> None:
    recent[key] = value
    if len(recent) > KEPT_IN_MEMORY:
        del recent[next(iter(recent))]


class Store:
    """Named arrays on disk. A damaged entry fails the archive's checksum, and counts as absent."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def get(self, key: str) -> dict[str, Any] | None:
        if self.folder is None:
            return None
        try:
            with np.load(self.folder / key) as archive:
                arrays = dict(archive)
        except Exception:
            return None
        with contextlib.suppress(OSError):
            os.utime(self.folder / key)
        return arrays

    def put(self, key: str, arrays: dict[str, Any]) -> None:
        """A cache that cannot be written costs time only."""
        if self.folder is None:
            return
        archive = io.BytesIO()
        np.savez(archive, **arrays)
        draft = self.folder / f"{key}.{os.getpid()}"
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(archive.getbuffer())
            draft.replace(self.folder / key)


def load_library(binary: bytes, key: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{key}.so")
        path.write_bytes(binary)
        return tvm.runtime.load_module(str(path))


def link(library: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        compiled, linked = Path(folder, "kernels.o"), Path(folder, "kernels.so")
        library.save(str(compiled))
        subprocess.run([LINKER, "-shared", compiled, "-o", linked], check=True)
        return linked.read_bytes()


class ConstantLifter(relay.ExprMutator):  # type: ignore[misc]
    """Replaces the kernels' constant arguments with variables, named as the executor names them."""

    def __init__(self) -> None:
        super().__init__()
        self.params: dict[str, Any] = {}

    def visit_function(self, function: Any) -> Any:
        return function

    def visit_constant(self, constant: Any) -> Any:
        name = f"p{len(self.params)}"
        self.params[name] = constant.data.numpy()
        return relay.var(name, constant.checked_type)


@tvm.instrument.pass_instrument
class BeforeLowering:
    def __init__(self, callback: Callable[[Any], None]) -> None:
        self.callback = callback

    def run_before_pass(self, module: Any, info: Any) -> None:
        if info.name == "LowerTE":
            self.callback(module)


class BuildCache:
    def __init__(self, build: Callable[..., Any], store: Store, salt: str) -> None:
        self.real_build, self.store, self.salt = build, store, salt
        self.recent: dict[str, Code] = {}

    def build(self, module: Any, target: str, params: dict[str, Any]) -> dict[str, Any]:
        arrays = {k: v if isinstance(v, np.ndarray) else v.numpy() for k, v in params.items()}
        weights = (part for k, v in sorted(arrays.items()) for part in (k, v.tobytes()))
        key = digest(self.salt, target, fingerprint(module["main"]), *weights)
        folded = self.store.get(key)
        code = self.find(str(folded.pop("code"))) if folded else self.recent.get(key)
        if code is None:
            code_key, code, folded = self.compile(module, target, params, key)
            if sum(array.nbytes for array in folded.values()) <= STORED_PARAMETER_BYTES:
                self.store.put(key, {**folded, "code": np.array(code_key)})
            if not folded:
                remember(self.recent, key, code)

        def create(device: Any) -> Any:
            executor = graph_executor.create(code.graph, code.library, device)
            for name, value in (folded or {}).items():
                executor.set_input(name, value)
            return executor.module

        return {"default": create}

    def compile(
        self, module: Any, target: str, params: dict[str, Any], key: str
    ) -> tuple[str, Code, dict[str, Any]]:
        lifter, code_key = ConstantLifter(), ""

        def look_up(optimised: Any) -> None:
            nonlocal code_key
            main = optimised["main"]
            kernels = relay.Function(main.params, lifter.visit(main.body))
            code_key = digest(self.salt, target, fingerprint(kernels))
            if self.find(code_key):
                raise Reusable

        tvm.transform.PassContext.current().override_instruments([BeforeLowering(look_up)])
        try:
            factory = self.real_build(module, target=target, params=params)
        except Reusable:
            return code_key, self.recent[code_key], lifter.params
        folded = {name: value.numpy() for name, value in factory.get_params().items()}
        if not code_key or as_bytes(folded) != as_bytes(lifter.params):
            code_key = f"{key}-code"  # good for these very weights only
        return code_key, self.keep(code_key, Code(factory.get_graph_json(), factory.lib)), folded

    def find(self, key: str) -> Code | None:
        if key not in self.recent and (stored := self.store.get(key)):
            with contextlib.suppress(OSError, tvm.TVMError):
                library = load_library(stored["library"].tobytes(), key)
                remember(self.recent, key, Code(stored["graph"].tobytes().decode(), library))
        return self.recent.get(key)

    def keep(self, key: str, code: Code) -> Code:
        if (
            self.store.folder
            and code.library.type_key == "llvm"
            and not code.library.imported_modules
        ):
            with contextlib.suppress(OSError, subprocess.CalledProcessError, tvm.TVMError):
                binary = link(code.library)
                # Running the linked code saves generating it a second time for the JIT.
                code = Code(code.graph, load_library(binary, key))
                parts = {"graph": code.graph.encode(), "library": binary}
                self.store.put(key, {k: np.frombuffer(v, np.uint8) for k, v in parts.items()})
        remember(self.recent, key, code)
        return code


def as_bytes(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: (array.shape, array.tobytes()) for name, array in arrays.items()}


def reuse_folding_kernels() -> None:
    """Constant folding compiles a kernel for each step, and the same ones for each data set."""
    real_build = tvm.get_global_func("relay.backend.build")
    recent: dict[str, Any] = {}

    def build(module: Any, target: Any) -> Any:
        key = digest(str(target), fingerprint(*module.functions.values()))
        if key not in recent:
            remember(recent, key, real_build(module, target))
        return recent[key]

    tvm.register_func("relay.backend.build", build, override=True)


def wrap(driver: ModuleType) -> None:
    os.umask(0o077)  # a build holds the model's weights
    te_compiler.libinfo = functools.lru_cache(None)(te_compiler.libinfo)
    reuse_folding_kernels()
    folder = os.environ["OPPARITY_BUILD_CACHE"]
    # Beside the environment, which names the folder, these decide what code comes out.
    salt = digest(
        Path(__file__).read_bytes(),
        inspect.getsource(driver.compile_module),
        str(sorted(item for item in os.environ.items() if item[0].startswith("TVM_"))),
    )
    relay.build = BuildCache(relay.build, Store(Path(folder) if folder else None), salt).build
