"""Every test runs in some job of the real workflows and of `.ci/run`."""

import argparse
import ast
import configparser
import json
import re
import shlex
import tomllib
from dataclasses import dataclass

import pytest
import simpleeval
import yaml
from commands import PYTEST, ROOT, finish, start

from opparity.harness.commands import options

SKIPS = {
    "needs strace": "strace",
    "needs OpenSSH's client and server": "openssh-server",
    "needs the login shell": "tcsh",
    "needs Chromium": "chromium",
    "needs Firefox and geckodriver": "geckodriver",
    "needs the ../shared folder": "../shared",
    "runs with --size full": "--size full",
}
"""For each reason to skip, what the script of a job that runs the test must mention."""
OF_THE_MACHINE = re.compile("processor|x86|AVX2|NVIDIA driver|user namespaces|^unsupported")
"""Reasons that no script can remove."""


@dataclass(frozen=True)
class Call:
    """One run of pytest."""

    args: argparse.Namespace
    script: str
    """That of its whole job."""
    installed: str

    def selects(self, test, names=(), runtimes=()):
        args = self.args
        is_marked = simpleeval.simple_eval(args.m, names=lambda node: node.id in names)
        is_named = any(test.startswith(path) for path in args.paths or ["tests"])
        return is_marked and is_named and set(runtimes) <= set(options.backends_from(args))


def calls(script):
    """Follows `make test` and tox to their pytest."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    options.add_suite_options(parser.add_argument)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("-m", default="True")
    parser.add_argument("-n")
    parser.add_argument("-q", action="store_true")
    tox = configparser.ConfigParser()
    tox.read(ROOT / "tox.ini")
    assert (
        "tests" in tox["tox"]["env_list"] and "tox run $(ARGS)" in (ROOT / "Makefile").read_text()
    )
    script = re.sub(r"\$\{\{.*?\}\}", "1", script.replace("\\\n", " "))
    script = re.sub(r"(?m)^\s*#.*", "", script).replace("make test", "tox run -e tests")
    for name, words in re.findall(r"(?m)^(\w+)=\(([^)]*)\)$", script):
        script = script.replace(f'"${{{name}[@]}}"', " ".join(words.split()))
    for call in re.finditer(r"(?m)(?:\bpytest|tox run -e (\S+)(?: --)?)( .*)?$", script):
        words = call[2] or ""
        installed = " ".join(re.findall(r"pip install.*", script[: call.start()]))
        if call[1]:
            env = tox[f"testenv:{call[1]}"]
            if not (command := re.match(r"\s*pytest(.*)", env["commands"])):
                continue
            words = re.sub(r"\{posargs:?(.*?)\}", words or r"\1", command[1])
            installed = f"{env.get('deps', '')} [{env.get('extras', '')}]"
        yield Call(parser.parse_intermixed_args(shlex.split(words)), script, with_extras(installed))


def with_extras(installed):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    named = re.findall(r"[\w-]+", " ".join(re.findall(r"\[([^]]*)\]", installed)))
    return " ".join([installed, *(need for name in named for need in extras.get(name, ()))])


def workflow_calls():
    for path in (ROOT / ".github" / "workflows").glob("*.yml"):
        for job in yaml.safe_load(path.read_text())["jobs"].values():
            yield from calls("\n".join(step.get("run", "") for step in job["steps"]))


def script_calls():
    return calls((ROOT / ".ci" / "run").read_text())


def skips(source):
    """The reasons for which a file's tests skip, and the modules without which they do."""
    reasons, modules = set(), set()
    for node in ast.walk(ast.parse(source)):
        name = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
        if name == "importorskip":
            modules.add(node.args[0].value.partition(".")[0])
        elif name in ("skip", "skipif") and ast.unparse(node.func).startswith("pytest."):
            given = [word.value for word in node.keywords if word.arg == "reason"] or node.args
            reasons.add(ast.unparse(given[0]).lstrip("f").strip("'\"") if given else "")
    return {reason for reason in reasons if not OF_THE_MACHINE.search(reason)}, modules


def is_provided_for(file, source, some):
    reasons, modules = skips(source)
    assert reasons <= set(SKIPS), f"{file}: say in SKIPS what keeps this test from skipping"
    # A file that skips as a whole has no collected test whose marks could be read.
    runtimes = re.findall(r'"([\w-]+)"', " ".join(re.findall(r"runtime\((.*?)\)", source)))
    return any(
        call.selects(file, (), runtimes if modules else ())
        and all(SKIPS[reason] in call.script for reason in reasons)
        and all(re.search(rf"\b{module}\b", call.installed) for module in modules)
        for call in some
    )


def test_every_test_is_selected_in_the_workflows_and_in_the_script():
    words = ["--collect-only", "-s", "--assert=plain", "-p", "marks_of_tests", "--op", "concat"]
    done = finish(start([*PYTEST, *words], {"PYTHONPATH": ROOT / "tests" / "support"}, cwd=ROOT))
    tests = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    assert any("torch-compile" in marks["runtimes"] for marks in tests.values())
    kinds = {(t.partition("::")[0], *map(frozenset, m.values())): t for t, m in tests.items()}
    for some in (list(workflow_calls()), list(script_calls())):
        left = [t for kind, t in kinds.items() if not any(c.selects(*kind) for c in some)]
        assert not left, "\n".join(left)


def test_some_job_has_what_each_test_skips_without():
    some = [*workflow_calls(), *script_calls()]
    files = {str(path.relative_to(ROOT)): path for path in (ROOT / "tests").rglob("*.py")}
    assert not [f for f, path in files.items() if not is_provided_for(f, path.read_text(), some)]


@pytest.mark.parametrize(
    ("script", "runs"),
    [
        ("pytest -q", False),
        ("pip install triton\npytest -m runtime", False),
        ("pytest\npip install triton", False),
        ("pip install triton\npytest tests/ops", False),
        ("pip install triton\ntox run -e tests", False),
        ("pip install triton\npytest tests/kernels", True),
    ],
)
def test_a_module_that_no_job_installs_is_noticed(script, runs):
    source = 'triton = pytest.importorskip("triton.language")'
    assert is_provided_for("tests/kernels/test_new.py", source, list(calls(script))) == runs
