"""Follow the tutorials as a reader would, and put what their commands print and draw into the pages.

    python docs/site/tutorials.py [PAGE ...]

Each page starts in an empty folder, with the `spinloom` and `python` of the environment that runs this script.

- A block whose first line is a comment such as `# lab.toml` is saved under that name.
- In a `console` block, each line after a `$` is run, and must end with status 0. The other lines are its output.
- A picture `figures/tutorials/NAME` is the file NAME that the commands left in the folder.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).parents[1]
TUTORIALS = sorted(DOCS.glob("tutorial-*.md"))
FIGURES = "figures/tutorials"

_BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<body>.*?)^```", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


def follow(text: str, folder: Path) -> str:
    """Do in `folder` all that a tutorial's `text` says, and return the text with today's output."""

    def follow_block(block: re.Match[str]) -> str:
        if named := _FILE_NAME.match(block["body"]):
            (folder / named[1]).write_text(block["body"], encoding="utf-8")
        if block["language"] != "console":
            return block[0]
        session = "".join(f"$ {command}\n{_run(command, folder)}" for command in _COMMAND.findall(block["body"]))
        return f"```console\n{session}```"

    return _BLOCK.sub(follow_block, text)


def figures(text: str) -> list[str]:
    """The pictures that a tutorial's commands must draw."""
    return re.findall(rf"\]\({FIGURES}/(.+?)\)", text)


def _run(command: str, folder: Path) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    if done.returncode:
        raise RuntimeError(f"Expected status 0, but got {done.returncode} from: {command}\n{done.stdout}")
    return "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())


def refresh(page: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        text = follow(page.read_text(encoding="utf-8"), Path(folder))
        for name in figures(text):
            kept = DOCS / FIGURES / name
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(folder, name), kept)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or TUTORIALS):
        refresh(page)
        print(f"Refreshed {page}. Check its prose against the new output.")
