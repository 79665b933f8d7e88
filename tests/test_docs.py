"""The manual's examples run, and its lists are whole."""

import re
import runpy
from pathlib import Path

import pytest
import typer

from spinloom import nqs, xy
from spinloom.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNER = runpy.run_path(str(ROOT / "docs/site/tutorials.py"))
TUTORIALS = RUNNER["TUTORIALS"]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page not in TUTORIALS], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(example, namespace)
    assert capsys.readouterr().out or any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_tutorials_run_in_an_empty_folder_and_draw_their_figures(page, tmp_path):
    text = RUNNER["follow"](page.read_text(encoding="utf-8"), tmp_path)
    assert {(tmp_path / name).exists() for name in RUNNER["figures"](text)} == {True}


def test_a_tutorial_gets_its_files_and_its_output_and_stops_at_a_failure(tmp_path):
    text = "```python\n# sum.py\nprint(1 + 1)\n```\n\n```console\n$ python \\\n  sum.py\n{}\n```\n"
    assert RUNNER["follow"](text.format("stale"), tmp_path) == text.format(2)
    with pytest.raises(RuntimeError, match="but got 3"):
        RUNNER["follow"]("```console\n$ exit 3\n```\n", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_shell_examples_use_real_options(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for line in re.findall(r"^(?:\$ )?spinloom (.*)", text.replace("\\\n", " "), re.MULTILINE):
        for name in (name for name in COMMANDS if line.startswith(f"{name} ")):
            known = {
                option for parameter in COMMANDS[name].params for option in parameter.opts + parameter.secondary_opts
            }
            assert set(re.findall(r"--[a-z][\w-]*", line.split("#")[0])) <= known, line


def test_every_command_and_public_name_is_in_the_manual():
    assert all(f"`{name}" in (ROOT / "docs/commands.md").read_text(encoding="utf-8") for name in COMMANDS)
    assert all(any("--json" in parameter.opts for parameter in command.params) for command in COMMANDS.values())
    api = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in nqs.__all__ + xy.__all__ if not re.search(rf"`{name}\b", api)] == []
