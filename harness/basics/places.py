"""Where a back end runs. In a run of several places its name says which: NAME@MACHINE+DEVICE."""

import functools
import re
from dataclasses import dataclass
from typing import Self

LOCAL, CPU = "local", "cpu"
DEVICES = ("vulkan", "webgpu", "cuda")


@dataclass(frozen=True)
class Place:
    """A value each of `--machine` and `--device`. None is this machine, and its processor."""

    machine: str | None = None
    device: str | None = None

    @classmethod
    def of(cls, name: str) -> Self:
        """The place in a back end's name. `merge` tells local machines apart in parentheses."""
        _, machine, device = _parts(name)
        return cls(None if (machine or "").startswith(f"{LOCAL} (") else machine, device)

    @property
    def is_remote(self) -> bool:
        return (self.machine or "").startswith("ssh:")

    @property
    def words(self) -> list[str]:
        """The options that choose it."""
        return [word for key, value in vars(self).items() if value for word in (f"--{key}", value)]

    def name(self, backend: str) -> str:
        machine = f"@{self.machine}" if self.machine else ""
        return backend + machine + (f"+{self.device}" if self.device else "")

    def __str__(self) -> str:
        return " with ".join(filter(None, (self.machine, self.device))) or LOCAL

    def __bool__(self) -> bool:
        return bool(self.machine or self.device)


def bare(name: str) -> str:
    """A back end's name without its place."""
    return _parts(name)[0]


@functools.cache
def _parts(name: str) -> tuple[str, str | None, str | None]:
    match = re.fullmatch(r"(.*?)(?:@(.+?))?(?:\+([\w-]+))?", name, re.DOTALL)
    assert match
    return match[1], match[2], match[3]
