"""`--device cuda`, as far as it can be tested without a GPU."""

import contextlib
import ctypes
import dataclasses
import json
import subprocess
import types

import pytest
from commands import ROOT, opparity

from opparity.harness.backend import backends
from opparity.harness.dialects.trial import Unsupported
from opparity.harness.judging import trials
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.case_run import CaseRun
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.harness.worker import cuda_device
from opparity.ops.graphs.records import read_case
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import Tensor

SHAPES = {
    "conv": ({"pads": [1, 1, 1, 1]}, [[1, 4, 5, 5], [3, 4, 3, 3], [3]]),
    "matmul": ({}, [[4, 17], [17, 5]]),
    "lstm": ({}, [[3, 2, 4], [1, 12, 4], [1, 12, 3], [1, 24]]),
    "attention": ({}, [[1, 2, 4, 8]] * 3),
    "mul": ({}, [[4, 17], [4, 17]]),
}
TORCH, ORT = (pytest.param(x, marks=pytest.mark.runtime(x)) for x in ("torch", "onnxruntime"))


def has_driver():
    with contextlib.suppress(LookupError):
        return bool(cuda_device.library())


def results_in_tf32(name, way, gain=1.0):
    usual = backends()[name]
    record = dataclasses.replace(
        usual.on("cuda"),
        environment=usual.environment,
        unlocked="",
        target=usual.target,
        weights=("fed",),
        wrappers=(ROOT / "tests" / "support" / "tf32_wrapper.py",),
        environ={**usual.environ, "TF32": way, "GAIN": str(gain)},
    )
    found = {}
    with contextlib.closing(Runtime(record, Settings(device="cuda"))) as runtime:
        for op, (attrs, shapes) in SHAPES.items():
            case = read_case(op, attrs, [Tensor.of(tuple(shape)) for shape in shapes])
            run = CaseRun(case, runtime, [])
            for dataset in ("normal", "wide"):
                run.take(Sample.generated(case, dataset, 0))
            found[op] = run.result()
    return found


@pytest.mark.parametrize("way", ["rounded", "cut"])
@pytest.mark.parametrize("name", [TORCH, ORT])
def test_tf32_is_allowed_only_where_it_is_the_default(name, way):
    results = results_in_tf32(name, way)
    allowed = {"conv", "lstm"} | ({"matmul", "attention"} if name == "onnxruntime" else set())
    assert {op: (result.verdict, result.allowances) for op, result in results.items()} == {
        op: ("pass", ("tf32",)) if op in allowed else ("mismatch", ()) for op in SHAPES
    }


@pytest.mark.runtime("onnxruntime")
@pytest.mark.parametrize(
    ("way", "gain", "ops"), [("rounded", 1.03, SHAPES), ("bfloat16", 1.0, ["conv", "matmul"])]
)
def test_tf32_does_not_hide_a_fault(way, gain, ops):
    results = results_in_tf32("onnxruntime", way, gain)
    assert {results[op].verdict for op in ops} == {"mismatch"}


@pytest.mark.skipif(has_driver(), reason="this machine has an NVIDIA driver")
@pytest.mark.parametrize("name", ["torch", "torch-compile", "onnxruntime", "all"])
def test_without_a_gpu_the_cause_is_given_and_nothing_is_installed(name, tmp_path):
    options = "--device", "cuda", "--backend", name, "--op", "relu", "-n", 1
    done = opparity("run", *options, env={"OPPARITY_CACHE_DIR": tmp_path})
    assert done.returncode == 3
    assert "no NVIDIA driver" in done.stdout + done.stderr
    assert not (tmp_path / "envs").exists()


def test_the_gpu_and_its_driver_are_named(monkeypatch):
    library = types.SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGet=lambda device, number: 101 * (number > 1),
        cuDeviceGetName=lambda name, size, device: setattr(name, "value", b"A GPU"),
        cuDriverGetVersion=lambda version: setattr(version.contents, "value", 12080),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    for target in ("cuda", "cuda:1", "CUDAExecutionProvider"):
        assert cuda_device.find_device({"target": target}) == ("A GPU", "CUDA 12.8")
    for target, cause in (("cuda:2", "no GPU 2"), ("cpu", "names cpu")):
        with pytest.raises(LookupError, match=cause):
            cuda_device.find_device({"target": target})


ON_META = """
import json, sys, torch
from torch.utils._pytree import tree_leaves

class Watch(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        y = function(*args, **(kwargs or {}))
        if any(getattr(each, "is_cpu", False) for each in tree_leaves(y)):
            print(op)
        return y

for op, source, arrays in json.load(sys.stdin):
    scope = {"torch": torch, "F": torch.nn.functional}
    exec(source.replace(".item()", ".numel()"), scope)
    tensors = {k: torch.empty(n, dtype=getattr(torch, t), device="meta") for k, n, t in arrays}
    try:
        with Watch():
            scope["model"](**tensors)
    except RuntimeError:  # it needs values, or has no meta kernel
        continue
    print("ran")
"""


@pytest.mark.runtime("torch")
def test_no_torch_program_makes_a_tensor_on_the_cpu():
    runtime, programs = Runtime(backends()["torch"], Settings()), []
    cases = (case for name in operators() for case in designed_cases(name))
    small = (case for case in cases if not case.invalid and case.size < 1000)
    for case in {(case.op.name, len(case.inputs)): case for case in small}.values():
        with contextlib.suppress(Unsupported):
            sample = Sample(case, "integers", make_data(case, "integers", 0), ())
            for program in trials.distinct_variants(sample, runtime).values():
                arrays = {**program.constants, **program.feeds}.items()
                described = [(name, x.shape, x.dtype.name) for name, x in arrays]
                programs.append((case.op.name, program.source, described))
    command = [runtime.python, "-c", ON_META]
    printed = subprocess.check_output(command, input=json.dumps(programs), text=True).split()
    assert set(printed) == {"ran"}
    assert len(printed) > 200
