"""A script that shows one result with nothing but NumPy and the runtime."""

import base64
import io
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opparity.harness.basics.text import printable
from opparity.harness.dialects.dialect import PLAIN, Trial
from opparity.harness.judging.results import Finding, Result
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.threads import ONE_THREAD
from opparity.ops.case import Case
from opparity.ops.data import DATA_SETS
from opparity.ops.oracle import expect, make_data
from opparity.ops.rounding import TINY
from opparity.ops.tensor import Array

LISTED_ELEMENTS = 100
"""An array up to this size is written out, so that a reader can see it."""

EMBEDDED_BYTES = 8 << 20
"""More data than this goes into a file beside the script."""

COMPARE = """
def main():
    print("versions:", versions())
    run = build(SOURCE, CONSTANTS, SETTINGS)
    for attempt in ("first", "second"):
        outputs = [np.array(out) for out in run({k: v.copy() for k, v in FEEDS.items()})]
        if len(outputs) != len(EXPECTED):
            raise SystemExit(f"MISMATCH: {len(outputs)} outputs, expected {len(EXPECTED)}")
        for got, (dtype, want, bound) in zip(outputs, EXPECTED):
            if (got.dtype, got.shape) != (dtype, want.shape):
                raise SystemExit(f"MISMATCH: got {got.dtype}{got.shape}, not {dtype}{want.shape}")
            with np.errstate(all="ignore"):
                right = (got == want.astype(dtype)) | ((got != got) & (want != want))
                right |= (np.abs(got - 1.0 * want) <= bound) | np.isinf(bound)
            if not np.all(right):
                print("expected:", want, "actual:", got, sep="\\n")
                raise SystemExit(f"MISMATCH on the {attempt} run: {np.sum(~right)} wrong values")
    print("The runtime gives the expected value.")
"""

REFUSE = """
def main():
    print("versions:", versions())
    try:
        outputs = build(SOURCE, CONSTANTS, SETTINGS)(FEEDS)
    except Exception as refusal:
        print("The runtime refuses the invalid case, as it should:", refusal)
    else:
        raise SystemExit(f"MISMATCH: accepted an invalid case, giving {outputs}")
"""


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
        listed = "\n        ".join(textwrap.wrap(values, 90, break_on_hyphens=False))
        return f"np.array([{listed}], {array.dtype.name!r}).reshape({array.shape})"

    def named(self, arrays: Mapping[str, Array]) -> str:
        return "{" + "".join(f"\n    {k!r}: {self(v)}," for k, v in arrays.items()) + "\n}"

    def loader(self, script: Path) -> str:
        """The line that defines DATA. It may write a file beside the script."""
        if not self.packed:
            return ""
        if sum(array.nbytes for array in self.packed.values()) > EMBEDDED_BYTES:
            np.savez(script.with_suffix(".npz"), **self.packed)  # type: ignore[arg-type]
            return 'DATA = np.load(os.path.splitext(__file__)[0] + ".npz")'
        archive = io.BytesIO()
        np.savez_compressed(archive, **self.packed)  # type: ignore[arg-type]
        text = base64.b64encode(archive.getvalue())
        return f"DATA = np.load(io.BytesIO(base64.b64decode({text!r})))"


@dataclass(frozen=True)
class Reproducer:
    case: Case
    result: Result
    info: BackendInfo
    runtime: Runtime

    @property
    def finding(self) -> Finding:
        """The first finding; for a pass, the plain spelling on its hardest data set."""
        return next(iter(self.result.findings), None) or Finding(
            verdict=self.result.verdict,
            detail=self.result.detail,
            spelling=PLAIN,
            dataset=self.result.dataset or DATA_SETS[0],
            weights=self.runtime.backend.weights[0],
        )

    def write(self, path: Path) -> None:
        """Text from a model or a report reaches the script as a comment or a `repr` only."""
        case, backend, finding = self.case, self.runtime.backend, self.finding
        dataset = next(name for name in DATA_SETS if name == finding.dataset)
        values = make_data(case, dataset, self.runtime.settings.seed)
        trial = Trial(case, finding.spelling, values, finding.weights == "constant")
        program = self.runtime.complete(backend.language().lower(trial))
        arrays = Arrays()
        source = "".join(f"\n    {line!r}" for line in program.source.splitlines(keepends=True))
        data = [
            f"SOURCE = ({source or repr('')}\n)",
            f"SETTINGS = {dict(program.settings)!r}",
            f"CONSTANTS = {arrays.named(program.constants)}",
            f"FEEDS = {arrays.named(program.feeds)}",
        ]
        if not case.invalid:
            expected = backend.widen(case, values, expect(case, values, dataset))
            data += ["# Each output's dtype, its float64 value, and how far rounding may move it."]
            data += ["EXPECTED = ["]
            for tensor, right in zip(case.outputs, expected, strict=True):
                bound = "0" if right.bound is None else arrays(np.asarray(right.bound + TINY))
                data += [f"    ({tensor.dtype!r},\n     {arrays(right.value)},\n     {bound}),"]
            data += ["]"]
        driver = backend.driver.read_text().replace("from __future__ import annotations\n", "")
        parts = [
            self._header(),
            "from __future__ import annotations\n\nimport base64\nimport io\nimport os",
            f"os.environ.update({ {**ONE_THREAD, **backend.environ}!r})",
            "import numpy as np",
            re.sub(r'\A""".*?"""', "", driver, flags=re.DOTALL).strip(),
            "\n" + "\n".join(filter(None, [arrays.loader(path), *data])),
            (REFUSE if case.invalid else COMPARE) + "\n\nmain()\n",
        ]
        path.write_text("\n\n".join(parts), encoding="utf-8")

    def _header(self) -> str:
        finding = self.finding
        versions = ", ".join(f"{name} {version}" for name, version in self.info.packages.items())
        lines = [
            "Written by opparity. It needs NumPy and the runtime, and fails if the runtime does.",
            "",
            f"{self.case} on {self.runtime.backend.name} [{finding.trial}]",
            f"Seen with {versions}",
            f"{finding.verdict}: {finding.detail}",
            *([f"Known {finding.known.kind}: {finding.known.cause}"] if finding.known else []),
        ]
        return "\n".join(f"# {line}".rstrip() for line in printable("\n".join(lines)).split("\n"))
