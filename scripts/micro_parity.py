"""Check that `numerics="micro"` gives TFLite Micro's bytes, on NumPy and natively, for random inputs in a row.

    python scripts/micro_parity.py [--runs 20] MODEL.tflite ...

It needs the `tflite-micro` package. Models that compute in floats, and those that it refuses, are left out.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from micro import on_micro
from oracle import random_array

from flatlite import Interpreter, OpResolverType
from flatlite.schema import read_model

CONVERSIONS = "QUANTIZE", "DEQUANTIZE"


def computes_in_floats(content: bytes) -> bool:
    return any(
        graph.tensors[index].dtype.kind == "f"
        for graph in read_model(content).subgraphs
        for operator in graph.operators
        if operator.name not in CONVERSIONS
        for index in operator.outputs
    )


def verdict(content: bytes, runs: int) -> str:
    graph, rng = read_model(content).subgraphs[0], np.random.default_rng(0)
    inputs = [graph.tensors[index] for index in graph.inputs]
    feeds = [[random_array(rng, x.shape, x.dtype) for x in inputs] for _ in range(runs)]
    try:
        wanted = on_micro(content, feeds)
    except RuntimeError as error:
        return f"left out: {error}"
    for name, resolver in ("NumPy", OpResolverType.BUILTIN_REF), ("native code", OpResolverType.AUTO):
        ours = Interpreter(model_content=content, experimental_op_resolver_type=resolver, numerics="micro")
        for run, (feed, want) in enumerate(zip(feeds, wanted, strict=True)):
            if [y.tobytes() for y in ours.run(*feed).values()] != [y.tobytes() for y in want]:
                return f"DIFFERS on {name}, in run {run}"
    return f"the same, with {ours.backends().count('numpy')} ops left to NumPy"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    arguments, status = parser.parse_args(), 0
    for path in arguments.models:
        if not computes_in_floats(content := path.read_bytes()):
            print(f"{path.name}: {(found := verdict(content, arguments.runs))}", flush=True)
            status |= found.startswith("DIFFERS")
    return status


if __name__ == "__main__":
    sys.exit(main())
