"""A library from `flatlite compile`: its size, its start beside LiteRT's, and its calls beside the interpreter's.

A start lasts from a process's launch to its first answer, and is the best of several that take turns with LiteRT's.
A call sets the inputs, invokes, and copies the outputs. Prints a Markdown table. Needs Linux.
"""

import argparse
import compileall
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import flatlite
from benchmarks import models
from benchmarks.processes import MeasuredProcess
from benchmarks.report import print_header, print_row
from benchmarks.rivals import made_up_feed, take_turns
from benchmarks.startup import PROGRAM, Start, best_starts
from flatlite.tools.bench.timer import make_call

NAME = "deployed"


def compile_library(path: Path, folder: Path) -> None:
    """Compile a model for the default targets. Its module gets bytecode, as LiteRT's did when pip installed them."""
    command = [sys.executable, "-m", "flatlite", "compile", path, "-o", folder, "--name", NAME]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    compileall.compile_file(folder / f"{NAME}.py", quiet=1)


def first_answer(module: str, path: Path, folder: Path) -> Start:
    """Launch a process that runs the model once, with the `Interpreter` of `module`, which may lie in `folder`."""
    program = f"import sys; sys.path.append({str(folder)!r})" + PROGRAM.format(module=module)
    began = time.perf_counter()
    with MeasuredProcess("-c", program, path.resolve(), cache=str(folder)) as process:
        process.wait_for_work()
        return Start(time.perf_counter() - began, process.peak_megabytes())


def call_ratio(path: Path, folder: Path, seconds: float) -> float:
    """The time of a call of the library over that of flatlite's interpreter, when they take turns."""
    library = runpy.run_path(str(folder / f"{NAME}.py"))["Interpreter"]()
    interpreter = flatlite.Interpreter(path)
    feed = made_up_feed(interpreter)
    indices = [detail["index"] for detail in library.get_input_details()]
    calls = {
        "library": make_call(library, None, dict(zip(indices, feed.values(), strict=True))),
        "interpreter": make_call(interpreter, None, feed),
    }
    times = take_turns(calls, seconds)
    return times["library"] / times["interpreter"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files; without any, a few are built")
    parser.add_argument("--turns", type=int, default=12, help="starts of each runtime")
    parser.add_argument("--seconds", type=float, default=5, help="for timing the calls")
    args = parser.parse_args()
    columns = "Library, MB", "First answer, s", "LiteRT, s", "Peak MB", "LiteRT's peak MB", "A call / the interpreter's"
    print_header("one thread", "Model", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        for path in args.models or models.write_all(Path(scratch)):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            compile_library(path, folder)
            megabytes = (folder / f"lib{NAME}.so").stat().st_size / 1e6
            starts = best_starts(partial(first_answer, path=path, folder=folder), NAME, args.turns)
            times = [f"{start.seconds:.3f}" for start in starts]
            peaks = [f"{start.peak_megabytes:.0f}" for start in starts]
            print_row(path.stem, f"{megabytes:.1f}", *times, *peaks, f"{call_ratio(path, folder, args.seconds):.3f}")


if __name__ == "__main__":
    main()
