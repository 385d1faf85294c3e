"""The oracle against a bare GEMM, and how derive and the report grow with their input."""

import dataclasses
import timeit
import tracemalloc

import numpy as np

from opparity.harness.judging.results import Report, Result, Run
from opparity.harness.readers.derive import derive
from opparity.harness.report.files import write_report
from opparity.harness.running.selection import builtin_cases
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.suite.casefile import CaseRecord

REPORT_RESULTS = 2000


def best_seconds(*functions, repeats=5):
    """Taken in turns, so that a slow spell of the machine hits all alike."""
    rounds = [
        [timeit.timeit(f, "gc.enable()", number=1) for f in functions] for _ in range(repeats)
    ]
    return map(min, zip(*rounds, strict=True))


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(what, small, large):
    one, ten = best_seconds(small, large)
    yield f"{what}: time", f"{ten / one:.1f} ({ten:.2f} s / {one:.2f} s)"
    one, ten = (peak_bytes(function) / 1e6 for function in (small, large))
    yield f"{what}: memory", f"{ten / one:.1f} ({ten:.0f} MB / {one:.1f} MB)"


def oracle_figures():
    valid = [case for case in builtin_cases(["conv"], "full") if not case.invalid]
    case = max(valid, key=lambda c: c.outputs[0].size * c.inputs[1].size // c.inputs[1].shape[0])
    values = make_data(case, "normal", 0)
    precise = [value.astype(np.float64) for value in values]
    filters = precise[1].reshape(len(precise[1]), -1)
    columns = np.ones((filters.shape[1], case.outputs[0].size // len(filters)))
    gemm, reference, with_bound = best_seconds(
        lambda: filters @ columns,
        lambda: case.op.reference(*precise),
        lambda: expect(case, values),
    )
    for what, seconds in (
        ("The oracle's largest convolution over a bare float64 GEMM", reference),
        ("The same with its error bound, a second convolution", with_bound),
    ):
        yield what, f"{seconds / gemm:.2f} ({seconds:.2f} s / {gemm:.2f} s)"


def derive_figures(dump, scratch):
    tenfold = scratch / dump.name
    tenfold.write_bytes(b"\n".join([dump.read_bytes()] * 10))
    small, large = (
        lambda path=path: derive([path]).case_file().dumps() for path in (dump, tenfold)
    )
    return growth("`derive` on ten times the ESRGAN dump", small, large)


def report_of(count):
    """Made-up results for real cases: only their number matters here."""
    names, records = ("caffe", "relay"), [CaseRecord.of(case) for case in builtin_cases()][:1000]
    cases = tuple(
        dataclasses.replace(records[i % len(records)], id=f"case-{i}") for i in range(count // 2)
    )
    results = tuple(
        Result(case=case.id, backend=name, verdict="pass", share=0.1, dataset="normal")
        for case in cases
        for name in names
    )
    texts = dict.fromkeys(("opparity", "processor", "platform", "selection"), "benchmark")
    run = Run(**texts, started="2000-01-01T00:00:00+00:00", seed=0, size="quick", operators=())
    backends = dict.fromkeys(names, BackendInfo(version="1"))
    return Report(run=run, backends=backends, cases=cases, skipped=(), results=results)


def report_figures(scratch):
    reports = report_of(REPORT_RESULTS), report_of(10 * REPORT_RESULTS)
    small, large = (lambda report=report: write_report(scratch, report) for report in reports)
    return growth(f"A report of ten times {REPORT_RESULTS:,} results", small, large)
