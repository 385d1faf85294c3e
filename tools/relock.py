"""Rewrite the lock files of the named environments from `specs.toml`."""

import asyncio
import subprocess
import sys
import tomllib
from pathlib import Path

import rattler
from uv import find_uv_bin

LOCKS = Path(__file__).parent.parent / "harness" / "environments" / "locks"


def conda_lock(specs: list[str]) -> str:
    solving = rattler.solve(
        ["conda-forge"],
        specs,
        platforms=["linux-64", "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    pins = (
        f"{record.name.normalized} {record.version} {record.build} {record.sha256.hex()}\n"
        for record in asyncio.run(solving)
    )
    return "".join(sorted(pins))


def pip_lock(requirements: list[str], omit: list[str]) -> str:
    command = [find_uv_bin(), "pip", "compile", "-", "--system-certs", "--python-version=3.11"]
    command += ["--generate-hashes", "--only-binary=:all:", "--no-header", "--no-annotate"]
    command += [f"--no-emit-package={name}" for name in omit]
    return subprocess.check_output(command, input="\n".join(requirements), text=True)


def main(names: list[str]) -> None:
    specs = tomllib.loads((LOCKS / "specs.toml").read_text())
    for name in names:
        spec = specs[name]
        if "conda" in spec:
            (LOCKS / f"{name}.conda.txt").write_text(conda_lock(spec["conda"]))
        else:
            (LOCKS / f"{name}.pip.txt").write_text(pip_lock(spec["pip"], spec.get("omit", [])))


if __name__ == "__main__":
    main(sys.argv[1:])
