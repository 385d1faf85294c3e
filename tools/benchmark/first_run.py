"""A default run with an empty build cache and with a warm one, beside an earlier release's."""

import os
import subprocess
import sys
import venv
from pathlib import Path

from chain_cost import OPPARITY, cpu_seconds

from opparity.harness.basics.paths import cache_root

RELEASE = "e0403d3"


def install_release(scratch):
    archive = scratch / "release.zip"
    subprocess.run(
        ["git", "archive", "-o", archive, RELEASE], cwd=Path(__file__).parents[2], check=True
    )
    venv.create(scratch / "venv")
    python = scratch / "venv" / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", python, archive], check=True
    )
    return [python, *OPPARITY[1:]]


def cold_and_warm(program, folder):
    """The CPU times of two runs, each with a report, on a build cache of their own."""
    folder.mkdir()
    (folder / "envs").symlink_to(cache_root() / "envs")
    env = {**os.environ, "OPPARITY_CACHE_DIR": str(folder)}
    arguments = "run", "--report", folder / "report"
    return [cpu_seconds(*arguments, program=program, env=env) for _ in range(2)]


def figures(scratch):
    old = cold_and_warm(install_release(scratch), scratch / "old")
    new = cold_and_warm(OPPARITY, scratch / "new")
    for what, now, before in zip(("an uncached", "a warm"), new, old, strict=True):
        measured = f"{now / before:.2f} ({now:.0f} s / {before:.0f} s)"
        yield f"CPU time of {what} default run over that of {RELEASE}", measured
