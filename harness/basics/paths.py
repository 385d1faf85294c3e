"""Where opparity keeps what it can rebuild."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    chosen = os.environ.get("OPPARITY_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("opparity")
