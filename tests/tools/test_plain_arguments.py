"""The short cut past Typer's parser gives what Typer gives, or else leaves the command line to it."""

import functools
import random
import subprocess
import sys

import pytest
import typer

from flatlite.tools.cli import COMMANDS, command_function
from flatlite.tools.plain_arguments import plain_arguments

VALUES = [
    "m.tflite",
    "1",
    "2",
    "007",
    "0",
    "0.5",
    "1.",
    "1.5",
    "1e3",
    "1_0",
    "٣",
    "-1",
    " -1",
    "-",
    "--",
    "",
    "MICRO",
    "a=b\n",
]


def typed(keywords):
    return {name: (type(value), value) for name, value in keywords.items()}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"exec"}))
def test_it_agrees_with_typer(name):
    seen = []
    app = typer.Typer(add_completion=False)
    function = command_function(name)

    @app.command()
    @functools.wraps(function)
    def record(**keywords):
        seen.append(keywords)

    command = typer.main.get_command(app)
    flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
    rng = random.Random(0)
    taken = set()
    for _ in range(1500):
        pieces = [[rng.choice(VALUES)] for _ in range(rng.randrange(4))]
        for flag in rng.choices(flags, k=rng.randrange(3)):
            value = rng.choice(VALUES)
            pieces.append(rng.choice([[flag], [flag, value], [f"{flag}={value}"]]))
        rng.shuffle(pieces)
        words = [word for piece in pieces for word in piece]
        keywords = plain_arguments(function, words)
        if keywords is not None:
            command(words, standalone_mode=False)
            assert typed(keywords) == typed(seen.pop()), words
            taken.update(word.partition("=")[0] for word in words)
    assert len(taken.intersection(flags)) > len(flags) / 2


def test_a_plain_command_imports_neither_pydantic_nor_another_command(echo):
    program = "import sys; from flatlite.tools.cli import exit_code; exit_code(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", program, "run", echo([2]), "[1,2]", "--threads", "1"]
    loaded = subprocess.check_output(command, text=True).split()
    assert "pydantic" not in loaded
    assert [name for name in loaded if name.endswith(".command")] == ["flatlite.tools.run.command"]
