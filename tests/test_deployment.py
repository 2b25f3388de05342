"""The recipes of docs/deployment.md, each followed in an empty folder.

A code block whose first line is a comment is written to the file that the comment names. Bash runs the commands.
Shell functions stand in for the tools that need a network or a daemon, and `python` has no package but NumPy.
"""

import json
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.deployed import arm_python, link_numpy, needs_arm, needs_x86_linux, output_of
from tests.support.guides import DOCS

pytestmark = [pytest.mark.slow, needs_x86_linux]
TEXT = (DOCS / "deployment.md").read_text("utf-8")
INTRODUCTION, *SECTIONS = TEXT.split("\n## ")
PYTHON = shlex.quote(sys.executable)
TOOLS = f"""
flatlite() {{ {PYTHON} -m flatlite "$@"; }}
python() {{ env -i PYTHONPATH="$only_numpy:${{PYTHONPATH#"$own_path"}}" {PYTHON} -S "$@"; }}
pip() {{ :; }}
own_path=$PYTHONPATH only_numpy=$PWD/only-numpy
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DOCS.parent / "examples", "examples")
    link_numpy(Path(np.__file__).parents[1], tmp_path / "only-numpy")
    for text, name in re.findall(r"(?ms)^```(?:py|c|dockerfile)\n((?:#|//) (\S+)\n.*?)^```$", TEXT):
        Path(name).write_text(text)


def section(heading):
    [found] = [text for text in SECTIONS if text.startswith(heading + "\n")]
    return found


def shell(commands, stand_ins=""):
    return output_of("bash", "-e", "-c", TOOLS + stand_ins + "\n" + commands)


def follow(text, stand_ins=""):
    """Run the commands in a part of the page. Gives how many of them show their output, which must be right."""
    checked = 0
    for language, block in re.findall(r"(?ms)^```(sh|console)\n(.*?)^```$", text):
        if language == "sh":
            shell(block, stand_ins)
        else:
            command, _, shown = block.removeprefix("$ ").partition("\n")
            assert shell(command, stand_ins) == shown
            checked += 1
    return checked


def test_the_first_steps():
    assert follow(INTRODUCTION) == 1
    assert sorted(path.name for path in Path("out").glob("*digits*")) == [
        "digits.h",
        "digits.py",
        "libdigits.a",
        "libdigits.so",
    ]


def test_compiling_needs_no_home_folder():
    no_cache = "export HOME=/dev/null; unset XDG_CACHE_HOME ZIG_GLOBAL_CACHE_DIR"
    assert follow(INTRODUCTION, no_cache) == 1


def test_a_serverless_function():
    follow(section("A serverless function"), 'pip() { cp -rL "$only_numpy" "$4"; }')
    with zipfile.ZipFile("function.zip") as package:
        package.extractall("task")
    event = {"pixels": np.load("examples/digit_samples.npy")[7].tolist()}
    request = f"import handler; print(handler.handle({event}, None))"
    assert output_of(sys.executable, "-S", "-c", request, cwd="task", env={}) == "{'digit': 7}\n"


def test_a_container():
    steps = dict(line.split(" ", 1) for line in Path("Dockerfile").read_text().splitlines())
    docker = f"""
    docker() {{
        case $1 in
            build) mkdir image; cp -p {steps["COPY"].removesuffix("./")} image ;;
            run) cd image; {shlex.join(json.loads(steps["CMD"]))} ;;
        esac
    }}
    umask 022
    """
    assert follow(section("A container"), docker) == 1
    unreadable_for_nobody = [path.name for path in Path("image").glob("*digits*") if not path.stat().st_mode & 0o004]
    assert unreadable_for_nobody == []


@needs_arm
def test_a_raspberry_pi(tmp_path):
    network = f"""
    scp() {{ mkdir pi; cp "${{@:1:$#-1}}" pi; }}
    ssh() {{ cd pi; "${{@:2}}"; }}
    python3() {{ {shlex.join(arm_python("cortex-a72", tmp_path / "arm-numpy"))} "$@"; }}
    """
    assert follow(section("A Raspberry Pi, from a laptop"), network) == 1


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_a_c_program():
    assert follow(section("A C program")) == 1
    assert shell("cc main.c -I out -L out -ldigits -o shared; LD_LIBRARY_PATH=out ./shared") == shell("./classify")
