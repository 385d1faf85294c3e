"""A locked environment in the cache folder: where it is, and whether it is whole."""

import hashlib
import json
import os
import platform
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from opparity.harness.basics.errors import Unavailable
from opparity.harness.basics.paths import cache_root

LOCKS = Path(__file__).parent / "locks"
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""conda's name for each architecture that has locks."""


def locked(name: str, architecture: str) -> Path:
    """Where a built-in conda lock is, if there is one."""
    infix = "" if architecture == "x86_64" else f".{architecture}"
    return LOCKS / f"{name}{infix}.conda.txt"


@dataclass(frozen=True)
class Environment:
    """Pinned conda-forge packages, pinned wheels, or both.

    Without `conda_lock`, the wheels go into a virtual environment of the running Python.
    """

    name: str
    conda_lock: Path | None = None
    pip_lock: Path | None = None
    architecture: str = field(default_factory=lambda: platform.machine())

    @classmethod
    def builtin(cls, name: str) -> "Environment":
        wheels, python = LOCKS / f"{name}.pip.txt", locked("python", platform.machine())
        if not wheels.exists():
            return cls(name, conda_lock=locked(name, platform.machine()))
        return cls(name, python if sys.platform == "linux" and python.exists() else None, wheels)

    def version_of(self, package: str) -> str:
        """The version that the conda lock pins."""
        pins = map(str.split, self.conda_lock.read_text().splitlines() if self.conda_lock else ())
        return next(version for name, version, *_ in pins if name == package)

    @cached_property
    def digest(self) -> str:
        lock = None if self.absence else self.conda_lock
        python = lock.read_text() if lock else platform.python_version()
        wheels = self.pip_lock.read_text() if self.pip_lock else ""
        return hashlib.sha256((python + wheels).encode()).hexdigest()[:12]

    @property
    def prefix(self) -> Path:
        return cache_root() / "envs" / f"{self.name}-{self.digest}"

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    @property
    def manifest(self) -> Path:
        """The size of every installed file. Written last, so a cut-off install has none."""
        return self.prefix / "opparity-manifest.json"

    @property
    def absence(self) -> str | None:
        """Why it cannot be installed here."""
        has_conda = sys.platform == "linux" and self.architecture in SUBDIRS
        if self.conda_lock is None or (has_conda and self.conda_lock.exists()):
            return None
        here = f"{sys.platform} on {self.architecture}"
        return f"the {self.name} packages are locked for Linux on x86-64, but not for {here}"

    def is_whole(self) -> bool:
        try:
            sizes = json.loads(self.manifest.read_bytes())
            root = f"{self.prefix}/"
            # Tens of thousands of files: pathlib would take four times as long.
            return all(os.lstat(root + name).st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def ensure(self) -> Path:
        """Install or repair the environment if it needs it, and return its interpreter."""
        if self.absence:
            raise Unavailable(self.absence)
        if self.is_whole():
            return self.python
        # The package manager starts threads, which must not outlive it into a forking run.
        command = [sys.executable, "-P", "-m", "opparity.harness.environments.installer"]
        command += [
            self.name,
            self.architecture,
            str(self.conda_lock or ""),
            str(self.pip_lock or ""),
        ]
        installer = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if installer.returncode:
            cause = installer.stdout.strip() or f"the installer ended with {installer.returncode}"
            raise Unavailable(
                f"cannot install {self.name} into {self.prefix} (OPPARITY_CACHE_DIR chooses the "
                f"folder): {cause}"
            )
        return self.python
