"""The ARM processors that `--machine` names, and QEMU's user mode, which emulates them."""

from dataclasses import replace

from opparity.harness.environments.environment import Environment, locked

PROCESSORS = ("cortex-a53", "neoverse-n1")
"""QEMU's names. The first has no float16 arithmetic and no dot products; the second has both."""
SLOWDOWN = 10
"""By which a timeout is multiplied."""
QEMU = Environment.builtin("qemu")
PACKAGE = "qemu-execve-aarch64"


def emulated(environment: Environment) -> Environment:
    """The same wheels, as built for ARM."""
    return replace(environment, conda_lock=locked("python", "aarch64"), architecture="aarch64")


def launcher(processor: str) -> tuple[str, ...]:
    """The words that run an aarch64 program on the processor."""
    libraries = QEMU.prefix / "aarch64-conda-linux-gnu" / "sysroot"
    return str(QEMU.prefix / "bin" / PACKAGE), "-cpu", processor, "-L", str(libraries)


def name_and_version() -> str:
    return f"QEMU {QEMU.version_of(PACKAGE)}"
