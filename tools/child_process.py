"""Explaining the failure of a child process, in which `bench` or `compare` ran a model."""

import signal
import textwrap

from flatlite.base.errors import ArgumentError

MAX_CAUSE_CHARACTERS = 400


def child_failure(runtime: str, exit_code: int, log: bytes) -> ArgumentError:
    """The error to raise for a child that gave no answer. `log` is what it wrote to its standard error."""
    lines = log.decode(errors="replace").strip().splitlines()
    error_lines = [line for line in lines if "Error: " in line] or lines
    if exit_code < 0:
        cause = f"it crashed ({signal.strsignal(-exit_code)})"
    elif exit_code > 0 and error_lines:
        cause = error_lines[-1]
    else:
        cause = f"it ended with code {exit_code}"
    return ArgumentError(f"{runtime} could not run the model: {textwrap.shorten(cause, MAX_CAUSE_CHARACTERS)}")
