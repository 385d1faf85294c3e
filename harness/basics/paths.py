"""Where opparity keeps what it can rebuild, and who may read it."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    chosen = os.environ.get("OPPARITY_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("opparity")


def owner_only(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for a file that holds a user's values. It closes an existing one too."""
    descriptor = os.open(path, flags, 0o600)
    if os.fstat(descriptor).st_mode & 0o077:
        os.fchmod(descriptor, 0o600)
    return descriptor


def write_text(path: Path, text: str, is_private: bool) -> None:
    with open(path, "w", encoding="utf-8", opener=owner_only if is_private else None) as file:
        file.write(text)
