"""The manual matches the product."""

import re
import runpy

import pytest
from commands import ROOT, opparity

from opparity.harness.cli import build_parser
from opparity.harness.judging import known

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_divergences_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "write_divergence_docs.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run: make generated"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+\.(?:md|png|py|json))[#)]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_command_and_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    mentioned = set(re.findall(r"(?<![\w-])-[\w-]+", manual))
    commands = build_parser(None)._subparsers._group_actions[0].choices
    for name, parser in commands.items():
        assert f"opparity {name}" in manual
        for action in parser._actions[1:]:
            words = action.option_strings
            assert not words or mentioned.intersection(words), (name, words)


def test_the_example_of_a_known_divergence_loads(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.DOTALL)
    (tmp_path / "known.toml").write_text(example[1])
    (divergence,) = known.load(tmp_path / "known.toml")
    assert divergence.witness.outputs[0].shape == (1, 1, 2, 1)


@pytest.mark.runtime("onnxruntime")
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_print_what_the_page_shows(page, tmp_path):
    """Three dots stand for anything."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    shown = re.findall(r"```console\n\$ opparity (.*?)\n(.*?)```", (ROOT / page).read_text(), re.S)
    assert shown
    for command, output in shown:
        done = opparity(*command.split(), cwd=tmp_path)
        is_fine = command.startswith("repro") or "--baseline" in command
        assert done.returncode == (0 if is_fine else 1), done.stderr
        assert re.match(".*".join(map(re.escape, output.split("..."))), done.stdout, re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_into_the_glossary_find_their_word(page):
    words = re.findall(r"^## (.*)", (ROOT / "docs/glossary.md").read_text(), re.M)
    linked = set(re.findall(r"glossary\.md#([\w-]+)", page.read_text()))
    assert linked <= {word.lower().replace(" ", "-") for word in words}
