"""The process that installs one environment: progress on stderr, a failure's cause on stdout."""

import asyncio
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import rattler
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress
from uv import find_uv_bin

from opparity.harness.basics.errors import Unavailable
from opparity.harness.environments.environment import SUBDIRS, Environment
from opparity.harness.worker.lifetime import die_with_parent


async def locked_records(lock: Path, subdir: str, downloads: Path) -> list[rattler.RepoDataRecord]:
    """Look each pin up without solving: Caffe's own metadata has no solution."""
    pins = [line.split() for line in lock.read_text().splitlines()]
    channel = os.environ.get("OPPARITY_CONDA_CHANNEL", "conda-forge")
    found = await rattler.Gateway(cache_dir=downloads / "index").query(
        [channel],
        [rattler.Subdir(subdir), "noarch"],
        [f"{name} =={version} {build}" for name, version, build, _ in pins],
        recursive=False,
    )
    by_hash = {record.sha256.hex(): record for part in found for record in part if record.sha256}
    for name, version, build, sha256 in pins:
        if sha256 not in by_hash:
            raise Unavailable(f"{channel} has no {name} {version} {build} with SHA-256 {sha256}")
    return [by_hash[sha256] for *_, sha256 in pins]


class PackageCounter(rattler.InstallerReporter):
    """Advances the progress bar as each package lands."""

    def __init__(self, progress: Progress, total: int) -> None:
        self.progress = progress
        self.task = progress.add_task("  packages", total=total)

    def on_link_complete(self, index: int) -> None:
        self.progress.advance(self.task)


async def install_conda(environment: Environment, downloads: Path, progress: Progress) -> None:
    assert environment.conda_lock
    prefix, subdir = environment.prefix, SUBDIRS[environment.architecture]
    records = await locked_records(environment.conda_lock, subdir, downloads)
    counter = PackageCounter(progress, len(records))  # type: ignore[abstract]  # hooks are optional
    await rattler.install(records, prefix, cache_dir=downloads / "conda", reporter=counter)


def run_step(*command: str | Path) -> None:
    step = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=die_with_parent,
        check=False,
    )
    if step.returncode:
        raise Unavailable(step.stdout[-2000:])


def write_manifest(environment: Environment) -> None:
    sizes = {
        str(path.relative_to(environment.prefix)): path.lstat().st_size
        for path in environment.prefix.rglob("*")
        if path.suffix != ".pyc" and not path.is_dir()
    }
    environment.manifest.write_text(json.dumps(sizes))


def destination(environment: Environment) -> list[str]:
    """How uv is told where wheels go. It cannot ask an interpreter of another architecture."""
    if environment.architecture == platform.machine():
        return [f"--python={environment.python}"]
    version = environment.version_of("python").rpartition(".")[0]
    return [
        *(f"--python={sys.executable}", f"--python-version={version}"),
        f"--python-platform={environment.architecture}-manylinux_2_39",
        f"--target={environment.prefix}/lib/python{version}/site-packages",
    ]


def install(environment: Environment, progress: Progress) -> None:
    prefix = environment.prefix
    # Installed files are hard links to the downloads, so a repair cannot trust earlier ones.
    downloads = prefix.with_name(f"{prefix.name}.downloads")
    uv = (find_uv_bin(), "--no-config", "--system-certs", f"--cache-dir={downloads / 'uv'}")
    for leftover in (prefix, downloads):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        if environment.conda_lock:
            asyncio.run(install_conda(environment, downloads, progress))
        else:
            run_step(*uv, "venv", "--python", sys.executable, prefix)
        if environment.pip_lock:
            wheels = progress.add_task("  wheels", total=None)
            pins = (
                "--require-hashes",
                "--no-deps",
                "--only-binary=:all:",
                "-r",
                environment.pip_lock,
            )
            run_step(*uv, "pip", "install", *destination(environment), *pins)
            progress.update(wheels, total=1, completed=1)
        write_manifest(environment)
    finally:
        shutil.rmtree(downloads, ignore_errors=True)


def main(name: str, architecture: str, conda_lock: str, pip_lock: str) -> int:
    die_with_parent()
    conda, pip = (Path(lock) if lock else None for lock in (conda_lock, pip_lock))
    environment = Environment(name, conda, pip, architecture)
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    try:
        environment.prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{environment.prefix}.lock"):
            if not environment.is_whole():
                action = "Repairing" if environment.prefix.exists() else "Installing"
                console.print(f"{action} {name} in {environment.prefix}")
                with Progress(console=console, redirect_stdout=False) as progress:
                    install(environment, progress)
    except KeyboardInterrupt:
        print("interrupted")
        return 1
    except Exception as failure:  # rattler's errors share no base class
        print(failure)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
