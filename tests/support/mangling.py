"""Seeded damage to a reader's input."""

import contextlib
import random
import re

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive

NUMBERS = [b"0", b"-1", b"1", b"7", b"-233", b"99999999999", b"1e99", b"nan", b"0.5", b"9" * 5000]
JUNK = [*(bytes([c]) for c in b"(){}[]<>\"',=:#%\\\n\0 -"), "é".encode(), b"\xff"]
TOKEN = re.compile(rb"\w+")
NUMBER = re.compile(rb"\d+")


def mangle(data, rng):
    at = rng.randrange(len(data) + 1)
    lines = data.split(b"\n")
    line = rng.randrange(len(lines))
    match rng.randrange(8):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + rng.randint(1, 20) :]
        case 2:
            return data[:at] + rng.choice(JUNK) * rng.choice([1, 1, 2000]) + data[at:]
        case 3:
            return b"\n".join(lines[:line] + lines[line + 1 :])
        case 4:
            return b"\n".join([*lines[:line], rng.choice(lines), *lines[line:]])
        case 5:
            found = TOKEN.search(data, at)
            other = rng.choice(TOKEN.findall(data) or [b""])
        case _:
            found, other = NUMBER.search(data, at), rng.choice(NUMBERS)
    return data[: found.start()] + other + data[found.end() :] if found else data


def assert_survives_mangling(sample, tmp_path, examples=300, seed=0):
    """Every damaged copy of `sample` gives cases or a `BadInput`; the last one stays on disk."""
    data = sample.encode() if isinstance(sample, str) else sample
    path = tmp_path / "mangled"
    path.write_bytes(data)
    assert derive([path]).cases, "the undamaged sample must hold a case"
    rng = random.Random(seed)
    for _ in range(examples):
        damaged = data
        for _ in range(rng.randint(1, 3)):
            damaged = mangle(damaged, rng)
        path.write_bytes(damaged)
        with contextlib.suppress(BadInput):
            derive([path]).case_file().dumps()
