"""A default run with an empty build cache, beside that of the first release."""

import os
import subprocess
import sys
import venv
import zipfile
from collections import Counter
from pathlib import Path

from chain_cost import OPPARITY, cpu_seconds

from opparity.harness.basics.paths import cache_root
from opparity.harness.report import store

RELEASE = "a4f211d"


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


def cold_run(program, folder):
    """Its CPU time, and the seconds that its report gives each case."""
    folder.mkdir()
    (folder / "envs").symlink_to(cache_root() / "envs")
    env = {**os.environ, "OPPARITY_CACHE_DIR": str(folder)}
    total = cpu_seconds("run", "--report", folder / "report", program=program, env=env)
    by_case = Counter()
    for result in store.load_report(folder / "report" / store.REPORT).results:
        by_case[result.case] += result.seconds
    return total, by_case


def relay_builds(folder):
    """Per result, from the cache: the runs of Relay's passes, and those that went on to LLVM."""
    results = store.load_report(folder / "report" / store.REPORT).results
    count = sum(result.backend.startswith("relay") for result in results)
    is_code = Counter()
    for path in folder.glob("builds/relay-*/*"):
        with zipfile.ZipFile(path) as entry:
            is_code["library.npy" in entry.namelist()] += 1
    return is_code[False] / count, is_code[True] / count


def figures(scratch):
    before, old = cold_run(install_release(scratch), scratch / "old")
    now, new = cold_run(OPPARITY, scratch / "new")
    same = now * sum(new[case] for case in old) / new.total()
    for what, target, seconds in (("the first release's cases", 0.6, same), ("all cases", 1, now)):
        yield (
            f"CPU time of a cold default run of {what} over that of {RELEASE}",
            f"{target} or less",
            f"{seconds / before:.2f} ({seconds:.0f} s / {before:.0f} s)",
        )
    counts = zip(relay_builds(scratch / "new"), relay_builds(scratch / "old"), strict=True)
    for what, (today, then) in zip(("Builds", "Compilations by LLVM"), counts, strict=True):
        measured = f"{today / then:.2f} ({today:.2f} / {then:.2f})"
        yield f"{what} for each result on Relay, over those of {RELEASE}", "none", measured
