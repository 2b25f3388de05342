"""The memory of several processes that all run one large model, beside LiteRT's. Prints a Markdown table.

The figure is the sum of their proportional set sizes, so a page that they share counts once. Needs Linux.
"""

import argparse
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import models
from benchmarks.report import print_header, print_row
from benchmarks.startup import FLATLITE, LITERT, best_starts, launch, measure_start


def times_the_file(module: str, path: Path, cache: str, count: int) -> float:
    """The memory of `count` processes that start together, as a multiple of the model's size."""
    with ExitStack() as stack:
        processes = [stack.enter_context(launch(module, path, cache)) for _ in range(count)]
        for process in processes:
            process.wait_for_work()
        megabytes = sum(process.proportional_megabytes() for process in processes)
    return megabytes * 2**20 / path.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="without one, eight dense layers of 512 MB are built")
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--turns", type=int, default=12, help="warm starts of each runtime")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        path = args.model
        if path is None:
            path = Path(folder, "dense.tflite")
            path.write_bytes(models.dense(np.float32, layers=8, width=4096))
        cold_memory = times_the_file(FLATLITE, path, cache, args.processes)
        warm_memory = times_the_file(FLATLITE, path, cache, args.processes)
        litert_memory = times_the_file(LITERT, path, cache, args.processes)
        warm, litert = best_starts(partial(measure_start, path=path, cache=cache), FLATLITE, args.turns)

    print_header(f"{args.processes} processes", "Runtime", "One start, s", "Memory of all / the file's size")
    print_row("flatlite, warm", f"{warm.seconds:.2f}", f"{warm_memory:.2f}")
    print_row("flatlite, all cold", "", f"{cold_memory:.2f}")
    print_row("LiteRT", f"{litert.seconds:.2f}", f"{litert_memory:.2f}")


if __name__ == "__main__":
    main()
