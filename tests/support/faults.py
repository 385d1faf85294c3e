"""What the tests of fault handling share: the stand-in back end, and disks that fail."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

FAULTY = {"PYTHONPATH": Path(__file__).parent / "faulty"}
ON_FAULTY = ["--backend", "faulty", "--op", "concat"]


def case_file(folder, *counts):
    """One concat for each count of inputs. They run in this order, and three inputs misbehave."""
    cases = [
        {"op": "concat", "attrs": {"axis": 0}, "inputs": [{"shape": [8 ** (3 - i)]}] * count}
        for i, count in enumerate(counts)
    ]
    path = folder / "cases.json"
    path.write_text(json.dumps({"format": 1, "cases": cases}))
    return path


def on_own_disk(folder, options):
    """A command prefix under which `folder` is a small disk of its own, seen by no one else."""
    folder.mkdir(exist_ok=True)
    mount = shlex.join(["mount", "-t", "tmpfs", "-o", options, "none", str(folder)])
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs user namespaces")
    return prefix
