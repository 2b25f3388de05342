"""The time and peak memory of a whole process that invokes a model once, beside LiteRT's. Prints a Markdown table.

A cold start has an empty compile cache. The warm figure is the best of the later starts. Needs Linux.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import models
from benchmarks.processes import MeasuredProcess
from benchmarks.report import print_header, print_row

FLATLITE = "flatlite"
LITERT = "ai_edge_litert.interpreter"
PROGRAM = """
import sys
from {module} import Interpreter

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
for detail in interpreter.get_input_details():
    interpreter.tensor(detail["index"])().fill(1)
interpreter.invoke()
print("done", flush=True)
sys.stdin.read()
"""


class Start(NamedTuple):
    """What one process cost, from its launch to its exit."""

    seconds: float
    peak_megabytes: float


def launch(module: str, path: Path, cache: str) -> MeasuredProcess:
    """Launch a process that imports the runtime `module`, loads the model, allocates and invokes."""
    return MeasuredProcess("-c", PROGRAM.format(module=module), path.resolve(), cache=cache)


def measure_start(module: str, path: Path, cache: str) -> Start:
    began = time.perf_counter()
    with launch(module, path, cache) as process:
        process.wait_for_work()
        peak = process.peak_megabytes()
    return Start(time.perf_counter() - began, peak)


def best_starts(start: Callable[[str], Start], our_module: str, turns: int) -> tuple[Start, Start]:
    """Our module's and LiteRT's quickest starts, when they take turns. `start(module)` measures one."""
    ours = []
    theirs = []
    for _ in range(turns):
        ours.append(start(our_module))
        theirs.append(start(LITERT))
    return min(ours), min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files; without any, a few are built")
    parser.add_argument("--turns", type=int, default=12, help="warm starts of each runtime")
    args = parser.parse_args()
    print_header("a whole process", "Model", "Cold, s", "Warm, s", "LiteRT, s", "Peak MB", "LiteRT's peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for path in args.models or models.write_all(Path(folder)):
            with tempfile.TemporaryDirectory() as cache:
                cold = measure_start(FLATLITE, path, cache)
                warm, litert = best_starts(partial(measure_start, path=path, cache=cache), FLATLITE, args.turns)
            times = [f"{start.seconds:.2f}" for start in (cold, warm, litert)]
            print_row(path.stem, *times, f"{warm.peak_megabytes:.0f}", f"{litert.peak_megabytes:.0f}")


if __name__ == "__main__":
    main()
