"""`flatlite exec`: Python itself runs the program, and installs the aliases as it starts."""

import os
import signal
import sys
from typing import Annotated

from typer import Argument, Option


def execute(
    script: Annotated[str, Argument(metavar="SCRIPT", help="What python would run: a file, a folder, or - for stdin.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="ARGS", help="The program's own, passed on as they are.")
    ] = None,
    is_module: Annotated[bool, Option("-m", help="SCRIPT is the name of a module, as in python -m.")] = False,
) -> int:
    """Run a Python program that was written for LiteRT on flatlite, unedited.

    In the program and its child processes, tflite_runtime, ai_edge_litert and tensorflow.lite give flatlite's
    interpreter.

    \b
    Examples:
      flatlite exec detect.py --image photo.jpg
      flatlite exec -m pytest tests/
    """
    from flatlite.compat.aliases import pass_to_children

    pass_to_children()
    program = ["-m", script] if is_module else [script]
    command = [sys.executable, *program, *(arguments or [])]
    if sys.platform == "win32":  # there, execv would return to the shell while the program runs
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to the program too
        return subprocess.call(command)
    os.execv(sys.executable, command)
