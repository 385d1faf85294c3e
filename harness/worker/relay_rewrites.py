"""Gives both Relay drivers an `observe`, which tells the passes that changed the model.

The build cache may skip the passes, and has an instrument of its own. So they are watched in a run
of their own, in the driver's context, and the build itself stays as it is.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any
from unittest import mock

import tvm
from tvm import relay
from tvm.relay.frontend.caffe import OperatorConverter

BOOKKEEPING = ("sequential", "InferType", "LabelOps", "PlanDevices", "AnnotateMemoryScope")


@tvm.instrument.pass_instrument
class Watcher:
    def __init__(self, changed: list[tuple[str, bool]]) -> None:
        self.changed = changed
        self.open: list[int | None] = []

    def run_before_pass(self, module: Any, info: Any) -> None:
        self.open.append(self.state(module, info))

    def run_after_pass(self, module: Any, info: Any) -> None:
        if (before := self.open.pop()) is not None:
            self.changed.append((info.name, before != self.state(module, info)))

    def state(self, module: Any, info: Any) -> int | None:
        """None for a pass that is no rewrite of the model. Types are no part of the body's hash."""
        if info.name.startswith(BOOKKEEPING) or "main" not in module.global_var_map_:
            return None
        return int(tvm.ir.structural_hash(module["main"].body, map_free_vars=True))


def wrap(driver: ModuleType) -> None:
    def observe(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
        changed: list[tuple[str, bool]] = []
        real_build, real_fuse = relay.build, OperatorConverter.op_fuse

        def build(module: Any, target: str, params: dict[str, Any]) -> Any:
            context = tvm.transform.PassContext.current()
            context.override_instruments([Watcher(changed)])
            # A copy, because the parameters are bound in place.
            relay.optimize(tvm.IRModule.from_expr(module["main"]), target, params)
            context.override_instruments([])
            return real_build(module, target=target, params=params)

        def op_fuse(importer: Any) -> None:
            real_fuse(importer)
            changed.append(("op_fuse", bool(importer.changed_layers)))

        with mock.patch.object(relay, "build", build):  # noqa: SIM117
            with mock.patch.object(OperatorConverter, "op_fuse", op_fuse):
                run = driver.build(source, constants, settings)
        return run, [name for name, fired in changed if fired], [name for name, _ in changed]

    vars(driver)["observe"] = observe
