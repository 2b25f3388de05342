"""Check that `numerics="micro"` gives TFLite Micro's bytes, on NumPy and natively, for random inputs in a row.

    python -m tests.platforms.micro_parity [--runs 20] MODEL.tflite ...

It needs the `tflite-micro` package. Models that compute in floats, and those that it refuses, are left out.
It gets each model written anew, since it does not read weights that lie after the FlatBuffer.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from flatlite import Interpreter, OpResolverType
from flatlite.schema import Subgraph, read_model, write_model
from tests.support import micro
from tests.support.oracle import random_array

CONVERSIONS = "QUANTIZE", "DEQUANTIZE"


def computes_in_floats(content: bytes) -> bool:
    return any(
        graph.tensors[index].dtype.kind == "f"
        for graph in read_model(content).subgraphs
        for operator in graph.operators
        if operator.name not in CONVERSIONS
        for index in operator.outputs
    )


def made_up(graph: Subgraph, index: int, rng: np.random.Generator) -> np.ndarray:
    """Noise, but for the output's shape of a transposed convolution, which Micro takes from the file."""
    for operator in graph.operators:
        if operator.name == "TRANSPOSE_CONV" and operator.inputs[0] == index:
            return np.array(graph.tensors[operator.outputs[0]].shape, np.int32)
    return random_array(rng, graph.tensors[index].shape, graph.tensors[index].dtype)


def verdict(content: bytes, runs: int) -> str:
    model, rng = read_model(content), np.random.default_rng(0)
    feeds = [[made_up(model.subgraphs[0], index, rng) for index in model.subgraphs[0].inputs] for _ in range(runs)]
    try:
        wanted = micro.on_micro(write_model(model), feeds)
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
    micro.MAX_SECONDS *= arguments.runs
    for path in arguments.models:
        if not computes_in_floats(content := path.read_bytes()):
            print(f"{path.name}: {(found := verdict(content, arguments.runs))}", flush=True)
            status |= found.startswith("DIFFERS")
    return status


if __name__ == "__main__":
    sys.exit(main())
