"""`torch-compile` really compiles, or says that it did not."""

import argparse

import pytest
from commands import ROOT, opparity, results

from opparity.harness.commands import options
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.indexing.gather import Gather
from opparity.ops.tensor import Tensor
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.smooth import ELU

AVG_POOL = ROOT / "tests/running/faults/avg-pool-ceil.json"
compiles = pytest.mark.runtime("torch-compile")


def check(folder, *words, **env):
    words = ["--backend", "torch-compile", "-n", 1, "--report", folder, *words]
    done = opparity("check", AVG_POOL, *words, env=env)
    (result,) = results(folder)
    return done.returncode, result


def test_all_leaves_it_out_unless_it_is_named():
    parser = argparse.ArgumentParser()
    options.add_backend_options(parser.add_argument)
    for given in (["all"], ["all", "torch-compile"]):
        names = options.backends_from(parser.parse_args([f"--backend={name}" for name in given]))
        assert "torch" in names and ("torch-compile" in names) == ("torch-compile" in given)


def test_its_cache_is_counted_and_pruned_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("OPPARITY_CACHE_DIR", str(tmp_path))
    kernels = cache.builds_folder() / "torch" / "inductor" / "ab"
    kernels.mkdir(parents=True)
    (kernels / "kernel.so").write_bytes(bytes(3 << 19))
    cache.prune(2)
    assert (kernels / "kernel.so").exists()
    cache.prune(1)
    assert not kernels.parent.exists()


@compiles
def test_without_a_compiler_it_is_unavailable(tmp_path):
    status, result = check(tmp_path, CXX="no-such-compiler")
    assert (status, result["verdict"]) == (3, "unavailable")
    assert "needs a C++ compiler, and no-such-compiler was not found" in result["detail"]


@compiles
def test_a_fall_back_to_eager_mode_is_no_pass(tmp_path):
    _, result = check(tmp_path, TORCHDYNAMO_DISABLE=1)
    assert result["verdict"] == "unsupported" and "eager mode" in result["detail"]


@compiles
def test_the_compiled_backward_pass_is_wrong_where_the_eager_one_is_right(tmp_path):
    status, result = check(tmp_path, "--grad")
    assert (status, result["verdict"], result["known"]) == (1, "mismatch", True)
    assert "wrong gradient" in result["detail"] and "eager PyTorch is right" in result["detail"]


def run_alone(case, backend):
    with Runner(Settings(grad=True)) as runner:
        return runner.run(case, [backend])[0]


@compiles
def test_a_spelling_that_only_compiles_in_parts_is_left_out_alone():
    inputs = [Tensor((5, 3)), Tensor((), "int64")]
    result = run_alone(Case.of(Gather(), inputs), "torch-compile")
    assert result.verdict == "pass" and "not run in the spelling subscript" in result.detail
    # Only a subscript takes a negative index.
    assert (
        run_alone(Case.of(Gather(from_end=True), inputs), "torch-compile").verdict == "unsupported"
    )


@compiles
@pytest.mark.parametrize("op", [ReLU(-0.5), ELU(-0.5)], ids=lambda op: op.name)
def test_a_gradient_that_eager_mode_refuses_is_silently_wrong(op):
    case = Case.of(op, [Tensor((5, 13))])
    assert run_alone(case, "torch").verdict == "pass"
    causes = {finding.known.id for finding in run_alone(case, "torch-compile").findings}
    assert causes == {"negative-slope-in-place"}
