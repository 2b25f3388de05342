"""SPARSE_OUTPUT_FULLY_CONNECTED beside LiteRT's GATHER and BATCH_MATMUL, for tables of several sizes.

Each call scores 20 candidates for each of 32 queries, 128 deep. Its candidates are new ones, as a server's would be, so
the rows of a large table come from memory and not from the CPU's caches.
"""

import argparse
from itertools import cycle
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRTInterpreter

import flatlite
from benchmarks.report import print_header, print_row
from benchmarks.rivals import Call, take_turns

QUERIES = 32
CANDIDATES = 20
DEPTH = 128
LOOKUPS = 4096  # different ones, which the calls go through in turn

rng = np.random.default_rng(0)


def sparse_output(weights: np.ndarray, bias: np.ndarray, **coding: Any) -> flatlite.Interpreter:
    b = flatlite.ModelBuilder()
    inputs = [b.input("x", (QUERIES, DEPTH)), b.input("lookup", (QUERIES, CANDIDATES), np.int32)]
    b.output(b.custom("SPARSE_OUTPUT_FULLY_CONNECTED", [*inputs, b.constant(weights, **coding), bias]))
    return flatlite.Interpreter(model_content=b.build())


def builtin_ops(weights: np.ndarray, bias: np.ndarray) -> LiteRTInterpreter:
    b = flatlite.ModelBuilder()
    x = b.input("x", (QUERIES, DEPTH, 1))
    lookup = b.input("lookup", (QUERIES, CANDIDATES), np.int32)
    products = b.op("BATCH_MATMUL", [b.op("GATHER", [weights, lookup]), x])
    b.output(b.op("ADD", [products, b.op("GATHER", [bias[:, None], lookup])]))
    return LiteRTInterpreter(model_content=b.build(), num_threads=1)


def scoring(interpreter: Any, rows: int) -> Call:
    """A call that sets the next candidates, and invokes."""
    interpreter.allocate_tensors()
    x, lookup = interpreter.get_input_details()
    interpreter.set_tensor(x["index"], rng.standard_normal(x["shape"], np.float32))
    lookups = cycle(rng.integers(0, rows, (LOOKUPS, QUERIES, CANDIDATES), np.int32))

    def call() -> None:
        interpreter.set_tensor(lookup["index"], next(lookups))
        interpreter.invoke()

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--seconds", type=float, default=2, help="for each table")
    args = parser.parse_args()
    print_header("one thread, µs", "Rows", "float32", "float16", "Hybrid", "LiteRT, float32", "Lead in float32")
    for rows in args.rows:
        weights = rng.standard_normal((rows, DEPTH), np.float32)
        bias = rng.standard_normal(rows, np.float32)
        scales = np.abs(weights).max(axis=1) / 127
        interpreters = {
            "float32": sparse_output(weights, bias),
            "float16": sparse_output(weights.astype(np.float16), bias),
            "hybrid": sparse_output(np.rint(weights / scales[:, None]).astype(np.int8), bias, scale=scales),
            "litert": builtin_ops(weights, bias),
        }
        times = take_turns({name: scoring(each, rows) for name, each in interpreters.items()}, args.seconds)
        microseconds = [f"{seconds * 1e6:.0f}" for seconds in times.values()]
        print_row(f"{rows:,}", *microseconds, f"{times['litert'] / times['float32']:.1f}×")


if __name__ == "__main__":
    main()
