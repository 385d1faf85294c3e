"""A locked environment in the cache folder: where it is, and whether it is whole."""

import hashlib
import json
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opparity.harness.basics.errors import Unavailable
from opparity.harness.basics.paths import cache_root

LOCKS = Path(__file__).parent / "locks"


def has_conda_packages() -> bool:
    return (sys.platform, platform.machine()) == ("linux", "x86_64")


@dataclass(frozen=True)
class Environment:
    """Pinned conda-forge packages, pinned wheels, or both.

    Without `conda_lock`, the wheels go into a virtual environment of the running Python.
    """

    name: str
    conda_lock: Path | None = None
    pip_lock: Path | None = None

    @classmethod
    def builtin(cls, name: str) -> "Environment":
        wheels = LOCKS / f"{name}.pip.txt"
        if not wheels.exists():
            return cls(name, conda_lock=LOCKS / f"{name}.conda.txt")
        return cls(name, LOCKS / "python.conda.txt" if has_conda_packages() else None, wheels)

    @cached_property
    def digest(self) -> str:
        python = self.conda_lock.read_text() if self.conda_lock else platform.python_version()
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
    def exists_for_platform(self) -> bool:
        return self.conda_lock is None or has_conda_packages()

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
        if self.is_whole():
            return self.python
        if not self.exists_for_platform:
            raise Unavailable(
                f"the {self.name} packages exist for Linux on x86-64 only, and this is "
                f"{sys.platform} on {platform.machine()}; name your own build with "
                f"--python {self.name}=PATH"
            )
        # The package manager starts threads, which must not outlive it into a forking run.
        command = [sys.executable, "-P", "-m", "opparity.harness.environments.installer"]
        command += [self.name, str(self.conda_lock or ""), str(self.pip_lock or "")]
        installer = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if installer.returncode:
            cause = installer.stdout.strip() or f"the installer ended with {installer.returncode}"
            raise Unavailable(
                f"cannot install {self.name} into {self.prefix} (OPPARITY_CACHE_DIR chooses the "
                f"folder): {cause}"
            )
        return self.python
