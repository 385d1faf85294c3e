"""What `--machine`, `--device`, `--isa`, `--dynamic` and `--threads` come to on one back end."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from opparity.harness.backend import Backend, Cap, backends
from opparity.harness.basics.errors import Unavailable
from opparity.harness.runtimes.info import Machine, this_machine
from opparity.harness.runtimes.settings import Settings
from opparity.harness.threads import thread_variables

FACTS = {"isa": ("isa", "vnni", "target"), "dynamic": ("dynamic",), "threads": ("threads",)}
"""For each mode, the names by which a known divergence speaks of it."""
OF_PROCESSOR, OF_DEVICE = ("arch", "features"), ("device", "driver")

VNNI_TARGET = re.compile("vnni|(cascade|cooper|ice|tiger|alder)lake|rapids|znver[4-9]")

HEAP_OPTIONS = "hugetlb=1", f"mmap_threshold={32 << 20}", f"trim_threshold={1 << 30}"
ROOMY_HEAP = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{option}" for option in HEAP_OPTIONS)}
"""Large pages, kept from one build to the next: page faults are most of a model's loading time."""


@dataclass(frozen=True)
class Mode:
    backend: Backend
    settings: Settings
    machine: Callable[[], Machine] = field(default=this_machine, compare=False)
    """What the worker runs on. To learn that may start it."""

    @property
    def absence(self) -> str | None:
        """Why the back end does not exist on this machine or device. Nothing is started."""
        device = self.settings.device
        if device and device not in self.backend.devices:
            has = f"; it has {' and '.join(self.backend.devices)}" * bool(self.backend.devices)
            return f"{self.backend.name} has no --device {device}{has}"
        return None

    @property
    def active(self) -> set[str]:
        return {name for name in FACTS if getattr(self.settings, name) != getattr(Settings, name)}

    @property
    def lack(self) -> str | None:
        """Why the back end cannot run so, on this processor."""
        name, isa = self.backend.name, self.settings.isa
        for mode in sorted(self.active):
            if isinstance(reason := getattr(self.backend.modes, mode), str):
                return f"{name} has no --{mode}: {reason}"
        if isa and isa not in self.machine().instruction_sets:
            return f"this processor lacks {isa}"
        if isa and self._target != self.backend.target:
            return f"--isa caps only the default target of {name}, and --target names another"
        if isa and not self.cap:
            return f"{name} cannot be capped at {isa}"
        return None

    @property
    def cap(self) -> Cap | None:
        caps = self.backend.modes.isa
        return None if isinstance(caps, str) else caps.get(self.settings.isa or "")

    @property
    def environ(self) -> dict[str, str]:
        capping = self.cap.environ if self.cap else {}
        heap = ROOMY_HEAP if self.settings.as_written and self.backend.dialect == "onnx" else {}
        return {
            **thread_variables(self.settings.threads),
            **heap,
            **self.backend.environ,
            **capping,
            "OPPARITY_DEVICE": json.dumps(self.driver_settings) if self.backend.device else "",
        }

    @property
    def driver_settings(self) -> dict[str, Any]:
        chosen = {
            "target": (self.cap and self.cap.target) or self._target,
            "threads": "threads" in self.active and self.settings.threads,
            "device": self.backend.device,
        }
        return {**self.backend.settings, **{name: value for name, value in chosen.items() if value}}

    @property
    def facts(self) -> dict[str, object]:
        """The modes as `when` reads them. Without a cap, `isa` is the processor's own."""
        told, caps = self.settings, self.backend.modes.isa
        machine = self.machine()
        compiles = not isinstance(caps, str) and any(cap.target for cap in caps.values())
        has_vnni = VNNI_TARGET.search(self._target or "") if compiles else machine.has_vnni
        return {
            "isa": told.isa or next(iter(machine.instruction_sets), "other"),
            "arch": machine.architecture,
            "features": machine.features,
            "device": told.device or "",
            "driver": machine.driver,
            "vnni": bool(has_vnni) and not told.isa,
            "target": self.driver_settings.get("target", ""),
            "dynamic": told.dynamic,
            "threads": told.threads,
        }

    @property
    def _target(self) -> str | None:
        return self.settings.targets.get(self.backend.name, self.backend.target)


def present(settings: Settings) -> list[str]:
    """The back ends that `all` stands for on the run's machine and device."""
    modes = [Mode(backend, settings) for backend in backends().values() if backend.in_all]
    if names := [mode.backend.name for mode in modes if not mode.absence]:
        return names
    raise Unavailable(f"no back end runs with {' '.join(settings.options.modes)}")
