"""ncnn on Vulkan, and the driver that it gets."""

import json
import subprocess
from dataclasses import replace

import pytest
from commands import opparity, results
from param_files import param_text

from opparity.harness.basics.paths import cache_root
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.harness.runtimes.vulkan import vulkan_environ
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.unary.gaussian import GELU
from opparity.ops.unary.prelu import PReLU

pytestmark = pytest.mark.runtime("ncnn")

VULKAN = ("--backend", "ncnn", "--device", "vulkan", "-n", "1")
IMAGE = "Input x 0 1 x 0=5 1=4 2=3"


@pytest.fixture(scope="module")
def runner():
    with Runner(Settings(device="vulkan")) as shared:
        yield shared


def net(folder, *layers):
    (path := folder / "net.param").write_text(param_text(IMAGE, *layers))
    return path


def by_layer(folder):
    cases = json.loads((folder / "report.json").read_text())["cases"]
    names = {case["id"]: case["origins"][0]["name"] for case in cases if not case["chains"]}
    return {names[r["case"]]: r for r in results(folder) if r["case"] in names}


@pytest.mark.parametrize("command", ["verify", "check"])
def test_a_layer_that_falls_back_is_untested_and_the_others_are_judged(tmp_path, command):
    path = net(tmp_path, "BNLL type 1 1 x a", "ReLU mask 1 1 a b 31=16", "TanH shader 1 1 b c")
    opparity(command, path, *VULKAN, "--report", tmp_path / "r")
    found = by_layer(tmp_path / "r")
    verdicts = {name: result["verdict"] for name, result in found.items()}
    assert verdicts == {"type": "unsupported", "mask": "unsupported", "shader": "pass"}
    assert all("not on vulkan" in found[name]["detail"] for name in ("type", "mask"))


def test_weights_that_are_fed_send_a_convolution_to_the_cpu(runner):
    runtime = runner.runtime("ncnn")
    runtime.backend, usual = replace(runtime.backend, weights=("fed",)), runtime.backend
    [result] = runner.run(Case.of(Conv(), [(1, 2, 3, 3), (2, 2, 1, 1)]), ["ncnn"])
    runtime.backend = usual
    assert result.verdict == "unsupported"
    assert "Convolution would fall back" in result.detail


def test_verify_judges_the_float16_that_users_get(tmp_path):
    path = net(tmp_path, "BinaryOp shift 1 1 x a 0=0 1=1 2=20.0", "Softplus soft 1 1 a b")
    assert opparity("verify", path, *VULKAN, "--report", tmp_path / "r").returncode == 1
    [finding] = by_layer(tmp_path / "r")["soft"]["findings"]
    assert finding["known"]["id"] == "shader-float16-exp-overflows"
    assert opparity("verify", path, *VULKAN, "--precision", "float32").returncode == 0


def test_the_shaders_pick_winograd_where_the_allowance_expects_it(runner):
    cases = [Case.of(Conv(), [(1, 16, 14, 14), (filters, 16, 3, 3)]) for filters in (12, 16)]
    found = [runner.run(case, ["ncnn"])[0] for case in cases]
    assert [(r.verdict, r.allowances) for r in found] == [("pass", ()), ("pass", ("winograd",))]


def test_a_crash_is_not_blamed_on_the_next_case(runner):
    [crash] = runner.run(Case.of(PReLU(), [(2, 3, 2, 2), (4,)]), ["ncnn"])
    [after] = runner.run(Case.of(GELU("tanh"), [(1, 3, 2, 2)]), ["ncnn"])
    assert (crash.verdict, after.verdict) == ("crash", "pass")


def test_the_report_names_the_driver_and_its_reproducer_runs_there(tmp_path):
    home, report = tmp_path / "home", tmp_path / "r"
    home.mkdir()
    env = {"HOME": home, "XDG_CACHE_HOME": home, "OPPARITY_CACHE_DIR": cache_root()}
    path = net(tmp_path, "GELU gelu 1 1 x y")
    opparity("check", path, *VULKAN, "--precision", "float32", "--report", report, env=env)
    machine = json.loads((report / "report.json").read_text())["backends"]["ncnn"]["machine"]
    assert machine["device"]
    assert machine["driver"]
    case, script = by_layer(report)["gelu"]["case"], tmp_path / "gelu.py"
    command = opparity("repro", report, case, "--out", script, env=env).stdout.splitlines()[-1]
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    assert "MISMATCH" in done.stderr
    assert not any(home.iterdir())


def test_no_cache_keeps_no_shaders():
    assert vulkan_environ(False)["MESA_SHADER_CACHE_DISABLE"] == "true"
    assert vulkan_environ(True)["MESA_SHADER_CACHE_DIR"].startswith(str(cache_root()))


def test_a_driver_of_the_users_own_choice_is_not_replaced(tmp_path):
    env = {"VK_DRIVER_FILES": tmp_path / "missing.json"}
    done = opparity("verify", net(tmp_path, "ReLU relu 1 1 x y"), *VULKAN, env=env)
    assert done.returncode == 3
    assert "Vulkan lists no device" in done.stdout + done.stderr
