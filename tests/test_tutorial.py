"""The tutorial, followed from top to bottom in an empty folder."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.guides import DOCS, run_guide

TEXT = (DOCS / "tutorial.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", TEXT)


def printed_by(command):
    """The lines of its standard output and error, in no order."""
    words = shlex.split(command)
    if words[0] == "echo":
        Path(words[-1]).write_text(words[1] + "\n")
        return []
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True, check=True)
    return sorted((done.stderr + done.stdout).splitlines())


def test_each_step_gives_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_ops", raising=False)
    shutil.copytree(DOCS.parent / "examples", "examples")
    Path("my_ops.py").write_text(*blocks("py"))

    guide = run_guide("tutorial.md")
    assert guide.probabilities.argmax() == 7
    assert guide.clipped.tolist() == [[1, -2, 2]]

    _, *steps = re.split(r"(?m)^\$ ", "".join(blocks("console")))
    assert len(steps) == 3
    for step in steps:
        command, *shown = step.splitlines()
        assert printed_by(command) == sorted(shown)
