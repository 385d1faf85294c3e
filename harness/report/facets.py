"""What the page's filter "Mode" offers: the modes in which each result ran, and failed alone."""

from collections import Counter
from collections.abc import Iterator

from opparity.harness.dialects.trial import LAYOUTS
from opparity.harness.judging.results import Report, Result
from opparity.harness.report.machines import Machines
from opparity.harness.report.outcomes import IN_GRADIENT, only_in_gradient, ran
from opparity.harness.report.precisions import Precisions
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import NARROW


def facets(report: Report, forms: Precisions, machines: Machines) -> list[list[str]]:
    """For each of the report's results."""
    told = report.run.options
    modes = [f"--isa {told.isa}"] * bool(told.isa) + ["--dynamic"] * told.dynamic
    modes += [f"--threads {told.threads}"] * (told.threads != 1) + ["--grad"] * told.grad
    precisions = {case.id: _precision(case) for case in report.cases}
    runs = Counter((r.case, r.backend, r.diverges) for r in report.results if ran(r))

    def of(result: Result) -> Iterator[str]:
        precision, findings = precisions[result.case], result.findings
        yield from dict.fromkeys(
            [precision, *([result.mode] if result.mode else modes * ran(result))]
        )
        if not findings:
            return
        passed, diverged = (runs[result.case, result.backend, x] for x in (False, True))
        ways = {
            f"only in {precision}": forms.only_in(result),
            IN_GRADIENT: only_in_gradient(result),
            "only on the second shape": all(finding.second_shape for finding in findings),
            "only on inputs in another layout": all(f.spelling in LAYOUTS for f in findings),
            f"only in the mode {result.mode}": passed and diverged == 1,
        }
        yield from (f"fails {way}" for way, holds in ways.items() if holds)
        if difference := machines.difference(result):
            yield f"fails {difference.words}"

    return [list(of(result)) for result in report.results]


def _precision(case: CaseRecord) -> str:
    dtypes = {tensor.dtype for tensor in (*case.inputs, *case.outputs)}
    steps = case.attrs["steps"] if case.op == GRAPH else ()
    if dtypes & {"int8", "uint8"} or any("quantize" in step["op"] for step in steps):
        return "int8"
    return next((d for d in (*NARROW, "float64", "float32") if d in dtypes), "other integers")
