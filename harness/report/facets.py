"""What the page's filter "Mode" offers: the modes in which each result ran, and failed alone."""

from collections.abc import Iterator

from opparity.harness.dialects.trial import LAYOUTS
from opparity.harness.judging.results import Report, Result
from opparity.harness.report.outcomes import ran
from opparity.harness.report.precisions import Precisions
from opparity.harness.runtimes.settings import Options
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import NARROW


def facets(report: Report, forms: Precisions) -> list[list[str]]:
    """For each of the report's results."""
    modes = {name: _words(mode.options) for name, mode in report.modes.items()}
    precisions = {case.id: _precision(case) for case in report.cases}

    def of(result: Result) -> Iterator[str]:
        precision, findings = precisions[result.case], result.findings
        yield from [precision, *modes[result.mode]] if ran(result) else [precision]
        if forms.only_in(result):
            yield f"fails only in {precision}"
        ways = {
            "in the backward pass": all(finding.gradient for finding in findings),
            "on the second shape": all(finding.second_shape for finding in findings),
            "on inputs in another layout": all(finding.spelling in LAYOUTS for finding in findings),
        }
        yield from (f"fails only {way}" for way, holds in ways.items() if findings and holds)

    return [list(of(result)) for result in report.results]


def _words(told: Options) -> list[str]:
    words = [f"--isa {told.isa}"] * bool(told.isa) + ["--dynamic"] * told.dynamic
    return words + [f"--threads {told.threads}"] * (told.threads != 1) + ["--grad"] * told.grad


def _precision(case: CaseRecord) -> str:
    dtypes = {tensor.dtype for tensor in (*case.inputs, *case.outputs)}
    steps = case.attrs["steps"] if case.op == GRAPH else ()
    if dtypes & {"int8", "uint8"} or any("quantize" in step["op"] for step in steps):
        return "int8"
    return next((d for d in (*NARROW, "float64", "float32") if d in dtypes), "other integers")
