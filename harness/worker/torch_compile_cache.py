"""Keeps all that `torch.compile` writes in opparity's cache, and sees that it has a compiler."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from types import ModuleType


def wrap(driver: ModuleType) -> None:
    compiler = os.environ.get("CXX", "g++")
    if not shutil.which(compiler):
        raise SystemExit(
            f"torch.compile needs a C++ compiler, and {compiler} was not found: "
            "install g++, or name another in CXX"
        )
    os.umask(0o077)  # a build may hold the model's weights
    kept = os.environ["OPPARITY_BUILD_CACHE"]
    folder = Path(kept, "inductor") if kept else Path(os.environ["OPPARITY_SCRATCH"])
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.touch()
    if kept:
        os.utime(kept)  # by which the host sees that the cache may have grown
    # Precompiled headers go to the temporary folder, whatever the other variable says.
    tempfile.tempdir = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    # A compiler that cannot build the simplest kernel would otherwise fail every case.
    driver.torch.compile(lambda x: x + 1, fullgraph=True)(driver.torch.ones(64))
