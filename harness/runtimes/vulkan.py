"""The Vulkan driver of a worker: the machine's own, or one that runs shaders on the processor."""

import functools
import json
import os
import subprocess
import sys

from opparity.harness.basics.errors import Unavailable
from opparity.harness.environments.environment import Environment
from opparity.harness.runtimes.cache import builds_folder
from opparity.harness.worker import vulkan_devices

LAVAPIPE = Environment.builtin("lavapipe")
CHOOSE_A_DRIVER = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
NO_SHADER_CACHE = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}


def vulkan_environ(keeps_builds: bool, threads: int = 1) -> dict[str, str]:
    """The variables of a local worker that uses Vulkan. Installs the software driver if need be."""
    # Left alone, Mesa and NVIDIA's driver keep compiled shaders in the user's home.
    places = ("MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH")
    cache = dict.fromkeys(places, f"{builds_folder()}/shaders") if keeps_builds else NO_SHADER_CACHE
    return {**_driver(), **cache, "LP_NUM_THREADS": str(threads)}


@functools.cache
def _driver() -> dict[str, str]:
    # In a process of its own: a driver starts threads, and may crash.
    command = [sys.executable, "-I", vulkan_devices.__file__]
    asked = subprocess.run(command, env=os.environ | NO_SHADER_CACHE, capture_output=True)
    devices = [] if asked.returncode else json.loads(asked.stdout.splitlines()[-1])
    is_chosen = any(map(os.environ.get, CHOOSE_A_DRIVER))
    if devices and (devices[0]["is_gpu"] or is_chosen or LAVAPIPE.absence):
        return {}
    if LAVAPIPE.absence:
        raise Unavailable(f"Vulkan lists no device, and {LAVAPIPE.absence}")
    LAVAPIPE.ensure()
    libraries = filter(None, (f"{LAVAPIPE.prefix}/lib", os.environ.get("LD_LIBRARY_PATH")))
    software = {} if is_chosen else {"VK_DRIVER_FILES": f"{LAVAPIPE.prefix}/share/vulkan/icd.d"}
    return {"LD_LIBRARY_PATH": os.pathsep.join(libraries), **software}
