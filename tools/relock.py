"""Rewrite lock files from `specs.toml`: `python tools/relock.py torch python.aarch64`."""

import asyncio
import subprocess
import sys
import tomllib

import rattler
from rattler.package.build_string import BuildString
from uv import find_uv_bin

from opparity.harness.environments.environment import LOCKS, SUBDIRS

# What a host must have, whichever machine locks.
SYSTEM = {"__unix": "0", "__linux": "6.1", "__glibc": "2.28"}


def conda_lock(specs: list[str], architecture: str, system: dict[str, str]) -> str:
    provided = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(v), BuildString("0")
        )
        for name, v in system.items()
    ]
    solving = rattler.solve(
        ["conda-forge"],
        specs,
        platforms=[SUBDIRS[architecture], "noarch"],
        virtual_packages=provided,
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
            architecture = name.partition(".")[2] or "x86_64"
            pins = conda_lock(spec["conda"], architecture, SYSTEM | spec.get("system", {}))
            (LOCKS / f"{name}.conda.txt").write_text(pins)
        else:
            (LOCKS / f"{name}.pip.txt").write_text(pip_lock(spec["pip"], spec.get("omit", [])))


if __name__ == "__main__":
    main(sys.argv[1:])
