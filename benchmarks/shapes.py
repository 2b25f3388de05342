"""What changing an input's shape costs, beside LiteRT. Prints a Markdown table. Needs Linux.

A workload is a list of requests, which is served twice from an empty compile cache. The runtimes take turns at each
request. The first request is start-up, and is not counted.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRTInterpreter

import flatlite
from benchmarks import models, transformer_models
from benchmarks.processes import in_fresh_process, proc_megabytes
from benchmarks.report import print_header, print_row
from flatlite.tools.bench.timer import make_call

Shape = tuple[int, ...]


class Workload(NamedTuple):
    """A model with one input, and that input's shape in each request."""

    description: str
    model: bytes
    shapes: list[Shape]


def workloads(classifier: Path | None, max_requests: int | None) -> Iterator[Workload]:
    """Sentences of any length, batches of whatever has queued up, and pictures that each have their own size."""
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(3, 0.4, 80), 4, 128)[:max_requests]
    yield Workload(
        f"{len(lengths)} sentences of about 20 tokens, through a hybrid int8 encoder of MiniLM's size",
        transformer_models.encoder(),
        [(1, int(length), transformer_models.WIDTH) for length in lengths],
    )

    model = classifier.read_bytes() if classifier else models.plain(np.int8)
    name = classifier.stem if classifier else "six int8 convolutions"
    one_item = flatlite.Interpreter(model_content=model).get_input_details()[0]["shape"][1:].tolist()
    batches = rng.integers(1, 17, 60)[:max_requests]
    yield Workload(
        f"{len(batches)} batches of 1 to 16, through {name}", model, [(int(batch), *one_item) for batch in batches]
    )

    sizes = rng.integers(200, 500, (30, 2))[:max_requests]
    yield Workload(
        f"{len(sizes)} pictures of 200 to 500 pixels a side, through seven float convolutions",
        models.fully_convolutional(),
        [(1, int(height), int(width), 3) for height, width in sizes],
    )


def time_request(interpreter: Any, feed: dict[int, np.ndarray]) -> float:
    """The seconds to resize, allocate, set the input, invoke and copy the outputs."""
    start = time.perf_counter()
    call = make_call(interpreter, None, feed)
    call()
    return time.perf_counter() - start


def serve(workload: Workload) -> tuple[float, float]:
    """flatlite's total time over LiteRT's, in the first pass and in the second."""
    rng = np.random.default_rng(0)
    ours = flatlite.Interpreter(model_content=workload.model, num_threads=1)
    theirs = LiteRTInterpreter(model_content=workload.model, num_threads=1)
    detail = theirs.get_input_details()[0]
    spread = 30 if detail["dtype"] == np.int8 else 1

    def time_ratio(shapes: list[Shape]) -> float:
        our_seconds = 0.0
        their_seconds = 0.0
        for shape in shapes:
            feed = {detail["index"]: rng.normal(0, spread, shape).astype(detail["dtype"])}
            our_seconds += time_request(ours, feed)
            their_seconds += time_request(theirs, feed)
        return our_seconds / their_seconds

    time_ratio(workload.shapes[:1])
    first_pass = time_ratio(workload.shapes[1:])
    again = time_ratio(workload.shapes[1:])
    return first_pass, again


def memory_growth(width: int) -> float:
    """The megabytes that three more batch sizes add to a process that runs two dense layers."""
    interpreter = flatlite.Interpreter(model_content=models.dense(np.float32, layers=2, width=width), num_threads=1)
    resident = []
    for batch in 1, 2, 7, 40:
        time_request(interpreter, {interpreter.get_input_details()[0]["index"]: np.ones((batch, width), np.float32)})
        resident.append(proc_megabytes("/proc/self/status", "VmRSS:"))
    return resident[-1] - resident[0]


def from_empty_cache(function: Callable[[Any], Any], argument: object) -> Any:
    """Call a function in a fresh process, whose compile cache is empty."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FLATLITE_CACHE_DIR"] = cache
        return in_fresh_process(function, argument)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="the one that serves batches; without it, one is built")
    parser.add_argument("--requests", type=int, help="cut each workload to so many, at least 2")
    parser.add_argument("--width", type=int, default=4096, help="of the dense layers whose memory is measured")
    args = parser.parse_args()
    if args.requests is not None and args.requests < 2:
        parser.error("--requests must be at least 2, as the first is not counted")

    print_header("one thread; flatlite's total time over LiteRT's", "Workload", "First pass", "Again")
    for workload in workloads(args.model, args.requests):
        first_pass, again = from_empty_cache(serve, workload)
        print_row(workload.description, f"{first_pass:.2f}", f"{again:.2f}")
    growth = from_empty_cache(memory_growth, args.width)
    weight_megabytes = 2 * args.width**2 * np.dtype(np.float32).itemsize / 2**20
    print(f"\nThree more batch sizes add {growth:.0f} MB to a model with {weight_megabytes:.0f} MB of weights.")


if __name__ == "__main__":
    main()
