"""The mode that a built-in known divergence is about, found without starting a runtime."""

import dataclasses

from opparity.harness.runtimes.info import Machine
from opparity.harness.runtimes.modes import Mode
from opparity.harness.runtimes.settings import Settings

X86 = Machine(architecture="x86_64", processor="", features=("sse4_2", "avx2", "f16c"))
AVX512 = dataclasses.replace(X86, features=(*X86.features, "avx512f", "avx512_vnni"))
CORTEX = Machine(architecture="aarch64", processor="", features=("asimd",))
NEOVERSE = dataclasses.replace(CORTEX, features=("asimd", "asimdhp", "asimddp"))
OPTIONS = [{}, {"isa": "avx2"}, {"isa": "sse4"}, {"dynamic": True}, {"threads": 2}]
OPTIONS += [{"device": name} for name in ("vulkan", "webgpu", "cuda")]


def in_its_mode(divergence):
    """The entry in the first mode in which its `when` can hold."""
    for machine in (AVX512, X86, NEOVERSE, CORTEX):
        for options in OPTIONS:
            mode = Mode(divergence.record, Settings(**options), lambda told=machine: told)
            if (entry := dataclasses.replace(divergence, mode=mode)).is_about_mode:
                return entry
    return dataclasses.replace(divergence, mode=Mode(divergence.record, Settings()))
