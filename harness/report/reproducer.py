"""A script that shows one result with nothing but NumPy and the runtime."""

import ast
import inspect
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opparity.harness.backend import WORKER
from opparity.harness.basics.paths import write_text
from opparity.harness.basics.text import printable
from opparity.harness.judging import yardsticks
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.minimal_repro import MinimalRepro
from opparity.harness.judging.results import DIVERGENT
from opparity.harness.report.literals import Arrays
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import TINY
from opparity.ops.tensor import NARROW

PRIVATE = "This reproducer holds weights or activations of your model. Read it before you share it."

FORWARD = """
def runs():
    run = build(SOURCE, CONSTANTS, SETTINGS)
    for feeds in EARLIER:
        run(feeds)
    return (run({k: v.copy() for k, v in FEEDS.items()}) for _ in range(2))
"""

BACKWARD = """
def runs():
    for gradients in differentiate(SOURCE, CONSTANTS, SETTINGS)(FEEDS):
        # Zeros are the answer for an input of which the runtime offers no gradient.
        named = zip(SETTINGS["gradients"], gradients, EXPECTED)
        yield [
            want.astype(dtype) if name in SETTINGS["optional"] and not got.any() else got
            for name, got, (dtype, want, _) in named
        ]
        total = sum(gradient.sum(dtype="float64") for gradient in gradients)
        if TOTAL and not abs(total - TOTAL[0]) <= TOTAL[1]:
            raise SystemExit(f"MISMATCH: the gradients add up to {total}, not {TOTAL[0]}")
"""

FILLED = """
def runs(earlier=runs):
    for outputs in map(list, earlier()):
        for at, shape in {filled}.items():  # rows that were not selected count as -1
            y = np.array(outputs[at])
            outputs[at] = np.concatenate([y, np.full(shape, -1, y.dtype)[len(y) :]])
        yield outputs
"""

TYPICAL = """
def runs(earlier=runs):
    for outputs in earlier():
        yield outputs
        for at, limit in LIMITS.items():
            got, want = np.array(outputs[at], "float64"), EXPECTED[at][1]
            with np.errstate(all="ignore"):
                shares = np.nan_to_num(np.abs(got - want) / limit, posinf=0)
            share, where = _worst(shares)
            if share > 1:
                raise SystemExit(f"MISMATCH: {where} is off by {share:.3g} times its limit")
"""

OVERFLOW = """
def runs(earlier=runs):
    for outputs in earlier():
        for got, (dtype, want, _) in zip(outputs, EXPECTED):
            if np.any(np.isfinite(want) & ~np.isfinite(got)):
                raise SystemExit(f"MISMATCH: {np.abs(want).max()} overflows {dtype}")
        yield outputs
"""

COMPARE = """
def main():
    print("versions:", versions())
    for attempt, given in zip(("first", "second"), runs()):
        outputs = [np.array(out) for out in given]
        if len(outputs) != len(EXPECTED):
            raise SystemExit(f"MISMATCH: {len(outputs)} outputs, expected {len(EXPECTED)}")
        for got, (dtype, want, bound) in zip(outputs, EXPECTED):
            if (got.dtype, got.shape) != (dtype, want.shape):
                raise SystemExit(f"MISMATCH: got {got.dtype}{got.shape}, not {dtype}{want.shape}")
            with np.errstate(all="ignore"):
                right = (got == want.astype(dtype)) | ((got != got) & (want != want))
                right |= (bound > 0) & (np.abs(got - 1.0 * want) <= bound) | np.isinf(bound)
            if SIGNED_ZEROS:
                right &= (want != 0) | (np.signbit(got) == np.signbit(want))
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


@dataclass(frozen=True)
class Reproducer:
    minimal: MinimalRepro
    info: BackendInfo
    runtime: Runtime
    is_private: bool = False

    def write(self, path: Path) -> None:
        """Writes the script. Text of a model or a report reaches it only as a comment or `repr`."""
        arrays = Arrays()
        is_invalid = self.minimal.sample.case.invalid
        shown = [*self._program(arrays), "" if is_invalid else self._expected(arrays)]
        further = [] if is_invalid else list(self._further_checks(arrays))
        parts = [
            self._header(),
            "from __future__ import annotations\n\nimport os",
            f"os.environ.update({self.runtime.mode.environ!r})",
            "import numpy as np",
            arrays.loader(path),
            *shown,
            "# The rest only runs the model, and compares.",
            *self._plumbing(),
            "" if is_invalid else BACKWARD if self.minimal.sample.wanted else FORWARD,
            *further,
            (REFUSE if is_invalid else COMPARE) + "\n\nmain()\n",
        ]
        write_text(path, "\n\n".join(filter(None, parts)), self.is_private)

    def _program(self, arrays: Arrays) -> list[str]:
        program = self.runtime.complete(self.minimal.program)
        constants, model = dict(program.constants), ""
        lines = "".join(f"\n    {line!r}" for line in program.source.splitlines(keepends=True))
        source = f"SOURCE = ({lines or repr('')}\n)"
        if self.runtime.reads_onnx:
            from opparity.harness.report import onnx_text  # slow to import

            model = f"\n{onnx_text.as_code(constants.pop('model'), arrays)}\n"
            source = f"# A summary only: the runtime gets onnx_model().\n{source}"
        # A driver gets its settings through JSON, and so has lists for tuples.
        settings = f"SETTINGS = {json.loads(json.dumps(dict(program.settings)))!r}"
        if self.minimal.finding.optimiser and (off := self.runtime.backend.unoptimised):
            settings = f"# With {dict(off)!r} among these, the result is right.\n{settings}"
        data = f"CONSTANTS = {arrays.named(constants)}\nFEEDS = {arrays.named(program.feeds)}"
        earlier = arrays.named(program.earlier) if program.earlier else ""
        return [model, source, f"{settings}\n{data}\nEARLIER = [{earlier}]"]

    def _expected(self, arrays: Arrays) -> str:
        sample = self.minimal.sample.widened(self.runtime.backend)
        expected, what = sample.expected, "gradient" if sample.wanted else "output"
        lines = [f"TOTAL = {sample.total}"] if isinstance(sample, Backward) else []
        lines += [f"# Each {what}'s dtype, its float64 value, and how far rounding may move it."]
        lines += ["EXPECTED = ["]
        for tensor, right, bound in zip(
            sample.declared, expected, self._bounds(expected, arrays), strict=True
        ):
            is_wide = self.minimal.program.in_float32 and tensor.dtype in NARROW
            dtype = "float32" if is_wide else tensor.dtype
            lines += [f"    ({dtype!r},\n     {arrays(right.value)},\n     {bound}),"]
        return "\n".join([*lines, "]", f"SIGNED_ZEROS = {sample.expected[0].signed}"])

    def _further_checks(self, arrays: Arrays) -> Iterator[str]:
        """The script's checks for what each element's bound does not show."""
        finding, filled = self.minimal.finding, self.minimal.program.filled
        sample = self.minimal.sample.widened(self.runtime.backend)
        if filled:
            yield FILLED.format(filled=dict(filled))
        if finding.kind == "overflow":
            yield OVERFLOW
        if finding.yardstick == "typical" and sample.typical:
            *_, envelopes = sample.typical
            largest = list(map(yardsticks.limit, sample.declared, envelopes))
            limits = ", ".join(
                f"{at}: {arrays(np.asarray(largest[at].tolerance + TINY))}"
                for at, tensor in enumerate(sample.declared)
                if tensor.is_float and sample.expected[at].bound is not None
            )
            yield f"# The root mean square that each error may have.\nLIMITS = {{{limits}}}"
            yield f"import math\n\nCHANCE = {yardsticks.CHANCE}"
            yield inspect.getsource(yardsticks._worst)
            yield inspect.getsource(yardsticks._groups)
            yield TYPICAL

    def _bounds(self, expected: Sequence[Expected], arrays: Arrays) -> list[str]:
        """One number for each output, where the fault exceeds even the largest bound."""
        largest = [
            0.0 if e.bound is None else _rounded_up(e.bound.max(initial=0)) for e in expected
        ]
        loose = [
            replace(right, bound=np.full(right.value.shape, bound))
            for right, bound in zip(expected, largest, strict=True)
        ]
        finding, outputs = self.minimal.finding, self.minimal.outputs
        still_shows = finding.kind != "values" and finding.evidence is None
        still_shows &= finding.verdict in DIVERGENT
        if finding.yardstick == "typical" or finding.kind == "overflow":
            still_shows = True  # by a further check
        elif outputs:
            still_shows = bool(replace(self.minimal.sample, expected=loose).judge(outputs).problem)
        if still_shows and np.isfinite(largest).all():
            return list(map(repr, largest))
        return ["0" if e.bound is None else arrays(np.asarray(e.bound + TINY)) for e in expected]

    def _plumbing(self) -> list[str]:
        unused = "" if self.minimal.sample.wanted else "differentiate"
        driver = _carried(self.runtime.backend.driver, unused)
        if not self.runtime.reads_onnx:
            return [driver]
        model = 'CONSTANTS["model"] = np.frombuffer(onnx_model(), np.uint8)'
        return [_carried(WORKER / "onnx_helper.py"), "\n" + model, driver]

    def _header(self) -> str:
        finding = self.minimal.finding
        versions = ", ".join(f"{name} {version}" for name, version in self.info.packages.items())
        lines = [
            "Written by opparity. It needs NumPy and the runtime, and fails if the runtime does.",
            *[PRIVATE] * self.is_private,
            "",
            f"{self.minimal.sample.case} on {self.runtime.backend.name}",
            f"Seen with {versions}" + f" on {self.info.machine}" * bool(self.info.machine),
            f"{finding.verdict}: {finding.detail}",
            *([f"Known {finding.known.kind}: {finding.known.cause}"] if finding.known else []),
        ]
        return "\n".join(f"# {line}".rstrip() for line in printable("\n".join(lines)).split("\n"))


def _rounded_up(bound: float) -> float:
    """To two digits."""
    return float(f"{1.06 * (float(bound) + TINY):.2g}")


def _carried(path: Path, unused: str = "") -> str:
    """A worker's file, without what only the worker needs."""
    text = path.read_text(encoding="utf-8")
    module, lines = ast.parse(text), text.split("\n")
    for node in reversed(module.body):
        is_docstring = node is module.body[0] and ast.get_docstring(module) is not None
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        if is_docstring or is_future or getattr(node, "name", None) in ("observe", unused):
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines).strip()
