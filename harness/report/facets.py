"""What the page's filter "Mode" offers: the modes in which each result ran, and failed alone."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from opparity.harness.dialects.trial import LAYOUTS
from opparity.harness.judging.results import DIVERGENT, Report, Result
from opparity.harness.report.outcomes import ran
from opparity.ops.casefile import CaseRecord
from opparity.ops.graphs.precisions import in_float32
from opparity.ops.operator import GRAPH
from opparity.ops.tensor import NARROW, OutOfScope


def facets(report: Report) -> list[list[str]]:
    """For each of the report's results."""
    told = report.run.options
    modes = [f"--isa {told.isa}"] * bool(told.isa) + ["--dynamic"] * told.dynamic
    modes += [f"--threads {told.threads}"] * (told.threads != 1) + ["--grad"] * told.grad
    precisions = {case.id: _precision(case) for case in report.cases}
    alone = set(_failing_in_one_precision(report)) if len(told.precisions) > 1 else set()

    def of(result: Result) -> Iterator[str]:
        precision, findings = precisions[result.case], result.findings
        yield from [precision, *modes] if ran(result) else [precision]
        if (result.case, result.backend) in alone:
            yield f"fails only in {precision}"
        ways = {
            "in the backward pass": all(finding.gradient for finding in findings),
            "on the second shape": all(finding.second_shape for finding in findings),
            "on inputs in another layout": all(finding.spelling in LAYOUTS for finding in findings),
        }
        yield from (f"fails only {way}" for way, holds in ways.items() if findings and holds)

    return [list(of(result)) for result in report.results]


def _precision(case: CaseRecord) -> str:
    dtypes = {tensor.dtype for tensor in (*case.inputs, *case.outputs)}
    steps = case.attrs["steps"] if case.op == GRAPH else ()
    if dtypes & {"int8", "uint8"} or any("quantize" in step["op"] for step in steps):
        return "int8"
    return next((d for d in (*NARROW, "float64", "float32") if d in dtypes), "other integers")


def _failing_in_one_precision(report: Report) -> Iterator[tuple[str, str]]:
    """Each case and back end whose other forms all pass there."""
    wide = {case.id: case.id for case in report.cases}
    for case in report.cases:
        with contextlib.suppress(OutOfScope):  # an operator of another release
            wide[case.id] = in_float32(case.case()).id
    forms: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in filter(ran, report.results):
        forms[wide[result.case], result.backend].append(result)
    for results in forms.values():
        failing = [result for result in results if result.verdict in DIVERGENT]
        if len(failing) == 1 < len(results):
            yield failing[0].case, failing[0].backend
