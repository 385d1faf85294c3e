"""Made-up reports, for testing what reads and shows them."""

import dataclasses
import random

from opparity.harness.judging.results import (
    Cause,
    Element,
    Evidence,
    Finding,
    FindRecord,
    Night,
    Part,
    Result,
    Run,
    RunMode,
)
from opparity.harness.report import store
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.settings import Options
from opparity.ops.case import Origin
from opparity.ops.suite.casefile import CaseRecord, Skipped
from opparity.ops.tensor import Tensor

AWKWARD = "</script><script>alert(1)</script> a|b `c` *d* [e](f) ]]> &amp; \"'\x1b[31m\u540d"
"""A name that is syntax in every format."""

CAUSE = Cause("last-column", "bug", "The last column of each row is dropped.")
EVIDENCE = Evidence(
    output=0,
    shape=(1, 2, 8, 8),
    wrong=16,
    elements=(Element((0, 1, 2, 7), "1.5", "nan", "2e-07"), Element((0, 0, 0, 7), "3", "0", "0")),
    map=("00000009", "00000005"),
)
RUN = Run(
    opparity="0.1.0",
    started="2026-03-02T01:00:00+00:00",
    seed=7,
    size="quick",
    operators=("conv", "concat"),
    processor="Example CPU",
    platform="Linux x86_64",
    selection="0123456789abcdef",
    complete=True,
    seconds=75.0,
)


def case(name, shape=(1, 2, 8, 8), **fields):
    tensors = (Tensor(shape),)
    return CaseRecord(id=name, op=name.split("-")[0], inputs=tensors, outputs=tensors, **fields)


def result(name, backend="relay", verdict="pass", known=False, **fields):
    if verdict in ("mismatch", "refused", "crash", "timeout"):
        finding = Finding(
            verdict=verdict,
            detail=fields.setdefault("detail", "wrong values: 16 of 128"),
            spelling="plain",
            dataset="normal",
            weights="fed",
            evidence=EVIDENCE if verdict == "mismatch" else None,
            known=CAUSE if known else None,
        )
        fields.setdefault("findings", (finding,))
    return Result(case=name, backend=backend, verdict=verdict, known=known, **fields)


def report(results, cases=(), skipped=(), backends=None, **run):
    """Cases and back ends that are not given are made up."""
    records = {r.case: case(r.case) for r in results} | {record.id: record for record in cases}
    infos = {r.backend: BackendInfo(version="1.0") for r in results} | (backends or {})
    run = dataclasses.replace(RUN, **{"planned": len(results), **run})
    return store.assemble(run, infos, records.values(), skipped, results)


def varied(**run):
    """Every kind of result, with an awkward name wherever a user's text can go."""
    origins = (Origin("net.prototxt", 12, AWKWARD), Origin(AWKWARD, 3, "conv2"))
    return report(
        [
            result("conv-1", "caffe", share=0.02, dataset="wide", seconds=0.5),
            result("conv-1", "relay", "mismatch", detail=f"wrong values in {AWKWARD}"),
            result("conv-2", "caffe", share=0.9, dataset="normal", allowances=("winograd",)),
            result("conv-2", "relay", "mismatch", known=True),
            result("conv-3", "caffe", "crash", detail="signal 11\nin the kernel"),
            result("conv-3", "relay", share=0.0, stale=("old-entry (relay.toml:4)",)),
            result("concat-1", "caffe", share=0.0, composed=True),
            result("concat-1", "relay", share=0.0),
            result("concat-2", "caffe", "unsupported", detail="no integer blobs"),
            result("concat-2", "relay", "error", detail="Traceback: ..."),
        ],
        cases=[
            case("conv-1", attrs={"groups": 2, "end": 2**63 - 1}, origins=origins),
            case("conv-2", origins=(Origin("net.prototxt", 30, "conv3"),), assumed=(AWKWARD,)),
        ],
        skipped=[
            Skipped("net.prototxt", 1, "Input", "an input", "data", computes=False),
            Skipped("net.prototxt", 50, AWKWARD, "an unknown layer"),
        ],
        backends={"caffe": BackendInfo(version="1|0", allowances={"winograd": "fewer products"})},
        **run,
    )


def night(results=None, parts=None, started=RUN.started, **fields):
    """A night in which a case ran in several modes, a part was cut short, and a hunt found two."""
    both = ("caffe", "relay")
    modes = {
        "quick": RunMode("quick", Options(), both),
        "full": RunMode("full", Options(data=("special",)), both),
        "avx2": RunMode("quick", Options(isa="avx2"), both),
        "grad": RunMode("quick", Options(grad=True), both),
    }
    results = results or [
        *(result("conv-1", name, mode=mode) for name in both for mode in ("quick", "full")),
        result("conv-1", "relay", "mismatch", mode="avx2"),
    ]
    parts = parts or (
        Part("quick", state="done", seconds=40.0),
        Part("full", state="done", seconds=20.0),
        Part("avx2", state="cut short", detail="1 of 2 results", seconds=5.0),
        Part("grad"),
        Part("quick", "hunt", state="done", seconds=10.0),
    )
    find = FindRecord(
        backend="relay",
        mode="quick",
        case=case("conv-7"),
        finding=result("conv-7", verdict="refused", detail=AWKWARD).findings[0],
        symptom=("conv", "cannot"),
        command="opparity check finds/relay-conv-7.json --backend relay --seed 7",
    )
    seen = dataclasses.replace(find, command="opparity check old", first_seen="2026-02-01")
    caps = {"memory_cap_mb": 6000, "process_cap": 96, "peak_memory_mb": 3100, "peak_processes": 25}
    fields = {"finds": (find, seen), "budget": 4200.0, **caps, **fields}
    made = Night(modes=modes, parts=tuple(parts), **fields)
    return report(results, size="full", started=started, night=made)


def large(count):
    """`count` results on ten back ends, a tenth of them mismatches."""
    rng = random.Random(0)
    names = [f"op{index % 50}-{index:06}" for index in range(count // 10)]
    cases = [case(name, origins=(Origin("net", 1, f"layer-{name}"),)) for name in names]
    results = [
        result(name, f"b{backend}", "mismatch", known=index % 20 < 10)
        if index % 10 == backend
        else result(name, f"b{backend}", share=rng.random() ** 6, dataset="normal")
        for index, name in enumerate(names)
        for backend in range(10)
    ]
    return report(results, cases)


def save(folder, made):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / store.REPORT).write_text(store.dumps(made))
    return folder
