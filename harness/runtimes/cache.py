"""The part of the cache folder that grows with use: compiled builds, and `check`'s own reports."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from opparity.harness.basics.paths import cache_root

FOLDERS = BUILDS, CHECKS = "builds", "checks"


def builds_folder() -> Path:
    return _private(BUILDS)


def _private(name: str) -> Path:
    """Builds and reports can hold a user's weights. Earlier releases left their folders open."""
    folder = cache_root() / name
    with contextlib.suppress(OSError):  # a cache that cannot be written costs time only
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            for path in (folder, *folder.rglob("*")):
                if path is folder or not path.is_symlink():
                    path.chmod(path.stat().st_mode & 0o700)
    return folder


def kept_report(selection: str, seed: int) -> Path:
    """`opparity repro` needs a report, whether or not the user asked for one."""
    return _private(CHECKS) / f"{selection[:8]}-{seed}"


def entries() -> list[tuple[float, int, Path]]:
    """Each file's time of last use, size and path, the most recently used first."""
    found = []
    for name in FOLDERS:
        for path in (cache_root() / name).glob("*/*"):
            with contextlib.suppress(OSError):  # another run may be pruning too
                status = path.stat()
                # A runtime's own cache is a folder, which is only of use whole.
                size = _size_below(path) if stat.S_ISDIR(status.st_mode) else status.st_size
                found.append((status.st_mtime, size, path))
    return sorted(found, reverse=True)


def _size_below(folder: Path) -> int:
    """For tens of thousands of files, pathlib would take over twice as long."""
    return sum(
        os.lstat(f"{parent}/{name}").st_size
        for parent, _, names in os.walk(folder)
        for name in names
    )


def prune(limit_mb: int) -> None:
    """Measuring the cache takes long, so a mark tells whether a folder has changed since."""
    folders = [_private(name) for name in FOLDERS if (cache_root() / name).exists()]
    if not folders:
        return
    mark, parents = folders[0] / f"pruned-to-{limit_mb}", (x for f in folders for x in f.glob("*/"))
    with contextlib.suppress(OSError):
        if mark.exists() and all(x.stat().st_mtime < mark.stat().st_mtime for x in parents):
            return
        mark.touch(0o600)
    total = 0
    for _, size, path in entries():
        total += size
        if total > limit_mb << 20:
            with contextlib.suppress(OSError):
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
                path.parent.rmdir()


def clear() -> None:
    for folder in (cache_root() / name for name in FOLDERS):
        if folder.exists():
            shutil.rmtree(folder)
