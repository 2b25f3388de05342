"""Hold native code against the NumPy ops, and both against LiteRT's reference kernels, on random graphs.

    python -m tests.fuzz.graphs --seeds 0:1000      on every target, emulated where need be
    python -m tests.fuzz.graphs --numerics micro    against TFLite Micro, on integer ops that it has
    python -m tests.fuzz.graphs --seeds 17:18 --targets neon-dot --save out

A seed fixes the graph, its inputs and the threads. Integers must be equal. Each failure is shrunk and printed.
Some graphs also go through a sequence of resizes, which must change no bit; with FLATLITE_TEST_VARYING=1, all do.
A graph that LiteRT refuses is counted, and still held against the NumPy ops. FLATLITE_GUARD is honoured.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tests.fuzz.graphs.engines import LITERT, MICRO, Engine
from tests.fuzz.graphs.generate import generate
from tests.fuzz.graphs.graph import Graph
from tests.fuzz.graphs.judge import difference, shrunk
from tests.support import preloaded  # noqa: F401
from tests.support.compiled import TESTED_TARGETS, VARYING

STYLES = "mixed", "layers", "mixed", "copies", "wild"  # seeds take them in turn
THREADS = 1, 2, 1, 3, 2, 5
RESIZED_EVERY = 1 if VARYING else 7
PAUSING_EVERY = 11


def failures(
    graph: Graph, natives: list[Engine], seed: int, counts: Counter[str]
) -> Iterator[tuple[Engine, Engine, str]]:
    """Each engine that is wrong, with its oracle and the difference."""
    numpy = Engine("numpy", numerics=natives[0].numerics)
    other, name = (MICRO, "Micro") if numpy.numerics == "micro" else (LITERT, "LiteRT")
    reference, plain = other.run(graph), numpy.run(graph)
    counts[f"without {name}"] += isinstance(reference, str)
    counts["without any oracle"] += isinstance(reference, str) and isinstance(plain, str)
    oracles = {numpy: plain, other: reference}
    if problem := difference(graph, plain, reference):
        yield numpy, other, problem
        del oracles[other]  # one fault is told once
    for engine in natives:
        got = engine.run(graph)
        for oracle, wanted in oracles.items():
            if problem := difference(graph, got, wanted):
                yield engine, oracle, problem
                break
        if seed % RESIZED_EVERY == 0 and not isinstance(got, str):
            resized = engine._replace(resizing_seed=seed)
            if problem := difference(graph, resized.run(graph), got, exactly=True):
                yield resized, engine, problem


def check(seed: int, targets: list[str], numerics: str, save: Path | None, counts: Counter[str]) -> None:
    style = STYLES[seed % len(STYLES)]
    graph = generate(seed, style, numerics)
    counts.update(graphs=1, ops=len(graph.nodes))
    threads = THREADS[seed % len(THREADS)]
    manner = {"is_squeezed": style == "layers", "pauses_often": seed % PAUSING_EVERY == 0}
    natives = [Engine(target, threads, numerics=numerics, **manner) for target in targets]
    for number, (engine, oracle, problem) in enumerate(failures(graph, natives, seed, counts)):
        counts["failures"] += 1
        print(f"seed {seed}: {engine}, against {oracle}: {problem}", flush=True)
        if number == 0:
            print(small := shrunk(graph, engine, oracle), flush=True)
            if save:
                save.mkdir(parents=True, exist_ok=True)
                (save / f"{seed}.tflite").write_bytes(small.build())
                np.savez_compressed(save / f"{seed}.npz", *(np.stack(t.feeds) for t in small.inputs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:100", metavar="FIRST:STOP")
    parser.add_argument("--targets", nargs="+", choices=list(TESTED_TARGETS), default=list(TESTED_TARGETS))
    parser.add_argument("--numerics", choices=("litert", "micro"), default="litert")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no seed after this long")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each shrunk failure's model and inputs")
    arguments = parser.parse_args()
    counts, deadline = Counter(graphs=0, ops=0, failures=0), time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as os.environ["FLATLITE_CACHE_DIR"]:
        for seed in range(*map(int, arguments.seeds.split(":"))):
            if time.monotonic() < deadline:
                check(seed, arguments.targets, arguments.numerics, arguments.save, counts)
    print(f"{', '.join(arguments.targets)}: {', '.join(f'{n:,} {what}' for what, n in counts.items())}")
    return int(counts["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
