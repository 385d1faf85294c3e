"""What `--machine`, `--device`, `--isa`, `--dynamic` and `--threads` come to on one back end."""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opparity.harness.backend import Backend, Cap, backends
from opparity.harness.basics.errors import Unavailable
from opparity.harness.basics.places import Place
from opparity.harness.environments import emulator
from opparity.harness.environments.environment import Environment
from opparity.harness.runtimes.info import Machine, this_machine
from opparity.harness.runtimes.settings import Settings
from opparity.harness.runtimes.vulkan import vulkan_environ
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
        name = self.backend.name
        if missing := next((each.absence for each in self.needs if each.absence), None):
            return missing
        if self.settings.own_build(name):
            return None
        own = f"name your own build with --python {name}=PATH"
        if reason := self.backend.on(device).unlocked:
            return f"{reason}; {own}"
        if self.is_emulated and not self.backend.on(device).emulates:
            return f"{name} has no build for an emulated processor; {own}"
        if self.environment and self.environment.absence:
            return f"{self.environment.absence}; {own}"
        return None

    @property
    def is_emulated(self) -> bool:
        return self.settings.machine in emulator.PROCESSORS

    @property
    def environment(self) -> Environment | None:
        """The back end's, for this machine."""
        usual = self.backend.on(self.settings.device).environment
        return emulator.emulated(usual) if usual and self.is_emulated else usual

    @property
    def needs(self) -> list[Environment]:
        """The others that its first use installs, even for a user's own build."""
        return [*self.backend.needs, *[emulator.QEMU] * self.is_emulated]

    @property
    def launcher(self) -> tuple[str, ...]:
        """The words before the interpreter's."""
        return emulator.launcher(str(self.settings.machine)) if self.is_emulated else ()

    @property
    def timeout(self) -> float:
        is_slow = self.is_emulated or "VK_DRIVER_FILES" in self.vulkan  # the software driver
        return self.settings.timeout * (emulator.SLOWDOWN if is_slow else 1)

    @property
    def record(self) -> Backend:
        """The back end's record, as it holds on the worker's processor."""
        backend = self.backend
        return backend.fitted(self.machine().features) if backend.on_processor else backend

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
    def vulkan(self) -> dict[str, str]:
        """The variables that must be set before the process starts. It may install a driver."""
        is_needed = self.backend.needs_vulkan and not Place(self.settings.machine).is_remote
        return vulkan_environ(self.settings.cache, self.settings.threads) if is_needed else {}

    @property
    def driver_settings(self) -> dict[str, Any]:
        chosen = {
            "target": (self.cap and self.cap.target) or self._target,
            "threads": "threads" in self.active and self.settings.threads,
            "device": self.backend.device,
        }
        return {**self.record.settings, **{name: value for name, value in chosen.items() if value}}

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
    """The back ends that `all` stands for in the run's places."""
    usual = settings.on_hosts or [name for name, backend in backends().items() if backend.in_all]
    if names := [name for name in backends() if name in usual and places_of(name, settings)]:
        return names
    places = settings.places or [settings.options.place]
    nearest = (x for x in backends().values() if settings.device in x.devices)
    causes = "".join(f"\n  {Mode(x, settings).absence}" for x in nearest if x.in_all)
    raise Unavailable(f"no back end runs on {' or '.join(map(str, places))}{causes}")


def placed(names: Sequence[str], settings: Settings) -> tuple[str, ...]:
    """The back ends' names in each place where they exist.

    A back end that is in no place, or a place with none of them, stays in to be reported so.
    """
    if not settings.places:
        return tuple(names)
    found = {name: places_of(name, settings) or settings.places for name in names}
    used = {place for places in found.values() for place in places}
    pairs = itertools.product(names, settings.places)
    return tuple(p.name(name) for name, p in pairs if p in found[name] or p not in used)


def places_of(name: str, settings: Settings) -> Sequence[Place]:
    places = settings.places or [settings.options.place]
    return [p for p in places if not Mode(backends()[name], settings.of(p.name(name))).absence]
