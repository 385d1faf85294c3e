"""Arrays as Python expressions, for a reproducer."""

import base64
import io
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opparity.harness.basics.paths import owner_only
from opparity.ops.tensor import Array

LISTED_ELEMENTS = 256
"""An array up to this size is written out, so that a reader can see it."""

EMBEDDED_BYTES = 8 << 20
"""More data than this goes into a file beside the script."""


class Arrays:
    """Turns arrays into expressions, and collects those that are too large to list."""

    def __init__(self) -> None:
        self.packed: dict[str, Array] = {}

    def __call__(self, array: Array) -> str:
        if array.size > LISTED_ELEMENTS:
            name = f"a{len(self.packed)}"
            self.packed[name] = array
            return f"DATA[{name!r}]"
        values = ", ".join(str(value) for value in array.flat)
        values = re.sub(r"\b(inf|nan)\b", r"np.\1", values)
        values = re.sub(r"(?<!-0)\.0\b", "", values)  # a negative zero must stay a float
        listed = "\n        ".join(textwrap.wrap(values, 80, break_on_hyphens=False))
        reshape = "" if array.ndim == 1 else f".reshape({array.shape})"
        return f"np.array([{listed}], {array.dtype.name!r}){reshape}"

    def named(self, arrays: Mapping[str, Array]) -> str:
        entries = "".join(f"    {name!r}: {self(array)},\n" for name, array in arrays.items())
        return f"{{\n{entries}}}" if arrays else "{}"

    def loader(self, script: Path) -> str:
        """The line that defines DATA. It may write a file beside the script."""
        if not self.packed:
            return ""
        if sum(array.nbytes for array in self.packed.values()) > EMBEDDED_BYTES:
            with open(script.with_suffix(".npz"), "wb", opener=owner_only) as file:
                np.savez(file, **self.packed)  # type: ignore[arg-type]
            return 'DATA = np.load(os.path.splitext(__file__)[0] + ".npz")'
        archive = io.BytesIO()
        np.savez_compressed(archive, **self.packed)  # type: ignore[arg-type]
        text = base64.b64encode(archive.getvalue())
        return f"import base64\nimport io\n\nDATA = np.load(io.BytesIO(base64.b64decode({text!r})))"
