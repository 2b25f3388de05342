"""The `flatlite` command: its subcommands, and the one place where a failure becomes a line of text."""

import io
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Annotated, NoReturn

import typer
from typer.core import TyperCommand

from flatlite.base.errors import FlatliteError, UnknownRangeError
from flatlite.jit.progress import progress
from flatlite.tools.loading import names_model
from flatlite.tools.plain_arguments import plain_arguments
from flatlite.tools.stopping import raise_on_signals
from flatlite.tools.terminal import CompilerProgress, describe_error, report, say

# Typer has no options whose value may be left out. For each: what a value looks like, and its default.
OPTIONAL_VALUES = {"--ray": (r"local|auto|\w+://.+|[^=]+:\d+", "local"), "--html": (r"-|[^-].*", "-")}

# Each command's folder and function. A start imports only the one that it runs.
COMMANDS = {
    "run": ("run", "run"),
    "inspect": ("inspection", "inspect"),
    "bench": ("bench", "bench"),
    "compare": ("compare", "compare"),
    "compile": ("compile", "compile_library"),
    "generate": ("generate", "generate"),
    "eval": ("eval", "evaluate"),
    "exec": ("exec", "execute"),
}


def command_function(name: str) -> Callable[..., int | None]:
    """Import the function that carries out a command."""
    folder, function = COMMANDS[name]
    command: Callable[..., int | None] = getattr(import_module(f"flatlite.tools.{folder}.command"), function)
    return command


def make_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Typer's application, with these commands."""
    app = typer.Typer(
        help="Run, inspect, time, compare and compile .tflite models, generate text, and run programs for LiteRT.\n\n"
        "Example: flatlite run model.tflite photo.jpg --top 3",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(program)
    for name in names:
        settings = {"allow_interspersed_args": False} if name == "exec" else None
        app.command(name, context_settings=settings)(command_function(name))
    return app


def show_version(is_wanted: bool) -> None:
    """The callback of `--version`: print the version, the CPU target and any notes on the cache, and exit."""
    if is_wanted:
        from flatlite import __version__
        from flatlite.jit import why_unusable

        if why := why_unusable():
            say(f"flatlite {__version__}, with no target, so models run on NumPy: {why}")
        else:
            from flatlite.jit.cache_notes import cache_notes
            from flatlite.jit.host import chosen_target

            say(f"flatlite {__version__}, target {chosen_target().name}")
            for note in cache_notes():
                report(note)
        raise typer.Exit


def program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=show_version, is_eager=True, help="Show the version and the CPU target."),
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def main() -> NoReturn:
    """The program's entry point: set up the process, run the command line, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    raise_on_signals()
    warnings.showwarning = lambda message, *_, **__: report(f"warning: {message}")
    os.environ.pop("FLATLITE_ALIASES", None)  # started by a program with aliases, `--vs litert` still means LiteRT
    if sys.stderr.isatty():
        progress.set(CompilerProgress())
    sys.exit(exit_code(sys.argv[1:]))


def exit_code(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit code. Any failure is reported in one line, with no traceback."""
    arguments = arguments or ["--help"]
    is_for_another_program = arguments[0] == "exec"
    words = arguments if is_for_another_program else _spelled_out(arguments)
    try:
        return _dispatch(list(words)) or 0
    except typer.TyperException as error:
        report(f"error: {error.format_message().rstrip('.')}; see --help")
        return error.exit_code
    except UnknownRangeError as error:
        for line in f"error: {error.headline}", *error.trials:
            report(line)
        return 1
    except (FlatliteError, OSError, MemoryError) as error:
        report(f"error: {describe_error(error)}")
        return 1
    except Exception as error:
        file, line, *_ = traceback.extract_tb(error.__traceback__)[-1]
        report(f"error: unexpected {type(error).__name__} at {file}:{line}: {error}")
        return 1


def _dispatch(words: list[str]) -> int | None:
    """Parse a command line, and run its command."""
    name, *rest = words
    entry: Callable[..., int | None]
    if name not in COMMANDS:
        entry = make_app()
    elif name == "exec" or (keywords := plain_arguments(command_function(name), rest)) is None:
        entry = make_app([name])
    else:  # nothing is left to parse, but Typer still handles Ctrl-C and a closed pipe
        entry = TyperCommand(name, callback=partial(command_function(name), **keywords), add_help_option=False)
        words = []
    code: int | None = entry(words, prog_name="flatlite", standalone_mode=False)
    return code


def _spelled_out(arguments: Sequence[str]) -> Iterator[str]:
    """Rewrite what Typer cannot parse: an option whose value is left out, and a negative number."""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if argument in OPTIONAL_VALUES:
            value_pattern, default = OPTIONAL_VALUES[argument]
            has_value = re.fullmatch(value_pattern, following) and not names_model(following)
            yield argument if has_value else f"{argument}={default}"
        elif re.match(r"-\.?\d", argument):
            yield f" {argument}"  # the blank keeps it from being taken for an option
        else:
            yield argument
