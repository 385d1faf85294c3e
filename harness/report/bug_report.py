"""The text of a bug report for a runtime's maintainers, in Markdown."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from opparity.harness.basics.text import printable
from opparity.harness.judging.minimal_repro import MinimalRepro
from opparity.harness.judging.results import Run
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.tensor import Array

SHOWN_ELEMENTS = 100

HAPPENINGS = {
    "values": "gives wrong values",
    "shape": "gives a wrong shape",
    "dtype": "gives a wrong dtype",
    "count": "gives a wrong number of outputs",
    "accepted": "runs on invalid input",
    "mismatch": "gives a wrong result",
    "refused": "is refused, though it is valid",
    "crash": "crashes",
    "timeout": "hangs",
}


def bug_report(
    minimal: MinimalRepro, runtime: Runtime, info: BackendInfo, run: Run, script: str
) -> str:
    """A bug report in Markdown. Text of a model, a report or a runtime stands in code blocks."""
    finding, case = minimal.finding, minimal.sample.case
    types = (node.type for node in minimal.program.nodes if re.fullmatch(r"[\w.]+", node.type))
    subject = " + ".join(list(dict.fromkeys(types))[:6]) or case.op.name
    versions = [f"{name} {version}" for name, version in info.packages.items()]
    target = [f"target: {info.target}"] if info.target else []
    cap = runtime.mode.cap
    target += [f"capped by {name}={value}" for name, value in cap.environ.items()] if cap else []
    target += [f"capped by the target {cap.target}"] if cap and cap.target else []
    target += [f"threads: {run.options.threads}"] * (run.options.threads != 1)
    feeds = (_shown(name, value) for name, value in _inputs(minimal).items())
    sections = {
        "Environment": _block(
            [
                *versions,
                *target,
                f"processor: {info.machine or run.processor}",
                info.machine.system if info.machine else run.platform,
            ]
        ),
        "Model": _model(minimal, runtime),
        "Inputs": _block(feeds),
        "Expected": _expected(minimal),
        "Actual": _block(_actual(minimal)),
        "Optimisations": "\n\n".join(_optimisations(minimal, runtime)),
        "Likely cause": _block([finding.known.cause]) if finding.known else "",
        "To reproduce": "Run the attached script, which needs only NumPy and the runtime. "
        f"It exits 1 while the fault is there.\n\n{_block([script])}",
    }
    title = f"# {runtime.backend.name}: {subject} {HAPPENINGS[finding.kind or finding.verdict]}"
    title += " in the backward pass" * bool(finding.gradient)
    parts = (f"## {heading}\n\n{text}" for heading, text in sections.items() if text)
    return "\n\n".join([title, *parts]) + "\n"


def _block(lines: Iterable[str]) -> str:
    """A code block, indented since no text can end such a block as it could a fence."""
    return textwrap.indent(printable("\n".join(lines)).strip("\n"), "    ")


def _shown(name: str, array: Array) -> str:
    text = np.array2string(array, separator=", ", threshold=SHOWN_ELEMENTS, precision=7)
    return f"{name}: {array.dtype}{list(array.shape)} =\n{text}"


def _inputs(minimal: MinimalRepro) -> dict[str, Array]:
    """The program's own, and those constants that are no packed model."""
    program = minimal.program
    plain = {name: value for name, value in program.constants.items() if value.dtype != np.uint8}
    return {**program.feeds, **plain}


def _model(minimal: MinimalRepro, runtime: Runtime) -> str:
    if not runtime.reads_onnx:
        return _block([minimal.program.source])
    from opparity.harness.report import onnx_text  # slow to import

    text = _block([onnx_text.as_text(minimal.program.constants["model"])])
    return f"As `onnx.parser` reads it. The script has the exact values of all weights.\n\n{text}"


def _expected(minimal: MinimalRepro) -> str:
    case = minimal.sample.case
    if case.invalid:
        return f"A refusal, because the input is invalid:\n\n{_block([case.invalid])}"
    with np.errstate(all="ignore"):
        outputs = zip(minimal.sample.expected, minimal.sample.declared, strict=True)
        values = [right.value.astype(tensor.dtype) for right, tensor in outputs]
    return f"Computed with NumPy in float64:\n\n{_block(_outputs(minimal, values))}"


def _outputs(minimal: MinimalRepro, values: Sequence[Array]) -> Iterator[str]:
    gradients = [f"gradient of x{at}" for at in minimal.sample.wanted]
    return map(_shown, gradients or (f"output {at}" for at in range(len(values))), values)


def _actual(minimal: MinimalRepro) -> Iterator[str]:
    yield from _outputs(minimal, minimal.outputs)
    yield minimal.finding.detail
    if not minimal.outputs and (evidence := minimal.finding.evidence):
        for each in evidence.elements[1:]:
            yield f"at {list(each.index)} expected {each.expected}, got {each.actual}"


def _optimisations(minimal: MinimalRepro, runtime: Runtime) -> Iterator[str]:
    finding = minimal.finding
    if finding.optimiser:
        yield "The fault goes away with optimisations off."
    elif finding.optimiser is not None:
        yield "The fault stays with optimisations off."
    elif runtime.backend.unoptimised is None:
        yield "Not tried with optimisations off: opparity has no such switch for this runtime."
    else:
        yield "It is not known whether the fault goes away with optimisations off."
    if len(finding.steps) > 1 and len(as_graph(minimal.sample.case).steps) > 1:
        yield "No step of this model showed the fault alone."
    if minimal.rewrites:
        yield f"These rewrites changed the model:\n\n{_block(minimal.rewrites)}"
